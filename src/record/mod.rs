//! A closed task's run record: its facts as JSON, and the same as a page with plots.
//!
//! Both are made from the archive and the task's files whenever they are asked for. So they take no disk, and
//! sealing, retention, backups and `forget` cover them by covering those.

mod chart;
mod page;
mod series;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

pub use self::page::report;
pub use self::series::Series;
use crate::hcp::{Artifact, Interruption, PeerId, Risk, State, Task};
use crate::procedure::Call;
use crate::session::Archive;
use crate::session::dossier::{Act, Model, Setup, Tripped};
use crate::site::Site;
use crate::store::{Artifacts, Error, SAMPLES};

/// `record.json`. Scripts depend on its fields: add, but don't change.
#[derive(Serialize)]
pub struct Record {
    pub session_id: Uuid,
    /// `None` if the archive doesn't say.
    pub simulated: Option<bool>,
    /// False if the task began before acts, trips and setups were kept, or its store was lost.
    pub is_complete: bool,
    pub caller: PeerId,
    pub request: Task,
    pub risk: Option<Risk>,
    pub plan: Vec<String>,
    pub steps: Vec<Call>,
    pub steps_executed: Option<usize>,
    pub approved_by: Option<String>,
    pub acts: Vec<Act>,
    pub started_at: Option<Timestamp>,
    pub closed_at: Timestamp,
    /// In process time.
    pub duration_s: Option<f64>,
    pub final_state: State,
    pub reason: Option<String>,
    pub error_message: Option<String>,
    pub outputs: Value,
    pub interruptions: Vec<Interruption>,
    pub trips: Vec<Tripped>,
    pub risk_events: Vec<String>,
    pub warnings: Vec<String>,
    pub setups: Vec<Setup>,
    pub models: Vec<Model>,
    /// As they were at the close.
    pub artifacts: Vec<Artifact>,
}

impl Record {
    /// `site` only lends its units to the plan of an archive that lacks them.
    pub fn of(session_id: Uuid, archive: Archive, site: &Site) -> Self {
        fn take<T: serde::de::DeserializeOwned + Default>(from: &Value, key: &str) -> T {
            T::deserialize(&from[key]).unwrap_or_default()
        }
        let Archive { caller, task, calls, approved_by, closed_at, final_state, result, dossier } = archive;
        let closing = dossier.closing.as_ref();
        let findings = closing.and_then(|closing| closing.unsent.as_ref()).unwrap_or(&result);
        let summary = &findings["execution_summary"];
        // The result that stands in for a lost one has a summary with nothing true in it.
        let summary = if task.capability.is_empty() { &Value::Null } else { summary };
        let duration = summary["duration"].as_str().and_then(|text| crate::hcp::duration::parse(text).ok());
        let outputs = ["outputs", "partial_outputs"].into_iter().find_map(|key| findings.get(key));
        Self {
            session_id,
            simulated: take(summary, "simulated"),
            is_complete: dossier.acts.first().is_some_and(|act| act.event == "submitted"),
            caller,
            request: task,
            risk: closing.and_then(|closing| closing.risk),
            plan: closing.map_or_else(|| calls.iter().map(|call| call.show(site)).collect(), |it| it.plan.clone()),
            steps: calls,
            steps_executed: take(summary, "steps_executed"),
            approved_by,
            started_at: dossier.started_at,
            closed_at,
            duration_s: duration.map(|duration| duration.as_secs_f64()),
            final_state,
            reason: closing.map(|closing| closing.reason.clone()).or_else(|| take(&result, "error_code")),
            error_message: take(&result, "error_message"),
            outputs: outputs.cloned().unwrap_or(json!({})),
            interruptions: take(summary, "interruptions"),
            risk_events: take(summary, "risk_events"),
            warnings: take(summary, "warnings"),
            artifacts: take(&result, "artifacts"),
            acts: dossier.acts,
            trips: dossier.trips,
            setups: dossier.setups,
            models: dossier.models,
        }
    }
}

impl Series {
    /// Empty if the task has no samples, or no longer.
    pub fn load(artifacts: &Artifacts, session: Uuid, max_rows: usize) -> Result<Self, Error> {
        let mut series = Self::of_at_most(max_rows);
        if artifacts.names(session)?.iter().any(|name| name == SAMPLES) {
            artifacts.stream(session, SAMPLES, 0, |lines| {
                series.read(lines);
                true
            })?;
        }
        Ok(series)
    }
}
