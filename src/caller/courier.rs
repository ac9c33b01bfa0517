//! Publishes a caller's commands.

use std::time::Duration;

use jiff::Timestamp;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::story::{Entry, Story};
use super::switchboard::Switchboard;
use super::{Error, Task};
use crate::broker::{self, Fate, Link};
use crate::hcp::{self, Envelope, PeerId};

const PAUSE: Duration = Duration::from_millis(250);
/// Enough for a callee that is starting, and short for a mistyped id.
const WAIT_FOR_A_QUEUE: Duration = Duration::from_secs(5);

pub struct Parcel {
    callee: PeerId,
    command: Envelope,
    attempt: oneshot::Sender<Attempt>,
}

enum Attempt {
    Made(Fate),
    NotConnected(broker::Error),
    Unconfirmed(broker::Error),
}

pub struct Failure {
    pub error: Error,
    pub may_have_arrived: bool,
}

/// Tries, for as long as the caller's patience lasts, until the callee's queue has the command.
///
/// `submitted` is the task that the command would begin. Its misses are noted, so that an abort can withdraw it.
pub async fn send(
    board: &Switchboard,
    callee: &PeerId,
    command: &Envelope,
    submitted: Option<&Task>,
) -> Result<(), Failure> {
    let (began, queue, mut may_have_arrived) = (Instant::now(), broker::command_queue(callee), false);
    let deadline = began + board.patience;
    loop {
        let (attempt, outcome) = oneshot::channel();
        let posted = async {
            board.parcels.send(Parcel { callee: callee.clone(), command: command.clone(), attempt }).await.ok()?;
            outcome.await.ok()
        };
        // The last attempt too gets time to finish, or its fate would be unknown.
        let attempt = match timeout_at(deadline.max(Instant::now() + WAIT_FOR_A_QUEUE), posted).await {
            Ok(Some(attempt)) => attempt,
            Ok(None) => return Err(Failure { error: Error::closed(), may_have_arrived: true }),
            Err(_) => return Err(Failure { error: board.silence(), may_have_arrived: true }),
        };
        may_have_arrived |= matches!(attempt, Attempt::Unconfirmed(_) | Attempt::Made(Fate::Rejected));
        let (cause, is_hopeless) = match attempt {
            Attempt::Made(Fate::Queued) => return Ok(()),
            Attempt::Made(Fate::NoQueue) => (
                format!("the broker has no queue {queue}; check the callee's id and the vhost, and that it has run"),
                began.elapsed() > WAIT_FOR_A_QUEUE,
            ),
            Attempt::Made(Fate::Rejected) => (format!("the queue {queue} is full, or its node is down"), false),
            Attempt::NotConnected(fault) | Attempt::Unconfirmed(fault) => {
                (format!("can't send to the broker at {}: {fault}", board.address), fault.is_refusal())
            }
        };
        let (missed, failure) = (submitted.filter(|_| !may_have_arrived), |error| Failure { error, may_have_arrived });
        if let Some(task) = missed {
            // Without this, it is only thought to be in doubt.
            let _ = task.note(Entry::Missed).await;
        }
        if is_hopeless || Instant::now() >= deadline {
            return Err(failure(Error::Unreachable(cause)));
        }
        sleep(PAUSE).await;
        if let Some(task) = missed
            && !task.begin_attempt().await.map_err(failure)?
        {
            return Err(failure(Error::Unreachable(cause)));
        }
    }
}

/// Publishes parcels one at a time, connecting when there is need.
pub async fn post(board: &Switchboard, mut parcels: mpsc::Receiver<Parcel>, link: &mut Option<Link>) {
    let mut channel = None;
    while let Some(parcel) = parcels.recv().await {
        let attempt = match connect(board, link, channel.take()).await {
            Err(fault) => Attempt::NotConnected(fault),
            // Its sender has given up, and may have said so.
            Ok(_) if parcel.attempt.is_closed() => continue,
            Ok((link, open)) => {
                let (key, properties) = (parcel.callee.as_str(), properties(board.address.user()));
                let fate = link.publish(&open, hcp::COMMAND_EXCHANGE, key, &parcel.command, properties).await;
                // A channel that a quorum queue rejected for want of a leader stays rejected after the election.
                channel = matches!(fate, Ok(Fate::Queued | Fate::NoQueue)).then_some(open);
                fate.map_or_else(Attempt::Unconfirmed, Attempt::Made)
            }
        };
        let _ = parcel.attempt.send(attempt);
    }
}

async fn connect<'a>(
    board: &Switchboard,
    link: &'a mut Option<Link>,
    channel: Option<Channel>,
) -> Result<(&'a Link, Channel), broker::Error> {
    match (link.take(), channel.filter(|channel| channel.status().connected())) {
        (Some(kept), Some(channel)) => return Ok((link.insert(kept), channel)),
        (Some(broken), None) => broken.close().await,
        (None, _) => {}
    }
    let link = link.insert(Link::open_any(&board.address, "caller's commands").await?);
    let channel = link.confirming_channel().await?;
    Ok((link, channel))
}

/// They say who is sending, and ask for notices. A plain callee ignores both.
fn properties(user: &str) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(hcp::NOTICES_HEADER.into(), AMQPValue::Boolean(true));
    BasicProperties::default().with_user_id(ShortString::try_new(user).unwrap_or_default()).with_headers(headers)
}

/// `None` until the callee has named the session.
pub fn abort_command(story: &Story, caller: &PeerId, reason: &str) -> Option<Envelope> {
    let mut payload = json!({"caller_id": caller, "reason": reason});
    if let Some(token) = &story.token {
        payload["session_token"] = json!(token);
    }
    Some(Envelope::new(Uuid::new_v4(), Timestamp::now(), Some(story.status.session_id?), "abort", payload))
}
