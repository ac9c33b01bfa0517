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
use tokio::sync::{Notify, mpsc, oneshot};

use super::status::{Board, Health, Side};
use super::{Call, Error, Link, Office, Subscription};
use crate::hcp::{self, PeerId};
use crate::site::broker::QueueType;

/// Lets a deletion finish, and keeps a broker that cancels every consumer from spinning us.
const BEFORE_SUBSCRIBING_AGAIN: Duration = Duration::from_millis(200);

const READ_AHEAD: u16 = 2000;
/// With more than this in hand, it asks for no more until half is done. What the broker has already sent still comes.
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
        work_through(link, &subscription, queue_type, board, office).await?;
        let cause = format!("{} was deleted, or its consumer cancelled; subscribing again", subscription.queue);
        tracing::warn!("{cause}");
        board.set(Side::Commands, Health::Down(cause));
        tokio::time::sleep(BEFORE_SUBSCRIBING_AGAIN).await;
    }
}

/// Returns when the broker has cancelled the consumer, and all that it brought has been handed over.
async fn work_through(
    link: &Link,
    subscription: &Subscription,
    queue_type: QueueType,
    board: &Board<'_>,
    office: Office<'_>,
) -> Result<(), Error> {
    let (channel, _) = &link.declare(subscription, queue_type).await?;
    link.in_time(channel.basic_qos(READ_AHEAD, Default::default())).await?;
    // Alone, if the queue is of a type that allows that.
    let options = BasicConsumeOptions { exclusive: queue_type == QueueType::Classic, ..Default::default() };
    let queue = subscription.queue.as_str();
    let consume = || link.in_time(channel.basic_consume(queue.into(), "".into(), options, Default::default()));

    let ((to_aborts, aborts), (to_others, others)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let (bytes_in_hand, progress) = (&Cell::new(0), &Notify::new());
    let sort = async move {
        loop {
            let (mut deliveries, mut is_full) = (consume().await?, false);
            tracing::info!("receiving commands on {queue}");
            board.set(Side::Commands, Health::Up);
            while let Some(delivery) = deliveries.try_next().await? {
                bytes_in_hand.update(|bytes| bytes + delivery.data.len());
                let _ = if hcp::Command::is_abort(&delivery.data) { &to_aborts } else { &to_others }.send(delivery);
                if bytes_in_hand.get() > READ_AHEAD_BYTES && !std::mem::replace(&mut is_full, true) {
                    link.in_time(channel.basic_cancel(deliveries.tag(), Default::default())).await?;
                }
            }
            if !is_full {
                return Ok(());
            }
            while bytes_in_hand.get() > READ_AHEAD_BYTES / 2 {
                progress.notified().await;
            }
        }
    };
    let serve = async |mut line: mpsc::UnboundedReceiver<Delivery>| {
        while let Some(delivery) = line.recv().await {
            bytes_in_hand.update(|bytes| bytes - delivery.data.len());
            progress.notify_one();
            hand_over(delivery, link, office).await?;
        }
        Ok(())
    };
    tokio::try_join!(sort, serve(aborts), serve(others)).map(drop)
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
