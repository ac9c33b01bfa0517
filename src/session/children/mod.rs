//! A task's children: the tasks that it has other boxes do. What they report is passed to the caller as data.
//!
//! ```text
//! the step is reached ─► Child and Bond are stored ─► Order::Submit ─► News::Ended ─► the Bond is removed
//!                         the parent ends first ────► Order::Abort ───────┘
//! ```

mod bond;
mod child;

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};
use uuid::Uuid;

pub use self::bond::{BONDS, Bond, Ending, News, Order};
pub use self::child::Child;
use self::child::one_line;
use super::Turn;
use super::effects::{Action, Audit, Change};
use super::record::Session;
use crate::gate;
use crate::hcp::{self, Envelope, ErrorCode, Event, Lineage, Risk, State};
use crate::procedure::Delegation;
use crate::site::delegates::OUTPUT;

/// After a restart. A child that may not have been submitted yet isn't, until its parent has resumed.
pub fn take_up(live: &IndexMap<Uuid, Session>, bonds: Vec<Bond>, turn: &mut Turn) {
    for bond in bonds {
        let is_awaited = live.get(&bond.parent).is_some_and(|parent| parent.awaited_child(&bond).is_some());
        turn.effects.actions.push(Action::Child { bond, order: if is_awaited { Order::Listen } else { Order::Abort } });
    }
}

pub fn hear(live: &mut IndexMap<Uuid, Session>, bond: Bond, news: News, turn: &mut Turn) {
    let last_word = match &news {
        News::Ended(ending) => Some(("child_ended", Some(ending.state))),
        News::GivenUp => Some(("child_given_up", None)),
        _ => None,
    };
    if let Some((event, state)) = last_word {
        let details = json!({"box": bond.callee, "message_id": bond.message_id, "state": state});
        turn.effects.audit.push(Audit {
            event,
            by: "daemon".into(),
            session: Some(bond.parent),
            details,
            is_secret: false,
        });
        turn.effects.changes.push(Change::remove(bond.key()));
    }
    if let Some(parent) = live.get_mut(&bond.parent)
        && let Some(index) = parent.awaited_child(&bond)
    {
        parent.child_heard(index, news, turn);
    }
}

impl Session {
    /// The run has reached operation `op`, for the first time or after an interruption.
    pub fn delegate(&mut self, terms: Delegation, op: usize, turn: &mut Turn) {
        if self.brief.children.iter().all(|child| child.op != op) {
            let child = self.conceive(terms, op, turn);
            let details = json!({"box": child.bond.callee, "capability": child.terms.capability, "message_id": child.bond.message_id});
            self.audit("delegated", &self.brief.caller, details, turn);
            turn.effects.changes.push(Change::put(child.bond.key(), &child.bond, false));
            self.brief.children.push(child);
            (self.brief_changed, self.progress_changed) = (true, true);
        }
        let child = self.brief.children.iter().find(|child| child.op == op);
        if let Some(Child { bond, submission: Some(submission), .. }) = child.cloned() {
            turn.effects.actions.push(Action::Child { bond, order: Order::Submit(submission.into()) });
        }
    }

    fn conceive(&self, terms: Delegation, op: usize, turn: &mut Turn) -> Child {
        let (site, now, constraints) = (turn.site, turn.world.moment.at, &self.brief.task.constraints);
        let left = self.max_duration().saturating_sub(self.progress.elapsed.mul_f64(site.speed()));
        let max_duration = left.min(Duration::from_secs_f64(terms.within_s)).max(Duration::from_millis(1));
        let deadline = now.checked_add(site.real(max_duration)).unwrap_or(now);
        let via = gate::via_here(site, &self.brief.task);
        let mut payload = json!({
            "capability": terms.capability, "caller_id": site.config.callee, "intent": terms.intent, "inputs": terms.inputs,
            "constraints": {
                "max_duration": hcp::duration::format(max_duration),
                "data_classification": constraints.data_classification,
                "priority": constraints.priority,
                "fail_on_interruption": constraints.fail_on_interruption,
            },
            "expected_output": {"required_fields": terms.outputs},
            "context": Lineage { via, parent_session: self.brief.id, max_risk: terms.risk, deadline }.as_context(),
        });
        if let Some(range) = &terms.version {
            payload["capability_version"] = json!(range);
        }
        if let Some(threshold) = constraints.confidence_threshold {
            payload["constraints"]["confidence_threshold"] = json!(threshold);
        }
        let submission = Envelope::new(turn.new_id(), now, None, "task_submit", payload);
        let (callee, message_id) = (terms.callee.clone(), submission.message_id.clone());
        Child {
            op,
            step: self.step_number(),
            terms,
            bond: Bond { parent: self.brief.id, callee, message_id, deadline },
            submission: Some(submission),
            session: None,
            state: State::Pending,
            reason: None,
            outputs: Default::default(),
            artifacts: Vec::new(),
            is_simulated: false,
        }
    }

    fn awaited_child(&self, bond: &Bond) -> Option<usize> {
        self.brief.children.iter().position(|child| child.bond.message_id == bond.message_id && child.is_awaited())
    }

    /// A step's own limit begins again with each restart, but its child's deadline doesn't.
    pub fn overdue_child(&self, turn: &Turn) -> Option<String> {
        /// For a result that came during an outage to be taken from the broker.
        const GRACE: Duration = Duration::from_secs(60);
        let is_overdue = |child: &&Child| child.is_awaited() && child.bond.deadline < turn.world.moment.at - GRACE;
        self.brief.children.iter().find(is_overdue).filter(|_| self.progress.waited > GRACE).map(Child::name)
    }

    fn child_heard(&mut self, index: usize, news: News, turn: &mut Turn) {
        let child = &mut self.brief.children[index];
        let name = child.name();
        match news {
            // A notice that comes again after the child has started is stale.
            News::Waiting { session: Some(_), .. } | News::Accepted { .. } if child.state != State::Pending => {}
            News::Waiting { session, words } => {
                self.brief_changed |= child.session.is_none() && session.is_some();
                child.session = child.session.or(session);
                self.relay(index, &words, turn);
            }
            News::Accepted { session, risk } => {
                (child.session, child.state, self.brief_changed) = (session, State::Running, true);
                // A box of ours would have rejected it, but another callee may not read the lineage.
                match (risk, child.terms.risk) {
                    (Some(risk), declared) if risk > declared => {
                        let fault = format!("{name} is {risk}, and this box's staff declared it as {declared}");
                        self.fail(ErrorCode::SafetyViolation, fault, turn);
                    }
                    _ => self.relay(index, "accepted", turn),
                }
            }
            News::Progress { sequence, words } => {
                let relayed = self.progress.relayed.entry(child.bond.message_id.clone()).or_default();
                if sequence > *relayed {
                    *relayed = sequence;
                    self.relay(index, &words, turn);
                }
            }
            News::Ended(ending) => {
                let (outcome, result_type) = (child.end(ending), child.terms.skill.clone());
                let data = json!({OUTPUT: [child.report()]});
                self.progress.relayed.remove(&child.bond.message_id);
                (self.brief_changed, self.progress_changed) = (true, true);
                match outcome {
                    Ok(()) => {
                        self.emit(Event::IntermediateResult { result_type, data, is_partial: true }, turn);
                        self.work(Duration::ZERO, turn);
                    }
                    Err(fault) => self.fail(ErrorCode::ExecutionError, format!("{name} {fault}"), turn),
                }
            }
            News::GivenUp => {}
        }
    }

    fn relay(&mut self, index: usize, words: &str, turn: &mut Turn) {
        let (child, Some(terms)) = (&self.brief.children[index], &self.brief.assessment) else { return };
        let (stage, percent) = (child.terms.skill.clone(), self.progress.run.percent(&terms.program, turn.site));
        let message = format!("{}: {}", child.name(), one_line(words));
        self.tell_progress(Event::Progress { stage, message, percent }, turn);
    }

    /// The session is ending. It doesn't wait for them, since their bonds see the aborts through.
    pub fn abort_children(&mut self, turn: &mut Turn) {
        for child in self.brief.children.iter_mut().filter(|child| child.is_awaited()) {
            (child.submission, child.state, self.brief_changed) = (None, State::Aborting, true);
            turn.effects.actions.push(Action::Child { bond: child.bond.clone(), order: Order::Abort });
        }
    }

    /// Whether it may have another box do more than read.
    pub fn acts_elsewhere(&self) -> bool {
        let mut delegations = self.brief.assessment.iter().flat_map(|terms| terms.program.delegations());
        !self.is_dry_run() && delegations.any(|(_, delegation)| delegation.risk > Risk::R1)
    }

    /// The result's list of children, once there is one.
    pub fn child_reports(&self) -> Option<(String, Value)> {
        let children = &self.brief.children;
        (!children.is_empty()).then(|| (OUTPUT.into(), children.iter().map(Child::report).collect()))
    }

    /// For a dry run: what it would ask of other boxes, if anything.
    pub fn delegations_ahead(&self) -> Option<(String, Value)> {
        let delegations = self.brief.assessment.iter().flat_map(|terms| terms.program.delegations());
        let list = Vec::from_iter(delegations.map(|(op, it)| {
            json!({
                "step": op.step + 1, "skill": it.skill, "box": it.callee, "capability": it.capability,
                "risk_level": it.risk, "intent": it.intent, "inputs": it.inputs,
            })
        }));
        (!list.is_empty()).then(|| ("would_delegate".into(), list.into()))
    }
}
