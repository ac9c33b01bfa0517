//! The caller `local` on standard input and output, one HCP message a line, which is how `hil run` needs no broker.

use std::io::{self, BufRead, Write};
use std::sync::mpsc;
use std::thread;

use super::clerk::Event;
use crate::console::Peer;
use crate::hcp::Envelope;

/// Gives the listener that prints the caller's mail.
pub fn attach(events: &mpsc::Sender<Event>) -> io::Result<mpsc::Sender<Envelope>> {
    let (listener, mail) = mpsc::channel();
    thread::Builder::new()
        .name("stdout".into())
        .spawn(move || mail.iter().try_for_each(|message| writeln!(io::stdout(), "{}", serde_json::json!(message))))?;
    let (events, by) = (events.clone(), Peer::current().name);
    thread::Builder::new().name("stdin".into()).spawn(move || {
        for body in io::stdin().lock().split(b'\n').map_while(Result::ok) {
            let _ = events.send(Event::Local { body, by: by.clone(), listener: mpsc::channel().0 });
        }
    })?;
    Ok(listener)
}
