//! Closed-loop goals, on rigs whose best values only the simulators know.

use std::fs;

use serde_json::{Value, json};

use crate::lab::broker::Vhost;
use crate::lab::*;

fn lab(rig: &str, speed: u32, seed: u32, has_model: bool) -> Lab {
    Lab::start_rig(rig, Vhost::new(), speed, |site| {
        site.edit("labharness.toml", "[simulation]", &format!("[simulation]\nseed = {seed}"));
        site.environment.extend((!has_model).then(|| ("LABHARNESS_CACHE", site.path("no-cache"))));
    })
}

fn seek(lab: &Lab, capability: &str, skill: &str, args: Value) -> String {
    let inputs = json!({"steps": [{"skill": skill, "args": args}]});
    lab.accepted(&json!({"capability": capability, "intent": "as in the steps", "inputs": inputs}))
}

/// The value of each round that had one.
fn values(outputs: &Value) -> Vec<f64> {
    outputs["goals"][0]["rounds"].as_array().unwrap().iter().filter_map(|round| round["value"].as_f64()).collect()
}

/// Fetches the session's trace, and gives its path.
fn trace(lab: &Lab, session: &str) -> String {
    fs::write(lab.site.path("rounds.json"), lab.site.ok(&["artifact", session, "rounds.json"])).unwrap();
    lab.site.path("rounds.json").display().to_string()
}

#[test]
fn a_monolayer_is_found_without_a_model_on_a_fresh_substrate_each_round() {
    let lab = lab("cvd-furnace", 120, 2, false);
    let session = seek(&lab, "cvd-material-synthesis", "find_monolayer", json!({"low": 650, "high": 800}));
    let result = lab.caller.result(&session, "COMPLETED");
    let (outputs, tried) = (&result["outputs"], values(&result["outputs"]));
    assert!(tried.len() > 1 && outputs["growth_temperature"] == tried[tried.len() - 1], "{result}");
    assert!(outputs["layer_count"] == 1 && (lab.site.truth("true.layers") - 1.0).abs() < 0.15, "{result}");
    assert_eq!(lab.site.written("furnace.setpoint").into_iter().filter(|it| *it > 0.0).collect::<Vec<_>>(), tried);
    let replayed = lab.site.ok(&["replay", &trace(&lab, &session)]);
    assert!(replayed.contains("as the model isn't available") && replayed.contains("chose to accept"), "{replayed}");
}

#[test]
fn a_mass_is_reached_across_a_kill_and_no_dose_is_sent_twice() {
    let mut lab = lab("wet-bench", 20, 7, false);
    let session = seek(&lab, "bench-process", "dose_to_mass", json!({"mass": 5}));
    lab.site.until_true("true.dispensed", |millilitres| millilitres > 0.2);
    lab.site.kill_daemon();
    lab.site.start_daemon();
    until("the task to end", || lab.site.say_yes().then_some(()));
    let result = lab.caller.result(&session, "COMPLETED");
    assert!((lab.site.truth("balance.mass") - 5.0).abs() <= 0.011, "{result}");
    assert_eq!(lab.site.doses(), values(&result["outputs"]));
    assert!(result["execution_summary"]["interruptions"][0].is_object());

    let trace = trace(&lab, &session);
    lab.site.ok(&["replay", &trace]);
    lab.site.edit("rounds.json", "\"target\": 5.0", "\"target\": 6.0");
    assert!(lab.site.fails(&["replay", &trace]).contains("doesn't replay"));
}

#[test]
fn a_balance_that_does_not_follow_the_doses_fails_the_goal_with_its_data() {
    let lab = lab("wet-bench", 120, 0, false);
    lab.site.ok(&["sim", "set", "balance.mass", "3"]);
    let session = seek(&lab, "bench-process", "dose_to_mass", json!({"mass": 5}));
    let result = lab.caller.result(&session, "FAILED");
    assert!(result["error_message"].as_str().unwrap().contains("mass didn't follow"), "{result}");
    assert_eq!([lab.site.doses(), values(&result["partial_outputs"])], [[1.0, 1.0]; 2]);
    assert!(result["artifacts"].as_array().unwrap().iter().any(|artifact| artifact["name"] == "rounds.json"));
}

mod with_the_model {
    use super::*;

    #[test]
    fn the_real_model_is_asked_and_the_mass_is_reached() {
        let _model = the_model();
        let lab = lab("wet-bench", 60, 3, true);
        let session = seek(&lab, "bench-process", "dose_to_mass", json!({"mass": 5}));
        let result = lab.caller.result(&session, "COMPLETED");
        assert!((lab.site.truth("balance.mass") - 5.0).abs() <= 0.011, "{result}");
        let answers = lab.site.ok(&["replay", &trace(&lab, &session), "--json"]);
        let choice = |line| serde_json::from_str::<Value>(line).unwrap()["decision"]["choice"].take();
        assert!(answers.lines().map(choice).any(|choice| choice["tokens"].as_u64() > Some(0)), "{answers}");
    }
}
