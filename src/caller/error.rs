//! What can go wrong for a caller, in words that name the remedy.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Why a call failed. A task that is rejected, fails or is aborted is no error, but an [`Outcome`](super::Outcome).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, an id or a request is wrong. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The state folder can't be used.
    #[error("can't use {}: {fault}; check its permissions and free space", path.display())]
    Storage {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        fault: io::Error,
    },
    /// The broker or the callee's queue couldn't be reached in time.
    #[error("{0}")]
    Unreachable(String),
    /// The submission may have arrived. Submitting it again with the same id, or watching it, is safe.
    #[error("{cause}. The task {handle} may have arrived all the same; watch it, which sends it again if need be")]
    Unconfirmed {
        /// The task's.
        handle: String,
        /// Why it wasn't confirmed.
        cause: String,
    },
    /// Nothing was sent, since the answer couldn't be told from the answer to an earlier submission.
    #[error(
        "the task {handle} is still unanswered, and its answer couldn't be told from this one's; submit again once it \
         is answered"
    )]
    Busy {
        /// The earlier task's.
        handle: String,
    },
    /// The callee's queue took a request, but no reply came.
    #[error("`{callee}` didn't reply in {} s; it is down, or offers only plain HCP", waited.as_secs())]
    NoReply {
        /// Its id.
        callee: String,
        /// For how long.
        waited: Duration,
    },
    /// The callee refused a request for its capabilities or for an artifact.
    #[error("the callee refused ({code}): {message}")]
    Refused {
        /// Its `reason_code`, such as `not_found`.
        code: String,
        /// Why, and what to do, in its words.
        message: String,
    },
    /// What the callee sent can't be read, or isn't what it listed.
    #[error("{0}")]
    Garbled(String),
    /// The artifact isn't one that can be fetched, or not to that place.
    #[error("{0}")]
    Unfetchable(String),
    /// The task wasn't sent, since the callee might have run it.
    #[error(
        "`{callee}` didn't say that it offers dry runs, so it might run the task for real, and wasn't sent it; check \
         that it is up, and knows this caller"
    )]
    NoDryRun {
        /// Its id.
        callee: String,
    },
    /// The abort is stored, and is sent once the callee has named the session.
    #[error(
        "the task {0} has no session to abort yet, and may still start; the abort is stored, so watch the task to send it"
    )]
    AbortDeferred(String),
    /// No task in the state folder has this handle or session id.
    #[error("there is no task \"{:.140}\" in the state folder; check the handle, the caller id and the folder", .0.escape_debug())]
    UnknownTask(String),
    /// What was stored of the task has been deleted.
    #[error("the task {0} has been deleted from the state folder; a new task needs a new id")]
    Forgotten(String),
}

impl Error {
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |fault| Self::Storage { path: path.into(), fault }
    }

    pub(super) fn closed() -> Self {
        Self::Unreachable("the caller has been closed".into())
    }
}
