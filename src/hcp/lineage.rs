//! What a box tells another of the task behind one that it delegates. It can only narrow what a task may do.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{PeerId, Risk};

/// Its key in a task's `context`.
const KEY: &str = "x-hcp-delegation";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    /// The boxes that have passed the work on, first to last.
    pub via: Vec<PeerId>,
    pub parent_session: Uuid,
    /// The risk at which the parent's plan counted this task.
    pub max_risk: Risk,
    /// By the parent's clock. Unlike `max_duration`, it doesn't move if the task starts late.
    pub deadline: Timestamp,
}

impl Lineage {
    pub(super) fn in_context(context: &Value) -> Result<Option<Self>, String> {
        let lineage = context.get(KEY).map(Self::deserialize).transpose();
        lineage.map_err(|fault| format!("context.{KEY}: {:.200}", fault.to_string()))
    }

    pub fn as_context(&self) -> Value {
        json!({KEY: self})
    }

    /// In real time.
    pub fn time_left(&self, now: Timestamp) -> Duration {
        self.deadline.duration_since(now).try_into().unwrap_or_default()
    }
}
