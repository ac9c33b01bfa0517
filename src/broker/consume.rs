//! Hands each command to the daemon, and acknowledges it once its effect is on disk.

use std::convert::Infallible;
use std::time::Duration;

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::types::AMQPValue;
use tokio::sync::oneshot;

use super::status::{Board, Health, Side};
use super::{Call, Error, Link, Office, Subscription};
use crate::hcp::{self, PeerId};
use crate::site::broker::QueueType;

/// Lets a deletion finish, and keeps a broker that cancels every consumer from spinning us.
const BEFORE_SUBSCRIBING_AGAIN: Duration = Duration::from_millis(200);

/// A cancelled consumer is replaced on the same connection, which keeps the claim to the callee id.
pub async fn commands(
    link: &Link,
    callee: &PeerId,
    queue_type: QueueType,
    board: &Board<'_>,
    office: Office<'_>,
) -> Result<Infallible, Error> {
    let subscription = Subscription::to_commands(callee);
    loop {
        let mut deliveries = link.subscribe(&subscription, queue_type).await?;
        tracing::info!("receiving commands on {}", subscription.queue);
        board.set(Side::Commands, Health::Up);
        while let Some(delivery) = deliveries.next().await {
            hand_over(delivery?, link, office).await?;
        }
        let cause = format!("{} was deleted, or its consumer cancelled; subscribing again", subscription.queue);
        tracing::warn!("{cause}");
        board.set(Side::Commands, Health::Down(cause));
        tokio::time::sleep(BEFORE_SUBSCRIBING_AGAIN).await;
    }
}

async fn hand_over(delivery: Delivery, link: &Link, office: Office<'_>) -> Result<(), Error> {
    let user = delivery.properties.user_id().as_ref().map(ToString::to_string);
    let notices = delivery.properties.headers().as_ref().and_then(|headers| headers.inner().get(hcp::NOTICES_HEADER));
    let wants_notices = notices.is_some_and(|value| *value != AMQPValue::Boolean(false));
    let (stored, is_stored) = oneshot::channel();
    office(Call::Command { body: delivery.data, user, wants_notices, is_redelivered: delivery.redelivered, stored });
    is_stored.await.map_err(|_| Error::Stopping)?;
    link.in_time(delivery.acker.ack(BasicAckOptions::default())).await.map(drop)
}
