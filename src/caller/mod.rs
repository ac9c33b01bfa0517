//! The caller's side of HCP: sends a task through the broker, and receives what comes back.

use std::collections::HashSet;

use futures_lite::StreamExt;
use jiff::Timestamp;
use lapin::options::BasicAckOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Consumer};
use serde_json::Value;
use uuid::Uuid;

use crate::broker::{Address, Error, Link};
use crate::hcp::{self, Envelope, PeerId};

/// A `task_submit` from `caller`, with a new message id.
pub fn submission(caller: &PeerId, mut task: Value) -> Envelope {
    task["caller_id"] = caller.as_str().into();
    Envelope::new(Uuid::new_v4(), Timestamp::now(), None, "task_submit", task)
}

pub fn event_queue(caller: &PeerId) -> String {
    format!("hcp.evt.{caller}")
}

pub struct Caller {
    pub link: Link,
    user: String,
    deliveries: Consumer,
    seen: HashSet<String>,
}

impl Caller {
    pub async fn connect(address: &Address, id: &PeerId) -> Result<Self, Error> {
        let link = Link::open(address, "caller").await?;
        let deliveries = link.subscribe(&event_queue(id), hcp::EVENT_EXCHANGE, &format!("{id}.#")).await?;
        Ok(Self { link, user: address.user().into(), deliveries, seen: HashSet::new() })
    }

    /// Whether the callee's queue took the command. It asks for notices.
    pub async fn send(&self, callee: &PeerId, command: &Envelope) -> Result<bool, Error> {
        let mut headers = FieldTable::default();
        headers.insert(hcp::NOTICES_HEADER.into(), AMQPValue::Boolean(true));
        let user = ShortString::try_new(self.user.as_str()).unwrap_or_default();
        self.link
            .publish(
                hcp::COMMAND_EXCHANGE,
                callee.as_str(),
                command,
                BasicProperties::default().with_user_id(user).with_headers(headers),
            )
            .await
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
