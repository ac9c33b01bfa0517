//! The wet bench and the electrical bench.

use serde_json::{Value, json};

use crate::lab::*;

fn task(capability: &str, steps: Value) -> Value {
    json!({"capability": capability, "intent": "as in the steps", "inputs": {"steps": steps}})
}

fn step(skill: &str, args: Value) -> Value {
    json!({"skill": skill, "args": args})
}

/// Starts a dose of 5 mL that takes 20 min, and returns once it is under way.
fn dosing(lab: &Lab) -> String {
    let session = lab.accepted(&task("bench-process", json!([step("dispense", json!({"volume": 5, "rate": 0.25}))])));
    lab.site.until_true("true.dispensed", |millilitres| millilitres > 0.2);
    session
}

#[test]
fn the_wet_bench_stirs_heats_doses_and_weighs() {
    let lab = Lab::of("wet-bench");
    let (dose, weigh) = (step("dispense", json!({"volume": "750 uL"})), step("weigh", json!({})));
    let steps = json!([
        step("set_bath", json!({"temperature": 30})),
        step("stir", json!({"speed": 400})),
        step("heat_plate", json!({"temperature": 80})),
        step("tare", json!({})),
        dose,
        weigh,
        dose,
        weigh,
        step("read_bath", json!({})),
    ]);
    let session = lab.accepted(&task("bench-process", steps));
    let result = lab.caller.result(&session, "COMPLETED");
    assert_eq!(
        [lab.site.truth("heater.contactor"), lab.site.truth("plate.heating"), lab.site.truth("stirrer.running")],
        [0.0, 0.0, 1.0]
    );
    assert_eq!(lab.site.doses(), [0.75, 0.75]);
    let output = |name: &str| result["outputs"][name].as_f64().unwrap();
    assert!((output("mass") - 1.497).abs() < 0.01 && (output("bath_temperature") - 30.0).abs() < 0.7, "{result}");
    let table = lab.site.ok(&["artifact", &session, "readings.csv"]);
    assert!(
        table.contains("mass (g)") && table.contains("bath_temperature (°C)") && table.lines().count() == 3,
        "{table}"
    );
    lab.site.until_true("stirrer.running", |running| running == 0.0);
    assert!(lab.site.truth("plate.temperature") < 52.0, "it stirs until the plate has cooled");
}

#[test]
fn a_dose_cut_short_by_a_crash_waits_for_a_person_and_is_never_sent_again() {
    let mut lab = Lab::of("wet-bench");
    let session = dosing(&lab);
    lab.site.kill_daemon();
    lab.site.start_daemon();
    let waiting = until("a call for a person", || lab.site.session_waiting_for("operator"));
    let told: f64 = waiting["activity"]
        .as_str()
        .unwrap()
        .split("cut short at ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(lab.site.truth("pump.running") == 0.0 && (told - 20.0 * lab.site.truth("true.dispensed")).abs() < 0.1);
    lab.site.ok(&["resume", &session]);
    lab.caller.result(&session, "COMPLETED");
    assert_eq!(lab.site.doses(), [5.0]);
}

#[test]
fn a_dose_that_ended_in_an_outage_is_settled_by_the_pump_unless_that_lost_power_too() {
    for has_lost_power in [false, true] {
        let mut lab = Lab::of("wet-bench");
        let session = dosing(&lab);
        lab.site.kill_daemon();
        lab.site.until_true("pump.running", |running| running == 0.0);
        has_lost_power.then(|| lab.site.fault("pump_power_blip", true));
        lab.site.start_daemon();
        if has_lost_power {
            let waiting = until("a call for a person", || lab.site.session_waiting_for("operator"));
            assert!(waiting["activity"].as_str().unwrap().contains("its instrument can't say"), "{waiting}");
            lab.site.ok(&["resume", &session]);
        }
        lab.caller.result(&session, "COMPLETED");
        assert_eq!(lab.site.doses(), [5.0]);
    }
}

mod with_the_model {
    use super::*;

    #[test]
    fn a_worded_sweep_gives_the_diodes_curve_as_a_table_and_a_plot() {
        let model = the_model();
        let lab = Lab::of("iv-bench");
        let session = lab.accepted(&serde_json::from_str(&lab.site.read("requests/sweep.json")).unwrap());
        drop(model);
        let result = lab.caller.result(&session, "COMPLETED");
        assert_eq!([lab.site.truth("supply.output"), lab.site.truth("sample.connected")], [0.0, 0.0]);
        let table = lab.site.ok(&["artifact", &session, "readings.csv"]);
        assert!(table.lines().next().unwrap().ends_with("\"voltage (V)\",\"current (A)\""), "{table}");
        let point = |line: &str| line.rsplit(',').take(2).map(|cell| cell.parse().unwrap()).collect::<Vec<f64>>();
        let points: Vec<_> = table.lines().skip(1).map(point).collect();
        // 2 V, less the diode's 0.69 V, across 100 Ω.
        assert!(
            points.len() == 21
                && points[3][0] < 2e-4
                && (points[20][0] - 0.0131).abs() < 0.001
                && (points[20][1] - 2.0).abs() < 0.01,
            "{table}"
        );
        assert!(result["artifacts"].as_array().unwrap().iter().any(|artifact| artifact["type"] == "image/svg+xml"));
        assert!(lab.site.ok(&["artifact", &session, "plot.svg"]).contains("current (A)"));
    }
}
