//! Reads the caller's queue, beside any other process that does. A message is acknowledged only once it is on disk.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use futures_lite::future::poll_once;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicNackOptions, QueueDeclareOptions};
use lapin::{Acker, Channel};
use tokio::time::timeout;

use super::journal::Handle;
use super::story::Entry;
use super::strays::{Strays, Verdict};
use super::switchboard::{Health, Switchboard};
use super::{Error, QueueType, Update};
use crate::broker::{self, Backoff, Link, Subscription};

const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// One sync serves this many messages.
const MAX_BATCH: usize = 256;
/// How often the folder is looked over, and the queue's consumers are counted while strays are held.
const ROUND: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(10);
/// Long enough for the other consumers to notice a newcomer, and offer it what they hold.
const INTRODUCTION: Duration = Duration::from_millis(600);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Broker(#[from] broker::Error),
    #[error(transparent)]
    Folder(#[from] Error),
}

/// Never returns. The connection is kept in `slot`, so that it can be closed after this is dropped.
pub async fn keep_up(board: &Switchboard, slot: &mut Option<Link>) {
    let mut backoff = Backoff::up_to(LONGEST_RETRY);
    loop {
        let began = Instant::now();
        let Err(fault) = connect_and_read(board, slot).await;
        let health = match fault {
            Fault::Broker(fault) => Health::Down {
                cause: format!("can't use the broker at {}: {fault}", board.address),
                is_refused: fault.is_refusal(),
            },
            Fault::Folder(fault) => Health::Down { cause: fault.to_string(), is_refused: true },
        };
        let before = board.health.send_replace(health);
        if matches!(before, Health::Up { .. }) && began.elapsed() > LONGEST_RETRY {
            backoff.start_afresh();
        }
        if let Some(link) = slot.take() {
            link.close().await;
        }
        backoff.pause().await;
    }
}

async fn connect_and_read(board: &Switchboard, slot: &mut Option<Link>) -> Result<Infallible, Fault> {
    let link = &*slot.insert(Link::open_any(&board.address, "caller's events").await?);
    tokio::select! {
        biased;
        fault = link.watch(drop) => Err(fault.into()),
        outcome = read(board, link) => outcome,
    }
}

async fn read(board: &Switchboard, link: &Link) -> Result<Infallible, Fault> {
    let (subscription, queue_type) = (Subscription::to_events(&board.id), board.address.queue_type());
    let (channel, found) = link.declare(&subscription, queue_type).await?;
    // As wide as can be, so that no heap of strays hides what is behind it. A quorum queue takes 0 for 2,000.
    let prefetch = if queue_type == QueueType::Quorum { u16::MAX } else { 0 };
    link.in_time(channel.basic_qos(prefetch, Default::default())).await?;
    let (queue, began) = (subscription.queue.as_str(), Instant::now());
    let consuming = channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
    let mut deliveries = link.in_time(consuming).await?;
    let strays = Strays::new(found.consumer_count() + 1, began);
    let mut inbox = Inbox { board, link, channel, queue, strays, waits: HashMap::new() };
    let (mut backlog, mut looked, mut is_quiet) = (found.message_count() as usize, began, false);
    let mut has_caught_up = false;
    loop {
        // Another consumer may have taken part of the backlog.
        let is_introduced = began.elapsed() > INTRODUCTION;
        has_caught_up |= backlog == 0 && (found.consumer_count() == 0 || is_introduced) || is_quiet && is_introduced;
        let health = Health::Up { has_caught_up };
        board.health.send_if_modified(|old| std::mem::replace(old, health.clone()) != health);

        let pause = if inbox.strays.is_empty() || inbox.strays.is_alone() { ROUND } else { TICK };
        let (mut next, mut batch) = (timeout(pause, deliveries.next()).await.ok(), Vec::new());
        while let Some(delivery) = next {
            batch.push(delivery.ok_or(broker::Error::Cancelled)?.map_err(broker::Error::from)?);
            next = if batch.len() < MAX_BATCH { poll_once(deliveries.next()).await } else { None };
        }
        (backlog, is_quiet) = (backlog.saturating_sub(batch.len()), batch.is_empty());
        inbox.take_in(batch).await?;
        if looked.elapsed() >= ROUND {
            inbox.look_over_the_folder()?;
            looked = Instant::now();
        }
        inbox.let_strays_go().await?;
        // The courier shares this thread.
        tokio::task::yield_now().await;
    }
}

struct Inbox<'a> {
    board: &'a Switchboard,
    link: &'a Link,
    channel: Channel,
    queue: &'a str,
    strays: Strays<Acker>,
    /// For each task that lacks a message: how far its story had come, and since when.
    waits: HashMap<Handle, (usize, Instant)>,
}

impl Inbox<'_> {
    async fn take_in(&mut self, batch: Vec<Delivery>) -> Result<(), Fault> {
        let mut news = Vec::new();
        for Delivery { data, acker, .. } in batch {
            let Some(update) = Update::parse(&data) else {
                tracing::warn!("dropped a message in {} that isn't HCP", self.queue);
                self.settle(acker, Verdict::Drop).await?;
                continue;
            };
            if let Some(asker) = update.in_reply_to().and_then(|id| self.board.asker_of(id)) {
                self.settle(acker, Verdict::Drop).await?;
                let _ = asker.try_send(update.0.payload);
            } else if update.is_a_passing_reply() {
                self.strays.hold(&update, acker, Instant::now());
            } else {
                news.push((update, acker));
            }
        }
        if !news.is_empty() {
            let _settling = self.board.settling.lock().await;
            let are_ours = self.board.spool().file(news.iter().map(|(update, _)| update))?;
            for ((update, acker), is_ours) in news.into_iter().zip(are_ours) {
                match is_ours {
                    true => self.settle(acker, Verdict::Drop).await?,
                    false => self.strays.hold(&update, acker, Instant::now()),
                }
            }
            self.board.stored.notify_waiters();
        }
        Ok(())
    }

    /// Claims the strays whose task is now known, and stops waiting for messages that are long overdue.
    fn look_over_the_folder(&mut self) -> Result<(), Error> {
        let (mut spool, before) = (self.board.spool(), std::mem::take(&mut self.waits));
        let (mut sessions, mut handles, mut overdue) = (HashSet::new(), HashSet::new(), Vec::new());
        for story in spool.open_tasks()? {
            let handle = &story.opening.handle;
            sessions.extend(story.status.session_id);
            handles.insert(handle.as_str());
            if let Some(patience) = story.patience() {
                let unchanged = before.get(handle).filter(|(length, _)| *length == story.length);
                match unchanged.map_or_else(Instant::now, |(_, since)| *since) {
                    since if since.elapsed() > patience => overdue.push(handle.clone()),
                    since => _ = self.waits.insert(handle.clone(), (story.length, since)),
                }
            }
        }
        self.strays.claim(|session, in_reply_to| {
            session.is_some_and(|id| sessions.contains(&id)) || in_reply_to.is_some_and(|id| handles.contains(id))
        });
        overdue.iter().try_for_each(|handle| match spool.note(handle, &Entry::Skipped) {
            Err(Error::Forgotten(_)) => Ok(()),
            noted => noted,
        })
    }

    async fn let_strays_go(&mut self) -> Result<(), broker::Error> {
        if !self.strays.is_empty() && self.strays.counted().elapsed() >= ROUND {
            let (now, passive) = (Instant::now(), QueueDeclareOptions { passive: true, ..Default::default() });
            let found = self.link.in_time(self.channel.queue_declare(self.queue.into(), passive, Default::default()));
            self.strays.count(found.await?.consumer_count(), now);
        }
        for (acker, verdict) in self.strays.release(Instant::now()) {
            self.settle(acker, verdict).await?;
        }
        Ok(())
    }

    async fn settle(&self, acker: Acker, verdict: Verdict) -> Result<(), broker::Error> {
        let settled = match verdict {
            Verdict::Drop => self.link.in_time(acker.ack(BasicAckOptions::default())).await,
            Verdict::GiveBack => {
                self.link.in_time(acker.nack(BasicNackOptions { requeue: true, multiple: false })).await
            }
        };
        settled.map(drop)
    }
}
