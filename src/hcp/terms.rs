//! The protocol's small vocabularies.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The name of a caller or callee. It is part of routing keys, where a dot would match another's binding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PeerId(String);

impl PeerId {
    /// The caller that stands for tasks submitted on the box itself.
    pub fn local() -> Self {
        Self("local".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PeerId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        if (1..=64).contains(&text.len()) && text.bytes().all(allowed) {
            Ok(Self(text.into()))
        } else {
            Err(format!(
                "\"{:.80}\" isn't a valid id; use 1 to 64 letters, digits, \"_\" or \"-\"",
                text.escape_debug()
            ))
        }
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

text_form!(PeerId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Risk {
    R1,
    R2,
    R3,
    R4,
    R5,
}

impl Risk {
    pub fn raised(self) -> Self {
        match self {
            Self::R1 => Self::R2,
            Self::R2 => Self::R3,
            Self::R3 => Self::R4,
            Self::R4 | Self::R5 => Self::R5,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DataClass {
    T1,
    #[default]
    T2,
    T3,
    T4,
}

impl DataClass {
    /// Whether the data must be encrypted in transit and at rest.
    pub fn is_secret(self) -> bool {
        self >= Self::T3
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
    Urgent,
}

/// The states of a session in HCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Pending,
    Running,
    Paused,
    Aborting,
    Completed,
    Failed,
    Aborted,
    Rejected,
}

impl State {
    pub(crate) fn leads_to(self, next: Self) -> bool {
        use State::*;
        matches!(
            (self, next),
            (Pending, Running | Rejected)
                | (Running, Paused | Aborting | Completed | Failed)
                | (Paused, Running | Aborting)
                | (Aborting, Aborted)
        )
    }
}

/// Whom a session is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitingFor {
    Approval,
    Operator,
}

/// What the box can do now. Where several apply, it is the last of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Full,
    /// It can't reach its broker.
    Offline,
    /// It takes explicit steps, but no words.
    NoModel,
    /// The rig is latched, so it takes only tasks that read.
    ReadOnly,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Offline => "offline",
            Self::NoModel => "no_model",
            Self::ReadOnly => "read_only",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasonCode {
    Unauthorized,
    Forbidden,
    InvalidInput,
    RiskTooHigh,
    SafetyViolation,
    ResourceUnavailable,
    ApprovalDenied,
    ApprovalTimeout,
    Withdrawn,
    Expired,
    UnsupportedIntent,
    UnsupportedVersion,
    DataClassificationUnsupported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    ExecutionError,
    Timeout,
    SafetyViolation,
    ResourceUnavailable,
    InternalError,
}

/// People read these terms as they are spelled on the wire.
macro_rules! display_as_on_the_wire {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_on_the_wire!(Risk, DataClass, State, WaitingFor, ReasonCode, ErrorCode);
