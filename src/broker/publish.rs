//! Empties the outbox. A caller whose queue is missing or full is passed over for a while, and holds up no other.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use lapin::BasicProperties;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::link::{Error, Link};
use super::{Call, Letter, Office};
use crate::hcp::{self, PeerId};

const REST: Duration = Duration::from_secs(1);

pub struct Courier {
    has_mail: Arc<Notify>,
    /// Callers whose last letter wasn't taken, and when to try again.
    undeliverable: BTreeMap<PeerId, Instant>,
}

impl Courier {
    pub fn new(has_mail: Arc<Notify>) -> Self {
        Self { has_mail, undeliverable: BTreeMap::new() }
    }

    pub async fn deliver(&mut self, link: &Link, office: Office<'_>) -> Result<Infallible, Error> {
        loop {
            let (letters, collected) = oneshot::channel();
            let except = self.undeliverable.keys().filter(|caller| self.is_resting(caller)).cloned().collect();
            office(Call::Collect { except, letters });
            let letters = collected.await.map_err(|_| Error::Stopping)?;
            if letters.is_empty() {
                let _ = tokio::time::timeout(REST, self.has_mail.notified()).await;
            }
            // Once a letter has failed, those behind it in its lane must wait, however long the others take.
            let mut failed = Vec::new();
            for letter in letters {
                if !failed.contains(&letter.message.caller) && !self.try_to_send(&letter, link, office).await? {
                    failed.push(letter.message.caller);
                }
            }
        }
    }

    fn is_resting(&self, caller: &PeerId) -> bool {
        self.undeliverable.get(caller).is_some_and(|until| Instant::now() < *until)
    }

    /// Whether the lane may go on.
    async fn try_to_send(
        &mut self,
        Letter { key, message }: &Letter,
        link: &Link,
        office: Office<'_>,
    ) -> Result<bool, Error> {
        let outcome = link
            .publish(hcp::EVENT_EXCHANGE, &message.routing_key(), &message.envelope, BasicProperties::default())
            .await;
        let (caller, Some(key)) = (&message.caller, key) else { return outcome.map(|_| true) };
        if let Ok(true) = outcome {
            self.undeliverable.remove(caller);
            office(Call::Delivered { keys: vec![key.clone()] });
        } else if self.undeliverable.insert(caller.clone(), Instant::now() + REST).is_none() && outcome.is_ok() {
            tracing::warn!("the queue hcp.evt.{caller} is missing or full; its messages are kept until it takes them");
        }
        outcome
    }
}
