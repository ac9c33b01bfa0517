//! The interpreter. Its whole state is one small value, which is the checkpoint.

use std::collections::VecDeque;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::{Op, OpKind, Program};
use crate::site::Site;
use crate::site::driver::Value;
use crate::site::units::Time;

/// Real time that every wait is allowed, since polling doesn't speed up with a simulation.
const MIN_PATIENCE: Duration = Duration::from_secs(15);

/// A channel's present value, if it can be believed.
pub type Reading<'a> = &'a dyn Fn(&str) -> Option<f64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// The index of the operation under way.
    pub next: usize,
    /// Process time that the present hold has spent in band.
    pub held_s: f64,
    /// Real time for which the present operation has been waiting without progress.
    waited: Duration,
    /// After an interruption: the writes still to be repeated, and then a wait for the bands.
    restoring: Option<VecDeque<(String, f64)>>,
    pub outputs: Map<String, Json>,
}

/// What a run needs in order to go on.
#[derive(Debug, PartialEq)]
pub enum Need {
    Write {
        channel: String,
        value: f64,
    },
    Read {
        channel: String,
    },
    Confirmation {
        prompt: String,
    },
    Time,
    /// It has ended.
    Nothing,
}

/// What a read brought.
pub struct Finding {
    pub name: String,
    /// What it added to the outputs, or why its analysis failed.
    pub data: Result<Json, String>,
    /// A series as a file's name and contents.
    pub table: Option<(String, String)>,
}

/// An output that the operations so far have left on.
struct Held {
    value: f64,
    is_settled: bool,
}

impl Run {
    /// Lets `elapsed` real time pass, and goes as far as it can without help.
    pub fn advance(
        &mut self,
        program: &Program,
        site: &Site,
        reading: Reading,
        mut elapsed: Duration,
    ) -> Result<Need, String> {
        self.waited += elapsed;
        if let Some(writes) = &self.restoring {
            if let Some((channel, value)) = writes.front().cloned() {
                return Ok(Need::Write { channel, value });
            }
            if !self.keeps_bands(program, site, reading)? {
                return Ok(Need::Time);
            }
            (self.restoring, elapsed) = (None, Duration::ZERO);
        }
        while let Some(op) = program.ops.get(self.next) {
            let is_over = match &op.kind {
                OpKind::Set { channel, value } => return Ok(Need::Write { channel: channel.clone(), value: *value }),
                OpKind::Read { channel, .. } => return Ok(Need::Read { channel: channel.clone() }),
                OpKind::Ask { prompt } => return Ok(Need::Confirmation { prompt: prompt.clone() }),
                OpKind::Settle { channel, target, within_s } => {
                    let miss = out_of_band(site, reading, channel, *target);
                    self.has_come(miss, site, *within_s)?
                }
                OpKind::WaitUntil { condition, params, within_s } => {
                    let holds = condition.holds(|name| params.get(name).copied().or_else(|| reading(name)));
                    self.has_come((holds != Ok(true)).then(|| format!("`{condition}` doesn't hold")), site, *within_s)?
                }
                OpKind::Hold { duration_s } => {
                    if self.keeps_bands(program, site, reading)? {
                        self.held_s += elapsed.as_secs_f64() * site.speed();
                    }
                    self.held_s >= *duration_s
                }
            };
            if !is_over {
                return Ok(Need::Time);
            }
            self.complete();
            elapsed = Duration::ZERO;
        }
        Ok(Need::Nothing)
    }

    pub fn written(&mut self) {
        match &mut self.restoring {
            Some(writes) => (_, self.waited) = (writes.pop_front(), Duration::ZERO),
            None => self.complete(),
        }
    }

    /// The guard is holding a write back. Fails once that has lasted longer than any purge or warm-up.
    pub fn held_back(&self, reason: &str, site: &Site) -> Result<(), String> {
        let purge = site.profile.permissives.values().map(|rule| site.real(rule.held_for.0)).max();
        let warm_up = site.profile.sensors.values().map(|sensor| sensor.warm_up.0).max();
        let patience = purge.unwrap_or_default() + warm_up.unwrap_or_default() + MIN_PATIENCE;
        if self.waited > patience { Err(format!("after {}, {reason}", Time(self.waited))) } else { Ok(()) }
    }

    pub fn confirmed(&mut self, program: &Program) {
        if matches!(program.ops.get(self.next), Some(Op { kind: OpKind::Ask { .. }, .. })) {
            self.complete();
        }
    }

    /// Takes the value that [`Need::Read`] asked for. The last reading of a name is the output of that name.
    pub fn measured(&mut self, program: &Program, site: &Site, value: Value) -> Option<Finding> {
        let Op { step, kind: OpKind::Read { channel, name, analysis }, .. } = program.ops.get(self.next)? else {
            return None;
        };
        let channel = &site.rig.channels[channel];
        let (results, table) = match value {
            Value::Number(number) => (Ok(Map::from_iter([(name.clone(), json!(number))])), None),
            Value::Series(points) => {
                let earlier = program.ops[..self.next]
                    .iter()
                    .filter(|op| matches!(&op.kind, OpKind::Read { name: other, .. } if other == name));
                let file = format!("{name}-{}.csv", earlier.count() + 1);
                let results = analysis.as_ref().map_or(Ok(Map::new()), |analysis| analysis.run(&points));
                let results = results.map(|results| results.into_iter().chain([(name.clone(), json!(file))]).collect());
                (results, Some((file, table(&channel.spec, &points))))
            }
        };
        let data = results.map(|results: Map<_, _>| {
            let entry = json!({"step": step + 1, "name": name, "value": results[name], "unit": channel.unit});
            self.outputs.extend(results.clone());
            if let Json::Array(readings) = self.outputs.entry("readings").or_insert(json!([])) {
                readings.push(entry);
            }
            self.complete();
            results.into()
        });
        Some(Finding { name: name.clone(), data, table })
    }

    /// The rig has been made safe under it, so it must set its outputs again, in the order in which they came on.
    pub fn interrupt(&mut self, program: &Program, site: &Site) {
        let writes = self.held(program, site).into_iter().map(|(channel, held)| (channel.to_owned(), held.value));
        (self.restoring, self.waited) = (Some(writes.collect()), Duration::ZERO);
    }

    pub fn to_restore(&self) -> impl Iterator<Item = &str> {
        self.restoring.iter().flatten().map(|(channel, _)| channel.as_str())
    }

    /// An estimate, in process time.
    pub fn remaining_s(&self, program: &Program) -> f64 {
        (program.ops.iter().skip(self.next).map(|op| op.takes_s).sum::<f64>() - self.held_s).max(0.0)
    }

    /// The index of the call under way, or of the last.
    pub fn step(&self, program: &Program) -> usize {
        program.ops.get(self.next).or(program.ops.last()).map_or(0, |op| op.step)
    }

    pub fn steps_done(&self, program: &Program) -> usize {
        program.ops.get(self.next).map_or(program.calls.len(), |op| op.step)
    }

    pub fn percent(&self, program: &Program, site: &Site) -> f64 {
        // Each operation counts as a second more, so that a plan of reads makes progress too.
        let weight = |ops: &[Op]| ops.iter().map(|op| op.takes_s + 1.0).sum::<f64>();
        let partial = program.ops.get(self.next).map_or(0.0, |op| match op.kind {
            OpKind::Hold { .. } => self.held_s,
            _ => op.takes_s.min(self.waited.as_secs_f64() * site.speed()),
        });
        (1000.0 * (weight(&program.ops[..self.next]) + partial) / weight(&program.ops).max(1.0)).floor() / 10.0
    }

    /// What it is waiting for, in words.
    pub fn activity(&self, program: &Program, site: &Site, reading: Reading) -> Option<String> {
        let seconds = |seconds: f64| Time(Duration::from_secs_f64(seconds.round()));
        let miss = self.first_out_of_band(program, site, reading);
        match &program.ops.get(self.next)?.kind {
            _ if self.restoring.is_some() => {
                Some(miss.map_or("restoring the outputs".into(), |miss| format!("restoring: {miss}")))
            }
            OpKind::Settle { channel, target, .. } => out_of_band(site, reading, channel, *target),
            OpKind::Hold { duration_s } => {
                let stalled = miss.map(|miss| format!(", not counting while {miss}")).unwrap_or_default();
                Some(format!("held for {} of {}{stalled}", seconds(self.held_s), seconds(*duration_s)))
            }
            OpKind::WaitUntil { condition, .. } => {
                let now = condition.names().filter_map(|name| Some(site.rig.channels.get(name)?.show(reading(name)?)));
                Some(format!("waiting until {condition}; now {}", now.collect::<Vec<_>>().join(", ")))
            }
            OpKind::Set { .. } | OpKind::Read { .. } | OpKind::Ask { .. } => None,
        }
    }

    fn complete(&mut self) {
        (self.next, self.held_s, self.waited) = (self.next + 1, 0.0, Duration::ZERO);
    }

    /// Whether nothing is missing any more. Fails once the wait has run out.
    fn has_come(&self, missing: Option<String>, site: &Site, within_s: f64) -> Result<bool, String> {
        let within = Duration::from_secs_f64(within_s);
        match missing {
            Some(missing) if self.waited > site.real(within).max(MIN_PATIENCE) => {
                Err(format!("after {}, {missing}", Time(within)))
            }
            missing => Ok(missing.is_none()),
        }
    }

    /// Whether the outputs that have settled are still in their bands. They may take as long to return as they had to arrive.
    fn keeps_bands(&mut self, program: &Program, site: &Site, reading: Reading) -> Result<bool, String> {
        let allowed = program.ops[..self.next].iter().map(|op| match op.kind {
            OpKind::Settle { within_s, .. } => within_s,
            _ => 0.0,
        });
        let is_in_band =
            self.has_come(self.first_out_of_band(program, site, reading), site, allowed.fold(0.0, f64::max))?;
        if is_in_band {
            self.waited = Duration::ZERO;
        }
        Ok(is_in_band)
    }

    fn first_out_of_band(&self, program: &Program, site: &Site, reading: Reading) -> Option<String> {
        let mut settled = self.held(program, site).into_iter().filter(|(_, held)| held.is_settled);
        settled.find_map(|(channel, held)| out_of_band(site, reading, channel, held.value))
    }

    fn held<'p>(&self, program: &'p Program, site: &Site) -> IndexMap<&'p str, Held> {
        let mut held = IndexMap::new();
        for op in &program.ops[..self.next] {
            match &op.kind {
                OpKind::Set { channel, value } if *value == site.profile.outputs[channel].off() => {
                    _ = held.shift_remove(channel.as_str())
                }
                OpKind::Set { channel, value } => {
                    _ = held.insert(channel.as_str(), Held { value: *value, is_settled: false })
                }
                OpKind::Settle { channel, .. } => {
                    held.get_mut(channel.as_str()).into_iter().for_each(|held| held.is_settled = true)
                }
                _ => {}
            }
        }
        held
    }
}

/// How an output's reading misses its target, if it does.
fn out_of_band(site: &Site, reading: Reading, output: &str, target: f64) -> Option<String> {
    let output = &site.profile.outputs[output];
    let (name, band) = output.measured_by.as_ref().zip(output.band.as_ref())?;
    let channel = &site.rig.channels[name];
    match reading(name) {
        Some(value) if (value - target).abs() <= band.value => None,
        Some(value) => Some(format!("{name} is {}, and should be {}", channel.show(value), channel.show(target))),
        None => Some(format!("{name} has no sound reading")),
    }
}

fn table(spec: &crate::site::driver::Channel, points: &[[f64; 2]]) -> String {
    let heading = |axis, unit: &Option<_>| crate::site::units::heading(axis, unit.as_ref());
    let rows = points.iter().map(|[x, y]| format!("{x},{y}\n"));
    std::iter::once(format!("{},{}\n", heading("x", &spec.axis_unit), heading("y", &spec.unit))).chain(rows).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::procedure::{calls_in, compile};
    use crate::site::example;

    const SECOND: Duration = Duration::from_secs(1);

    fn program(site: &Site, steps: Json) -> Result<Program, String> {
        compile(site, &calls_in(&steps, site, &site.capabilities["furnace-process"])?)
    }

    /// Plays a rig whose readings follow their outputs at once, and gives the writes up to the first wait.
    fn writes(run: &mut Run, program: &Program, site: &Site, rig: &mut IndexMap<String, f64>) -> Vec<String> {
        let mut writes = Vec::new();
        loop {
            let reading = |name: &str| rig.get(site.profile.output_behind(name)?.0).copied();
            let Need::Write { channel, value } = run.advance(program, site, &reading, Duration::ZERO).unwrap() else {
                return writes;
            };
            writes.push(format!("{channel}={value}"));
            rig.insert(channel, value);
            run.written();
        }
    }

    #[test]
    fn a_hold_counts_only_in_band_and_fails_if_the_band_never_returns() {
        let site = example::site(1.0);
        let steps = json!([{"skill": "heat_furnace", "args": {"temperature": "873.15 K"}}, {"skill": "wait", "args": {"duration": "1 min"}}]);
        let (program, mut run) = (program(&site, steps).unwrap(), Run::default());
        writes(&mut run, &program, &site, &mut IndexMap::new());
        for (temperature, held_s) in [(Some(604.0), 10.0), (Some(606.0), 10.0), (None, 10.0), (Some(596.0), 20.0)] {
            assert_eq!(run.advance(&program, &site, &|_| temperature, 10 * SECOND), Ok(Need::Time));
            assert_eq!(run.held_s, held_s);
        }
        let stalled = run.clone().advance(&program, &site, &|_| Some(300.0), 5 * 3600 * SECOND).unwrap_err();
        assert!(stalled.contains("furnace.temperature is 300 °C"), "{stalled}");
        assert_eq!(run.advance(&program, &site, &|_| Some(600.0), 40 * SECOND), Ok(Need::Nothing));
    }

    #[test]
    fn a_stored_run_restores_argon_before_hydrogen_and_keeps_its_hold() {
        let site = example::site(1.0);
        let flow = |gas: &str, flow: u32| json!({"skill": format!("flow_{gas}"), "args": {"flow": flow}});
        let steps = json!([flow("argon", 50), flow("hydrogen", 10), flow("argon", 100), {"skill": "wait", "args": {"duration": 60}}]);
        let (program, mut run) = (program(&site, steps).unwrap(), Run::default());
        writes(&mut run, &program, &site, &mut IndexMap::new());
        run.held_s = 25.0;

        let mut run: Run = serde_json::from_value(json!(run)).unwrap();
        run.interrupt(&program, &site);
        assert_eq!(
            writes(&mut run, &program, &site, &mut IndexMap::new()).join(" "),
            "argon_valve.open=1 argon.setpoint=100 hydrogen.held_closed=0 hydrogen_valve.open=1 hydrogen.setpoint=10"
        );
        assert_eq!((run.held_s, run.step(&program)), (25.0, 3));
    }

    #[test]
    fn nothing_that_the_plan_has_switched_off_is_restored() {
        let site = example::site(1.0);
        let steps = json!([
            {"skill": "flow_argon", "args": {"flow": 50}},
            {"skill": "flow_hydrogen", "args": {"flow": 5}},
            {"skill": "gas_off"},
            {"skill": "wait", "args": {"duration": 60}},
        ]);
        let (program, mut run) = (program(&site, steps).unwrap(), Run::default());
        writes(&mut run, &program, &site, &mut IndexMap::new());
        run.interrupt(&program, &site);
        assert_eq!((run.step(&program), run.to_restore().count()), (3, 0));
    }

    #[test]
    fn a_bad_step_is_named_with_its_remedy() {
        let site = example::site(1.0);
        for (step, complaint) in [
            (json!({"skill": "heat_furnance"}), "did you mean `heat_furnace`"),
            (json!({"skill": "grow_mos2"}), "there is no skill"),
            (json!({"skill": "heat_furnace"}), "`temperature` is missing"),
            (json!({"skill": "heat_furnace", "args": {"temperature": "5 min"}}), "unit of temperature"),
            (json!({"skill": "heat_furnace", "args": {"temperature": 500, "rate": 0}}), "at least 0.1"),
            (json!({"skill": "wait", "args": {"durations": 5}}), "did you mean `duration`"),
            (json!({"skill": "wait", "args": {"duration": -5}}), "out of range"),
            (json!({"skill": "wait", "args": {"duration": 1e300}}), "out of range"),
            (json!({"skill": "wait", "args": {"duration": true}}), "must be a number in s"),
            (json!("wait"), "a step such as"),
        ] {
            let fault = program(&site, json!([{"skill": "gas_off"}, step])).unwrap_err();
            assert!(fault.starts_with("step 2") && fault.contains(complaint), "{fault}");
        }
    }
}
