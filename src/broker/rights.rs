//! Finds out what a login may do, while another daemon may be at work with it, and without doing any of it.
//!
//! RabbitMQ checks a request's rights before its sense. So each right is tried with a request that is refused
//! for another reason, undone, or without effect, and only the kind of the refusal counts.

use lapin::options::*;
use lapin::protocol::AMQPSoftError::{ACCESSREFUSED, NOTFOUND, PRECONDITIONFAILED};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel};
use uuid::Uuid;

use super::topology::{Subscription, lock_queue};
use super::{Error, Link};
use crate::hcp::{self, PeerId};
use crate::site::broker::QueueType;

/// Each in words that follow "may not".
pub async fn lacking_rights(
    link: &Link,
    callee: &PeerId,
    callers: &[&PeerId],
    queue_type: QueueType,
) -> Result<Vec<String>, Error> {
    let Subscription { queue, exchange, .. } = Subscription::to_commands(callee);
    let (name, none, unique) = (|| queue.as_str().into(), FieldTable::default, Uuid::new_v4().simple().to_string());
    let table = |key: &str, text: &str| {
        let mut table = none();
        table.insert(key.into(), AMQPValue::LongString(text.into()));
        table
    };
    let mut lacking = Vec::new();

    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let exists = attempt(link, async |it| it.queue_declare(name(), passive, none()).await).await.is_ok();
    // A queue that is there is declared as the daemon would, and a missing one with a limit that makes no sense.
    let own_type = queue_type.argument().map_or_else(none, |(key, value)| table(key, value));
    let arguments = if exists { own_type } else { table("x-max-length", "none") };
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    let declared = attempt(link, async |it| it.queue_declare(name(), durable, arguments).await).await;
    if let Some(reply) = declared.as_ref().err().and_then(|it| it.refusal(PRECONDITIONFAILED)).filter(|_| exists) {
        return Err(Error::OtherQueue { queue: queue.clone(), reply: reply.into() });
    }
    lacking.extend(is_forbidden(declared)?.then(|| format!("declare {queue}")));

    // No binding has this key.
    let unbind = async |it: &Channel| it.queue_unbind(name(), exchange.into(), unique.as_str().into(), none()).await;
    lacking.extend(is_forbidden(attempt(link, unbind).await)?.then(|| format!("bind {queue} to {exchange}")));

    // A priority must be a number, so this never becomes a consumer.
    let (options, priority) = (BasicConsumeOptions::default(), table("x-priority", "none"));
    let consumed = attempt(link, async |it| it.basic_consume(name(), "".into(), options, priority).await).await;
    lacking.extend(is_forbidden(consumed)?.then(|| format!("read {queue}")));

    // It is named like the queues of the claim, but is neither of them, and goes with this connection.
    let locked = link.lock(&format!("{}.{unique}", lock_queue(callee))).await;
    lacking.extend(is_forbidden(locked.map(drop))?.then(|| format!("declare {}", lock_queue(callee))));

    for caller in callers {
        let publish_and_undo = async |it: &Channel| {
            let (key, options) = (format!("{caller}.{unique}.event"), BasicPublishOptions::default());
            it.tx_select().await?;
            it.basic_publish(hcp::EVENT_EXCHANGE.into(), key.into(), options, b"", BasicProperties::default()).await?;
            it.tx_rollback().await
        };
        let published = attempt(link, publish_and_undo).await;
        // The refusal may close the channel before the rollback is sent, which then knows only that.
        let is_closed = matches!(&published, Err(Error::Amqp(it)) if matches!(it.kind(), lapin::ErrorKind::InvalidChannelState(..)));
        lacking.extend((is_closed || is_forbidden(published)?).then(|| format!("publish to {caller}")));
    }
    Ok(lacking)
}

/// On a channel of its own, since a refusal closes it.
async fn attempt<T>(link: &Link, request: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> Result<(), Error> {
    let channel = link.channel().await?;
    link.in_time(request(&channel)).await.map(drop)
}

fn is_forbidden(outcome: Result<(), Error>) -> Result<bool, Error> {
    match outcome {
        Err(fault) if fault.refusal(ACCESSREFUSED).is_some() => Ok(true),
        Err(fault) if fault.refusal(PRECONDITIONFAILED).or(fault.refusal(NOTFOUND)).is_some() => Ok(false),
        other => other.map(|()| false),
    }
}
