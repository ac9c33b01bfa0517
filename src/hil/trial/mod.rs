//! Plays one scenario: takes its steps in turn, and keeps looking at the rig while it waits.

mod act;
mod look;

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};

use super::comparison::Measures;
use super::condition::Condition;
use super::judge::{Finding, Truth, brief_breach, check_tests, judge};
use super::outcome::Problem;
use super::processes::Process;
use super::scenario::{Rule, Scenario, Step, Work};
use super::seen::{Mark, Seen};
use super::timeline::{Entry, Source};
use crate::site::Place;
use crate::site::units::Time;

const LOOK_EVERY: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(10);
const START_PATIENCE: Duration = Duration::from_secs(60);

struct Trial<'a> {
    site: &'a Path,
    is_interrupted: &'a AtomicBool,
    deadline: Instant,
    /// When the daemon was first ready.
    began: Instant,
    /// What a failure points at.
    place: &'a Place,
    daemon: Option<Process>,
    is_frozen: bool,
    simulators: Process,
    log: Option<BufReader<File>>,
    /// A line of the log that isn't whole yet.
    partial: String,
    status_at: Instant,
    needs_the_status: bool,
    seen: Seen,
    /// The start of the latest run of actions.
    since: Mark,
    rules: Vec<(&'a Rule, Mark)>,
}

pub fn run(
    scenario: &Scenario,
    site: &Path,
    measures: Measures,
    is_interrupted: &AtomicBool,
) -> (Vec<Entry>, Result<(), Problem>) {
    let simulators = match Process::start(site, &["sim"]) {
        Ok(simulators) => simulators,
        Err(fault) => return (Vec::new(), Err(fault.into())),
    };
    let now = Instant::now();
    let mut trial = Trial {
        site,
        is_interrupted,
        deadline: now + scenario.timeout,
        began: now,
        place: &scenario.place,
        daemon: None,
        is_frozen: false,
        simulators,
        log: None,
        partial: String::new(),
        status_at: now,
        needs_the_status: false,
        seen: Seen::new(measures),
        since: Mark::default(),
        rules: Vec::new(),
    };
    let result = trial.play(scenario);
    if let Err(problem) = &result {
        trial.ask_for_the_status();
        trial.seen.timeline.note(Source::Failure, problem.summary());
    }
    (trial.seen.timeline.entries(SystemTime::now() - trial.began.elapsed()), result)
}

impl<'a> Trial<'a> {
    fn play(&mut self, scenario: &'a Scenario) -> Result<(), Problem> {
        let is_ready = |trial: &mut Self| Ok(Finding::new(trial.simulators.is_ready, "they haven't".into()));
        self.until("the simulators start", Some(START_PATIENCE), is_ready)?;
        // The daemon's first writes count.
        self.rules.extend(scenario.rules.iter().map(|rule| (rule, Mark::default())));
        self.start_daemon(START_PATIENCE)?;
        self.began = Instant::now();

        let mut was_acting = false;
        for step in &scenario.steps {
            self.place = &step.place;
            self.await_cue(step)?;
            let is_cued = step.at.is_some() || step.when.is_some() || step.after.is_some();
            was_acting = self.take(step, was_acting && !is_cued)?;
        }
        self.last_look()
    }

    fn find(&self, condition: &Condition) -> Result<Finding, Problem> {
        self.place.check(check_tests(condition, &self.seen))?;
        Ok(judge(condition, &self.seen, self.since))
    }

    fn await_cue(&mut self, step: &Step) -> Result<(), Problem> {
        step.at.into_iter().try_for_each(|at| self.pass(at.saturating_sub(self.began.elapsed())))?;
        if let Some(when) = &step.when {
            self.await_condition(&format!("this step's trigger, {when}"), when, Some(step.within))?;
        }
        step.after.into_iter().try_for_each(|time| self.pass(time))
    }

    /// True if the step was an action.
    fn take(&mut self, step: &'a Step, follows_an_action: bool) -> Result<bool, Problem> {
        match &step.work {
            Work::Act(action) => {
                if !follows_an_action {
                    self.look()?;
                    self.since = self.seen.mark();
                }
                self.seen.timeline.note(Source::Scenario, action.to_string());
                self.act(action, step.within)?;
                return Ok(true);
            }
            Work::Wait(time) => self.pass(*time)?,
            Work::Expect { condition, is_at_once, lasting } => {
                self.await_condition(&condition.to_string(), condition, (!is_at_once).then_some(step.within))?;
                lasting.iter().try_for_each(|time| self.hold(condition, *time))?;
                self.seen.timeline.note(Source::Met, condition.to_string());
            }
            Work::Keep(rules) => {
                self.look()?;
                self.rules.extend(rules.iter().map(|rule| (rule, self.seen.mark())));
            }
        }
        Ok(false)
    }

    fn await_condition(
        &mut self,
        expected: &str,
        condition: &Condition,
        within: Option<Duration>,
    ) -> Result<(), Problem> {
        self.needs_the_status = condition.needs_the_status();
        let outcome = self.until(expected, within, |trial| trial.find(condition));
        self.needs_the_status = false;
        outcome
    }

    fn hold(&mut self, condition: &Condition, time: Duration) -> Result<(), Problem> {
        let end = Instant::now() + time;
        self.needs_the_status = condition.needs_the_status();
        let outcome = self.keep_looking(&format!("for {}: {condition}", Time(time)), Duration::MAX, |trial| {
            let finding = match brief_breach(condition, true, &trial.seen) {
                Some(seen) => Finding::new(false, seen),
                None => trial.find(condition)?,
            };
            let has_lapsed = finding.truth != Truth::Holds;
            Ok(Finding::new(!has_lapsed && Instant::now() >= end, finding.seen).last_word_if(has_lapsed))
        });
        self.needs_the_status = false;
        outcome
    }

    fn pass(&mut self, time: Duration) -> Result<(), Problem> {
        let end = Instant::now() + time;
        let has_passed = |_: &mut Self| Ok(Finding::new(Instant::now() >= end, "they haven't".into()));
        self.keep_looking(&format!("{} to pass", Time(time)), Duration::MAX, has_passed)
    }

    /// Without `within`, it must hold at the first look.
    fn until(
        &mut self,
        expected: &str,
        within: Option<Duration>,
        find: impl FnMut(&mut Self) -> Result<Finding, Problem>,
    ) -> Result<(), Problem> {
        let when = within.map_or("at once".into(), |time| format!("within {}", Time(time)));
        self.keep_looking(&format!("{when}: {expected}"), within.unwrap_or_default(), find)
    }

    fn keep_looking(
        &mut self,
        expected: &str,
        within: Duration,
        mut find: impl FnMut(&mut Self) -> Result<Finding, Problem>,
    ) -> Result<(), Problem> {
        let began = Instant::now();
        loop {
            self.look()?;
            let seen = match find(self)? {
                Finding { truth: Truth::Holds, .. } => return Ok(()),
                Finding { truth: Truth::Never, seen } => seen,
                Finding { seen, .. } if began.elapsed() >= within => seen,
                Finding { seen, .. } if Instant::now() >= self.deadline => {
                    format!("{seen}, when the scenario's `timeout` ran out")
                }
                Finding { .. } => {
                    std::thread::sleep(LOOK_EVERY);
                    continue;
                }
            };
            return Err(Problem::failure(self.place, expected.into(), seen));
        }
    }
}
