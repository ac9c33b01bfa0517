//! The control socket, through which operators reach the daemon: one JSON request, then one JSON reply.
//!
//! The kernel says which user is at the other end, and that user is the named operator.

mod checkup;
mod history;
mod status;
pub mod web;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

pub use self::checkup::{Identity, Surroundings};
pub use self::history::{ClosedTask, History, Piece};
pub use self::status::{DeadLetter, Desk, Status, Storage, describe_value};
use crate::session::Verb;
use crate::socket;

const MAX_REQUEST_BYTES: u64 = 512 << 10;
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered at once, to show that the daemon is alive.
    Ping,
    Status,
    Estop,
    Reset,
    /// Without an id, every alarm.
    Acknowledge {
        id: Option<u64>,
    },
    TestAlarm,
    /// Answered when the daemon has agreed to take up the site's files, and before it has.
    Reload,
    /// The same, by exiting for systemd to start it again.
    Restart,
    Read {
        channel: String,
    },
    /// Asks an instrument who it is, for an [`Identity`].
    Identify {
        instrument: String,
    },
    /// The daemon's [`Surroundings`].
    Surroundings,
    /// Answered when the task has ended.
    Try {
        task: serde_json::Map<String, Value>,
    },
    /// Answered when the task has been taken in, with its `session_id`.
    Submit {
        task: serde_json::Map<String, Value>,
    },
    /// Like `Operate`, but refused unless the session still asks the question with this digest.
    Answer {
        verb: Verb,
        session: Uuid,
        digest: String,
    },
    DataClasses {
        sessions: Vec<Uuid>,
    },
    Operate {
        verb: Verb,
        id: String,
    },
    /// The whole file as one text. Days of samples take tens of megabytes that way, so prefer `Download`.
    Artifact {
        session: Uuid,
        name: String,
    },
    /// A [`Piece`] of the same, about half a megabyte long. The first is from 0, and each says where the next is from.
    Download {
        session: Uuid,
        name: String,
        from: u64,
    },
    /// A [`History`] of the closed tasks that match every word.
    History {
        search: String,
        before: Option<jiff::Timestamp>,
    },
    /// The whole id of the session whose id begins like this.
    Find {
        id: String,
    },
    /// A live or closed task's samples, thinned, as `{time, channels, units, trips}`.
    Plot {
        session: Uuid,
    },
    Forget {
        session: Uuid,
    },
    /// Some of the store's records after this key, as lines of a dump.
    Records {
        after: String,
    },
}

pub type Reply = Result<Value, String>;

/// A local user.
pub struct Peer {
    pub name: String,
    /// Root, or the user that this process runs as.
    pub is_owner: bool,
    /// A web user, whose role the web console has checked.
    pub is_vouched_for: bool,
}

impl Peer {
    pub fn current() -> Self {
        Self::of(crate::owner::caller())
    }

    fn of(uid: Uid) -> Self {
        let name = User::from_uid(uid).ok().flatten().map_or_else(|| format!("uid {uid}"), |user| user.name);
        Self { name, is_owner: uid.is_root() || uid == Uid::effective(), is_vouched_for: false }
    }
}

/// Serves each connection on a thread of its own, so that nothing can queue ahead of an e-stop.
pub fn serve(path: &Path, answer: impl Fn(Request, &Peer) -> Reply + Send + Sync + 'static) -> io::Result<()> {
    let listener = socket::listen(path)?;
    // Anyone on the box may stop the rig. `answer` decides who may do more.
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o666))?;
    let answer = Arc::new(answer);
    let accept = move || {
        for connection in listener.incoming() {
            let answer = answer.clone();
            // A failed conversation concerns only its client, which sees the socket close.
            if connection
                .and_then(|stream| std::thread::Builder::new().spawn(move || converse(&stream, &*answer)))
                .is_err()
            {
                std::thread::sleep(REQUEST_PATIENCE / 20);
            }
        }
    };
    std::thread::Builder::new().name("console".into()).spawn(accept).map(drop)
}

fn converse(stream: &UnixStream, answer: &impl Fn(Request, &Peer) -> Reply) -> io::Result<()> {
    let peer = Peer::of(Uid::from_raw(getsockopt(stream, sockopt::PeerCredentials)?.uid()));
    let request = read_line(stream, MAX_REQUEST_BYTES, REQUEST_PATIENCE)?;
    let request = serde_json::from_str(&request)
        .map_err(|fault| format!("the daemon can't read this request ({fault}); is it another version?"));
    write_line(stream, &request.and_then(|request| answer(request, &peer)))
}

/// The outer error means that no daemon answered in time.
pub fn ask(path: &Path, request: &Request, patience: Duration) -> io::Result<Reply> {
    let stream = socket::connect(path)?;
    write_line(&stream, request)?;
    Ok(serde_json::from_str(&read_line(&stream, u64::MAX, patience)?)?)
}

fn read_line(stream: &UnixStream, max_bytes: u64, patience: Duration) -> io::Result<String> {
    stream.set_read_timeout(Some(patience))?;
    let mut line = String::new();
    BufReader::new(stream.take(max_bytes)).read_line(&mut line).map(|_| line)
}

fn write_line(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(REQUEST_PATIENCE))?;
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}
