//! What the daemon must do after an input, in the order of the fields.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::children::{Bond, Order};
use crate::hcp::{DataClass, Message, PeerId, Task};
use crate::procedure::Dilemma;
use crate::site::units::Time;

#[derive(Debug, Default)]
pub struct Effects {
    /// Outputs to shut down, which waits for no disk. Each is answered with `Input::ShutDown`.
    pub shutdowns: Vec<(Uuid, BTreeSet<String>)>,
    pub files: Vec<File>,
    pub audit: Vec<Audit>,
    /// Stored in one atomic batch, with `mail`.
    pub changes: Vec<Change>,
    pub mail: Vec<Mail>,
    /// From now on, what is stored of these is kept only for a time.
    pub ended: Vec<Ended>,
    /// Why the submission was dropped without an answer, if it was.
    pub dropped: Option<String>,
    /// Replies to those who couldn't be identified. They aren't stored, and may be dropped.
    pub strangers_mail: Vec<Message>,
    /// Only once the batch is durable.
    pub actions: Vec<Action>,
}

#[derive(Debug)]
pub struct File {
    pub session: Uuid,
    pub name: String,
    pub contents: String,
    pub is_secret: bool,
}

#[derive(Debug)]
pub struct Audit {
    pub event: &'static str,
    pub by: String,
    pub session: Option<Uuid>,
    pub details: Value,
    pub is_secret: bool,
}

#[derive(Debug)]
pub struct Change {
    pub key: String,
    /// `None` removes the record.
    pub json: Option<Vec<u8>>,
    pub is_secret: bool,
}

impl Change {
    pub fn put(key: String, record: &impl Serialize, is_secret: bool) -> Self {
        Self { key, json: Some(serde_json::to_vec(record).expect("a record's keys are text")), is_secret }
    }

    pub fn remove(key: String) -> Self {
        Self { key, json: None, is_secret: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    pub session: Uuid,
    /// The key of its receipt.
    pub receipt: String,
    /// It was accepted or planned, and so may have a result and files.
    #[serde(rename = "has_run")]
    pub may_have_data: bool,
}

#[derive(Debug)]
pub struct Mail {
    pub message: Message,
    pub is_secret: bool,
}

#[derive(Debug)]
pub struct ToolRequest {
    pub server: String,
    pub tool: String,
    pub arguments: Map<String, Value>,
    pub timeout: Time,
    /// Whose data the arguments are, and of which class.
    pub owner: (PeerId, DataClass),
}

#[derive(Debug)]
pub enum Action {
    Plan {
        session: Uuid,
        task: Box<Task>,
    },
    /// Puts a goal's open moves to the model. `decision` ties the answer to them.
    Advise {
        session: Uuid,
        decision: usize,
        dilemma: Dilemma,
    },
    Write {
        session: Uuid,
        channel: String,
        value: f64,
        era: u64,
    },
    Read {
        session: Uuid,
        channel: String,
    },
    /// Answered with `Input::ToolAnswered`.
    CallTool {
        session: Uuid,
        op: usize,
        request: ToolRequest,
    },
    /// Answered with `Input::Child`, for as long as there is news.
    Child {
        bond: Bond,
        order: Order,
    },
    /// Cuts the start-up cool-down short, for a task that resumes.
    TakeOver {
        outputs: BTreeSet<String>,
    },
    /// Appends the present readings to the session's samples.
    Sample {
        session: Uuid,
        process_s: f64,
        is_secret: bool,
    },
    /// Lists the session's files, for `Input::Collected`.
    Collect {
        session: Uuid,
    },
}
