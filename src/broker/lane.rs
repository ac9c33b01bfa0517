//! Sends one caller's letters in order, on a channel of their own.
//!
//! One is in flight at a time. With more, a full queue could reject one and then take the next.

use std::time::Duration;

use lapin::protocol::AMQPSoftError;
use lapin::{BasicProperties, Channel};

use super::link::PATIENCE;
use super::{Call, Error, Fate, Letter, Link, Office, event_queue};
use crate::hcp::{self, Message, PeerId};

/// Why a letter wasn't delivered, where other callers' letters may still be.
#[derive(Clone, Copy)]
pub enum Hindrance {
    NoQueue,
    Rejected,
    Forbidden,
    TooLarge,
    Unconfirmed,
}

impl Hindrance {
    /// How long to leave the lane alone. Each refusal costs a channel and a line in the broker's log.
    pub fn rest(self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Forbidden | Self::TooLarge) { 5 } else { 1 })
    }

    pub fn explain(self, caller: &PeerId) -> String {
        let queue = event_queue(caller);
        match self {
            Self::NoQueue => format!("the queue {queue} is missing (the caller must declare and bind it)"),
            Self::Rejected => format!("the queue {queue} is full (the caller must read from it) or its node is down"),
            Self::Forbidden => {
                "the box lacks permission to publish to it (import `labharness broker definitions --no-users`)".into()
            }
            Self::TooLarge => "the broker refused one (check its `max_message_size`)".into(),
            Self::Unconfirmed => {
                format!("the queue {queue} confirmed nothing in {} s (check its nodes)", PATIENCE.as_secs())
            }
        }
    }
}

#[derive(Default)]
pub struct Lane {
    /// Opened when it is needed.
    channel: Option<Channel>,
}

impl Lane {
    /// Stops at the first stored letter that isn't taken. An error is the whole connection's.
    pub async fn send(
        &mut self,
        letters: Vec<Letter>,
        link: &Link,
        office: Office<'_>,
    ) -> Result<Option<Hindrance>, Error> {
        let mut receipt = Receipt { keys: Vec::new(), office };
        for Letter { key, message } in letters {
            match (self.publish(&message, link).await?, key) {
                (None, Some(key)) => receipt.keys.push(key),
                (hindrance, Some(_)) => return Ok(hindrance),
                (_, None) => {}
            }
        }
        Ok(None)
    }

    async fn publish(&mut self, message: &Message, link: &Link) -> Result<Option<Hindrance>, Error> {
        let channel = match self.channel.take().filter(|channel| channel.status().connected()) {
            Some(channel) => channel,
            None => link.confirming_channel().await?,
        };
        let (key, properties) = (message.routing_key(), BasicProperties::default());
        let outcome = link.publish(&channel, hcp::EVENT_EXCHANGE, &key, &message.envelope, properties).await;
        // After an error the channel is closed, or still has a message in flight. And one that a quorum queue rejected
        // for want of a leader goes on being rejected after the election.
        self.channel = matches!(outcome, Ok(Fate::Queued | Fate::NoQueue)).then_some(channel);
        Ok(Some(match outcome {
            Ok(Fate::Queued) => return Ok(None),
            Ok(Fate::NoQueue) => Hindrance::NoQueue,
            Ok(Fate::Rejected) => Hindrance::Rejected,
            // If it is the connection that is silent, the next channel won't open.
            Err(Error::Silent) => Hindrance::Unconfirmed,
            Err(fault) if fault.refusal(AMQPSoftError::ACCESSREFUSED).is_some() => Hindrance::Forbidden,
            Err(fault) if fault.refusal(AMQPSoftError::PRECONDITIONFAILED).is_some() => Hindrance::TooLarge,
            Err(fault) => return Err(fault),
        }))
    }
}

/// Reports what was delivered however a batch ends, even by being dropped with its connection.
struct Receipt<'a> {
    keys: Vec<String>,
    office: Office<'a>,
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        if !self.keys.is_empty() {
            (self.office)(Call::Delivered { keys: std::mem::take(&mut self.keys) });
        }
    }
}
