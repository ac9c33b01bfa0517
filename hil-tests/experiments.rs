//! Whole experiments, from a request to a result.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::lab::broker::Vhost;
use crate::lab::*;

#[test]
fn a_poor_recipe_gives_another_spectrum_and_another_answer() {
    let grow = |temperature: u32, minutes: u32| {
        let lab = Lab::start();
        let steps = json!([{"skill": "grow_mos2", "args": {"temperature": temperature, "duration": minutes * 60}}, {"skill": "raman_analysis"}]);
        let session = lab
            .accepted(&json!({"capability": "cvd-material-synthesis", "intent": "grow", "inputs": {"steps": steps}}));
        let result = lab.caller.result(&session, "COMPLETED");
        let listed = result["artifacts"]
            .as_array()
            .unwrap()
            .iter()
            .find(|artifact| artifact["name"] == "spectrum-1.csv")
            .unwrap();
        let spectrum = lab.site.ok(&["artifact", &session, "spectrum-1.csv"]);
        assert_eq!(listed["checksum"], format!("sha256:{}", hex::encode(Sha256::digest(&spectrum))));
        let points = spectrum.lines().skip(1).map(|line| {
            line.split_once(',').map(|(x, y)| (x.parse::<f64>().unwrap(), y.parse::<f64>().unwrap())).unwrap()
        });
        let upper_peak = points.filter(|(shift, _)| *shift > 395.0).max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0;
        (result["outputs"].clone(), upper_peak, lab.site.truth("true.layers"))
    };
    let ((good, good_peak, one), (poor, poor_peak, many)) = std::thread::scope(|scope| {
        let poor = scope.spawn(|| grow(850, 40));
        (grow(725, 10), poor.join().unwrap())
    });
    let number = |outputs: &Value, name: &str| outputs[name].as_f64().unwrap();
    assert!(one < 1.5 && many > 3.5, "the films have {one} and {many} layers");
    assert!(
        good["layer_count"] == 1
            && number(&good, "confidence") > 0.95
            && (number(&good, "peak_distance") - 19.0).abs() < 0.7,
        "{good}"
    );
    assert!(number(&poor, "layer_count") >= 4.0 && number(&poor, "peak_distance") > 24.0, "{poor}");
    assert!(poor_peak > good_peak + 2.0, "the upper peak is at {good_peak} and {poor_peak}");
}

#[test]
fn hydrogen_waits_for_its_purge_and_for_a_person_after_a_restart() {
    let mut lab = Lab::start();
    let session = lab.holding(&[ARGON, HYDROGEN]);
    lab.site.signal_daemon(Signal::SIGTERM);
    assert!(lab.site.daemon_exit().success());
    assert_eq!((lab.site.truth("hydrogen_valve.open"), lab.site.truth("argon.setpoint")), (0.0, 200.0));

    lab.site.start_daemon();
    assert_eq!(until("a call for a person", || lab.site.session_waiting_for("operator"))["state"], "PAUSED");
    until("the purge to end", || (lab.site.json(&["status"])["guard"] == "watching").then_some(()));
    assert_eq!(lab.site.written("hydrogen_valve.open"), [0.0, 1.0, 0.0]);
    lab.site.ok(&["resume", &session]);
    lab.site.until_true("true.hydrogen_flow", |flow| flow > 9.0);

    let mut argon_since = f64::NAN;
    for line in lab.site.log().iter().filter(|line| line["keep_alive"].is_null()) {
        let time = line["t"].as_f64().unwrap();
        match (line["channel"].as_str().unwrap(), line["value"].as_f64().unwrap()) {
            ("argon.setpoint", 50.0) => argon_since = time,
            ("hydrogen_valve.open", 1.0) => {
                assert!((time - argon_since) * 120.0 >= 600.0, "hydrogen came without a full purge")
            }
            _ => {}
        }
    }
    lab.caller.abort(&session);
    lab.caller.result(&session, "ABORTED");
    assert_eq!((lab.site.truth("hydrogen_valve.open"), lab.site.truth("argon.setpoint")), (0.0, 200.0));
    lab.site.until_true("argon_valve.open", |open| open == 0.0);
}

#[test]
fn the_rig_stays_busy_while_it_cools_and_then_runs_the_next_task() {
    let lab = Lab::start();
    let first = lab.accepted(&steps(&[ARGON, heat(260.0)]));
    lab.caller.result(&first, "COMPLETED");
    assert_eq!(lab.site.truth("true.heater_power"), 0.0);
    let second = lab.accepted(&steps(&[("pump_down", "pressure", 1.0), ("read_pressure", "", 0.0)]));
    assert!(lab.site.truth("true.temperature") < 203.0);
    assert!(lab.caller.result(&second, "COMPLETED")["outputs"]["pressure"].as_f64().unwrap() <= 1.0);
    assert_eq!(
        (lab.site.written("argon.setpoint"), lab.site.written("pump.running")),
        (vec![0.0, 50.0, 0.0], vec![0.0, 1.0, 0.0])
    );
}

#[test]
fn a_resumed_task_does_not_inherit_the_cooling_gas() {
    let mut lab = Lab::start();
    lab.holding(&[heat(350.0)]);
    lab.site.kill_daemon();
    lab.site.ok(&["safe-state"]);
    assert_eq!(lab.site.truth("argon.setpoint"), 200.0);
    lab.site.start_daemon();
    lab.site.until_true("heater.contactor", |closed| closed == 1.0);
    assert_eq!([lab.site.truth("argon.setpoint"), lab.site.truth("argon_valve.open")], [0.0, 0.0]);
}

mod with_the_model {
    use super::*;

    #[test]
    fn a_worded_anneal_survives_sigkill_in_the_middle_of_its_hold() {
        const SPEED: f64 = 60.0;
        let model = the_model();
        let mut lab = Lab::start_on(Vhost::new(), SPEED as u32, |_| ());
        let session = lab.accepted(&serde_json::from_str(&lab.site.read("requests/anneal.json")).unwrap());
        drop(model);
        let held_s = |site: &Site| site.json(&["status"])["sessions"][0]["held_s"].as_f64().unwrap();
        let before_s = until("half of the hold", || Some(held_s(&lab.site)).filter(|held_s| *held_s > 900.0));
        lab.site.kill_daemon();
        lab.site.until_true("heater.contactor", |closed| closed == 0.0);
        lab.site.start_daemon();

        let after_s = held_s(&lab.site);
        assert!(
            after_s >= before_s - 5.0 * SPEED && after_s < 1800.0,
            "the hold went from {before_s} s to {after_s} s"
        );
        until("the hold to go on", || (held_s(&lab.site) > after_s).then_some(()));
        let (resumed_at, temperature) = (lab.site.truth("time"), lab.site.truth("true.temperature"));
        assert!((temperature - 600.0).abs() < 10.0, "the hold counted at {temperature} °C");
        lab.site.until_true("heater.contactor", |closed| closed == 0.0);
        let rest_s = lab.site.truth("time") - resumed_at;
        assert!((after_s + rest_s - 1800.0).abs() < 300.0, "{after_s} s were held before, and {rest_s} s after");

        let result = lab.caller.result(&session, "COMPLETED");
        assert_eq!(result["execution_summary"]["interruptions"].as_array().unwrap().len(), 1);
        let changes: Vec<_> = lab
            .caller
            .stream(&session)
            .iter()
            .filter_map(|it| {
                Some(it["payload"]["data"]["to_state"].as_str().zip(it["payload"]["data"]["reason"].as_str())?)
                    .map(|(to, why)| format!("{to}: {why}"))
            })
            .collect();
        assert_eq!(changes, ["PAUSED: interrupted", "RUNNING: recovered_from_checkpoint", "COMPLETED: completed"]);
        assert_eq!(lab.site.written("furnace.setpoint"), [0.0, 600.0, 0.0, 600.0, 0.0]);
        assert_eq!(lab.site.written("heater.contactor"), [0.0, 1.0, 0.0, 1.0, 0.0]);
        assert_eq!(lab.site.truth("argon.setpoint"), 50.0, "the sample cools under its argon");
        assert_eq!(lab.site.written("hydrogen_valve.open"), [0.0]);
    }

    #[test]
    fn the_demo_runs_over_a_broker_from_any_folder() {
        let _model = the_model();
        let (vhost, elsewhere) = (Vhost::new(), tempfile::tempdir().unwrap());
        let output = labharness()
            .args(["demo", "--json", "--broker", &vhost.url("alpha")])
            .current_dir(elsewhere.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let completed: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            (&completed["outputs"]["layer_count"], &completed["outputs"]["simulated"]),
            (&json!(1), &json!(true))
        );
    }
}
