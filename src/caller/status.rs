//! How a task stands, and how it came out.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::{State, Update};

/// A task as of the last message heard.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The submission's message id, or an adopted session's id.
    pub handle: String,
    /// Whom it was sent to.
    pub callee: String,
    /// Unknown for an adopted session.
    pub capability: Option<String>,
    /// Whether it was submitted from here as a dry run, which moves nothing.
    pub dry_run: bool,
    /// When it was submitted or adopted.
    pub since: Timestamp,
    /// Unknown until the callee has named it.
    pub session_id: Option<Uuid>,
    /// Pending until the callee has answered.
    pub state: State,
    /// `approval` or `operator`, while a pending task waits for a person.
    pub waiting_for: Option<String>,
    /// From 0 to 100.
    pub percent: Option<f64>,
    /// The callee's latest words on it.
    pub message: Option<String>,
    /// Set once it has ended.
    pub outcome: Option<Outcome>,
}

/// How a task ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Completed, failed, rejected or aborted.
    pub state: State,
    /// A rejection's `reason_code`, or a failure's `error_code`.
    pub code: Option<String>,
    /// Why, in the callee's words.
    pub message: Option<String>,
    /// `outputs`, or a failure's `partial_outputs`. Null if there are none.
    pub outputs: Value,
    /// The files that it left.
    pub artifacts: Vec<Artifact>,
    /// The whole payload of `task_completed`, `task_failed` or `task_rejected`, or else the last event's data.
    pub payload: Value,
}

/// A file that a task left with its callee.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Artifact {
    /// The callee chose it, so it may not be safe as a path.
    pub name: String,
    /// Such as `text/csv`.
    #[serde(rename = "type")]
    pub media_type: Option<String>,
    /// Where it is.
    pub uri: Option<String>,
    /// Its length.
    pub size_bytes: Option<u64>,
    /// Such as `sha256:…`.
    pub checksum: Option<String>,
}

impl Outcome {
    pub(super) fn new(state: State, last_word: &Update) -> Self {
        let data = last_word.data();
        let text = |value: &Value| value.as_str().map(String::from);
        let artifact = |listed: &Value| {
            Some(Artifact {
                name: text(&listed["name"])?,
                media_type: text(&listed["type"]),
                uri: text(&listed["uri"]),
                size_bytes: listed["size_bytes"].as_u64(),
                checksum: text(&listed["checksum"]),
            })
        };
        Self {
            state,
            code: text(&data["reason_code"]).or_else(|| text(&data["error_code"])),
            message: last_word.message().map(Into::into),
            outputs: data.get("outputs").unwrap_or(&data["partial_outputs"]).clone(),
            artifacts: data["artifacts"].as_array().into_iter().flatten().filter_map(artifact).collect(),
            payload: data.clone(),
        }
    }
}
