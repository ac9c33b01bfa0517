//! What passes between a session and the link to other boxes, and the record that outlasts the session.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::hcp::{Artifact, Envelope, PeerId, Risk, State};

pub const BONDS: &str = "child/";

/// The box is answerable for this child. It is stored from before the child is submitted until that is known to have
/// ended, so a bond whose parent no longer waits for it is an abort that is owed. It holds none of the task's data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bond {
    pub parent: Uuid,
    pub callee: PeerId,
    /// That of the child's submission.
    pub message_id: String,
    pub deadline: Timestamp,
}

impl Bond {
    pub(super) fn key(&self) -> String {
        format!("{BONDS}{}", self.message_id)
    }
}

/// What the link is to do about a child, in place of any earlier order. Under each it passes on the child's news.
#[derive(Debug)]
pub enum Order {
    Submit(Box<Envelope>),
    /// Sends nothing.
    Listen,
    /// As soon as it is heard from. It is never submitted for that purpose.
    Abort,
}

/// After a restart, a child's news comes again from the start.
#[derive(Clone, Debug)]
pub enum News {
    /// Why it hasn't started, or can't be heard. Only the other box can say what its session will be.
    Waiting {
        session: Option<Uuid>,
        words: String,
    },
    Accepted {
        session: Option<Uuid>,
        risk: Option<Risk>,
    },
    Progress {
        sequence: u64,
        words: String,
    },
    Ended(Ending),
    /// It was to be aborted, and hasn't been heard to end long after its deadline.
    GivenUp,
}

#[derive(Clone, Debug)]
pub struct Ending {
    /// Completed, failed, aborted or rejected.
    pub state: State,
    /// The other box's code and words, unless it completed.
    pub reason: Option<String>,
    pub outputs: Map<String, Value>,
    pub artifacts: Vec<Artifact>,
}
