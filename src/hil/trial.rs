//! Plays one scenario: takes its steps in turn, and keeps looking at the rig while it waits.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use uuid::Uuid;

use super::comparison::Measures;
use super::condition::{Condition, Pattern};
use super::judge::{Finding, Truth, fits, judge};
use super::outcome::Problem;
use super::processes::Process;
use super::scenario::{Action, Rule, Scenario, Step, Work};
use super::seen::{Mark, Seen};
use super::stream;
use super::timeline::{Entry, Source};
use super::written::{DaemonVerb, OperatorVerb, word};
use crate::console::{self, Request};
use crate::daemon::custody::StateFolder;
use crate::hcp::{Envelope, PeerId};
use crate::session::Verb;
use crate::sim;
use crate::site::Place;
use crate::site::units::Time;

const LOOK_EVERY: Duration = Duration::from_millis(20);
/// For the timeline's trips, while no condition needs the status.
const STATUS_EVERY: Duration = Duration::from_millis(500);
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
        // The daemon has no status to judge before it runs, but its first writes count.
        let (late, early): (Vec<_>, _) = scenario.rules.iter().partition(|rule| rule.condition.needs_the_status());
        self.rules.extend(early.into_iter().map(|rule| (rule, Mark::default())));
        self.start_daemon(START_PATIENCE)?;
        self.rules.extend(late.into_iter().map(|rule| (rule, Mark::default())));
        self.began = Instant::now();

        let mut was_acting = false;
        for step in &scenario.steps {
            self.place = &step.place;
            self.await_cue(step)?;
            let is_cued = step.at.is_some() || step.when.is_some() || step.after.is_some();
            was_acting = self.take(step, was_acting && !is_cued)?;
        }
        self.needs_the_status = true;
        self.look()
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

    fn act(&mut self, action: &Action, within: Duration) -> Result<(), Problem> {
        match action {
            Action::Submit { task, answer } => self.submit(task.clone(), answer, within),
            Action::Force(readings) => readings.iter().try_for_each(|(channel, value, _)| {
                let value = value.map_or(json!("auto"), |value| json!(value));
                self.ask_simulators(json!({"op": "set", "channel": channel, "value": value})).map(drop)
            }),
            Action::Fault { name, is_on, value } => {
                self.ask_simulators(json!({"op": "fault", "name": name, "on": is_on, "value": value})).map(drop)
            }
            Action::Daemon(verb) => self.handle_daemon(*verb, within),
            Action::Abort => {
                let token = self.seen.stream(Mark::default()).0.last().map(|it| it.payload["session_token"].clone());
                self.send("abort", self.seen.session(), json!({"session_token": token})).map(drop)
            }
            Action::Operator { verb, refused, retries } => self.operate(*verb, refused.as_deref(), *retries, within),
        }
    }

    /// Gives the message's id.
    fn send(&mut self, kind: &str, session: Option<Uuid>, mut payload: Value) -> Result<String, Problem> {
        payload["caller_id"] = PeerId::local().as_str().into();
        let command = Envelope::new(Uuid::new_v4(), Timestamp::now(), session, kind, payload);
        let daemon = self.daemon.as_mut().filter(|_| !self.is_frozen);
        let daemon =
            daemon.ok_or_else(|| self.place.error("no daemon is at work to hear this; start or thaw it first"))?;
        daemon.send(&json!(command).to_string()).context("can't reach the daemon")?;
        Ok(command.message_id)
    }

    /// Approves the task on the way, unless it is expected to wait.
    fn submit(&mut self, task: Value, answer: &Pattern, within: Duration) -> Result<(), Problem> {
        self.seen.submission = Some(self.send("task_submit", None, task)?);
        let mut approvals = 0;
        self.until(&format!("the answer {answer}"), Some(within), |trial| {
            let stream = trial.seen.stream(Mark::default());
            let replies = || stream.0.iter().filter(|it| it.payload["message"] != "planning");
            let last = replies().find(|it| matches!(&*it.kind, "task_accepted" | "task_rejected"));
            let seen = last.map_or_else(|| stream.latest(), |it| stream::describe(it));
            let finding = Finding::new(replies().any(|it| fits(it, answer)), seen).last_word_if(last.is_some());
            let asked = replies().filter(|it| it.payload["waiting_for"] == "approval").count();
            if finding.truth == Truth::NotYet && answer.kind != "task_pending" && asked > approvals {
                approvals = asked;
                trial.seen.timeline.note(Source::Scenario, "approve the task".into());
                let id = trial.seen.session().unwrap_or_default().to_string();
                // If it has moved on meanwhile, its answer says how.
                trial.ask_daemon(&Request::Operate { verb: Verb::Approve, id });
            }
            Ok(finding)
        })
    }

    fn operate(
        &mut self,
        verb: OperatorVerb,
        refused: Option<&str>,
        retries: bool,
        within: Duration,
    ) -> Result<(), Problem> {
        let (name, id) = (word(verb), self.seen.session().unwrap_or_default().to_string());
        let arguments = &[&*name, &id][..1 + usize::from(verb.needs_a_task())];
        let expected = match refused {
            Some(words) => format!("`{name}` is refused, saying \"{words}\""),
            None => format!("`{name}` succeeds"),
        };
        let (mut command, mut seen) = (Process::start(self.site, arguments)?, "it hasn't ended".to_owned());
        self.until(&expected, Some(within), |trial| {
            let Some(exit) = command.exit() else { return Ok(Finding::new(false, seen.clone())) };
            let words = command.last_words();
            let holds = refused.map_or(exit.success(), |expected| exit.code() == Some(1) && words.contains(expected));
            seen = if exit.success() { "it succeeded".into() } else { format!("it was refused: {words}") };
            if retries && !holds {
                command = Process::start(trial.site, arguments)?;
            }
            Ok(Finding::new(holds, seen.clone()).last_word_if(!retries))
        })
    }

    fn handle_daemon(&mut self, verb: DaemonVerb, within: Duration) -> Result<(), Problem> {
        let daemon = match (self.daemon.take(), verb) {
            (None, DaemonVerb::Start) => return self.start_daemon(within),
            (None, _) => return Err(self.place.error("no daemon is running; `start` it first").into()),
            (Some(_), DaemonVerb::Start) => return Err(self.place.error("the daemon is running already").into()),
            (Some(daemon), _) => daemon,
        };
        match verb {
            DaemonVerb::Freeze | DaemonVerb::Thaw => {
                self.is_frozen = verb == DaemonVerb::Freeze;
                self.daemon.insert(daemon).signal(if self.is_frozen { Signal::SIGSTOP } else { Signal::SIGCONT });
                Ok(())
            }
            DaemonVerb::Stop => self.end_daemon(daemon, Signal::SIGTERM, within),
            DaemonVerb::Kill => self.end_daemon(daemon, Signal::SIGKILL, within),
            DaemonVerb::Restart | DaemonVerb::Start => {
                self.end_daemon(daemon, Signal::SIGKILL, within).and_then(|()| self.start_daemon(within))
            }
        }
    }

    fn start_daemon(&mut self, within: Duration) -> Result<(), Problem> {
        self.daemon = Some(Process::start(self.site, &["run", "--caller-on-stdio"])?);
        self.until("the daemon starts", Some(within), |trial| {
            Ok(Finding::new(trial.daemon.as_ref().is_some_and(|it| it.is_ready), "it hasn't".into()))
        })
    }

    fn end_daemon(&mut self, mut daemon: Process, signal: Signal, within: Duration) -> Result<(), Problem> {
        daemon.signal(signal);
        daemon.signal(Signal::SIGCONT);
        (self.is_frozen, self.seen.has_lost_mail) = (false, true);
        self.until("the daemon ends", Some(within), |_| Ok(Finding::new(daemon.exit().is_some(), "it hasn't".into())))?;
        while let Ok((at, line)) = daemon.lines.recv_timeout(PATIENCE) {
            serde_json::from_str(&line).into_iter().for_each(|message| self.seen.add_message(at, message));
        }
        Ok(())
    }

    fn await_condition(
        &mut self,
        expected: &str,
        condition: &Condition,
        within: Option<Duration>,
    ) -> Result<(), Problem> {
        self.needs_the_status = condition.needs_the_status();
        let outcome = self.until(expected, within, |trial| Ok(judge(condition, &trial.seen, trial.since)));
        self.needs_the_status = false;
        outcome
    }

    fn hold(&mut self, condition: &Condition, time: Duration) -> Result<(), Problem> {
        let end = Instant::now() + time;
        self.needs_the_status = condition.needs_the_status();
        let outcome = self.keep_looking(&format!("for {}: {condition}", Time(time)), Duration::MAX, |trial| {
            let finding = judge(condition, &trial.seen, trial.since);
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

    /// Mail first and the bench last, so that what a message announces is never missing from the rest.
    fn look(&mut self) -> Result<(), Problem> {
        if self.is_interrupted.load(Ordering::Relaxed) {
            return Err(Problem::error("interrupted"));
        }
        self.listen()?;
        if !self.simulators.is_ready {
            return Ok(());
        }
        let is_needed = self.needs_the_status || self.rules.iter().any(|(rule, _)| rule.condition.needs_the_status());
        if is_needed || self.status_at.elapsed() >= STATUS_EVERY {
            self.ask_for_the_status();
        }
        let before = self.seen.mark();
        self.read_the_bench()?;
        self.rules.iter().try_for_each(|(rule, since)| enforce(rule, &self.seen, *since, before))
    }

    fn listen(&mut self) -> Result<(), Problem> {
        for (name, process) in [("simulators", Some(&mut self.simulators)), ("daemon", self.daemon.as_mut())] {
            let Some(process) = process else { continue };
            for (at, line) in process.lines.try_iter() {
                process.is_ready |= line.starts_with("ready");
                serde_json::from_str(&line).into_iter().for_each(|message| self.seen.add_message(at, message));
            }
            if let Some(exit) = process.exit() {
                return Err(self
                    .place
                    .error(format_args!("the {name} ended ({exit}): {}", process.last_words()))
                    .into());
            }
        }
        Ok(())
    }

    fn ask_for_the_status(&mut self) {
        let status = self.ask_daemon(&Request::Status).and_then(|status| serde_json::from_value(status).ok());
        self.seen.set_status(status);
        self.status_at = Instant::now();
    }

    fn ask_daemon(&self, request: &Request) -> Option<Value> {
        self.daemon.as_ref().filter(|daemon| daemon.is_ready && !self.is_frozen)?;
        console::ask(&StateFolder::of(self.site).socket(), request, PATIENCE).ok()?.ok()
    }

    fn ask_simulators(&self, request: Value) -> Result<Value, Problem> {
        sim::request(&self.site.join("sim"), &request).map_err(|fault| Problem::error(fault.to_string()))
    }

    /// The simulators write their log out before they answer, so it is as new as the state.
    fn read_the_bench(&mut self) -> Result<(), Problem> {
        let state = self.ask_simulators(json!({"op": "state"}))?;
        for (name, value) in state.as_object().into_iter().flatten() {
            let broken =
                || self.place.error(format_args!("the simulated {name} is no longer a number; check its expression"));
            self.seen.state.insert(name.clone(), value.as_f64().ok_or_else(broken)?);
        }
        let unreadable = "can't read the simulators' log";
        let log = match &mut self.log {
            Some(log) => log,
            None => self.log.insert(BufReader::new(File::open(self.site.join("sim/log.jsonl")).context(unreadable)?)),
        };
        while log.read_line(&mut self.partial).context(unreadable)? > 0 && self.partial.ends_with('\n') {
            self.seen.add_write(serde_json::from_str(&std::mem::take(&mut self.partial)).context(unreadable)?);
        }
        Ok(())
    }
}

/// A value that was written and undone between two looks counts too.
fn enforce(rule: &Rule, seen: &Seen, since: Mark, last_look: Mark) -> Result<(), Problem> {
    let finding = judge(&rule.condition, seen, since);
    let mut breach = ((finding.truth == Truth::Holds) != rule.must_hold).then_some(finding.seen);
    if let Condition::State(test) = &rule.condition {
        let mut writes = seen.writes[last_look.writes..].iter().filter(|write| write.channel == test.channel);
        let brief = writes.find(|write| test.comparison.passes(write.value) != rule.must_hold);
        breach = breach.or(brief.map(|it| format!("{} was {}", it.channel, seen.show(&it.channel, it.value))));
    }
    let expected = || format!("{}: {}", if rule.must_hold { "always" } else { "never" }, rule.condition);
    breach.map_or(Ok(()), |seen| Err(Problem::failure(&rule.place, expected(), seen)))
}
