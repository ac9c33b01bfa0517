//! One serial line: a pseudo-terminal on which bytes take as long as they would on a wire.
//!
//! The line's thread sleeps only while also listening, so a request is stamped when it arrives, even
//! in the middle of a reply.

pub mod damage;
mod inbox;
mod outbox;
mod port;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use inbox::Inbox;
use outbox::Outbox;
use port::Port;

use super::shared::Shared;
use super::stop::{Stop, Wake};
use super::tap::Sender;

const UNASKED_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Cable {
    pub name: &'static str,
    pub baud: u32,
    pub framing: Framing,
}

/// How the devices on a line know that a request is complete.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// After three and a half characters of silence.
    ModbusRtu,
    /// At any of these bytes.
    Text(&'static [u8]),
}

impl Cable {
    /// A start bit, eight more, and a stop bit.
    fn character_time(&self) -> Duration {
        Duration::from_secs(10) / self.baud
    }
}

pub struct Line {
    cable: &'static Cable,
    port: Port,
    inbox: Inbox,
    outbox: Outbox,
    next_unasked: Duration,
    shared: Arc<Shared>,
}

impl Line {
    pub fn open(cable: &'static Cable, link: &Path, shared: Arc<Shared>) -> io::Result<Self> {
        let (inbox, outbox) = (Inbox::new(cable), Outbox::new(cable));
        Ok(Self { cable, port: Port::open(link)?, inbox, outbox, next_unasked: UNASKED_PERIOD, shared })
    }

    pub fn run(mut self, stop: &Stop) {
        let mut buffer = [0; 256];
        loop {
            let due = [self.inbox.due(), self.outbox.due()].into_iter().flatten().fold(self.next_unasked, Ord::min);
            let wake = stop.wait(&self.port, Some(due.saturating_sub(self.shared.now())));
            let now = self.shared.now();
            match wake {
                Wake::Stopped => return,
                Wake::Readable => self.inbox.receive(self.port.read(&mut buffer), now),
                Wake::Idle => {}
            }
            self.answer(now);
            self.speak_unasked(now);
            self.transmit(now);
        }
    }

    fn answer(&mut self, now: Duration) {
        while let Some(request) = self.inbox.pop(now) {
            self.shared.tap().record(self.cable.name, Sender::Host, &request);
            if let Some(reply) = self.shared.bench().exchange(self.cable, request.bytes) {
                self.outbox.push(reply.bytes, now + reply.delay);
            }
        }
    }

    fn speak_unasked(&mut self, now: Duration) {
        if now >= self.next_unasked {
            self.next_unasked = now + UNASKED_PERIOD;
            if let Some(bytes) = self.shared.bench().unasked(self.cable) {
                // A real port keeps nothing while it is closed, but this one would keep hours of chatter.
                self.port.discard_unread();
                self.outbox.push(bytes, now);
            }
        }
    }

    fn transmit(&mut self, now: Duration) {
        while self.outbox.due().is_some_and(|due| due <= now) {
            if self.shared.bench().is_unplugged(self.cable) {
                return self.outbox.clear();
            }
            // Held across the write, so that a host that has seen a whole reply finds it in the tap.
            let mut tap = self.shared.tap();
            if let Some(reply) = self.outbox.send_chunk(self.shared.now(), |chunk| self.port.write(chunk)) {
                tap.record(self.cable.name, Sender::Device, &reply);
            }
        }
    }
}
