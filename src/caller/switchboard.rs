//! What a caller's clones share with the threads that keep its two connections.
//!
//! Commands and events have a connection each, because a broker under pressure blocks any connection that publishes.
//! They have a thread each too, so that no abort waits for the state folder.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;

use super::courier::{self, Failure, Parcel};
use super::errands::{self, Retry};
use super::journal::{Cipher, Handle, Shelves};
use super::spool::Spool;
use super::story::Entry;
use super::{Error, inbox};
use crate::broker::{Address, Link};
use crate::hcp::{Envelope, PeerId};

/// How soon what another process has stored is noticed.
const POLL: Duration = Duration::from_millis(50);
/// The thread of a connection that was given up half made panics if its runtime goes first. This outlasts TCP's tries.
const LINGER: Duration = Duration::from_mins(3);
const MAX_PARCELS: usize = 64;
/// Keeps sums of times from overflowing.
const MAX_PATIENCE: Duration = Duration::from_hours(24 * 366);

/// How the connection for events stands.
#[derive(Clone, PartialEq)]
pub enum Health {
    Connecting,
    Up { has_caught_up: bool },
    Down { cause: String, is_refused: bool },
}

pub struct Switchboard {
    pub address: Address,
    pub id: PeerId,
    pub patience: Duration,
    pub shelves: Shelves,
    pub health: watch::Sender<Health>,
    /// Notified when this process has stored something.
    pub stored: Notify,
    /// Held from storing a batch of messages until they are acknowledged.
    pub settling: tokio::sync::Mutex<()>,
    pub parcels: mpsc::Sender<Parcel>,
    spool: Mutex<Spool>,
    /// Only its [`Question`] removes one, so it outlasts a connection that fails as the reply is taken in.
    questions: Mutex<HashMap<String, mpsc::Sender<Value>>>,
    tended: Mutex<HashMap<Handle, Retry>>,
}

/// They are closed when this is dropped.
pub struct Connections(watch::Sender<bool>);

impl Connections {
    pub async fn close(&self) {
        self.0.send_replace(true);
        let _ = timeout(Duration::from_secs(5), self.0.closed()).await;
    }
}

/// A reply that is waited for, until this is dropped.
pub struct Question<'a> {
    pub reply: mpsc::Receiver<Value>,
    id: &'a str,
    board: &'a Switchboard,
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        self.board.questions().remove(self.id);
    }
}

impl Switchboard {
    pub fn start(
        address: Address,
        id: PeerId,
        folder: &Path,
        cipher: Option<Cipher>,
        patience: Duration,
    ) -> Result<(Arc<Self>, Connections), Error> {
        let shelves =
            Shelves(std::path::absolute(folder).map_err(Error::at(folder))?.join(id.as_str()), cipher.map(Arc::new));
        let ((parcels, to_post), stop) = (mpsc::channel(MAX_PARCELS), watch::Sender::new(false));
        let board = Arc::new(Self {
            address,
            id,
            patience: patience.min(MAX_PATIENCE),
            spool: Spool::open(shelves.clone())?.into(),
            shelves,
            health: watch::Sender::new(Health::Connecting),
            stored: Notify::new(),
            settling: Default::default(),
            parcels,
            questions: Mutex::default(),
            tended: Mutex::default(),
        });
        let (shared, mut is_stopped) = (board.clone(), stop.subscribe());
        keep_a_link("caller's events", stop.subscribe(), async move |link| {
            let stopping = async {
                let _ = is_stopped.wait_for(|is_stopped| *is_stopped).await.map(drop);
                // Otherwise the end of a task that has just been seen would stay in the queue.
                tokio::time::timeout(shared.patience, shared.settling.lock()).await
            };
            tokio::select! {
                _ = stopping => {}
                () = inbox::keep_up(&shared, link) => {}
                () = errands::run(&shared) => {}
            }
            shared.health.send_replace(Health::Down { cause: Error::closed().to_string(), is_refused: true });
        })?;
        let (shared, mut is_stopped) = (board.clone(), stop.subscribe());
        keep_a_link("caller's commands", stop.subscribe(), async move |link| {
            tokio::select! {
                _ = is_stopped.wait_for(|is_stopped| *is_stopped) => {}
                () = courier::post(&shared, to_post, link) => {}
            }
        })?;
        Ok((board, Connections(stop)))
    }

    pub fn spool(&self) -> MutexGuard<'_, Spool> {
        self.spool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn questions(&self) -> MutexGuard<'_, HashMap<String, mpsc::Sender<Value>>> {
        self.questions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The submissions that this process sends again while they are unanswered.
    pub fn tended(&self) -> MutexGuard<'_, HashMap<Handle, Retry>> {
        self.tended.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tend(&self, handle: Handle) {
        self.tended().entry(handle).or_insert(Retry::after(self.patience));
    }

    pub async fn with_spool<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Spool) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let board = self.clone();
        off_thread(move || work(&mut board.spool())).await
    }

    pub async fn note(self: &Arc<Self>, handle: &Handle, entry: Entry) -> Result<(), Error> {
        let handle = handle.clone();
        self.with_spool(move |spool| spool.note(&handle, &entry)).await
    }

    /// Ends when something may have been stored since this was called.
    pub fn news(&self) -> impl Future<Output = ()> {
        let stored = self.stored.notified();
        async { _ = timeout(POLL, stored).await }
    }

    pub fn expect_reply<'a>(&'a self, id: &'a str) -> Question<'a> {
        let (sender, reply) = mpsc::channel(1);
        self.questions().insert(id.into(), sender);
        Question { reply, id, board: self }
    }

    /// Where the reply to a request goes, if it is waited for.
    pub fn asker_of(&self, id: &str) -> Option<mpsc::Sender<Value>> {
        self.questions().get(id).cloned()
    }

    pub async fn send(&self, callee: &PeerId, command: &Envelope) -> Result<(), Failure> {
        courier::send(self, callee, command, None).await
    }

    /// Waits until the caller's queue exists and is being read. A refusal isn't waited out.
    pub async fn listening(&self, must_catch_up: bool) -> Result<(), Error> {
        let mut health = self.health.subscribe();
        let is_settled = |health: &Health| match health {
            Health::Connecting => false,
            Health::Up { has_caught_up } => *has_caught_up || !must_catch_up,
            Health::Down { is_refused, .. } => *is_refused,
        };
        let _ = timeout(self.patience, health.wait_for(is_settled)).await;
        match &*self.health.borrow() {
            Health::Up { .. } => Ok(()),
            Health::Down { cause, .. } => Err(Error::Unreachable(cause.clone())),
            Health::Connecting => Err(self.silence()),
        }
    }

    pub fn silence(&self) -> Error {
        let (address, patience) = (&self.address, self.patience.as_secs_f64());
        Error::Unreachable(format!(
            "the broker at {address} didn't answer in {patience} s; check the network, and the broker's alarms"
        ))
    }

    pub fn trouble(&self) -> Option<String> {
        match &*self.health.borrow() {
            Health::Down { cause, .. } => Some(cause.clone()),
            _ => None,
        }
    }
}

/// Does `work` on a thread of its own, and closes the link that it leaves. `awaited` is held until then.
fn keep_a_link(
    name: &str,
    awaited: watch::Receiver<bool>,
    work: impl AsyncFnOnce(&mut Option<Link>) + Send + 'static,
) -> Result<(), Error> {
    let run = async move || {
        let mut link = None;
        work(&mut link).await;
        if let Some(link) = link {
            link.close().await;
        }
        drop(awaited);
        tokio::time::sleep(LINGER).await;
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .and_then(|runtime| std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(run())))
        .map(drop)
        .map_err(|fault| Error::Unreachable(format!("can't start a thread for the broker: {fault}")))
}

/// Does what may wait for a disk or a lock, without holding up the runtime.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(Error::closed()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::caller::{Caller, Settings};

    #[test]
    fn a_question_outlasts_a_reply_that_was_lost_with_its_connection() {
        let (broker, folder) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        let url = format!("amqp://alpha:secret@{}/lab", broker.local_addr().unwrap());
        let caller = Caller::open_with(Settings::new(url, "alpha").state_folder(folder.path())).unwrap();
        let mut question = caller.board.expect_reply("asked");

        drop(caller.board.asker_of("asked").unwrap());
        caller.board.asker_of("asked").unwrap().try_send(json!("again")).unwrap();
        assert_eq!(question.reply.try_recv().unwrap(), "again");

        drop(question);
        assert!(caller.board.asker_of("asked").is_none());
    }
}
