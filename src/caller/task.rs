//! One task, as its caller follows it. It reads the task's journal, whichever process writes that.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

use super::courier::abort_command;
use super::journal::{Handle, Journal};
use super::story::{Abort, Entry, Opening, Story};
use super::{Caller, Error, Outcome, Status, Update};
use crate::hcp::{Envelope, PeerId};

/// A task that was submitted. Dropping this doesn't stop it, and [`Caller::watch`] gives it again.
pub struct Task {
    pub(super) caller: Caller,
    handle: Handle,
    callee: PeerId,
    journal: Mutex<Journal>,
    /// False for another folder's session, until it is adopted.
    is_stored: AtomicBool,
}

impl Task {
    pub(super) fn stored(caller: Caller, handle: &Handle) -> Result<Self, Error> {
        let journal = Journal::read(&caller.board.shelves, handle)?;
        Ok(Self::new(caller, journal, true))
    }

    pub(super) fn foreign(caller: Caller, callee: PeerId, session: Uuid) -> Self {
        let opening = Opening { handle: session.into(), callee, at: Timestamp::now(), command: None };
        Self::new(caller, Journal::unwritten(Story::new(opening)), false)
    }

    fn new(caller: Caller, journal: Journal, is_stored: bool) -> Self {
        let Opening { handle, callee, .. } = journal.story.opening.clone();
        Self { caller, handle, callee, journal: journal.into(), is_stored: is_stored.into() }
    }

    /// What [`Caller::watch`] knows it by: the submission's message id, or an adopted session's id.
    pub fn handle(&self) -> &str {
        self.handle.as_str()
    }

    /// The id of the callee that has it.
    pub fn callee(&self) -> &str {
        self.callee.as_str()
    }

    /// How it stands, without waiting. This may be ahead of [`Self::next`].
    pub fn status(&self) -> Result<Status, Error> {
        Ok(self.read()?.story.status.clone())
    }

    /// The next update, in order and without repeats, or `None` after the last. It waits through any outage.
    ///
    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Option<Update>, Error> {
        self.wait_for(|story| story.told.pop_front().map(Some).or(story.status.outcome.as_ref().map(|_| None))).await
    }

    /// Waits for its end, through any outage. Cancelling it loses nothing.
    pub async fn outcome(&self) -> Result<Outcome, Error> {
        self.wait_for(|story| story.status.outcome.clone()).await
    }

    /// Asks the callee to stop it, and returns once the callee's queue has that. The outcome tells what came of it.
    ///
    /// The wish is stored too. If this fails, any [`Caller`] that stays open on the state folder sends it when it can.
    /// A submission that can't have reached the callee ends at once, rejected as `withdrawn`.
    pub async fn abort(&self, reason: &str) -> Result<(), Error> {
        if self.status()?.outcome.is_some() {
            return Ok(());
        }
        // Once is enough, however often it is tried while the broker is down.
        let is_noted = self.read()?.story.abort == Abort::Wanted;
        let note =
            async { if is_noted { Ok(()) } else { self.note(Entry::AbortWanted { reason: reason.into() }).await } };
        // Neither a full disk nor a locked folder may keep a furnace on.
        match tokio::join!(note, self.send_abort(reason)) {
            (Err(unstored), Err(Error::AbortDeferred(_))) => return Err(unstored),
            (_, sent) => sent?,
        }
        // Without this, it is only sent once more.
        let _ = self.note(Entry::AbortSent).await;
        Ok(())
    }

    async fn send_abort(&self, reason: &str) -> Result<(), Error> {
        let (board, began) = (&self.caller.board, Instant::now());
        let command = loop {
            let (has_ended, command) = {
                let story = &self.read()?.story;
                (story.status.outcome.is_some(), abort_command(story, &board.id, reason))
            };
            match command {
                _ if has_ended => return Ok(()),
                Some(command) => break command,
                None if began.elapsed() < board.patience => board.news().await,
                None => return Err(Error::AbortDeferred(self.handle.to_string())),
            }
        };
        board.send(&self.callee, &command).await.map_err(|failure| failure.error)
    }

    /// Comes before publishing a stored submission, so that no abort takes it for unsent. False if it has ended.
    pub(super) async fn begin_attempt(&self) -> Result<bool, Error> {
        if !self.read()?.story.is_sent {
            self.note(Entry::Attempt).await?;
        }
        Ok(self.status()?.outcome.is_none())
    }

    /// The stored submission, if it has yet to be confirmed. `asked` must be the same task.
    pub(super) fn command_to_send(&self, callee: &PeerId, asked: &Envelope) -> Result<Option<Envelope>, Error> {
        let story = &self.read()?.story;
        match &story.opening.command {
            Some(stored) if stored.payload == asked.payload && self.callee == *callee => {
                Ok((!story.is_sent && story.abort == Abort::Unwanted).then(|| stored.clone()))
            }
            _ => Err(Error::Invalid(format!("the id {} was used for another task; give this a new one", self.handle))),
        }
    }

    pub(super) async fn note(&self, entry: Entry) -> Result<(), Error> {
        if self.is_stored.load(Ordering::Relaxed) { self.caller.board.note(&self.handle, entry).await } else { Ok(()) }
    }

    async fn wait_for<T>(&self, find: impl Fn(&mut Story) -> Option<T>) -> Result<T, Error> {
        let board = &self.caller.board;
        if !self.is_stored.load(Ordering::Relaxed) {
            let opening = self.read()?.story.opening.clone();
            board.with_spool(move |spool| spool.admit(opening)).await?;
            self.is_stored.store(true, Ordering::Relaxed);
        }
        loop {
            let news = board.news();
            if let Some(found) = find(&mut self.read()?.story) {
                return Ok(found);
            }
            news.await;
        }
    }

    fn read(&self) -> Result<MutexGuard<'_, Journal>, Error> {
        let mut journal = self.journal.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_stored.load(Ordering::Relaxed) {
            journal.catch_up(&self.caller.board.shelves)?;
        }
        Ok(journal)
    }
}
