//! The caller `local` on standard input and output, one HCP message a line, which is how `hil run` needs no broker.

use std::io::{self, BufRead, Write};
use std::sync::mpsc;
use std::thread;

use super::clerk::Event;
use crate::console::Peer;

/// Call it before the clerk starts, so that the caller also hears how its tasks recover.
pub fn attach(events: &mpsc::Sender<Event>, is_wanted: bool) -> io::Result<()> {
    let (hand_over, handed) = mpsc::channel();
    let _ = events.send(Event::Consult(Box::new(move |registry| {
        // If it isn't wanted it is dropped here, and no more is kept for it.
        let _ = hand_over.send(registry.mailroom.from_the_start.take());
        Ok(())
    })));
    if !is_wanted {
        return Ok(());
    }
    thread::Builder::new().name("stdout".into()).spawn(move || {
        let mut mail = handed.recv().ok().flatten().into_iter().flatten();
        mail.try_for_each(|message| writeln!(io::stdout(), "{}", serde_json::json!(message)))
    })?;
    let (events, by) = (events.clone(), Peer::current().name);
    thread::Builder::new().name("stdin".into()).spawn(move || {
        for body in io::stdin().lock().split(b'\n').map_while(Result::ok) {
            let _ = events.send(Event::Local { body, by: by.clone(), listener: mpsc::channel().0 });
        }
    })?;
    Ok(())
}
