//! What the callee sends.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{DataClass, ErrorCode, PeerId, ReasonCode, Risk, State, WaitingFor, duration};

/// A message as it travels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub hcp_version: String,
    pub message_id: String,
    pub timestamp: Timestamp,
    pub session_id: Option<Uuid>,
    #[serde(rename = "type")]
    pub kind: String,
    pub payload: Value,
}

impl Envelope {
    pub fn new(id: Uuid, timestamp: Timestamp, session_id: Option<Uuid>, kind: &str, payload: Value) -> Self {
        // Some parsers of ISO 8601 stop at microseconds.
        let timestamp = Timestamp::from_millisecond(timestamp.as_millisecond()).unwrap_or(timestamp);
        let hcp_version = super::VERSION.into();
        Self { hcp_version, message_id: id.to_string(), timestamp, session_id, kind: kind.into(), payload }
    }

    /// Whether it tells its caller how a task came out.
    pub fn is_an_ending(&self) -> bool {
        ["task_rejected", "task_failed"].contains(&self.kind.as_str()) || self.payload["event_type"] == "session_closed"
    }
}

/// An envelope and its addressee.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub caller: PeerId,
    pub envelope: Envelope,
}

impl Message {
    pub fn routing_key(&self) -> String {
        let session = self.envelope.session_id.map_or_else(|| "none".into(), |id| id.to_string());
        format!("{}.{session}.{}", self.caller, self.envelope.kind)
    }
}

/// A message's type and payload, less the fields that tie it to a session or a submission.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Body {
    Pending {
        waiting_for: Option<WaitingFor>,
        message: String,
    },
    Accepted(Accepted),
    Rejected(Rejection),
    Event {
        sequence: u64,
        #[serde(flatten)]
        event: Event,
    },
    Completed(Completed),
    Failed(Failed),
}

impl Body {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Pending { .. } => "task_pending",
            Self::Accepted(_) => "task_accepted",
            Self::Rejected(_) => "task_rejected",
            Self::Event { .. } => "event",
            Self::Completed(_) => "task_completed",
            Self::Failed(_) => "task_failed",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Accepted {
    pub risk_level: Risk,
    pub data_classification: DataClass,
    pub safety_envelope: SafetyEnvelope,
    pub constraints: Granted,
}

#[derive(Debug, Serialize)]
pub struct Granted {
    #[serde(with = "duration")]
    pub max_duration: Duration,
    #[serde(with = "duration")]
    pub abort_timeout: Duration,
}

#[derive(Debug, Default, Serialize)]
pub struct SafetyEnvelope {
    pub parameters: IndexMap<String, Limit>,
    pub prohibited_actions: Vec<String>,
    pub emergency_procedures: IndexMap<String, String>,
}

#[derive(Debug, Serialize)]
pub struct Limit {
    pub min: f64,
    pub max: f64,
    pub unit: String,
    pub hard_limit: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub reason_code: ReasonCode,
    pub reason_message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assessed_risk_level: Option<Risk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

impl Rejection {
    pub fn new(reason_code: ReasonCode, message: impl Into<String>) -> Self {
        Self { reason_code, reason_message: message.into(), assessed_risk_level: None, suggestion: None }
    }

    pub fn suggesting(self, remedy: impl Into<String>) -> Self {
        Self { suggestion: Some(remedy.into()), ..self }
    }

    pub fn at(self, risk: Risk) -> Self {
        Self { assessed_risk_level: Some(risk), ..self }
    }
}

#[derive(Debug, Serialize)]
#[serde(tag = "event_type", content = "data", rename_all = "snake_case")]
pub enum Event {
    SessionCreated {
        state: State,
        risk_level: Risk,
        session_token: String,
    },
    StateChanged {
        from_state: State,
        to_state: State,
        reason: String,
    },
    Progress {
        stage: String,
        message: String,
        percent: f64,
    },
    IntermediateResult {
        result_type: String,
        data: Value,
        is_partial: bool,
    },
    Log {
        level: &'static str,
        message: String,
        details: Value,
    },
    Warning {
        code: &'static str,
        message: String,
        details: Value,
    },
    Error {
        code: ErrorCode,
        message: String,
        recoverable: bool,
    },
    CheckpointCreated {
        checkpoint_id: String,
        description: String,
        resumable: bool,
        created_at: Timestamp,
    },
    SessionClosed {
        final_state: State,
        reason: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        artifacts: Vec<Artifact>,
    },
}

#[derive(Debug, Serialize)]
pub struct Completed {
    pub outputs: Map<String, Value>,
    pub artifacts: Vec<Artifact>,
    pub execution_summary: Summary,
}

#[derive(Debug, Serialize)]
pub struct Failed {
    pub error_code: ErrorCode,
    pub error_message: String,
    pub error_details: FailureDetails,
    pub partial_outputs: Map<String, Value>,
    pub artifacts: Vec<Artifact>,
    pub execution_summary: Summary,
}

impl Failed {
    /// With nothing to show for the task.
    pub fn bare(error_code: ErrorCode, message: &str) -> Self {
        Self {
            error_code,
            error_message: message.into(),
            error_details: FailureDetails::default(),
            partial_outputs: Map::new(),
            artifacts: Vec::new(),
            execution_summary: Summary::default(),
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct FailureDetails {
    pub phase: String,
    pub step: usize,
    pub last_checkpoint: Option<String>,
    pub recoverable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    #[serde(rename = "type")]
    pub media_type: String,
    pub uri: String,
    pub size_bytes: u64,
    pub checksum: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    #[serde(with = "duration")]
    pub duration: Duration,
    pub steps_executed: usize,
    pub checkpoints_created: u64,
    pub risk_events: Vec<String>,
    pub warnings: Vec<String>,
    pub interruptions: Vec<Interruption>,
    pub simulated: bool,
}

/// A stretch of real time in which the task wasn't being run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interruption {
    pub cause: String,
    pub at: Timestamp,
    #[serde(with = "duration")]
    pub duration: Duration,
    pub step: usize,
}
