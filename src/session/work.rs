//! Runs an accepted task, and holds every wait to its limit.

use std::time::Duration;

use serde_json::json;

use super::effects::Action;
use super::load::is_strained;
use super::record::{Outcome, Pause, Phase, Session};
use super::{Refusal, Turn};
use crate::hcp::{ErrorCode, Event, Interruption, ReasonCode, Rejection, State};
use crate::procedure::Need;
use crate::site::capability::Capability;
use crate::site::driver::Value;
use crate::site::units::Time;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);
/// How often the time in any other phase is stored.
const WAIT_STORED_EVERY: Duration = Duration::from_secs(60);
const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// In process time, though never more often than samples.
const REPORT_EVERY: Duration = Duration::from_secs(60);
/// In real time, while the disk or the caller's mail is under strain.
const THINNED_REPORT_EVERY: Duration = Duration::from_secs(600);
/// If the daemon stalls, the readings afterwards say nothing of the time between.
const MAX_COUNTED_TICK: Duration = Duration::from_secs(1);

impl Session {
    pub fn tick(&mut self, elapsed: Duration, turn: &mut Turn) {
        self.note_surroundings(turn);
        if self.is_recovering() {
            self.go_on_recovering(elapsed, turn);
            // At once, or the queue could start a task that the outage has taken past its time limit.
            if !self.is_recovering() {
                self.tick(Duration::ZERO, turn);
            }
            return;
        }
        let (site, limits) = (turn.site, &turn.site.config.limits);
        let periods = |waited: Duration| waited.as_secs() / WAIT_STORED_EVERY.as_secs();
        self.progress_changed |= periods(self.progress.waited + elapsed) > periods(self.progress.waited);
        self.progress.waited += elapsed;
        if self.brief.granted.is_some() {
            self.progress.elapsed += elapsed;
        }
        let waited = self.progress.waited;
        let refusal = |code, cause: String| {
            Phase::Refused(Rejection::new(code, cause).suggesting("submit it again, with a new message_id"))
        };
        match &self.progress.phase {
            Phase::Planning | Phase::Queued | Phase::AwaitingApproval if let Err(late) = self.check_deadline(turn) => {
                self.enter(Phase::Refused(late));
            }
            Phase::Planning | Phase::Queued if waited > limits.queue_timeout.0 => {
                self.enter(refusal(
                    ReasonCode::ResourceUnavailable,
                    format!("the rig wasn't free within {}", limits.queue_timeout),
                ));
            }
            Phase::AwaitingApproval if waited > limits.approval_timeout.0 => {
                self.enter(refusal(
                    ReasonCode::ApprovalTimeout,
                    format!("nobody approved it within {}", limits.approval_timeout),
                ));
            }
            Phase::Working | Phase::Paused(_) if self.has_tripped(turn) => self.fail_on_trip(turn),
            Phase::Working | Phase::Paused(_) if self.progress.elapsed > site.real(self.max_duration()) => {
                self.time_out(turn)
            }
            // An outage counts in full only if the clock could tell its length.
            Phase::Working | Phase::Paused(_) if self.check_deadline(turn).is_err() => self.time_out(turn),
            Phase::Working if let Some(child) = self.overdue_child(turn) => {
                self.fail(ErrorCode::Timeout, format!("{child} hasn't been heard to end by its deadline"), turn);
            }
            Phase::Paused(_) if waited > limits.pause_timeout.0 => {
                self.fail(ErrorCode::Timeout, format!("nobody resumed the task within {}", limits.pause_timeout), turn);
            }
            Phase::Paused(_) => self.sample(turn),
            Phase::Working => {
                self.sample(turn);
                self.work(elapsed.min(MAX_COUNTED_TICK), turn);
            }
            Phase::Closing(_) if waited > limits.abort_timeout.0 => {
                self.shut_down(
                    Some(format!("the outputs weren't verified safe within {}", limits.abort_timeout)),
                    turn,
                );
            }
            Phase::Withheld(..) if waited > limits.approval_timeout.0 => self.release(None, turn),
            _ => {}
        }
    }

    /// In process time.
    pub fn max_duration(&self) -> Duration {
        self.brief.granted.as_ref().map_or(Duration::ZERO, |(grant, _)| grant.max_duration)
    }

    /// Process time since it was accepted.
    pub fn process_s(&self, turn: &Turn) -> f64 {
        self.progress.elapsed.as_secs_f64() * turn.site.speed()
    }

    pub fn time_out(&mut self, turn: &mut Turn) {
        self.fail(
            ErrorCode::Timeout,
            format!("the task ran past its max_duration of {}", Time(self.max_duration())),
            turn,
        );
    }

    /// Even a trip that has since been reset ends a task that writes.
    pub fn has_tripped(&self, turn: &Turn) -> bool {
        (turn.world.latched_by.is_some() || turn.world.era != self.working.era) && self.outputs().next().is_some()
    }

    pub fn fail_on_trip(&mut self, turn: &mut Turn) {
        let message = format!("the rig has tripped on {}", turn.world.last_trip.as_deref().unwrap_or("an interlock"));
        self.fail(ErrorCode::SafetyViolation, message, turn);
    }

    /// Takes the task as far as it can go now.
    pub fn work(&mut self, elapsed: Duration, turn: &mut Turn) {
        let (Phase::Working, Some(assessment)) = (&self.progress.phase, &self.brief.assessment) else { return };
        let (program, run) = (&assessment.program, &mut self.progress.run);
        let before = run.position();
        // A child may have completed during a pause. The time that has passed was spent waiting for it.
        run.pass_delegations(|op| self.brief.children.iter().any(|child| child.has_completed(op)));
        let elapsed = if run.position() == before { elapsed } else { Duration::ZERO };
        let advanced = run.advance(program, turn.bench(), elapsed);
        self.progress_changed |=
            run.position() != before || self.progress.elapsed >= self.working.stored + CHECKPOINT_EVERY;
        self.report(turn);
        match advanced {
            Ok(()) => self.meet_needs(turn),
            Err(fault) => self.fail(ErrorCode::ExecutionError, fault, turn),
        }
    }

    fn meet_needs(&mut self, turn: &mut Turn) {
        let (Some(assessment), Some((grant, token))) = (&self.brief.assessment, &self.brief.granted) else { return };
        let (site, key, session, elapsed) = (turn.site, turn.key, self.brief.id, self.progress.elapsed);
        let (mut requests, mut children) = (Vec::new(), Vec::new());
        loop {
            let permitted = match self.progress.run.take_need(&assessment.program) {
                Need::Time => break,
                Need::Nothing => return self.end(Outcome::Completed, turn),
                Need::Confirmation { prompt } => return self.pause(Pause::Prompt(prompt), turn),
                Need::Decision { goal } => return self.decide(goal, turn),
                Need::Read { channel } => {
                    key.check(site, grant, token, elapsed, None).map(|()| Action::Read { session, channel })
                }
                Need::Tool { call, op } => {
                    key.check(site, grant, token, elapsed, None).map(|()| self.call_tool(&call, op, turn))
                }
                Need::Child { terms, op } => match key.check(site, grant, token, elapsed, None) {
                    Ok(()) => {
                        children.push((terms, op));
                        continue;
                    }
                    Err(fault) => Err(fault),
                },
                Need::Write { channel, value } => {
                    // That it may have been sent must be on disk before it is.
                    self.progress_changed |= !site.rig.channels[&channel].spec.repeatable;
                    key.check(site, grant, token, elapsed, Some((&channel, value))).map(|()| Action::Write {
                        session,
                        channel,
                        value,
                        era: self.working.era,
                    })
                }
            };
            match permitted {
                Ok(request) => requests.push(request),
                Err(fault) => return self.fail(ErrorCode::SafetyViolation, fault, turn),
            }
        }
        turn.effects.actions.extend(requests);
        children.into_iter().for_each(|(terms, op)| self.delegate(*terms, op, turn));
    }

    pub fn written(&mut self, channel: &str, value: f64, outcome: Result<(), Refusal>, turn: &mut Turn) {
        self.working.set.extend(outcome.is_ok().then(|| channel.into()));
        if !matches!(outcome, Err(Refusal::NotYet(_))) {
            let failure = outcome.as_ref().err().map(Refusal::to_string);
            self.audit(
                "write",
                &self.brief.caller,
                json!({"channel": channel, "value": value, "failure": failure}),
                turn,
            );
        }
        if let Some(((), assessment)) = self.answered(Some(channel), outcome, turn).zip(self.brief.assessment.as_ref())
        {
            self.progress.run.written(&assessment.program, channel);
            self.work(Duration::ZERO, turn);
        }
    }

    /// What the sample went through is no longer known, so the task can't go on.
    pub fn lost(&mut self, channel: &str, message: &str, turn: &mut Turn) {
        if matches!(self.progress.phase, Phase::Working | Phase::Paused(_))
            && self.working.set.contains(channel)
            && !self.has_tripped(turn)
        {
            self.fail(ErrorCode::ExecutionError, message.into(), turn);
        }
    }

    pub fn measured(&mut self, outcome: Result<Value, Refusal>, turn: &mut Turn) {
        let Some((value, assessment)) = self.answered(None, outcome, turn).zip(self.brief.assessment.as_ref()) else {
            return;
        };
        let elapsed_s = self.process_s(turn);
        let Some(finding) = self.progress.run.measured(&assessment.program, turn.site, value, elapsed_s) else {
            return;
        };
        if let Some((name, contents)) = finding.table {
            self.file(name, contents, turn);
        }
        let name = finding.measurement.name.clone();
        match finding.results {
            Ok(results) => {
                self.keep(finding.measurement);
                self.emit(
                    Event::IntermediateResult { result_type: name, data: results.into(), is_partial: true },
                    turn,
                );
                self.work(Duration::ZERO, turn);
            }
            Err(fault) => self.fail(ErrorCode::ExecutionError, format!("the analysis of {name} failed: {fault}"), turn),
        }
    }

    /// The bench's answer to a write to this channel, or else to a read, if it is a good one and still wanted.
    fn answered<T>(&mut self, written: Option<&str>, outcome: Result<T, Refusal>, turn: &mut Turn) -> Option<T> {
        let (Phase::Working | Phase::Paused(_), Some(assessment)) = (&self.progress.phase, &self.brief.assessment)
        else {
            return None;
        };
        match outcome {
            Ok(answer) => {
                self.progress_changed = true;
                return Some(answer);
            }
            Err(Refusal::NotYet(reason)) => {
                if let Err(fault) = self.progress.run.held_back(&assessment.program, turn.site, written, reason) {
                    self.fail(ErrorCode::SafetyViolation, fault, turn);
                }
            }
            Err(Refusal::Unsafe(reason)) => self.fail(ErrorCode::SafetyViolation, reason, turn),
            Err(Refusal::Failed(_)) if self.has_tripped(turn) => self.fail_on_trip(turn),
            Err(Refusal::Failed(reason)) => self.fail(ErrorCode::ExecutionError, reason, turn),
        }
        None
    }

    /// Announces a checkpoint after each step, and progress at each step's start and now and then within it.
    fn report(&mut self, turn: &mut Turn) {
        let (site, Some(assessment)) = (turn.site, &self.brief.assessment) else { return };
        let (program, run) = (&assessment.program, &self.progress.run);
        let (done, before) = (run.steps_done(program), self.working.announced_step);
        let is_due = self.progress.elapsed >= self.working.reported + site.real(REPORT_EVERY).max(SAMPLE_EVERY);
        if before == Some(done) && !is_due {
            return;
        }
        let (count, percent) = (program.calls.len(), run.percent(program, site));
        let progress = program.calls.get(done).map(|call| {
            let detail = run.activity(program, turn.bench()).map(|detail| format!(": {detail}"));
            let message = format!("step {} of {count}, {}{}", done + 1, call.show(site), detail.unwrap_or_default());
            Event::Progress { stage: call.skill.clone(), message, percent }
        });
        (self.working.announced_step, self.working.reported) = (Some(done), self.progress.elapsed);
        if before.is_some_and(|before| before < done) {
            self.checkpoint(format!("{done} of {count} steps are done"), turn);
        }
        progress.into_iter().for_each(|event| self.tell_progress(event, turn));
    }

    pub fn tell_progress(&mut self, event: Event, turn: &mut Turn) {
        let is_thinned = is_strained(&self.brief.caller, &turn.site.config.limits, turn.world)
            && self.progress.elapsed < self.working.last_progress_event + THINNED_REPORT_EVERY;
        if !is_thinned {
            self.working.last_progress_event = self.progress.elapsed;
            self.emit(event, turn);
        }
    }

    pub fn checkpoint(&mut self, description: String, turn: &mut Turn) {
        self.progress.checkpoints += 1;
        let (checkpoint_id, created_at) = (self.last_checkpoint().unwrap_or_default(), turn.world.moment.at);
        self.emit(Event::CheckpointCreated { checkpoint_id, description, resumable: true, created_at }, turn);
    }

    pub fn last_checkpoint(&self) -> Option<String> {
        (self.progress.checkpoints > 0).then(|| format!("ckpt-{:03}", self.progress.checkpoints))
    }

    fn sample(&mut self, turn: &mut Turn) {
        if self.progress.elapsed >= self.working.sampled + SAMPLE_EVERY {
            self.working.sampled = self.progress.elapsed;
            let (process_s, is_secret) = (self.process_s(turn), self.is_secret());
            turn.effects.actions.push(Action::Sample { session: self.brief.id, process_s, is_secret });
        }
    }

    /// One of the capability's prompts, unless it has none or the simulation answers in a person's place.
    pub fn prompt(&self, which: impl Fn(&Capability) -> &Option<String>, turn: &Turn) -> Option<String> {
        let is_automatic = turn.site.config.simulation.as_ref().is_some_and(|simulation| simulation.confirms_loading);
        let capability = turn.site.capabilities.get(&self.brief.task.capability)?;
        which(capability).clone().filter(|_| !is_automatic && !self.is_dry_run())
    }

    /// The outputs stay as they are.
    pub fn pause(&mut self, pause: Pause, turn: &mut Turn) {
        let reason = match &pause {
            Pause::Loading(prompt) | Pause::Prompt(prompt) => format!("waiting for an operator: {prompt}"),
            Pause::Operator { .. } => "paused by an operator".into(),
            Pause::Outage { .. } => "interrupted".into(),
        };
        self.change_state(State::Paused, &reason, turn);
        self.enter(Phase::Paused(pause));
    }

    pub fn resume(&mut self, turn: &mut Turn) {
        let (Phase::Paused(pause), Some(assessment)) = (&self.progress.phase, &self.brief.assessment) else { return };
        if matches!(pause, Pause::Prompt(_)) {
            self.progress.run.confirmed(&assessment.program);
        }
        self.record_pause(turn);
        let has_recovered = std::mem::take(&mut self.working.must_take_over);
        if has_recovered && self.outputs().next().is_some() {
            turn.effects
                .actions
                .push(Action::TakeOver { outputs: self.progress.run.to_restore().map(String::from).collect() });
        }
        self.change_state(
            State::Running,
            if has_recovered { "recovered_from_checkpoint" } else { "resumed by an operator" },
            turn,
        );
        self.enter(Phase::Working);
        self.work(Duration::ZERO, turn);
    }

    /// Notes the present pause in the result, unless the plan called for it.
    pub fn record_pause(&mut self, turn: &Turn) {
        match &self.progress.phase {
            Phase::Paused(Pause::Operator { by }) => {
                self.record_interruption(format!("paused by {by}"), self.progress.waited, turn)
            }
            Phase::Paused(Pause::Outage { .. }) if !self.progress.waited.is_zero() => {
                self.record_interruption("waiting for an operator after an outage".into(), self.progress.waited, turn);
            }
            _ => {}
        }
    }

    /// Notes an interruption that ends now.
    pub fn record_interruption(&mut self, cause: String, duration: Duration, turn: &Turn) {
        let at = turn.world.moment.at.checked_sub(duration).unwrap_or(turn.world.moment.at);
        self.progress.interruptions.push(Interruption { cause, at, duration, step: self.step_number() });
    }

    /// Counting from 1.
    pub fn step_number(&self) -> usize {
        self.brief.assessment.as_ref().map_or(0, |assessment| self.progress.run.step(&assessment.program) + 1)
    }
}
