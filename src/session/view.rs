//! A session as operators see it.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::World;
use super::pace::Pace;
use super::question::Question;
use super::record::{Pause, Phase, Session};
use crate::hcp::{DataClass, PeerId, Risk, State, WaitingFor};
use crate::site::Site;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub session_id: Uuid,
    pub state: State,
    pub waiting_for: Option<WaitingFor>,
    /// What it is doing, or what a person must do.
    pub activity: String,
    pub caller: PeerId,
    pub capability: String,
    pub data_class: DataClass,
    pub risk: Option<Risk>,
    pub intent: String,
    /// The plan, with units.
    pub plan: Vec<String>,
    /// In process time.
    pub estimated_s: Option<f64>,
    /// Counting from 1, once it has started.
    pub step: Option<usize>,
    /// Of the present hold, in process time.
    pub held_s: f64,
    /// While it waits for a person.
    pub question: Option<Question>,
    #[serde(skip)]
    pub pace: Pace,
}

impl Session {
    pub fn view(&self, site: &Site, world: &World) -> View {
        let (brief, (waiting_for, activity)) = (&self.brief, self.waiting(world));
        View {
            session_id: brief.id,
            state: self.progress.state,
            waiting_for,
            activity,
            caller: brief.caller.clone(),
            capability: format!("{:.80}", brief.task.capability),
            data_class: self.data_class(),
            risk: brief.assessment.as_ref().map(|assessment| assessment.risk),
            intent: format!("{:.2000}", brief.task.intent),
            plan: self.plan(site),
            estimated_s: brief.assessment.as_ref().map(|assessment| assessment.program.takes_s()),
            step: brief.granted.as_ref().map(|_| self.step_number()),
            held_s: self.progress.run.held_s(),
            question: waiting_for.map(|_| self.question(site)),
            pace: self.pace(site),
        }
    }

    pub fn plan(&self, site: &Site) -> Vec<String> {
        self.brief.calls.iter().enumerate().map(|(step, call)| call.show(site) + &self.goals_of(step)).collect()
    }

    /// Whom it is waiting for, and why. The words hold none of the task's data.
    pub fn waiting(&self, world: &World) -> (Option<WaitingFor>, String) {
        let (approval, operator) = (Some(WaitingFor::Approval), Some(WaitingFor::Operator));
        let (waiting_for, words) = match &self.progress.phase {
            _ if self.is_recovering() => {
                (None, "recovering, and waiting for its instruments or for the clock to be set")
            }
            Phase::Planning => (None, "planning"),
            Phase::Queued => (None, "waiting for the rig, or behind the caller's earlier tasks"),
            Phase::AwaitingApproval if self.brief.approved_by.is_some() => {
                (None, "approved, and waiting for the rig to come to rest")
            }
            Phase::AwaitingApproval => (approval, "waiting for an operator's approval"),
            Phase::Refused(_) => (None, "to be rejected once the caller's earlier tasks are answered"),
            Phase::Working => (None, "running"),
            Phase::Paused(Pause::Operator { .. }) => {
                (operator, "paused by an operator, with its outputs left as they were")
            }
            Phase::Paused(Pause::Loading(words) | Pause::Prompt(words) | Pause::Outage { cause: words }) => {
                (operator, words.as_str())
            }
            Phase::Closing(_) | Phase::Gone => (None, "shutting its outputs down"),
            Phase::Withheld(..) => (approval, "waiting for an operator to release its T4 data to the caller"),
            Phase::Unloading(_) if self.is_cooling(world) => (None, "cooling before it can be unloaded"),
            Phase::Unloading(prompt) => (operator, prompt.as_str()),
        };
        (waiting_for, words.into())
    }
}
