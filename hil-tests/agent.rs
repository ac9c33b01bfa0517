//! Planning with the real model.

use std::fs;

use serde_json::{Value, json};

use crate::lab::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/evals/sample.jsonl");

/// A rig that nothing in the product knows of. Planning moves nothing, so its skills need no instruments.
const COATER: &str = r#"
[skills.spin]
description = "Spin the chuck at a speed"
params.speed = { unit = "rpm" }
steps = [{ hold = "1 s" }]

[skills.expose]
description = "Shine the UV lamp at a power"
params.power = { unit = "mW" }
steps = [{ hold = "1 s" }]

[skills.lamp_off]
description = "Switch the UV lamp off"
steps = [{ hold = "1 s" }]

[skills.measure_thickness]
description = "Report the film's thickness"
steps = [{ hold = "1 s" }]

[skills.dwell]
description = "Let a stated time pass"
params.time = { unit = "s" }
steps = [{ hold = "time" }]

[capabilities.coating]
version = "1.0.0"
description = "Runs a spin coater with a UV lamp and a thickness gauge."
skills = ["spin", "expose", "lamp_off", "measure_thickness", "dwell"]
risk_ceiling = "R2"
requires_human_approval = false
max_duration = "1 h"
examples = [
    { intent = "Coat the wafer at 2000 rpm for 45 s", plan = ["spin(2000 rpm)", "dwell(45 s)"] },
    { intent = "bake it in the oven", plan = [] },
    { intent = "UV 12 mW", plan = ["expose(12 mW)"] },
    { intent = "How thick is it?", plan = ["measure_thickness()"] },
    { intent = "spin it slowly", plan = ["spin(?)"] },
    { intent = "light off", plan = ["lamp_off()"] },
]
"#;

#[test]
fn callers_and_staff_are_told_the_mode() {
    let lab = Lab::start_with(|site| site.configure("[agent]\nmodel = 'not-installed'\n"));
    for mode in ["no_model", "read_only"] {
        let answer = lab.answer(&steps(&[READ]));
        assert_eq!([&answer["payload"]["mode"], &lab.site.json(&["status"])["mode"]], [mode; 2]);
        lab.site.ok(&["estop"]);
    }
    assert!(lab.site.fails(&["model", "pull"]).contains("no model called `not-installed`"));
}

mod with_the_model {
    use super::*;

    #[test]
    fn the_sample_is_planned_rightly_and_a_saved_run_replays_without_the_model() {
        let _model = the_model();
        let mut site = Site::empty();
        let saved = site.path("run.json").display().to_string();
        let report = site.ok(&["eval", SAMPLE, "--save", &saved]);
        site.environment.push(("LABHARNESS_CACHE", site.path("no-model")));
        let scores = site.json(&["eval", SAMPLE, "--against", &saved, "--replay"]);
        assert_eq!([&scores["scores"]["all"]["right"], &scores["against"]["all"]["right"]], [7, 7], "{report}");
        assert!(site.fails(&["eval", SAMPLE]).contains("model pull"));
        fs::write(site.path("bad.jsonl"), "\n{\"capability\": \"none\", \"intent\": \"x\", \"accept\": []}").unwrap();
        assert!(site.fails(&["eval", site.path("bad.jsonl").to_str().unwrap()]).contains("bad.jsonl:2: neither"));
    }

    #[test]
    fn a_rig_that_is_only_toml_gets_its_plans_and_each_can_be_replayed() {
        let _model = the_model();
        let mut site = Site::of("blank", &[]);
        fs::write(site.path("skills.toml"), COATER).unwrap();
        site.start_daemon();
        let plan = |intent: &str| {
            let task =
                json!({"capability": "coating", "intent": intent, "inputs": {}, "constraints": {"dry_run": true}});
            fs::write(site.path("task.json"), task.to_string()).unwrap();
            site.command(&["try", site.path("task.json").to_str().unwrap(), "--json"]).output().unwrap()
        };
        let refusal = String::from_utf8(plan("Spin at 900 rpm, then develop it in acetone").stderr).unwrap();
        assert!(refusal.contains("unsupported_intent") && refusal.contains("develop it in acetone"), "{refusal}");
        let intent = "Cure the resist with 0.02 W of UV for two minutes, after spinning at 3500 rpm. Then turn the lamp off and measure the film.";
        let result: Value = serde_json::from_slice(&plan(intent).stdout).unwrap();
        let step = |skill: &str, args: Value| json!({"skill": skill, "args": args});
        let steps = json!([
            step("spin", json!({"speed": 3500.0})),
            step("expose", json!({"power": 20.0})),
            step("dwell", json!({"time": 120.0})),
            step("lamp_off", json!({})),
            step("measure_thickness", json!({})),
        ]);
        assert_eq!((&result["outputs"]["steps"], &site.json(&["status"])["mode"]), (&steps, &json!("full")));

        let session = result["artifacts"][0]["uri"].as_str().unwrap().split('/').nth(2).unwrap();
        fs::write(site.path("planning.json"), site.ok(&["artifact", session, "planning.json"])).unwrap();
        site.environment.push(("LABHARNESS_CACHE", site.path("no-model")));
        assert_eq!(site.json(&["replay", site.path("planning.json").to_str().unwrap()])["steps"], steps);
    }
}
