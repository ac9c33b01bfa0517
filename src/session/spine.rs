//! The few fields of an archive that `history` searches, stored apart so that a search needn't read the rest.
//!
//! These shapes are part of the store's format. They are laid out as an archive is, so one can be read as its spine.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::Archive;
use crate::hcp::{PeerId, State};

#[derive(Serialize, Deserialize)]
pub struct Spine {
    pub caller: PeerId,
    pub closed_at: Timestamp,
    pub final_state: State,
    pub task: Words,
    pub result: Fault,
}

#[derive(Serialize, Deserialize)]
pub struct Words {
    pub capability: String,
    pub intent: String,
    #[serde(default)]
    pub constraints: Constraints,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Constraints {
    pub dry_run: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub error_code: String,
    pub error_message: String,
}

impl Spine {
    pub fn of(Archive { caller, task, closed_at, final_state, result, .. }: &Archive) -> Self {
        let start = |key: &str| format!("{:.500}", result[key].as_str().unwrap_or_default());
        let (intent, constraints) =
            (format!("{:.2000}", task.intent), Constraints { dry_run: task.constraints.dry_run });
        Self {
            caller: caller.clone(),
            closed_at: *closed_at,
            final_state: *final_state,
            task: Words { capability: task.capability.clone(), intent, constraints },
            result: Fault { error_code: start("error_code"), error_message: start("error_message") },
        }
    }
}
