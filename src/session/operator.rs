//! What an operator can do to a session.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::Turn;
use super::record::{Pause, Phase, Session};
use crate::gate;
use crate::hcp::{ReasonCode, Rejection};

pub const MIN_ID_LENGTH: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Approve,
    Deny,
    Pause,
    Resume,
    Abort,
}

pub fn find<'a>(live: &'a mut IndexMap<Uuid, Session>, id: &str) -> Result<&'a mut Session, String> {
    let start = id.trim().to_ascii_lowercase();
    let mut found = live
        .values_mut()
        .filter(|session| start.len() >= MIN_ID_LENGTH && session.brief.id.to_string().starts_with(&start));
    match (found.next(), found.next()) {
        (Some(session), None) => Ok(session),
        (None, _) => Err(format!(
            "there is no live session `{id:.40}`; give at least {MIN_ID_LENGTH} characters of an id from `labharness status`"
        )),
        _ => Err(format!("several sessions begin with `{id}`; give more of the id")),
    }
}

impl Session {
    pub fn operate(&mut self, verb: Verb, by: &str, turn: &mut Turn) -> Result<String, String> {
        let (event, details) = match (verb, &self.progress.phase) {
            (Verb::Approve | Verb::Resume, Phase::AwaitingApproval | Phase::Paused(_)) if self.is_recovering() => {
                return Err(format!("not yet: it is {}", self.waiting(turn.world).1));
            }
            (Verb::Approve, Phase::AwaitingApproval) => {
                (self.brief.approved_by, self.brief_changed) = (Some(by.into()), true);
                (
                    "approved",
                    json!({"steps": self.brief.calls, "risk": self.brief.assessment.as_ref().map(|terms| terms.risk)}),
                )
            }
            (Verb::Deny, Phase::Planning | Phase::Queued | Phase::AwaitingApproval) => {
                self.enter(Phase::Refused(
                    Rejection::new(ReasonCode::ApprovalDenied, "an operator denied it")
                        .suggesting("ask the lab's staff why"),
                ));
                ("denied", json!({}))
            }
            (Verb::Approve | Verb::Deny, Phase::Withheld(..)) => {
                let event = if verb == Verb::Approve { "released" } else { "withheld" };
                // First, since this closes the session.
                self.note_act(event, by, turn);
                self.release(Some(by).filter(|_| verb == Verb::Approve), turn);
                (event, json!({}))
            }
            (Verb::Pause, Phase::Working) => {
                self.pause(Pause::Operator { by: by.into() }, turn);
                ("paused", json!({}))
            }
            (Verb::Resume, Phase::Paused(_)) if self.has_tripped(turn) => {
                return Err("the rig has tripped, so the task can't go on".into());
            }
            (Verb::Resume, Phase::Paused(Pause::Loading(_))) if let Some(refusal) = self.refusal_now(turn) => {
                return Err(format!("it can't start now: {}; resume it later, or cancel it", refusal.reason_message));
            }
            (Verb::Resume, Phase::Paused(Pause::Prompt(_))) if self.would_outrun_its_terms(turn) => {
                return Err("the rest would reach into unattended hours, which its approval doesn't cover; \
                            resume it later, or cancel it"
                    .into());
            }
            (Verb::Resume, Phase::Paused(pause)) => {
                let details = json!({"from": pause});
                self.resume(turn);
                ("resumed", details)
            }
            (Verb::Resume, Phase::Unloading(_)) if !self.is_cooling(turn.world) => {
                self.enter(Phase::Gone);
                ("unloaded", json!({}))
            }
            (Verb::Abort, _) if self.can_be_aborted() => {
                self.abort(by, "aborted by an operator", turn);
                return Ok(format!("{} is being aborted", self.brief.id));
            }
            _ => {
                return Err(format!(
                    "that can't be done while the session is {}: {}",
                    self.progress.state,
                    self.waiting(turn.world).1
                ));
            }
        };
        if matches!(event, "approved" | "paused" | "resumed") {
            self.note_act(event, by, turn);
        }
        self.audit(event, by, details, turn);
        Ok(format!("{} was {event} by {by}", self.brief.id))
    }

    /// The estimate that its risk was judged on allowed no time for a person's step.
    fn would_outrun_its_terms(&self, turn: &Turn) -> bool {
        self.brief.assessment.as_ref().is_some_and(|terms| {
            let left_s = self.progress.run.remaining_s(&terms.program);
            terms.risk_if_unattended(turn.site) > terms.risk
                && gate::is_unattended(turn.site, &terms.hazards, turn.world.moment.at, left_s)
        })
    }

    /// Loading may have taken so long that the task would now run into unattended hours.
    fn refusal_now(&self, turn: &Turn) -> Option<Rejection> {
        let brief = &self.brief;
        gate::assess(turn.site, &brief.caller, brief.believed, &brief.task, &brief.calls, Some(turn.world.moment.at))
            .err()
    }
}
