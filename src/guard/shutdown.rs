//! One run of a safe sequence.
//!
//! ```text
//! List ──hot or unpurged──► Tail ──at rest, or out of time──► Idle ──► done
//!   └───────────────────otherwise─────────────────────────────▲
//! ```
//!
//! Each stage is a list of steps. They go out in order, but none waits for the effect of the one before,
//! and a failed one holds up nothing.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::outputs::Outputs;
use super::{Activity, Notice, Trip};
use crate::rules::{Doubt, Senses};
use crate::site::profile::{Profile, SafeStep, Settings};

/// How long a step's commands may go unanswered before the next step's are sent anyway.
const STEP_HEAD_START: Duration = Duration::from_millis(250);
/// The most of the time between two looks that counts as purging, since a stalled guard hasn't seen the gas flow.
const MAX_PURGE_PER_LOOK: Duration = Duration::from_millis(250);

pub struct Shutdown {
    pub sequence: String,
    /// The outputs that it may write. `None` is the whole rig.
    pub scope: Option<BTreeSet<String>>,
    /// Outputs that a resumed task is about to set again. Then there is no tail, and the others are left idle.
    pub handed_over: Option<BTreeSet<String>>,
    /// Why steps of the list, or of the stage that followed, weren't verified.
    pub failures: Vec<String>,
    stage: Stage,
    began: Instant,
    waiting: VecDeque<String>,
    under_way: Vec<Attempt>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    List,
    Tail { purged: Duration, counted: Instant },
    Idle,
    Done,
}

struct Attempt {
    step: String,
    /// Which of the step's means is being tried.
    means: usize,
    written: Vec<String>,
    since: Instant,
}

/// What a run needs of the guard, and what it hands back.
pub struct Bench<'a> {
    pub senses: Senses<'a>,
    pub outputs: &'a mut Outputs,
    pub unpurged: &'a mut BTreeSet<String>,
    pub notices: &'a mut Vec<Notice>,
    pub trips: Vec<Trip>,
}

/// The name under which a failed step latches.
pub fn failure_name(step: &str) -> String {
    format!("safe_step.{step}")
}

impl Shutdown {
    pub fn new(profile: &Profile, sequence: &str, scope: Option<BTreeSet<String>>, now: Instant) -> Self {
        let waiting = profile.sequences[sequence].steps.iter().cloned().collect();
        Self {
            sequence: sequence.into(),
            scope,
            handed_over: None,
            failures: Vec::new(),
            stage: Stage::List,
            began: now,
            waiting,
            under_way: Vec::new(),
        }
    }

    pub fn covers(&self, output: &str) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.contains(output))
    }

    /// Whether the means of purging are in its hands.
    pub fn answers_for_purge(&self, profile: &Profile) -> bool {
        profile.outputs_in(&profile.sequences[&self.sequence].purge).all(|output| self.covers(output))
    }

    fn may_write(&self, output: &str) -> bool {
        self.covers(output)
            && (self.is_in_list() || self.handed_over.as_ref().is_none_or(|kept| !kept.contains(output)))
    }

    pub fn is_in_list(&self) -> bool {
        self.stage == Stage::List
    }

    pub fn activity(&self) -> Activity {
        match self.stage {
            Stage::Done => Activity::Watching,
            Stage::Tail { .. } if self.waiting.is_empty() && self.under_way.is_empty() => Activity::ComingToRest,
            Stage::List | Stage::Tail { .. } | Stage::Idle => Activity::MakingSafe,
        }
    }

    pub fn advance(&mut self, bench: &mut Bench) {
        loop {
            self.issue(bench);
            self.verify(bench);
            if !self.waiting.is_empty() || !self.under_way.is_empty() {
                return;
            }
            let Some((stage, steps)) = self.next_stage(bench) else { return };
            if self.is_in_list() {
                let took = bench.senses.now.saturating_duration_since(self.began);
                bench.notices.push(Notice::ListEnded {
                    sequence: self.sequence.clone(),
                    took,
                    is_verified: self.failures.is_empty(),
                });
            }
            (self.stage, self.waiting, self.began) = (stage, steps, bench.senses.now);
        }
    }

    fn issue(&mut self, bench: &mut Bench) {
        let now = bench.senses.now;
        let is_ahead = |attempt: &Attempt, outputs: &Outputs| {
            attempt.means == 0
                && now < attempt.since + STEP_HEAD_START
                && attempt.written.iter().any(|name| outputs.is_sending(name))
        };
        while !self.under_way.last().is_some_and(|last| is_ahead(last, bench.outputs))
            && let Some(step) = self.waiting.pop_front()
        {
            let written =
                send(&step, &bench.senses.site.profile.steps[&step].set, |output| self.may_write(output), bench);
            if !written.is_empty() {
                self.under_way.push(Attempt { step, means: 0, written, since: now });
            }
        }
    }

    fn verify(&mut self, bench: &mut Bench) {
        let senses = bench.senses;
        self.under_way.retain_mut(|attempt| {
            let step = &senses.site.profile.steps[&attempt.step];
            let is_read_back = attempt.written.iter().all(|name| bench.outputs.is_confirmed(name, &senses));
            if is_read_back && senses.confirm(&step.verify) {
                return false;
            }
            if senses.now < attempt.since + step.within.0 {
                return true;
            }
            let failure = failure(attempt, step, bench);
            self.failures.push(failure.clone());
            bench.notices.push(Notice::Problem(failure));
            let Some(next) = step.otherwise.get(attempt.means) else { return false };
            (attempt.means, attempt.since) = (attempt.means + 1, senses.now);
            attempt.written = send(&attempt.step, next, |_| true, bench);
            true
        });
    }

    /// With no step left in this stage: the next stage and its steps, if it is time for them.
    fn next_stage(&mut self, bench: &mut Bench) -> Option<(Stage, VecDeque<String>)> {
        let (senses, site) = (bench.senses, bench.senses.site);
        let (profile, sequence) = (&site.profile, &site.profile.sequences[&self.sequence]);
        let can_purge = !sequence.purge.is_empty() && self.answers_for_purge(profile);
        let to_purge: Vec<_> = bench.unpurged.iter().filter(|_| can_purge).cloned().collect();
        let is_at_rest = senses.confirm(&profile.rest.when);
        let idle = || Some((Stage::Idle, profile.rest.then.iter().cloned().collect()));

        match &mut self.stage {
            Stage::Done => None,
            Stage::Idle => Some((Stage::Done, VecDeque::new())),
            _ if self.handed_over.is_some() => idle(),
            Stage::List if is_at_rest && to_purge.is_empty() => idle(),
            Stage::List => {
                let doubt = senses.doubt(profile.rest.when.iter().map(|test| test.channel.as_str()));
                if matches!(doubt, Some(Doubt::Awaited(_))) && senses.now < self.began + profile.stale_after.0 {
                    return None;
                }
                let cooling = sequence.until_at_rest.iter().filter(|_| !is_at_rest);
                let purging = sequence.purge.iter().filter(|_| !to_purge.is_empty());
                let steps: indexmap::IndexSet<_> = cooling.chain(purging).cloned().collect();
                Some((Stage::Tail { purged: Duration::ZERO, counted: senses.now }, steps.into_iter().collect()))
            }
            Stage::Tail { purged, counted } => {
                let elapsed = senses.now.saturating_duration_since(std::mem::replace(counted, senses.now));
                let is_purging = sequence.purge.iter().all(|step| senses.confirm(&profile.steps[step].verify));
                if is_purging && !to_purge.iter().any(|hazard| bench.outputs.may_be_live(hazard)) {
                    *purged += elapsed.min(MAX_PURGE_PER_LOOK);
                }
                for hazard in to_purge
                    .iter()
                    .filter(|hazard| *purged >= site.real(profile.hazards[*hazard].purge.unwrap_or_default().0))
                {
                    bench.unpurged.remove(hazard);
                }
                if is_at_rest && to_purge.is_empty() {
                    return idle();
                }
                if senses.now < self.began + site.real(profile.rest.at_most.0) {
                    return None;
                }
                bench.notices.push(Notice::Problem(format!(
                    "the rig wasn't cool and purged after {}; inspect it",
                    profile.rest.at_most
                )));
                idle()
            }
        }
    }
}

fn send(step: &str, settings: &Settings, is_chosen: impl Fn(&str) -> bool, bench: &mut Bench) -> Vec<String> {
    let chosen = settings.iter().filter(|(channel, _)| is_chosen(channel));
    let sent = chosen.map(|(channel, level)| {
        bench.outputs.make_safe(channel, level.value);
        bench.notices.push(Notice::SafeWrite { channel: channel.clone(), value: level.value, step: step.into() });
        channel.clone()
    });
    sent.collect()
}

/// Says what failed. It trips if the step was to remove a hazard, unless that is off and only a reading is missing.
fn failure(attempt: &Attempt, step: &SafeStep, bench: &mut Bench) -> String {
    let (senses, profile) = (bench.senses, &bench.senses.site.profile);
    let refuted = senses.refute(&step.verify);
    let was_measured = refuted.is_some();
    let mut evidence = refuted.unwrap_or_else(|| {
        let unconfirmed = attempt.written.iter().find(|name| !bench.outputs.is_confirmed(name, &senses));
        unconfirmed
            .map_or_else(|| "its effect can't be read".into(), |name| format!("{name} wasn't read back as set"))
            .into()
    });
    evidence.message =
        format!("the safe step `{}` wasn't verified in {}: {}", attempt.step, step.within, evidence.message);
    let message = evidence.message.clone();
    let mut hazards = step.set.keys().filter_map(|name| profile.outputs[name].hazard.as_ref());
    if hazards.any(|hazard| was_measured || bench.outputs.may_be_live(hazard)) {
        bench.trips.push(Trip { was_measured, ..Trip::new(failure_name(&attempt.step), evidence) });
    }
    message
}
