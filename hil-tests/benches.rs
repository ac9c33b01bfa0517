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

#[test]
fn a_spill_a_stall_or_a_power_cut_ends_a_dose_and_its_task() {
    for fault in ["spill", "pump_stall", "pump_power_blip"] {
        let lab = Lab::of("wet-bench");
        let session = dosing(&lab);
        lab.site.fault(fault, true);
        let result = lab.caller.result(&session, "FAILED");
        assert!(lab.site.truth("pump.running") == 0.0 && lab.site.truth("true.dispensed") < 4.0, "{fault}: {result}");
        assert_eq!(lab.site.doses(), [5.0]);
    }
}

#[test]
fn a_runaway_plate_is_cut_off_and_stirring_goes_on() {
    let lab = Lab::of("wet-bench");
    let steps = json!([
        step("stir", json!({"speed": 300})),
        step("heat_plate", json!({"temperature": 200})),
        step("wait", json!({"duration": 36_000}))
    ]);
    let session = lab.accepted(&task("bench-process", steps));
    lab.site.until_true("plate.temperature", |temperature| temperature > 190.0);
    lab.site.fault("plate_relay_shorted", true);
    lab.site.until_true("heater.contactor", |closed| closed == 0.0);
    assert!(lab.site.truth("stirrer.speed") > 250.0);
    lab.assert_tripped(&session, "plate_too_hot");
}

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

#[test]
fn opening_the_lid_disconnects_the_sample_even_if_the_supply_sticks() {
    let lab = Lab::of("iv-bench");
    let session = lab.accepted(&task(
        "electrical-test",
        json!([step("set_voltage", json!({"voltage": 5})), step("wait", json!({"duration": 36_000}))]),
    ));
    lab.site.until_true("supply.current", |amperes| amperes > 0.03);
    lab.site.fault("supply_output_stuck", true);
    lab.site.fault("lid_open", true);
    lab.site.until_true("sample.connected", |connected| connected == 0.0);
    lab.assert_tripped(&session, "lid_closed");
}

#[test]
fn a_setting_that_someone_else_changes_ends_the_task() {
    let lab = Lab::start();
    let session = lab.holding(&[ARGON]);
    lab.site.ok(&["sim", "set", "argon.setpoint", "20"]);
    let result = lab.caller.result(&session, "FAILED");
    assert!(result["error_message"].as_str().unwrap().contains("argon.setpoint no longer holds"), "{result}");
    lab.site.ok(&["sim", "set", "argon.setpoint", "auto"]);

    let session = lab.holding(&[heat(60.0)]);
    lab.site.ok(&["sim", "set", "furnace.setpoint", "900"]);
    lab.site.until_safe();
    lab.assert_tripped(&session, "lost.furnace.setpoint");
}
