//! The caller's side of HCP: sends a task through the broker, and receives what comes back.

use std::collections::HashSet;

use futures_lite::StreamExt;
use jiff::Timestamp;
use lapin::options::BasicAckOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Consumer};
use serde_json::Value;
use uuid::Uuid;

use crate::broker::{Address, Error, Fate, Link, Subscription};
use crate::hcp::{self, Envelope, PeerId};

/// A `task_submit` from `caller`, with a new message id.
pub fn submission(caller: &PeerId, mut task: Value) -> Envelope {
    task["caller_id"] = caller.as_str().into();
    Envelope::new(Uuid::new_v4(), Timestamp::now(), None, "task_submit", task)
}

pub struct Caller {
    link: Link,
    channel: Channel,
    user: String,
    deliveries: Consumer,
    seen: HashSet<String>,
}

impl Caller {
    pub async fn connect(address: &Address, id: &PeerId) -> Result<Self, Error> {
        let link = Link::open_any(address, "caller").await?;
        let deliveries = link.subscribe(&Subscription::to_events(id), address.queue_type()).await?;
        let channel = link.confirming_channel().await?;
        Ok(Self { link, channel, user: address.user().into(), deliveries, seen: HashSet::new() })
    }

    /// Whether the callee's queue took the command. It asks for notices.
    pub async fn send(&self, callee: &PeerId, command: &Envelope) -> Result<bool, Error> {
        let mut headers = FieldTable::default();
        headers.insert(hcp::NOTICES_HEADER.into(), AMQPValue::Boolean(true));
        let user = ShortString::try_new(self.user.as_str()).unwrap_or_default();
        let properties = BasicProperties::default().with_user_id(user).with_headers(headers);
        let fate =
            self.link.publish(&self.channel, hcp::COMMAND_EXCHANGE, callee.as_str(), command, properties).await?;
        Ok(fate == Fate::Queued)
    }

    /// The next message that is HCP and isn't a repeat.
    pub async fn receive(&mut self) -> Result<Envelope, Error> {
        loop {
            let delivery = self.deliveries.next().await.ok_or(Error::Cancelled)??;
            delivery.acker.ack(BasicAckOptions::default()).await?;
            if let Ok(envelope) = serde_json::from_slice::<Envelope>(&delivery.data)
                && self.seen.insert(envelope.message_id.clone())
            {
                return Ok(envelope);
            }
        }
    }
}
