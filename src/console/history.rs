//! What `labharness history` reports, and how a file is sent. Scripts depend on these fields: add, but don't change.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::hcp::{PeerId, State};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// Newest first.
    pub tasks: Vec<ClosedTask>,
    /// Older tasks match too. Ask for those before the last one's `closed_at`.
    pub more: bool,
    /// How many weren't searched, being damaged or sealed with another key.
    pub unreadable: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClosedTask {
    pub session_id: Uuid,
    pub closed_at: Timestamp,
    pub final_state: State,
    pub caller: PeerId,
    pub capability: String,
    pub intent: String,
    /// Only its plan was checked, and nothing moved.
    pub dry_run: bool,
    pub files: Vec<String>,
}

/// Some of a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    pub text: String,
    /// What to ask for the rest from, if there is any.
    pub next: Option<u64>,
}
