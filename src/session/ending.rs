//! Ends a session: outputs off first, then the files, and then the last messages.

use std::time::Duration;

use serde_json::{Value, json};

use super::Turn;
use super::effects::Action;
use super::record::{Archive, Outcome, Phase, Session, archive_key, spine_key};
use super::spine::Spine;
use crate::hcp::{
    self, Artifact, Body, Completed, DataClass, ErrorCode, Event, Failed, FailureDetails, State, Summary,
};

impl Session {
    pub fn fail(&mut self, code: ErrorCode, message: String, turn: &mut Turn) {
        self.end(Outcome::Failed { code, message }, turn);
    }

    /// Ends a dry run, whose outputs are the plan and its terms.
    pub fn preview(&mut self, turn: &mut Turn) {
        if let Some(assessment) = &self.brief.assessment {
            self.progress.run.outputs.extend([
                ("steps".into(), json!(self.brief.calls)),
                ("risk_level".into(), json!(assessment.risk)),
                ("requires_approval".into(), json!(assessment.needs_approval)),
                (
                    "estimated_duration".into(),
                    json!(hcp::duration::format(Duration::from_secs_f64(assessment.program.takes_s().round()))),
                ),
            ]);
        }
        self.progress.run.outputs.extend(self.delegations_ahead());
        self.end(Outcome::Completed, turn);
    }

    pub fn end(&mut self, outcome: Outcome, turn: &mut Turn) {
        self.end_recovery(turn);
        self.record_pause(turn);
        self.abort_children(turn);
        let outcome = match outcome {
            Outcome::Completed => self
                .check_outputs(turn)
                .err()
                .map_or(outcome, |message| Outcome::Failed { code: ErrorCode::ExecutionError, message }),
            other => other,
        };
        match &outcome {
            Outcome::Completed => {}
            Outcome::Aborted { reason } => self.change_state(State::Aborting, reason, turn),
            Outcome::Failed { code, message } => {
                if self.progress.state == State::Paused {
                    self.change_state(State::Running, "failing", turn);
                }
                if *code == ErrorCode::SafetyViolation {
                    self.progress.risk_events.push(message.clone());
                }
                self.emit(Event::Error { code: *code, message: message.clone(), recoverable: false }, turn);
            }
        }
        self.enter(Phase::Closing(outcome));
        self.ask_for_shutdown(turn);
    }

    fn check_outputs(&self, turn: &Turn) -> Result<(), String> {
        let outputs = &self.findings();
        let capability = turn.site.capabilities.get(&self.brief.task.capability);
        match capability.and_then(|capability| capability.output_schema.as_ref()) {
            _ if self.is_dry_run() => Ok(()),
            Some(schema) if let Err(fault) = hcp::conforms(schema, &outputs.clone().into()) => {
                Err(format!("the outputs don't meet the capability's schema: {fault}"))
            }
            _ => self.brief.task.is_met_by(outputs),
        }
    }

    pub fn ask_for_shutdown(&mut self, turn: &mut Turn) {
        self.working.is_collecting = false;
        match self.outputs().cloned().collect::<std::collections::BTreeSet<_>>() {
            outputs if outputs.is_empty() => self.shut_down(None, turn),
            outputs => turn.effects.shutdowns.push((self.brief.id, outputs)),
        }
    }

    pub fn shut_down(&mut self, failure: Option<String>, turn: &mut Turn) {
        let Phase::Closing(outcome) = &mut self.progress.phase else { return };
        if std::mem::replace(&mut self.working.is_collecting, true) {
            return;
        }
        // A shutdown that went wrong doesn't spoil the result, but the caller should know of it.
        let trip = turn.world.last_trip.as_ref().filter(|_| matches!(outcome, Outcome::Completed));
        if let Some(problem) =
            failure.or(trip.filter(|_| self.has_tripped(turn)).map(|trip| format!("the rig tripped on {trip}")))
        {
            self.progress.risk_events.push(problem.clone());
            self.warn("shutdown_problem", problem, turn);
        }
        self.note_surroundings(turn);
        self.note_setup(turn);
        if !self.working.files_nothing {
            self.file_readings(turn);
            self.file_trace(turn);
        }
        turn.effects.actions.push(Action::Collect { session: self.brief.id });
    }

    pub fn collected(&mut self, artifacts: Vec<Artifact>, turn: &mut Turn) {
        let Phase::Closing(outcome) = self.progress.phase.clone() else { return };
        match outcome {
            _ if self.data_class() != DataClass::T4 => self.close(outcome, artifacts, true, turn),
            Outcome::Aborted { .. } => self.close(outcome, artifacts, false, turn),
            _ => {
                self.change_state(State::Paused, "waiting for an operator to release its data", turn);
                self.enter(Phase::Withheld(outcome, artifacts));
            }
        }
    }

    /// Closes a T4 session with its data if an operator has released that, and else without.
    pub fn release(&mut self, by: Option<&str>, turn: &mut Turn) {
        let Phase::Withheld(outcome, artifacts) = self.progress.phase.clone() else { return };
        self.change_state(
            State::Running,
            if by.is_some() { "its data was released" } else { "its data wasn't released" },
            turn,
        );
        self.close(outcome, artifacts, by.is_some(), turn);
    }

    fn close(&mut self, outcome: Outcome, artifacts: Vec<Artifact>, is_released: bool, turn: &mut Turn) {
        let whole = self.result(&outcome, artifacts.clone(), turn);
        let archived = whole.as_ref().map_or(json!({"artifacts": artifacts}), |body| json!(body));
        let (final_state, reason, result) = match (outcome, whole) {
            (Outcome::Aborted { reason }, _) => (State::Aborted, reason, None),
            _ if !is_released => (State::Failed, "its data wasn't released".into(), Some(self.empty_result(turn))),
            (Outcome::Completed, whole) => (State::Completed, "completed".into(), whole),
            (Outcome::Failed { code, .. }, whole) => (State::Failed, code.to_string(), whole),
        };
        let unsent = || json!({"outputs": self.findings(), "execution_summary": self.summary(turn)});
        self.note_closing(&reason, (final_state == State::Aborted).then(unsent), turn);
        self.change_state(final_state, &reason, turn);
        result.iter().for_each(|body| _ = self.send(body, turn));
        let listed = if final_state == State::Aborted && is_released { artifacts } else { Vec::new() };
        self.emit(Event::SessionClosed { final_state, reason, artifacts: listed }, turn);
        self.audit(
            "closed",
            "daemon",
            json!({"final_state": final_state, "data_sent_to": is_released.then_some(&self.brief.caller)}),
            turn,
        );
        self.archive(archived, turn);
        self.note_end(turn);
        self.enter(self.prompt(|capability| &capability.confirm_unloading, turn).map_or(Phase::Gone, Phase::Unloading));
    }

    fn result(&self, outcome: &Outcome, artifacts: Vec<Artifact>, turn: &Turn) -> Option<Body> {
        let (mut outputs, execution_summary) = (self.findings(), self.summary(turn));
        if turn.site.is_simulated() {
            outputs.insert("simulated".into(), true.into());
        }
        match outcome.clone() {
            Outcome::Aborted { .. } => None,
            Outcome::Completed => Some(Body::Completed(Completed { outputs, artifacts, execution_summary })),
            Outcome::Failed { code, message } => Some(Body::Failed(Failed {
                error_code: code,
                error_message: message,
                error_details: self.failure_details(),
                partial_outputs: outputs,
                artifacts,
                execution_summary,
            })),
        }
    }

    fn empty_result(&self, turn: &Turn) -> Body {
        Body::Failed(Failed {
            error_details: self.failure_details(),
            execution_summary: Summary { risk_events: Vec::new(), warnings: Vec::new(), ..self.summary(turn) },
            ..Failed::bare(ErrorCode::ExecutionError, "no operator released this task's T4 data; the lab keeps it")
        })
    }

    fn failure_details(&self) -> FailureDetails {
        let step = self.step_number();
        let phase = self.brief.calls.get(step.wrapping_sub(1)).map(|call| call.skill.clone()).unwrap_or_default();
        FailureDetails { phase, step, last_checkpoint: self.last_checkpoint(), recoverable: false }
    }

    fn summary(&self, turn: &Turn) -> Summary {
        let progress = &self.progress;
        let program =
            self.brief.assessment.as_ref().map(|assessment| &assessment.program).filter(|_| !self.is_dry_run());
        Summary {
            duration: progress.elapsed.mul_f64(turn.site.speed()),
            steps_executed: program.map_or(0, |program| progress.run.steps_done(program)),
            checkpoints_created: progress.checkpoints,
            risk_events: progress.risk_events.clone(),
            warnings: progress.warnings.clone(),
            interruptions: progress.interruptions.clone(),
            simulated: turn.site.is_simulated(),
        }
    }

    fn archive(&self, result: Value, turn: &mut Turn) {
        let brief = self.brief.clone();
        let (closed_at, final_state) = (turn.world.moment.at, self.progress.state);
        let archive = Archive {
            caller: brief.caller,
            task: brief.task,
            calls: brief.calls,
            approved_by: brief.approved_by,
            closed_at,
            final_state,
            result,
            dossier: brief.dossier,
        };
        self.put(spine_key(brief.id), &Spine::of(&archive), turn);
        self.put(archive_key(brief.id), &archive, turn);
    }
}
