//! Sends replies that aren't stored, on a connection of their own, so that no event waits behind a large one.

use lapin::{BasicProperties, Channel};

use super::{Address, Error, Link};
use crate::hcp::{self, Message};

/// A reply that nobody has read by then is dropped by the broker, and leaves its room in the queue to events.
const KEEPS_MS: &str = "60000";

/// It connects when it has something to send.
pub struct Courier {
    address: Address,
    link: Option<Link>,
    channel: Option<Channel>,
}

impl Courier {
    pub fn new(address: Address) -> Self {
        Self { address, link: None, channel: None }
    }

    /// A reply that is lost is asked for again, so there is only one more try, for a connection that had died unseen.
    pub async fn send(&mut self, message: &Message) -> Result<(), Error> {
        let was_connected = self.link.is_some();
        match self.try_once(message).await {
            Err(_) if was_connected && self.link.is_none() => self.try_once(message).await,
            outcome => outcome,
        }
    }

    async fn try_once(&mut self, message: &Message) -> Result<(), Error> {
        let link = match &self.link {
            Some(link) => link,
            None => self.link.insert(Link::open_any(&self.address, "replies").await?),
        };
        let outcome = async {
            let channel = match self.channel.take() {
                Some(channel) => channel,
                None => link.confirming_channel().await?,
            };
            let (key, fleeting) = (message.routing_key(), BasicProperties::default().with_expiration(KEEPS_MS.into()));
            let fate = link.publish(&channel, hcp::EVENT_EXCHANGE, &key, &message.envelope, fleeting).await?;
            // A channel that a quorum queue has rejected may stay so.
            self.channel = (fate != super::Fate::Rejected).then_some(channel);
            Ok(())
        };
        let outcome: Result<(), Error> = outcome.await;
        // A stranger's routing key may be refused, which costs only the channel.
        if outcome.as_ref().is_err_and(|fault| fault.refusal(lapin::protocol::AMQPSoftError::ACCESSREFUSED).is_none()) {
            self.hang_up().await;
        }
        outcome
    }

    pub async fn hang_up(&mut self) {
        self.channel = None;
        if let Some(link) = self.link.take() {
            link.close().await;
        }
    }
}
