//! What becomes of a stored session after a restart. The guard has already made the rig safe.
//!
//! | Found | Condition | Then |
//! |---|---|---|
//! | pending, withheld or unloading | | waits on |
//! | closing | | shuts down again |
//! | at work or paused | the rig is latched | fails |
//! | | `max_duration` has passed | fails |
//! | | the site's files now give another plan, or refuse it | fails |
//! | | the caller set `fail_on_interruption` | fails |
//! | | a write that can't be repeated was under way, or its output was still on | waits for a person, and goes on without it |
//! | paused | | stays paused, and restores its outputs when resumed |
//! | at work | it only reads | resumes |
//! | | R5, a clock that can't be trusted, or a longer outage than tolerated | waits for a person |
//! | | otherwise | resumes |

use std::collections::BTreeSet;
use std::time::Duration;

use super::Turn;
use super::record::{Pause, Phase, Session};
use crate::gate;
use crate::hcp::{ErrorCode, Risk};
use crate::site::units::Time;

impl Session {
    pub fn recover(&mut self, clock_is_synchronised: bool, turn: &mut Turn) {
        // A box without a battery-backed clock may boot with any time, including a plausible one.
        let is_trusted = clock_is_synchronised || self.progress.boot == turn.world.boot;
        let outage =
            Duration::try_from(turn.world.now.duration_since(self.progress.stored_at)).ok().filter(|_| is_trusted);
        self.progress.waited += outage.unwrap_or_default();
        (self.working.era, self.progress_changed) = (turn.world.era, true);
        match self.progress.phase {
            Phase::Closing(_) => {
                self.progress.waited = Duration::ZERO;
                self.ask_for_shutdown(turn);
            }
            Phase::Working | Phase::Paused(_) => self.recover_work(outage, turn),
            _ => {}
        }
    }

    fn recover_work(&mut self, outage: Option<Duration>, turn: &mut Turn) {
        let was_working = matches!(self.progress.phase, Phase::Working);
        if was_working {
            self.pause(Pause::Outage { cause: String::new() }, turn);
        }
        let length = outage.map_or("an unknown time".into(), |outage| Time(outage).to_string());
        self.progress.elapsed += outage.unwrap_or_default();
        self.record_interruption("the daemon wasn't running".into(), outage.unwrap_or_default(), turn);
        self.warn("interrupted", format!("the daemon was down for {length}, and has made the rig safe"), turn);

        let (site, brief) = (turn.site, &self.brief);
        let now = gate::assess(site, &brief.caller, brief.believed, &brief.task, &brief.calls, None);
        let before = brief.assessment.as_ref();
        let unchanged = now.ok().filter(|now| {
            before.is_some_and(|before| (&before.program, &before.outputs) == (&now.program, &now.outputs))
        });
        let terms = match unchanged {
            _ if self.has_tripped(turn) => return self.fail_on_trip(turn),
            _ if self.progress.elapsed > site.real(self.max_duration()) => return self.time_out(turn),
            _ if brief.task.constraints.fail_on_interruption => {
                return self.fail(
                    ErrorCode::ExecutionError,
                    "the task was interrupted, and asked to fail if it was".into(),
                    turn,
                );
            }
            None => {
                return self.fail(
                    ErrorCode::ExecutionError,
                    "after the interruption, the site no longer allows the same plan".into(),
                    turn,
                );
            }
            Some(terms) => terms,
        };
        let tolerated = site.capabilities[&brief.task.capability].tolerated_outage;
        let is_unattended =
            gate::is_unattended(site, &terms.hazards, turn.world.now, self.progress.run.remaining_s(&terms.program));
        let risk = if is_unattended { terms.risk.raised() } else { terms.risk };
        let cause = match outage {
            _ if terms.outputs.is_empty() => None,
            _ if before.map_or(risk, |before| before.risk.max(risk)) == Risk::R5 => {
                Some("an R5 task never resumes by itself".into())
            }
            None => Some("the clock can't be trusted to tell how long the outage was".into()),
            Some(outage) => (outage > tolerated.0)
                .then(|| format!("the outage of {length} was longer than the {tolerated} tolerated")),
        };
        let check = what_to_check(&self.progress.run.interrupt(&terms.program, site));
        self.working.must_take_over = true;
        let cause = match &self.progress.phase {
            _ if was_working => cause.into_iter().chain(check).reduce(|cause, check| format!("{cause}, and {check}")),
            // Its words from the earlier restart still hold.
            Phase::Paused(Pause::Outage { .. }) => None,
            _ => check.inspect(|_| self.record_pause(turn)),
        };
        match cause {
            None if !was_working => {}
            None => self.resume(turn),
            Some(cause) => {
                self.warn("operator_needed", format!("the task waits for an operator: {cause}"), turn);
                self.enter(Phase::Paused(Pause::Outage { cause }));
            }
        }
    }
}

/// Like every reason for a pause, the words hold none of the task's data.
fn what_to_check(in_doubt: &BTreeSet<&str>) -> Option<String> {
    let outputs = in_doubt.iter().copied().collect::<Vec<_>>().join(" and ");
    (!in_doubt.is_empty()).then(|| {
        format!(
            "the write to {outputs} may have been lost or cut short, and won't be sent again: check at the instrument \
             how much was done, then make up the rest by hand and resume, or cancel"
        )
    })
}
