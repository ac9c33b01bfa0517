//! One look at the running rig, which also holds it to the scenario's `always` and `never`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::{Value, json};

use super::{PATIENCE, Trial};
use crate::console::{self, Request};
use crate::daemon::custody::StateFolder;
use crate::hil::condition::Condition;
use crate::hil::judge::{Truth, judge};
use crate::hil::outcome::Problem;
use crate::hil::scenario::Rule;
use crate::hil::seen::{Mark, Seen};
use crate::sim;

/// For the timeline's trips, while no condition needs the status.
const STATUS_EVERY: Duration = Duration::from_millis(500);

impl Trial<'_> {
    /// Mail first and the bench last, so that what a message announces is never missing from the rest.
    pub(super) fn look(&mut self) -> Result<(), Problem> {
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

    pub(super) fn ask_for_the_status(&mut self) {
        let status = self.ask_daemon(&Request::Status).and_then(|status| serde_json::from_value(status).ok());
        self.seen.set_status(status);
        self.status_at = Instant::now();
    }

    pub(super) fn ask_daemon(&self, request: &Request) -> Option<Value> {
        self.daemon.as_ref().filter(|daemon| daemon.is_ready && !self.is_frozen)?;
        console::ask(&StateFolder::of(self.site).socket(), request, PATIENCE).ok()?.ok()
    }

    pub(super) fn ask_simulators(&self, request: Value) -> Result<Value, Problem> {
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
