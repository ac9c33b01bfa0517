//! What becomes of a stored session after a restart. Meanwhile the guard makes the rig safe.
//!
//! First the restart is only noted and stored, so that it counts even if what follows crashes the daemon again.
//! Then, on each tick, `facts` are gathered and `table` gives a verdict, until that is anything but to wait.

mod facts;
mod table;

use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::facts::MAX_RESTARTS;
use self::table::{Bar, Device, Facts, Found, Outage, Risk, Step, Verdict};
use super::Turn;
use super::moment::{Moment, Span};
use super::record::{Pause, Phase, Session};
use crate::hcp::{ErrorCode, ReasonCode, Rejection};
use crate::procedure::Account;
use crate::site::units::Time;

/// An outage that has yet to be judged. It outlasts further restarts, so a string of short ones counts as one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recovery {
    since: Moment,
    was_working: bool,
}

/// How often in a row the daemon has died with the session at one place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restarts {
    count: u32,
    place: String,
}

pub fn begin(live: &mut IndexMap<Uuid, Session>, turn: &mut Turn) {
    // Only a session that was being worked on can have been the cause. Failing that, the next to start may have been.
    let first = |found| live.values().find(|session| session.found() == found).map(|session| session.brief.id);
    let busy = live.values().filter(|session| matches!(session.found(), Found::Working | Found::Ending));
    let mut suspects: Vec<_> = busy.map(|session| session.brief.id).chain(first(Found::Planning)).collect();
    suspects.extend(first(Found::Pending).filter(|_| suspects.is_empty() && first(Found::Paused).is_none()));
    for session in live.values_mut() {
        if suspects.contains(&session.brief.id) {
            session.count_restart();
        }
        session.begin_recovery(turn);
    }
}

impl Session {
    fn count_restart(&mut self) {
        let run = &self.progress.run;
        let place = format!("{:?} at {:?}, {} s", self.found(), run.position(), run.held_s());
        let before = if place == self.progress.restarts.place { self.progress.restarts.count } else { 0 };
        self.progress.restarts = Restarts { count: before + 1, place };
    }

    fn begin_recovery(&mut self, turn: &mut Turn) {
        (self.working.era, self.progress_changed) = (turn.world.era, true);
        let was_working = matches!(self.progress.phase, Phase::Working);
        self.progress.recovery.get_or_insert(Recovery { since: self.progress.stored.clone(), was_working });
        if was_working {
            self.pause(Pause::Outage { cause: String::new() }, turn);
        }
    }

    /// Until its verdict, a session's own clocks stand still and it takes no part in anything.
    pub fn is_recovering(&self) -> bool {
        self.progress.recovery.is_some()
    }

    pub fn go_on_recovering(&mut self, elapsed: Duration, turn: &mut Turn) {
        let Some(recovery) = self.progress.recovery.clone() else { return };
        self.working.recovering_for += elapsed;
        let facts = self.facts(&recovery, turn);
        let verdict = facts.verdict();
        if verdict == Verdict::Wait {
            return;
        }
        let concerns = self.concerns(facts, turn);
        self.end_recovery(turn);
        match verdict {
            Verdict::Wait | Verdict::CarryOn => {}
            Verdict::Reject => {
                let rejection = Rejection::new(ReasonCode::ResourceUnavailable, crashes());
                self.enter(Phase::Refused(rejection.suggesting("ask the lab's staff to read the daemon's log")));
            }
            Verdict::NeedApproval | Verdict::LapseApproval => {
                self.brief.needs_approval |= verdict == Verdict::NeedApproval;
                (self.brief.approved_by, self.brief_changed) = (None, true);
            }
            Verdict::ShutDown | Verdict::ShutDownBare => {
                (self.progress.waited, self.working.files_nothing) = (Duration::ZERO, verdict == Verdict::ShutDownBare);
                self.ask_for_shutdown(turn);
            }
            Verdict::Fail => self.fail_to_recover(facts.bar, turn),
            Verdict::StayPaused => self.prepare_to_restore(turn),
            Verdict::NeedPerson => {
                self.prepare_to_restore(turn);
                self.record_pause(turn);
                self.warn("operator_needed", format!("the task waits for an operator: {concerns}"), turn);
                self.enter(Phase::Paused(Pause::Outage { cause: concerns }));
            }
            Verdict::Resume => {
                if facts.step == Step::Once {
                    let message =
                        "its instrument counted all of the write that was under way, so that isn't sent again";
                    self.log(message.into(), serde_json::json!({}), turn);
                }
                self.prepare_to_restore(turn);
                self.resume(turn);
            }
        }
    }

    /// Counts the outage against its limits, and notes it in the result.
    pub fn end_recovery(&mut self, turn: &mut Turn) {
        let Some(Recovery { since, was_working }) = self.progress.recovery.take() else { return };
        let outage = turn.world.moment.since(&since);
        self.progress_changed = true;
        if !was_working {
            self.progress.waited += outage.least();
        }
        if matches!(self.progress.phase, Phase::Paused(_)) {
            self.progress.elapsed += outage.least();
            self.record_interruption("the daemon wasn't running".into(), outage.least(), turn);
            let length = match outage {
                Span::Exactly(length) => Time(length).to_string(),
                Span::AtLeast(_) => "an unknown time".into(),
            };
            self.warn("interrupted", format!("the daemon was down for {length}, and has made the rig safe"), turn);
        }
    }

    fn prepare_to_restore(&mut self, turn: &Turn) {
        self.brief.assessment.iter().for_each(|terms| self.progress.run.interrupt(&terms.program, turn.site));
        self.working.must_take_over = true;
    }

    fn fail_to_recover(&mut self, bar: Bar, turn: &mut Turn) {
        let (code, message) = match bar {
            Bar::Latch => return self.fail_on_trip(turn),
            Bar::Overdue => return self.time_out(turn),
            Bar::Crashes => (ErrorCode::InternalError, crashes()),
            Bar::CallersWish => {
                (ErrorCode::ExecutionError, "the task was interrupted, and asked to fail if it was".into())
            }
            Bar::SiteChanged | Bar::None => {
                (ErrorCode::ExecutionError, "after the interruption, the site no longer allows the same plan".into())
            }
        };
        self.fail(code, message, turn);
    }

    /// All that a person should know before resuming. Like every reason for a pause, it holds none of the task's data.
    fn concerns(&self, facts: Facts, turn: &Turn) -> String {
        let doubt = |(output, account): (&str, Option<Account>)| {
            let told = match account {
                Some(Account::Whole) => return None,
                Some(Account::Part(share)) => {
                    format!("was cut short at {:.1} %, by its instrument's count", share * 100.0)
                }
                _ => "may have been lost or cut short, and its instrument can't say".into(),
            };
            Some(format!(
                "the write to {output} {told}. It won't be sent again: check how much was done, then make up the rest \
                 by hand and resume, or cancel"
            ))
        };
        let doubts = if facts.step == Step::Once { self.accounts(turn) } else { Vec::new() };
        let outage = match facts.outage {
            Outage::Tolerated => None,
            Outage::Longer => {
                Some(format!("the outage was longer than the {} tolerated", Time(self.tolerated_outage(turn))))
            }
            Outage::Awaited | Outage::Unknown => {
                Some("the clock can't be trusted to tell how long the outage was".into())
            }
        };
        let risk = (facts.risk == Risk::R5).then(|| "an R5 task never resumes by itself".into());
        let silence = (facts.device == Device::Silent).then(|| "an instrument that it needs didn't answer".into());
        let concerns = [risk, outage, silence].into_iter().flatten().chain(doubts.into_iter().filter_map(doubt));
        concerns.collect::<Vec<_>>().join(", and ")
    }
}

fn crashes() -> String {
    format!("the daemon died {MAX_RESTARTS} times in a row at the same place in this task, which may be the cause")
}
