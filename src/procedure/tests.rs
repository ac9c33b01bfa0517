//! Programs against a rig whose readings follow their outputs at once, in virtual time.

use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::*;
use crate::site::driver::Value;
use crate::site::skill::trial;
use crate::site::{Site, example};

const SECOND: Duration = Duration::from_secs(1);

fn program(site: &Site, steps: Json) -> Result<Program, String> {
    compile(site, &calls_in(&steps, site, &site.capabilities["furnace-process"])?)
}

fn compile_trial(steps: &str, args: Json) -> Result<Program, String> {
    program(&trial::load(steps, &[]).unwrap(), json!([{"skill": "trial", "args": args}]))
}

struct Rig {
    site: Site,
    program: Program,
    run: Run,
    now: Instant,
    outputs: IndexMap<String, f64>,
    /// Readings that don't follow an output. `None` can't be believed.
    forced: IndexMap<&'static str, Option<f64>>,
    /// How old the readings are.
    lag: Duration,
    /// Requests for this channel go unanswered.
    slow: &'static str,
}

impl Rig {
    fn new(site: Site, steps: Json) -> Self {
        let (program, run, now) = (program(&site, steps).unwrap(), Run::default(), Instant::now() + 60 * SECOND);
        Self {
            site,
            program,
            run,
            now,
            outputs: IndexMap::new(),
            forced: IndexMap::new(),
            lag: Duration::ZERO,
            slow: "",
        }
    }

    fn furnace(steps: Json) -> Self {
        Self::new(example::site(1.0), steps)
    }

    fn trial(steps: &str) -> Self {
        Self::new(trial::load(steps, &[]).unwrap(), json!([{"skill": "trial"}]))
    }

    fn reads(&mut self, channel: &'static str, value: impl Into<Option<f64>>) -> &mut Self {
        self.forced.insert(channel, value.into());
        self
    }

    /// Lets time pass, and gives the requests from then up to the next wait.
    fn pass(&mut self, seconds: u32) -> Result<String, String> {
        let (mut elapsed, mut requests) = (seconds * SECOND, Vec::new());
        self.now += elapsed;
        loop {
            let reading = |name: &str| {
                let followed = || Some(*self.outputs.get(self.site.profile.output_behind(name)?.0).unwrap_or(&0.0));
                Some(Sample {
                    value: self.forced.get(name).copied().unwrap_or_else(followed)?,
                    at: self.now - self.lag,
                })
            };
            let bench = Bench { site: &self.site, reading: &reading, now: self.now };
            self.run.advance(&self.program, bench, std::mem::take(&mut elapsed))?;
            match self.run.take_need(&self.program) {
                Need::Write { channel, value } => {
                    requests.push(format!("{channel}={value}"));
                    if channel != self.slow {
                        self.run.written(&self.program, &channel);
                        self.outputs.insert(channel, value);
                    }
                }
                Need::Read { channel } => {
                    requests.push(format!("{channel}?"));
                    if channel != self.slow {
                        self.run.measured(&self.program, &self.site, Value::Number(1.0), 0.0);
                    }
                }
                Need::Nothing => break requests.push("end".into()),
                Need::Time
                | Need::Confirmation { .. }
                | Need::Decision { .. }
                | Need::Tool { .. }
                | Need::Child { .. } => break,
            }
        }
        Ok(requests.join(" "))
    }

    #[track_caller]
    fn expect(&mut self, seconds: u32, requests: &str) {
        assert_eq!(self.pass(seconds).unwrap(), requests);
    }

    fn restart(&mut self) {
        self.run = serde_json::from_value(json!(self.run)).unwrap();
        self.program = serde_json::from_value(json!(self.program)).unwrap();
        self.outputs.clear();
        assert!(self.run.in_doubt(&self.program, &self.site).is_empty());
        self.run.interrupt(&self.program, &self.site);
    }
}

fn flow(gas: &str, flow: u32) -> Json {
    json!({"skill": format!("flow_{gas}"), "args": {"flow": flow}})
}

fn minute() -> Json {
    json!({"skill": "wait", "args": {"duration": "1 min"}})
}

#[test]
fn a_hold_counts_only_in_band_and_fails_if_the_band_never_returns() {
    let mut rig = Rig::furnace(json!([{"skill": "heat_furnace", "args": {"temperature": "873.15 K"}}, minute()]));
    rig.pass(0).unwrap();
    for (temperature, held_s) in [(Some(604.0), 10.0), (Some(606.0), 10.0), (None, 10.0), (Some(596.0), 20.0)] {
        rig.reads("furnace.temperature", temperature).expect(10, "");
        assert_eq!(rig.run.held_s(), held_s);
    }
    let checkpoint = rig.run.clone();
    let stalled = rig.reads("furnace.temperature", 300.0).pass(5 * 3600).unwrap_err();
    assert!(stalled.contains("furnace.temperature is 300 °C"), "{stalled}");
    rig.run = checkpoint;
    rig.reads("furnace.temperature", 600.0).expect(40, "end");
}

#[test]
fn a_stored_run_restores_argon_before_hydrogen_and_keeps_its_hold() {
    let mut rig = Rig::furnace(json!([flow("argon", 50), flow("hydrogen", 10), flow("argon", 100), minute()]));
    rig.pass(0).and_then(|_| rig.pass(25)).unwrap();
    rig.restart();
    rig.expect(
        0,
        "argon_valve.open=1 argon.setpoint=100 hydrogen.held_closed=0 hydrogen_valve.open=1 hydrogen.setpoint=10",
    );
    assert_eq!((rig.run.held_s(), rig.run.step(&rig.program)), (25.0, 3));
}

#[test]
fn nothing_that_the_plan_has_switched_off_is_restored() {
    let mut rig = Rig::furnace(json!([flow("argon", 50), flow("hydrogen", 5), {"skill": "gas_off"}, minute()]));
    rig.pass(0).unwrap();
    rig.restart();
    assert_eq!((rig.run.step(&rig.program), rig.run.to_restore().count()), (3, 0));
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

#[test]
fn loops_unroll_with_their_variable_in_the_unit_of_from() {
    for (head, to, values) in [
        ("repeat = 'count + 1'", "argon.setpoint', to = 'flow", &[30.0; 3][..]),
        ("repeat = 0", "argon.setpoint', to = 'flow", &[]),
        (
            "for = 'x', from = '0.03 slm', to = '10 sccm', step = '10 sccm'",
            "argon.setpoint', to = 'x",
            &[30.0, 20.0, 10.0],
        ),
        ("for = 'x', from = 'flow / 3', to = 'flow', step = '-15 sccm'", "argon.setpoint', to = 'x", &[10.0, 25.0]),
        (
            "for = 'x', from = '100 °C', to = '120 °C', step = '10 K'",
            "furnace.setpoint', to = 'x",
            &[100.0, 110.0, 120.0],
        ),
    ] {
        let program = compile_trial(&format!("{{ {head}, steps = [{{ set = '{to}' }}] }}"), json!({})).unwrap();
        assert_eq!(program.writes().map(|(_, value)| value).collect::<Vec<_>>(), values, "{head}");
    }
}

#[test]
fn what_is_unbounded_or_would_collide_is_refused_when_compiled() {
    let nested = "{ repeat = 'count', steps = [{ repeat = 'count', steps = [{ repeat = 'count', steps = [{ hold = '1 s' }] }] }] }";
    for (steps, count, complaint) in [
        (nested, 1001, "from 0 to 1000"),
        (nested, 1000, "over 20000 operations"),
        (
            "{ parallel = [[{ call = 'gas_off' }], [{ set = 'argon.setpoint', to = 'flow' }]] }",
            1,
            "write argon.setpoint",
        ),
        (
            "{ parallel = [[{ hold = '1 s' }], [{ parallel = [[{ hold = '1 s' }], [{ hold = '1 s' }]] }]] }",
            1,
            "another `parallel`",
        ),
        ("{ parallel = [[{ hold = '1 s' }], [{ ask = 'Look.' }]] }", 1, "before or after"),
    ] {
        let fault = compile_trial(steps, json!({"count": count})).unwrap_err();
        assert!(fault.starts_with("step 1, trial") && fault.contains(complaint), "{fault}");
    }
}

#[test]
fn until_ends_a_loop_when_it_holds_and_fails_it_when_the_rounds_run_out() {
    let steps = "{ repeat = 2, until = 'gauge.pressure < flow', steps = [{ read = 'argon.flow', as = 'x' }, { hold = '1 s' }] }";
    Rig::trial(steps).reads("gauge.pressure", 5.0).expect(0, "end");
    for (pressure, outcome) in
        [(5.0, Ok("end")), (50.0, Err("`gauge.pressure < flow` still doesn't hold after the 2 rounds allowed"))]
    {
        let mut rig = Rig::trial(steps);
        rig.reads("gauge.pressure", 50.0).expect(0, "argon.flow?");
        rig.expect(1, "argon.flow?");
        assert_eq!(rig.reads("gauge.pressure", pressure).pass(1), outcome.map(String::from).map_err(String::from));
    }
}

#[test]
fn a_skipped_write_is_neither_waited_for_nor_restored() {
    let steps = "{ set = 'argon.setpoint', to = '10 sccm' },
        { if = 'gauge.pressure > 100', steps = [{ set = 'pump.running', to = 'on' }, { set = 'argon.setpoint', to = 'flow' }] },
        { settle = 'argon.setpoint', within = '1 min' }, { hold = '5 s' }";
    for (pressure, restored) in [(50.0, "argon.setpoint=10"), (500.0, "argon.setpoint=30 pump.running=1")] {
        let mut rig = Rig::trial(steps);
        rig.reads("gauge.pressure", pressure).pass(0).unwrap();
        rig.restart();
        rig.reads("gauge.pressure", None).expect(0, restored);
        rig.expect(5, "end");
    }
}

#[test]
fn a_condition_without_a_sound_reading_waits_and_then_fails() {
    let mut rig = Rig::trial("{ if = 'gauge.pressure > 100', set = 'pump.running', to = 'on' }");
    rig.expect(15, "");
    assert!(rig.pass(5).unwrap_err().contains("gauge.pressure gave no sound reading"));
}

#[test]
fn a_reading_from_before_the_write_decides_nothing() {
    for step in ["wait_until = 'gauge.pressure < 1', within = '1 min'", "if = 'gauge.pressure > 1', hold = '1 h'"] {
        let mut rig = Rig::trial(&format!("{{ set = 'pump.running', to = 'on' }}, {{ {step} }}"));
        rig.lag = 2 * SECOND;
        rig.reads("gauge.pressure", 0.0).expect(0, "pump.running=1");
        rig.expect(1, "");
        rig.expect(1, "end");
    }
}

#[test]
fn a_reading_from_before_the_write_settles_nothing() {
    let mut rig =
        Rig::trial("{ set = 'argon.setpoint', to = 'flow' }, { settle = 'argon.setpoint', within = '1 min' }");
    rig.lag = 2 * SECOND;
    rig.expect(0, "argon.setpoint=30");
    rig.expect(1, "");
    rig.expect(1, "end");
}

#[test]
fn a_short_wait_lasts_until_a_slow_sensor_has_had_its_turn() {
    for step in ["settle = 'argon.setpoint'", "wait_until = 'argon.flow > 29'"] {
        let waiting = || {
            let mut rig =
                Rig::trial(&format!("{{ set = 'argon.setpoint', to = 'flow' }}, {{ {step}, within = '10 s' }}"));
            rig.site.profile.stale_after.0 = 60 * SECOND;
            rig.lag = 29 * SECOND;
            rig.expect(0, "argon.setpoint=30");
            rig.expect(20, "");
            rig
        };
        waiting().expect(9, "end");
        assert!(waiting().reads("argon.flow", 0.0).pass(9).unwrap_err().starts_with("after 10 s"));
        assert!(waiting().reads("argon.flow", None).pass(40).unwrap_err().starts_with("after 10 s"));
    }
}

const SIDE_BY_SIDE: &str = "{ parallel = [
        [{ read = 'gauge.pressure', as = 'p' }, { set = 'argon.setpoint', to = 'flow' }, { hold = '30 s' }],
        [{ set = 'pump.running', to = 'on' }, { hold = '10 s' }, { set = 'pump.running', to = 'off' }],
    ] }, { read = 'argon.flow', as = 'after' }";

#[test]
fn a_slow_read_does_not_stretch_the_hold_in_another_branch() {
    let mut rig = Rig::trial(SIDE_BY_SIDE);
    rig.slow = "gauge.pressure";
    rig.expect(0, "gauge.pressure? pump.running=1");
    rig.expect(10, "pump.running=0");
    rig.run.measured(&rig.program, &rig.site, Value::Number(1.0), 0.0).unwrap();
    rig.expect(0, "argon.setpoint=30");
    rig.expect(30, "argon.flow? end");
}

#[test]
fn a_write_that_is_held_back_holds_up_only_its_own_branch() {
    let mut rig = Rig::trial(SIDE_BY_SIDE);
    rig.slow = "argon.setpoint";
    rig.expect(0, "gauge.pressure? argon.setpoint=30 pump.running=1");
    rig.run.held_back(&rig.program, &rig.site, Some("argon.setpoint"), "not yet".into()).unwrap();
    rig.expect(0, "");
    rig.expect(10, "argon.setpoint=30 pump.running=0");
}

#[test]
fn each_branch_goes_on_from_its_own_place_after_a_restart() {
    let mut rig = Rig::trial(SIDE_BY_SIDE);
    rig.pass(0).and_then(|_| rig.pass(4)).unwrap();
    rig.restart();
    assert_eq!((rig.program.takes_s(), rig.run.remaining_s(&rig.program)), (30.0, 26.0));
    rig.expect(0, "argon.setpoint=30 pump.running=1");
    rig.expect(6, "pump.running=0");
    rig.restart();
    rig.expect(0, "argon.setpoint=30");
    rig.expect(19, "");
    rig.expect(1, "argon.flow? end");
}

#[test]
fn estimates_allow_for_a_wait_on_another_branch_and_for_either_way_of_a_condition() {
    let takes_s = |steps| compile_trial(steps, json!({})).unwrap().takes_s();
    let wait = "{ parallel = [[{ hold = '60 s' }], [{ wait_until = 'gauge.pressure < 1', within = '1 h' }, { hold = '5 s' }]] }";
    assert_eq!(takes_s(wait), 65.0);
    let ramp = "{ if = 'gauge.pressure < 1', set = 'argon.setpoint', to = '25 sccm' }, { set = 'argon.setpoint', to = 'flow' },
        { settle = 'argon.setpoint', takes = 'abs(flow - previous)', within = '1 h' }";
    assert_eq!(takes_s(ramp), 30.0);
}

#[test]
fn a_current_limit_once_stated_holds_for_a_later_sweep() {
    let site = example::rig_with("iv-bench", &[]).unwrap();
    let sweep = json!({"skill": "sweep_voltage", "args": {"start": 0, "stop": 1, "step": 1}});
    let steps = json!([sweep, {"skill": "set_voltage", "args": {"voltage": 1, "current_limit": "10 mA"}}, sweep]);
    let program = compile(&site, &calls_in(&steps, &site, &site.capabilities["electrical-test"]).unwrap()).unwrap();
    let limits = program.writes().filter(|(channel, _)| *channel == "supply.current_limit");
    assert_eq!(limits.map(|(_, limit)| limit).collect::<Vec<_>>(), [0.3, 0.01, 0.01]);
}

#[test]
fn a_percentage_of_something_is_a_quantity_and_not_a_remainder() {
    use crate::site::skill::Operand;
    assert!(matches!(toml::Value::from("10 %RH").try_into(), Ok(Operand::Quantity(_))));
    assert!(matches!(toml::Value::from("10 % count").try_into(), Ok(Operand::Expr(_))));
}
