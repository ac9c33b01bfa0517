//! The caller's side of HCP: sends tasks to any callee through a broker, and follows them to their end.
//!
//! A [`Caller`] keeps what it sends and hears in a state folder, so a task outlives the process that submitted it.
//! Several processes may run as one caller, with one folder or with several. `docs/calling.md` is the manual, and
//! `examples/submit.rs` a whole program.
//!
//! Its futures need a Tokio runtime with timers. Its connections have threads of their own.

mod boxes;
mod courier;
mod discovery;
mod errands;
mod error;
mod fetch;
mod inbox;
mod journal;
mod part;
mod request;
mod settings;
mod spool;
mod status;
mod story;
mod strays;
mod switchboard;
mod task;
mod update;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

pub use self::discovery::Offer;
pub use self::error::Error;
pub(crate) use self::journal::Cipher;
use self::journal::Handle;
pub use self::request::Request;
pub(crate) use self::request::submission;
pub use self::settings::Settings;
use self::spool::Admission;
pub use self::status::{Artifact, Outcome, Status};
use self::story::{Entry, Opening};
use self::switchboard::{Connections, Switchboard, off_thread};
pub use self::task::Task;
pub use self::update::Update;
use crate::broker::Address;
pub use crate::hcp::State;
use crate::hcp::{Envelope, PeerId};
pub use crate::site::broker::QueueType;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// One caller id on one broker. It is cheap to clone, and reconnects for as long as a clone or a [`Task`] lives.
#[derive(Clone)]
pub struct Caller {
    board: Arc<Switchboard>,
    connections: Arc<Connections>,
}

impl Caller {
    /// Checks the settings and opens the state folder. It doesn't wait for the broker: [`Self::connected`] does.
    pub async fn open(settings: Settings) -> Result<Self, Error> {
        off_thread(move || Self::open_with(settings)).await
    }

    pub(crate) fn open_with(settings: Settings) -> Result<Self, Error> {
        Self::open_at(settings.address()?, peer(&settings.caller)?, &settings.folder()?, None, settings.patience)
    }

    /// For those who have a site's broker. With a `cipher`, the folder can hold secrets. It needs no runtime.
    pub(crate) fn open_at(
        address: Address,
        id: PeerId,
        folder: &Path,
        cipher: Option<Cipher>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let (board, connections) = Switchboard::start(address, id, folder, cipher, patience)?;
        Ok(Self { board, connections: Arc::new(connections) })
    }

    /// The caller's id.
    pub fn id(&self) -> &str {
        self.board.id.as_str()
    }

    /// Waits until it is connected, and has taken in what was waiting in its queue.
    pub async fn connected(&self) -> Result<(), Error> {
        self.board.listening(true).await
    }

    /// Why it isn't receiving, while that is so. It keeps trying.
    pub fn trouble(&self) -> Option<String> {
        self.board.trouble()
    }

    /// Stores the request, and returns once the callee's queue has it.
    ///
    /// A request whose id is known here isn't run again: the task that it began is given instead. A dry run is sent
    /// only to a callee that says that it offers them, since any other would run the task.
    pub async fn submit(&self, callee: &str, request: Request) -> Result<Task, Error> {
        let (callee, is_dry_run) = (peer(callee)?, request.is_dry_run());
        let (handle, command) = request.into_command(&self.board.id)?;
        let mut is_new = false;
        if !self.board.shelves.knows(&handle) {
            if is_dry_run {
                self.require_dry_runs(&callee).await?;
            }
            let (handle, callee) = (handle.clone(), callee.clone());
            let opening = Opening { handle, callee, at: command.timestamp, command: Some(command.clone()) };
            is_new = self.enter(opening).await?;
        }
        let task = Task::stored(self.clone(), &handle)?;
        if let Some(stored) = task.command_to_send(&callee, &command)?
            && (is_new || task.begin_attempt().await?)
        {
            match courier::send(&self.board, &callee, &stored, Some(&task)).await {
                Ok(()) => self.board.note(&handle, Entry::Sent).await?,
                Err(_) if task.status()?.outcome.is_some() => {}
                Err(failure) if is_new && !failure.may_have_arrived => {
                    self.board.with_spool(move |spool| spool.withdraw(&handle)).await?;
                    return Err(failure.error);
                }
                Err(failure) => {
                    return Err(Error::Unconfirmed { handle: handle.into(), cause: failure.error.to_string() });
                }
            }
        }
        self.board.tend(handle);
        Ok(task)
    }

    /// Waits for the submission's turn, and stores it. False if another process stored it first.
    async fn enter(&self, opening: Opening) -> Result<bool, Error> {
        // An old answer in the queue mustn't pass for the answer to this.
        self.board.listening(!self.board.shelves.names_its_answers(&opening.callee)).await?;
        let began = Instant::now();
        loop {
            let opening = opening.clone();
            match self.board.with_spool(move |spool| spool.admit(opening)).await? {
                Admission::New => return Ok(true),
                Admission::Known => return Ok(false),
                Admission::Behind(other) if began.elapsed() > self.board.patience => {
                    return Err(Error::Busy { handle: other.into() });
                }
                Admission::Behind(_) => self.board.news().await,
            }
        }
    }

    async fn require_dry_runs(&self, callee: &PeerId) -> Result<(), Error> {
        match self.capabilities(callee.as_str()).await {
            Ok(offer) if offer.extensions.iter().any(|extension| extension == "dry_run") => Ok(()),
            Ok(_) | Err(Error::NoReply { .. } | Error::Garbled(_)) => {
                Err(Error::NoDryRun { callee: callee.to_string() })
            }
            Err(fault) => Err(fault),
        }
    }

    /// A task in the state folder, by its handle or its session's id. Its updates start again from the first.
    ///
    /// It sends nothing, so it is the one to use for looking at a task or aborting it.
    pub async fn find(&self, handle: &str) -> Result<Task, Error> {
        Task::stored(self.clone(), &self.handle_of(handle)?)
    }

    /// Like [`Self::find`], but it also sends the submission again if need be, which may start the task.
    pub async fn watch(&self, handle: &str) -> Result<Task, Error> {
        let handle = self.handle_of(handle)?;
        let task = Task::stored(self.clone(), &handle)?;
        if task.begin_attempt().await? {
            self.board.tend(handle);
        }
        Ok(task)
    }

    fn handle_of(&self, name: &str) -> Result<Handle, Error> {
        self.board.shelves.find(name).ok_or_else(|| Error::UnknownTask(name.into()))
    }

    /// A session of this caller's, even one that was submitted with another state folder.
    ///
    /// Following such a task adopts it: its messages are kept here from then on. Aborting or fetching doesn't.
    /// A forgotten task's session can still be aborted, but not followed.
    pub async fn session(&self, callee: &str, session_id: Uuid) -> Result<Task, Error> {
        match self.find(&session_id.to_string()).await {
            Err(Error::UnknownTask(_)) => {}
            // Otherwise the id is a forgotten handle, which no callee would know as a session.
            Err(Error::Forgotten(_)) if self.board.shelves.of_session(session_id).is_some() => {}
            known => return known,
        }
        Ok(Task::foreign(self.clone(), peer(callee)?, session_id))
    }

    /// The tasks in the state folder, oldest first.
    pub async fn tasks(&self) -> Result<Vec<Status>, Error> {
        let shelves = self.board.shelves.clone();
        off_thread(move || shelves.statuses()).await
    }

    /// Deletes what is stored of a task, and drops whatever else comes for it. It doesn't stop the task.
    ///
    /// If it is unanswered, a late answer without `in_reply_to` is taken for the answer to the next submission.
    pub async fn forget(&self, handle: &str) -> Result<(), Error> {
        let handle = self.handle_of(handle)?;
        self.board.with_spool(move |spool| spool.forget(&handle)).await
    }

    /// Disconnects, for every clone, and waits for that. Dropping loses nothing either, but the broker logs it.
    pub async fn close(self) {
        self.connections.close().await;
    }

    /// Sends one request, with `caller_id` added, and gives the payload whose `in_reply_to` names it.
    ///
    /// Neither is stored. The request may be sent more than once, so it mustn't change anything.
    pub(crate) async fn ask(
        &self,
        callee: &str,
        kind: &str,
        session: Option<Uuid>,
        mut payload: Value,
    ) -> Result<Value, Error> {
        payload["caller_id"] = self.id().into();
        let (callee, request) =
            (peer(callee)?, Envelope::new(Uuid::new_v4(), Timestamp::now(), session, kind, payload));
        let mut question = self.board.expect_reply(&request.message_id);
        let mut left = self.board.patience;
        while !left.is_zero() {
            self.board.listening(false).await?;
            self.board.send(&callee, &request).await.map_err(|failure| failure.error)?;
            let round = left.min(ASK_AGAIN_AFTER);
            if let Ok(Some(reply)) = timeout(round, question.reply.recv()).await {
                return Ok(reply);
            }
            left -= round;
        }
        Err(Error::NoReply { callee: callee.to_string(), waited: self.board.patience })
    }
}

fn peer(id: &str) -> Result<PeerId, Error> {
    id.parse().map_err(Error::Invalid)
}
