//! Buses and the bytes on them. Each bus has one owner: a thread that nothing else can make wait.
//!
//! This module decides nothing about safety. It keeps two promises for the guard: a safe command
//! goes ahead of everything else, and any other write needs a [`Permit`] that is valid as it is sent.

mod bus;
mod decode;
pub mod examples;
mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod link;
mod modbus;
mod mqtt;
mod permit;
mod ports;
mod priority;
mod query;
mod queue;
pub mod reader;
mod serial;
#[cfg(test)]
mod tests;
mod text;
mod timer;
pub mod timing;
mod trace;
mod transport;
mod unit;

use std::time::Instant;

pub use bus::Bus;
pub use permit::{Permit, Revoker};
pub use ports::{Port, find as find_port, ports};
pub use priority::{can_have_priority, prefer_this_thread};
#[cfg(test)]
pub use queue::Queue;

use crate::site::driver::Value;

/// Matches a [`Report::Done`] to its [`Order`].
pub type Ticket = u64;

#[derive(Debug)]
pub struct Order {
    pub ticket: Ticket,
    pub channel: String,
    pub verb: Verb,
}

#[derive(Debug)]
pub enum Verb {
    /// Sent ahead of everything else, once.
    MakeSafe(f64),
    /// Written and read back, with retries.
    Write(f64, Permit),
    /// Switched on for this many seconds.
    Pulse(f64, Permit),
    /// Pulsed again, but only if a reading taken just before shows it to be still on.
    Feed(f64, Permit),
    Read,
    /// Asks the channel's instrument who it is.
    Identify,
}

#[derive(Debug)]
pub enum Report {
    /// Each channel's value, or the reason why the instrument says not to believe it. `at` is when they were asked for,
    /// so a reply that sat in a buffer is never taken as fresh.
    Readings { values: Vec<(String, Result<f64, String>)>, at: Instant },
    /// Whatever it was told before is lost.
    Restarted { instrument: String },
    /// It has stopped what it was told to do, for this reason.
    Alarm { instrument: String, cause: String },
    /// A frame of an order, decoded for people.
    Trace(String),
    /// `at` is when the write, if there was one, began to go out.
    Done { ticket: Ticket, result: Result<Value, Error>, at: Instant },
    /// What it said to its driver's identity query, which it has passed.
    Identified { instrument: String, answer: String },
    /// Contact was lost, with the reason, or regained.
    Contact { instrument: String, lost: Option<String> },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}; check the cable, the port's name and its permissions")]
    Port(String),
    #[error("no reply in {0} ms; check its power, cable and address, and on a serial line its baud rate")]
    Silent(u128),
    #[error("{0}; check the line settings, and the cable for noise")]
    Garbled(String),
    #[error("it refused: {0}")]
    Refused(String),
    #[error("it isn't the instrument that its driver expects: {0}")]
    Unexpected(String),
    #[error("it isn't set up as its driver expects: {0}")]
    Misconfigured(String),
    #[error("it reports a fault: {0}")]
    Faulted(String),
    #[error("it holds {found} after being sent {sent}; check that it is under remote control")]
    NotApplied { sent: f64, found: f64 },
    #[error("it has restarted")]
    Restarted,
    #[error("{0}")]
    Alarm(String),
    #[error("it may or may not have acted, and wasn't asked again: {0}")]
    Unknown(String),
    #[error("it had already dropped the output")]
    Dropped,
    #[error("the permit to write ran out or was revoked")]
    NoPermit,
}

impl Error {
    /// Whether the line failed, so that the outcome is unknown and another try may work.
    fn is_transient(&self) -> bool {
        matches!(self, Self::Port(_) | Self::Silent(_) | Self::Garbled(_) | Self::Restarted | Self::Alarm(_))
    }
}
