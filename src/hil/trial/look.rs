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
use crate::hil::judge::{Truth, brief_breach, check_tests, judge};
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
        self.seen.begin_look();
        self.read_the_bench()?;
        self.rules.iter().try_for_each(|(rule, since)| enforce(rule, &self.seen, *since))
    }

    /// A rule about the status rests while no daemon answers, but mustn't end the scenario so.
    pub(super) fn last_look(&mut self) -> Result<(), Problem> {
        self.needs_the_status = true;
        self.look()?;
        let unchecked = self.rules.iter().find(|(rule, _)| is_resting(rule, &self.seen));
        let remedy = "no daemon answers at the end, so this can't be checked; `start` or `thaw` it first";
        unchecked.map_or(Ok(()), |(rule, _)| Err(rule.place.error(remedy).into()))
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

fn is_resting(rule: &Rule, seen: &Seen) -> bool {
    seen.status.is_none() && rule.condition.needs_the_status()
}

fn enforce(rule: &Rule, seen: &Seen, since: Mark) -> Result<(), Problem> {
    rule.place.check(check_tests(&rule.condition, seen))?;
    let finding = judge(&rule.condition, seen, since);
    let is_broken = (finding.truth == Truth::Holds) != rule.must_hold && !is_resting(rule, seen);
    let breach = is_broken.then_some(finding.seen).or_else(|| brief_breach(&rule.condition, rule.must_hold, seen));
    let expected = || format!("{}: {}", if rule.must_hold { "always" } else { "never" }, rule.condition);
    breach.map_or(Ok(()), |seen| Err(Problem::failure(&rule.place, expected(), seen)))
}
