//! What a scenario does: to the simulators, to the daemon, and as its caller or operator.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{PATIENCE, Trial};
use crate::console::Request;
use crate::hcp::{Envelope, PeerId};
use crate::hil::condition::Pattern;
use crate::hil::judge::{Finding, Truth, fits};
use crate::hil::outcome::Problem;
use crate::hil::processes::Process;
use crate::hil::scenario::Action;
use crate::hil::seen::Mark;
use crate::hil::stream;
use crate::hil::timeline::Source;
use crate::hil::written::{DaemonVerb, OperatorVerb, word};
use crate::session::Verb;

impl Trial<'_> {
    pub(super) fn act(&mut self, action: &Action, within: Duration) -> Result<(), Problem> {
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
        self.seen.has_lost_mail = false;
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

    pub(super) fn start_daemon(&mut self, within: Duration) -> Result<(), Problem> {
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
}
