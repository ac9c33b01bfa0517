//! What is stored of a session. These shapes are the store's format: change them only with a migration.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Turn;
use super::children::Child;
use super::dossier::Dossier;
use super::effects::{Audit, Change, Ended};
use super::moment::Moment;
use super::recovery::{Recovery, Restarts};
use crate::gate::{Assessment, Grant};
use crate::hcp::{Artifact, DataClass, ErrorCode, Interruption, Message, PeerId, Rejection, Risk, State, Task};
use crate::procedure::{Call, Measurement, Pursuit, Run};

pub const ARCHIVES: &str = "archive/";
pub const BRIEFS: &str = "brief/";
pub const PROGRESS: &str = "progress/";

fn brief_key(id: Uuid) -> String {
    format!("{BRIEFS}{id}")
}

pub fn progress_key(id: Uuid) -> String {
    format!("{PROGRESS}{id}")
}

pub fn archive_key(id: Uuid) -> String {
    format!("{ARCHIVES}{id}")
}

/// Holds the few fields of the archive that are searched. Older archives have none.
pub fn spine_key(id: Uuid) -> String {
    format!("spine/{id}")
}

pub fn receipt_key(caller: &PeerId, message_id: &str) -> String {
    format!("receipt/{caller}/{}", hex::encode(Sha256::digest(message_id)))
}

/// The part of a session that seldom changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {
    pub id: Uuid,
    pub caller: PeerId,
    pub message_id: String,
    pub fingerprint: String,
    /// When it was sent, by its caller's clock.
    #[serde(default)]
    pub sent: Timestamp,
    /// Its place among the live sessions.
    pub order: u64,
    pub wants_notices: bool,
    /// The risk up to which the submission is believed to be the caller's.
    pub believed: Risk,
    pub task: Task,
    /// Empty until the task is planned.
    pub calls: Vec<Call>,
    pub assessment: Option<Assessment>,
    /// Whatever its assessment says, since it has waited for an unknown time.
    #[serde(default)]
    pub needs_approval: bool,
    /// Covers `assessment`, and is withdrawn if that changes.
    pub approved_by: Option<String>,
    /// Once it is accepted: what it was granted, and its token.
    pub granted: Option<(Grant, String)>,
    /// Its readings, but for those in `Progress`.
    #[serde(default)]
    pub earlier_readings: Vec<Measurement>,
    /// The decisions on each of its goals that has begun.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pursuits: Vec<Pursuit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Child>,
    #[serde(default)]
    pub dossier: Dossier,
}

/// The part of a session that each checkpoint rewrites.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub state: State,
    pub phase: Phase,
    /// Real time in this phase.
    pub waited: Duration,
    /// Real time since it was accepted, outages included.
    pub elapsed: Duration,
    #[serde(flatten)]
    pub stored: Moment,
    #[serde(default)]
    pub recovery: Option<Recovery>,
    #[serde(default)]
    pub restarts: Restarts,
    pub sequence: u64,
    pub run: Run,
    #[serde(default)]
    pub recent_readings: Vec<Measurement>,
    /// The sequence of the last event that was relayed from each running child, by its submission's message id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub relayed: BTreeMap<String, u64>,
    pub checkpoints: u64,
    pub warnings: Vec<String>,
    pub risk_events: Vec<String>,
    pub interruptions: Vec<Interruption>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Planning,
    Queued,
    AwaitingApproval,
    Refused(Rejection),
    Working,
    Paused(Pause),
    Closing(Outcome),
    /// Its data awaits an operator's release.
    Withheld(Outcome, Vec<Artifact>),
    /// Closed, but it keeps the rig until its sample is out.
    Unloading(String),
    Gone,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Loading(String),
    /// A step that asks a person to do something.
    Prompt(String),
    Operator {
        by: String,
    },
    Outage {
        cause: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed { code: ErrorCode, message: String },
    Aborted { reason: String },
}

/// Lets a repeated submission get its first answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub fingerprint: String,
    /// When the submission was sent, by its caller's clock.
    pub at: Timestamp,
    pub answer: Option<Message>,
}

/// What is kept of a closed session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Archive {
    pub caller: PeerId,
    pub task: Task,
    pub calls: Vec<Call>,
    pub approved_by: Option<String>,
    pub closed_at: Timestamp,
    pub final_state: State,
    /// The payload of its `task_completed` or `task_failed`, whether or not that was released.
    pub result: Value,
    #[serde(default)]
    pub dossier: Dossier,
}

pub struct Session {
    pub brief: Brief,
    pub progress: Progress,
    pub brief_changed: bool,
    pub progress_changed: bool,
    pub working: Working,
}

/// What needn't outlive the process.
#[derive(Default)]
pub struct Working {
    /// The guard's count of trips when the task took the rig.
    pub era: u64,
    /// The list of artifacts has been asked for.
    pub is_collecting: bool,
    /// The rig was made safe under it by a restart, and it hasn't taken it back yet.
    pub must_take_over: bool,
    pub recovering_for: Duration,
    /// Its risk by the files that the daemon now runs, once those are known to allow its plan.
    pub rechecked_risk: Option<Risk>,
    /// When the outputs in doubt were seen to be off, so that their counters had stopped.
    pub at_rest_since: Option<Instant>,
    /// It ends without its table and plot, as making those may be what crashes the daemon.
    pub files_nothing: bool,
    /// The dossier knows the files that this run of the daemon has loaded.
    pub has_noted_setup: bool,
    /// The outputs that it has set.
    pub set: std::collections::BTreeSet<String>,
    /// The value of `Progress::elapsed` at which the model was asked about the open decision.
    pub asked_at: Option<Duration>,
    /// Counts the phases that it has entered.
    pub phase_number: u64,
    pub announced_step: Option<usize>,
    /// Each is a value of `Progress::elapsed`.
    pub stored: Duration,
    pub reported: Duration,
    pub last_progress_event: Duration,
    pub sampled: Duration,
}

impl Session {
    pub fn new(brief: Brief, progress: Progress) -> Self {
        Self { brief, progress, brief_changed: false, progress_changed: false, working: Working::default() }
    }

    pub fn enter(&mut self, phase: Phase) {
        (self.progress.phase, self.progress.waited) = (phase, Duration::ZERO);
        self.progress_changed = true;
        self.working.phase_number += 1;
    }

    pub fn data_class(&self) -> DataClass {
        self.brief.task.constraints.data_classification
    }

    pub fn is_secret(&self) -> bool {
        self.data_class().is_secret()
    }

    pub fn audit(&self, event: &'static str, by: impl ToString, details: Value, turn: &mut Turn) {
        turn.effects.audit.push(Audit {
            event,
            by: by.to_string(),
            session: Some(self.brief.id),
            details,
            is_secret: self.is_secret(),
        });
    }

    pub fn put(&self, key: String, record: &impl Serialize, turn: &mut Turn) {
        turn.effects.changes.push(Change::put(key, record, self.is_secret()));
    }

    pub fn file_receipt(&self, answer: Option<Message>, turn: &mut Turn) {
        let receipt = Receipt { fingerprint: self.brief.fingerprint.clone(), at: self.brief.sent, answer };
        self.put(receipt_key(&self.brief.caller, &self.brief.message_id), &receipt, turn);
    }

    pub fn note_end(&self, turn: &mut Turn) {
        let Brief { id, caller, message_id, granted, task, .. } = &self.brief;
        turn.effects.ended.push(Ended {
            session: *id,
            receipt: receipt_key(caller, message_id),
            may_have_data: granted.is_some() || task.inputs.is_object() && task.inputs["steps"].is_null(),
        });
    }

    /// Adds whatever has changed to the turn's batch.
    pub fn store(&mut self, turn: &mut Turn) {
        let id = self.brief.id;
        if matches!(self.progress.phase, Phase::Gone) {
            return turn.effects.changes.extend([brief_key(id), progress_key(id)].map(Change::remove));
        }
        if std::mem::take(&mut self.brief_changed) {
            self.put(brief_key(id), &self.brief, turn);
        }
        if std::mem::take(&mut self.progress_changed) {
            self.progress.stored = turn.world.moment.clone();
            self.working.stored = self.progress.elapsed;
            self.put(progress_key(id), &self.progress, turn);
        }
    }
}
