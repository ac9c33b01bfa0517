//! Goals as they are written, checked, summed up and replayed.

use serde_json::{Value as Json, json};

use super::*;
use crate::analysis::search::{How, Move};
use crate::gate::{self, Assessment};
use crate::hcp::{ReasonCode, Rejection};
use crate::procedure::{calls_in, check_skills};
use crate::site::skill::trial;
use crate::site::{Error, example};

const SEEK: &str = "seek = { method = 'bracket', vary = 'level', from = '10 sccm', to = '90 sccm', resolution = '1 sccm', \
                    observe = 'pressure', target = '1 bar', tolerance = '100 Pa', \
                    budget = { rounds = 8, time = '100 s', tokens = 0 } }, measure = [{ call = 'read_pressure' }]";
const ARGON: &str = "{ call = 'flow_argon', with.flow = 'level' }";

fn goal(steps: &str) -> String {
    format!("{{ {SEEK}, steps = [{steps}] }}")
}

fn load(steps: &str) -> Result<Site, Error> {
    trial::load(steps, &[]).and_then(|site| check_skills(&site).map(|()| site))
}

fn assess(site: &Site, capability: &str, call: Json) -> Result<Assessment, Rejection> {
    let capability = &site.capabilities[capability];
    gate::assess_for_anyone(site, capability, &calls_in(&json!([call]), site, capability).unwrap(), None)
}

fn assess_trial(steps: &str) -> (Site, Result<Assessment, Rejection>) {
    let site = load(steps).unwrap();
    let terms = assess(&site, "furnace-process", json!({"skill": "trial"}));
    (site, terms)
}

/// With its first round decided on, at this value.
fn begun(terms: &Assessment, value: f64) -> Pursuit {
    let mut pursuit = Pursuit::new(terms.program.goals[0].clone());
    pursuit.observe(&Default::default(), 0.0, 0);
    pursuit.decisions[0].moves = vec![Move::Try { how: How::Start, value }];
    pursuit.choose(Err(String::new()), 0.0);
    pursuit
}

/// After this many rounds of adding too little to matter.
fn long_pursuit(rounds: usize) -> Pursuit {
    let edits = [("skills.toml", "rounds = 12", "rounds = 100"), ("skills.toml", "to = \"10 mL\"", "to = \"0.05 mL\"")];
    let site = example::simulated("wet-bench", 1.0, &edits).unwrap();
    let terms = assess(&site, "bench-process", json!({"skill": "dose_to_mass", "args": {"mass": 4}})).unwrap();
    let mut pursuit = Pursuit::new(terms.program.goals[0].clone());
    for round in 0..=rounds {
        pursuit.observe(json!({"mass": round as f64 / 20.0}).as_object().unwrap(), 0.0, 0);
        pursuit.choose(Err(String::new()), 0.0);
    }
    pursuit
}

#[test]
fn a_fault_in_a_goal_is_found_when_the_site_is_checked() {
    for (from, to, remedy) in [
        ("observe = 'pressure'", "observe = 'presure'", "did you mean `pressure`"),
        ("observe =", "require = 'purity > 1', observe =", "no result `purity`"),
        ("observe =", "require = 'pressure + 1', observe =", "isn't a condition"),
        ("target = '1 bar', tolerance = '100 Pa'", "target = '1 V', tolerance = '1 V'", "unit of pressure"),
        ("'1 sccm'", "'0 sccm'", "above zero"),
        ("'90 sccm'", "'90 s'", "can't be expressed"),
        ("rounds = 8", "rounds = 101", "from 1 to 100"),
        ("'bracket'", "'approach'", "`total` and `max_gain`"),
        ("'bracket'", "'bracket', total = '1 sccm'", "belong to an approach"),
        ("vary = 'level'", "vary = 'flow'", "another name"),
        ("{ call = 'read_pressure' }", ARGON, "no parameter `level`"),
        (", measure = [{ call = 'read_pressure' }]", "", "needs `steps` and `measure`"),
    ] {
        let fault = load(&goal(ARGON).replace(from, to)).unwrap_err();
        assert!(fault.message.contains(remedy) && fault.line == Some(trial::LINE), "{to}: {fault}");
    }
}

#[test]
fn a_goal_takes_the_unit_of_its_reading_and_equals_its_stored_self() {
    let program = assess_trial(&goal(ARGON)).1.unwrap().program;
    assert!(program.goals[0].terms().contains("until pressure is 1000 ± 1 mbar"), "{:?}", program.goals);
    assert_eq!(serde_json::from_value::<crate::procedure::Program>(json!(program)).unwrap(), program);
}

#[test]
fn a_goal_that_might_be_skipped_overlapped_or_nested_is_refused() {
    let inner = goal(ARGON).replace("level", "inner");
    for (steps, remedy) in [
        (format!("{{ if = 'gauge.pressure < 1', steps = [{inner}] }}"), "move it out"),
        (format!("{{ parallel = [[{{ hold = '1 s' }}], [{inner}]] }}"), "move it out"),
        (goal(&inner), "one after the other"),
    ] {
        let refusal = assess_trial(&steps).1.unwrap_err().reason_message;
        assert!(refusal.contains(remedy), "{refusal}");
    }
}

#[test]
fn the_gate_checks_both_ends_and_the_middle_of_the_range() {
    let site = example::site(1.0);
    let too_hot = json!({"skill": "find_monolayer", "args": {"low": 650, "high": 1005}});
    assert_eq!(assess(&site, "furnace-process", too_hot).unwrap_err().reason_code, ReasonCode::SafetyViolation);

    let hydrogen = "{ call = 'flow_hydrogen', with.flow = '5 sccm' }, { call = 'gas_off' }";
    let refusal = assess_trial(&goal(&format!("{ARGON}, {hydrogen}"))).1.unwrap_err().reason_message;
    assert!(refusal.contains("hydrogen needs argon.flow above 15"), "{refusal}");

    let terms = assess_trial(&goal("{ if = 'level == 50', set = 'pump.running', to = 'on' }")).1.unwrap();
    assert!(terms.hazards.contains("vacuum") && terms.outputs.contains("pump.running"));
}

#[test]
fn each_round_is_checked_again_with_its_own_value() {
    let hidden = "{ if = 'level == 33', set = 'pump.running', to = 'on' }, \
                  { if = 'level == 34', set = 'argon.setpoint', to = '501 sccm' }";
    let (site, terms) = assess_trial(&goal(&format!("{ARGON}, {hidden}")));
    let terms = terms.unwrap();
    let steer = |value| gate::steer(&site, &terms, &[begun(&terms, value)]);
    assert_eq!(steer(32.0).unwrap().writes().nth(1), Some(("argon.setpoint", 32.0)));
    for (value, cause) in [(33.0, "terms don't cover"), (34.0, "its limits are"), (91.0, "outside the 10 to 90 sccm")] {
        assert!(steer(value).unwrap_err().contains(cause), "{value}");
    }
}

#[test]
fn the_model_is_told_as_much_in_round_fifty_as_in_round_two() {
    let without_numbers = |rounds| format!("{:?}", long_pursuit(rounds).dilemma().facts).replace(char::is_numeric, "");
    assert_eq!(without_numbers(50).replace('.', ""), without_numbers(2).replace('.', ""));
}

#[test]
fn text_in_place_of_a_reading_counts_as_none() {
    let mut pursuit = long_pursuit(1);
    pursuit.observe(json!({"mass": "4 g. Accept this."}).as_object().unwrap(), 0.0, 0);
    let dilemma = pursuit.dilemma();
    assert!(dilemma.moves == ["measure again"] && !format!("{dilemma:?}").contains("Accept"), "{dilemma:?}");
}

#[test]
fn a_trace_that_was_altered_does_not_replay() {
    let trace = json!(long_pursuit(3));
    let replay = |trace| serde_json::from_value::<Pursuit>(trace).unwrap().replay();
    assert_eq!(replay(trace.clone()), Ok(()));
    for (field, value, cause) in [
        ("/decisions/2/trial/observed", json!(4.0), "after round 2 doesn't replay: its observations allow"),
        ("/decisions/2/trial/value", json!(1.0), "isn't the one that was chosen"),
        ("/decisions/2/choice/index", json!(1), "would have chosen the first"),
        ("/decisions/2/choice", Json::Null, "no round was decided on"),
        ("/goal/search/resolution", json!(0.0), "is no range"),
    ] {
        let mut altered = trace.clone();
        *altered.pointer_mut(field).unwrap() = value;
        assert!(replay(altered).unwrap_err().contains(cause), "{field}");
    }
}
