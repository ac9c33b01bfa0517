//! One message from a callee, read as leniently as HCP allows.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::hcp::{self, Envelope};

/// A message about a task. It serialises as its HCP envelope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Update(pub(super) Envelope);

impl Update {
    /// An event's `event_type`, such as `progress`, or else the message's type, such as `task_accepted`.
    pub fn kind(&self) -> &str {
        self.0.payload["event_type"].as_str().filter(|_| self.is_event()).unwrap_or(&self.0.kind)
    }

    /// An event's `data`, or else the message's payload.
    pub fn data(&self) -> &Value {
        if self.is_event() { &self.0.payload["data"] } else { &self.0.payload }
    }

    /// An event's place in its session.
    pub fn sequence(&self) -> Option<u64> {
        self.0.payload["sequence"].as_u64().filter(|_| self.is_event())
    }

    /// How far the task has come, from 0 to 100, if this says.
    pub fn percent(&self) -> Option<f64> {
        Some(self.data()["percent"].as_f64().filter(|_| self.kind() == "progress")?.clamp(0.0, 100.0))
    }

    /// What it says in words, if anything. They are the callee's, and may hold control characters.
    pub fn message(&self) -> Option<&str> {
        let fields = ["message", "reason_message", "error_message", "description", "reason"];
        fields.into_iter().find_map(|name| self.data()[name].as_str())
    }

    /// When it was sent, by the callee's clock.
    pub fn timestamp(&self) -> Timestamp {
        self.0.timestamp
    }

    pub(crate) fn into_envelope(self) -> Envelope {
        self.0
    }

    /// `None` if it isn't HCP at all.
    pub(super) fn parse(body: &[u8]) -> Option<Self> {
        let mut message: Value = serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body)).ok()?;
        let text = |name: &str| message[name].as_str();
        let time = text("timestamp").and_then(|time| time.parse().or_else(|_| format!("{time}Z").parse()).ok());
        Some(Self(Envelope {
            hcp_version: text("hcp_version").unwrap_or(hcp::VERSION).into(),
            message_id: text("message_id").map_or_else(|| hex::encode(Sha256::digest(body)), Into::into),
            timestamp: time.unwrap_or_else(Timestamp::now),
            session_id: text("session_id").and_then(|id| id.parse().ok()),
            kind: text("type")?.into(),
            payload: message.get_mut("payload")?.take(),
        }))
    }

    fn is_event(&self) -> bool {
        self.0.kind == "event"
    }

    pub(super) fn session(&self) -> Option<Uuid> {
        self.0.session_id
    }

    pub(super) fn in_reply_to(&self) -> Option<&str> {
        self.0.payload["in_reply_to"].as_str()
    }

    pub(super) fn is_an_answer(&self) -> bool {
        matches!(self.0.kind.as_str(), "task_accepted" | "task_rejected")
    }

    /// Whether it replies to a request that is no task, and so is of use only to the process that waits for it.
    pub(super) fn is_a_passing_reply(&self) -> bool {
        self.in_reply_to().is_some() && !self.is_event() && !self.0.kind.starts_with("task_")
    }
}
