//! What a task keeps of a child, which is part of the store's format, and how its result lists that.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::bond::{Bond, Ending};
use crate::hcp::{self, Artifact, Envelope, State};
use crate::procedure::Delegation;

const MAX_ARTIFACTS: usize = 100;
/// Room for a reason that has come through each box of the longest chain.
const MAX_CHARACTERS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Child {
    /// The index of its operation. None runs twice, so each round of a loop or a goal has a child of its own.
    pub op: usize,
    /// Counting from 1.
    pub step: usize,
    pub terms: Delegation,
    pub bond: Bond,
    /// It is only ever sent as it stands here. Kept for as long as the parent waits for the child.
    pub submission: Option<Envelope>,
    pub session: Option<Uuid>,
    /// Aborting, once the parent has ended before it.
    pub state: State,
    pub reason: Option<String>,
    pub outputs: Map<String, Value>,
    pub artifacts: Vec<Artifact>,
    pub is_simulated: bool,
}

impl Child {
    pub fn is_awaited(&self) -> bool {
        self.submission.is_some()
    }

    pub fn has_completed(&self, op: usize) -> bool {
        self.op == op && self.state == State::Completed
    }

    /// Keeps the declared part of what it reports. Fails, with the words that follow the child's name, unless the
    /// parent can go on.
    pub fn end(&mut self, Ending { state, reason, mut outputs, artifacts }: Ending) -> Result<(), String> {
        (self.submission, self.state, self.reason) = (None, state, reason.as_deref().map(one_line));
        self.is_simulated = outputs.get("simulated") == Some(&json!(true));
        let is_small = |artifact: &Artifact| json!(artifact).to_string().len() <= MAX_CHARACTERS;
        self.artifacts = artifacts.into_iter().filter(is_small).take(MAX_ARTIFACTS).collect();
        outputs.retain(|name, _| self.terms.outputs.contains(name));
        let size = hcp::check_size(&json!(outputs));
        if size.is_ok() {
            self.outputs = outputs;
        }
        let reason = self.reason.as_deref().unwrap_or("it gave no reason");
        match state {
            State::Completed => size.map_err(|fault| format!("completed, but its result {fault}")),
            State::Rejected => Err(format!("was rejected: {reason}")),
            State::Aborted => Err(format!("was aborted there: {reason}")),
            _ => Err(format!("failed: {reason}")),
        }?;
        let lacking = self.terms.outputs.iter().find(|name| !self.outputs.contains_key(*name));
        lacking.map_or(Ok(()), |name| Err(format!("completed without the output `{name}`")))
    }

    /// Such as "probe on `prober`".
    pub fn name(&self) -> String {
        format!("{} on `{}`", self.terms.skill, self.terms.callee)
    }

    pub fn report(&self) -> Value {
        json!({
            "step": self.step, "skill": self.terms.skill, "box": self.terms.callee, "capability": self.terms.capability,
            "message_id": self.bond.message_id, "session_id": self.session, "state": self.state, "reason": self.reason,
            "outputs": self.outputs, "artifacts": self.artifacts, "simulated": self.is_simulated,
        })
    }
}

/// Another box's words, cut short and kept to one line.
pub fn one_line(words: &str) -> String {
    words.chars().take(MAX_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
