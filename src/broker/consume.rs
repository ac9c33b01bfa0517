//! Hands each command to the daemon, and acknowledges it once its effect is on disk.
//!
//! It reads far ahead, so that an abort can pass the submissions before it. None of those can be the task that it
//! aborts, whose session id its caller has from the daemon.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions};
use lapin::types::AMQPValue;
use lapin::{Channel, Consumer};
use tokio::sync::{mpsc, oneshot};

use super::status::{Board, Health, Side};
use super::{Call, Error, Link, Office, Subscription};
use crate::hcp::{self, PeerId};
use crate::site::broker::QueueType;

/// Lets a deletion finish, and keeps a broker that cancels every consumer from spinning us.
const BEFORE_SUBSCRIBING_AGAIN: Duration = Duration::from_millis(200);

const READ_AHEAD: u16 = 2000;
/// With more than this in hand, it asks for no more until it has caught up.
const READ_AHEAD_BYTES: usize = 8 << 20;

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
        let (channel, _) = link.declare(&subscription, queue_type).await?;
        link.in_time(channel.basic_qos(READ_AHEAD, Default::default())).await?;
        // Alone, if the queue is of a type that allows that.
        let options = BasicConsumeOptions { exclusive: queue_type == QueueType::Classic, ..Default::default() };
        let consuming =
            channel.basic_consume(subscription.queue.as_str().into(), "".into(), options, Default::default());
        let deliveries = link.in_time(consuming).await?;
        tracing::info!("receiving commands on {}", subscription.queue);
        board.set(Side::Commands, Health::Up);
        if work_through(deliveries, &channel, link, office).await? == End::CancelledByBroker {
            let cause = format!("{} was deleted, or its consumer cancelled; subscribing again", subscription.queue);
            tracing::warn!("{cause}");
            board.set(Side::Commands, Health::Down(cause));
            tokio::time::sleep(BEFORE_SUBSCRIBING_AGAIN).await;
        }
        // Whatever is unacknowledged must be back in its place before the next consumer comes.
        link.in_time(channel.close(200, "done".into())).await?;
    }
}

#[derive(PartialEq)]
enum End {
    CancelledByBroker,
    TooFarAhead,
}

/// Returns when the consumer has ended, and all that it brought has been handed over.
async fn work_through(
    mut deliveries: Consumer,
    channel: &Channel,
    link: &Link,
    office: Office<'_>,
) -> Result<End, Error> {
    let ((to_aborts, aborts), (to_others, others)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let bytes_in_hand = &Cell::new(0);
    let sort = async move {
        let mut end = End::CancelledByBroker;
        while let Some(delivery) = deliveries.try_next().await? {
            bytes_in_hand.update(|bytes| bytes + delivery.data.len());
            let _ = if hcp::Command::is_abort(&delivery.data) { &to_aborts } else { &to_others }.send(delivery);
            if bytes_in_hand.get() > READ_AHEAD_BYTES && end != End::TooFarAhead {
                end = End::TooFarAhead;
                link.in_time(channel.basic_cancel(deliveries.tag(), Default::default())).await?;
            }
        }
        Ok(end)
    };
    let serve = async |mut line: mpsc::UnboundedReceiver<Delivery>| {
        while let Some(delivery) = line.recv().await {
            bytes_in_hand.update(|bytes| bytes - delivery.data.len());
            hand_over(delivery, link, office).await?;
        }
        Ok(())
    };
    tokio::try_join!(sort, serve(aborts), serve(others)).map(|(end, ..)| end)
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
