//! The names of HCP's exchanges, queues and bindings.

use crate::hcp::{self, PeerId};

/// Each with its type.
pub const EXCHANGES: [(&str, &str); 2] = [(hcp::COMMAND_EXCHANGE, "direct"), (hcp::EVENT_EXCHANGE, "topic")];

pub fn command_queue(callee: &PeerId) -> String {
    format!("hcp.cmd.{callee}")
}

pub fn event_queue(caller: &PeerId) -> String {
    format!("hcp.evt.{caller}")
}

pub fn lock_queue(callee: &PeerId) -> String {
    format!("{}.lock", command_queue(callee))
}

/// A durable queue and its binding.
pub struct Subscription {
    pub queue: String,
    pub exchange: &'static str,
    pub key: String,
}

impl Subscription {
    pub fn to_commands(callee: &PeerId) -> Self {
        Self { queue: command_queue(callee), exchange: hcp::COMMAND_EXCHANGE, key: callee.to_string() }
    }

    pub fn to_events(caller: &PeerId) -> Self {
        Self { queue: event_queue(caller), exchange: hcp::EVENT_EXCHANGE, key: format!("{caller}.#") }
    }
}
