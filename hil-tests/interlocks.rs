//! Faults at the bench.

use serde_json::{Value, json};

use crate::lab::broker::Vhost;
use crate::lab::*;

/// Injects a fault under a hot furnace, and gives the lab once the heat is off.
fn while_hot(fault: &str, cause: &str) -> Lab {
    let lab = Lab::start();
    let session = lab.holding(&[ARGON, heat(300.0)]);
    lab.site.fault(fault, true);
    lab.site.until_safe();
    assert!(lab.site.truth("true.temperature") < 600.0);
    lab.assert_tripped(&session, cause);
    lab
}

fn under_hydrogen() -> (Lab, String) {
    let lab = Lab::start();
    let session = lab.holding(&[ARGON, heat(100.0), HYDROGEN]);
    assert!(lab.site.truth("true.hydrogen_flow") > 8.0);
    (lab, session)
}

/// A write that feeds a hazard, keep-alives included.
fn is_hazardous(line: &Value) -> bool {
    let channels = ["furnace.setpoint", "heater.contactor", "hydrogen.setpoint", "hydrogen_valve.open", "pump.running"];
    channels.iter().any(|channel| line["channel"] == *channel)
        && line["value"].as_f64().is_some_and(|value| value != 0.0)
}

#[test]
fn an_open_thermocouple_cuts_the_heat_and_cools_under_argon() {
    let lab = while_hot("thermocouple_open", "furnace_too_hot");
    assert_eq!(lab.site.truth("furnace.setpoint"), 0.0);
    lab.site.until_true("true.argon_flow", |flow| flow > 150.0);
    assert!(lab.site.fails(&["reset"]).contains("sensor break"));
}

#[test]
fn a_thermocouple_that_slips_out_of_the_tube_cuts_the_heat() {
    while_hot("thermocouple_slipped", "thermocouples_disagree");
}

#[test]
fn a_frozen_thermocouple_cuts_the_heat() {
    let lab = Lab::start();
    let session = lab.accepted(&steps(&[heat(900.0)]));
    lab.site.until_true("true.temperature", |temperature| temperature > 100.0);
    lab.site.fault("thermocouple_frozen", true);
    lab.site.until_safe();
    assert!(lab.site.truth("true.temperature") < 500.0);
    lab.assert_tripped(&session, "thermocouples_disagree");
}

#[test]
fn a_shorted_heater_relay_is_cut_by_the_contactor() {
    while_hot("heater_relay_shorted", "heats_unbidden");
}

#[test]
fn a_heater_without_effect_is_switched_off() {
    while_hot("heater_open", "heater_has_no_effect");
}

#[test]
fn over_temperature_latches_across_a_restart_until_it_clears_and_is_reset() {
    let mut lab = Lab::start();
    let session = lab.holding(&[heat(100.0)]);
    lab.site.ok(&["sim", "set", "furnace.temperature", "1100"]);
    lab.site.until_safe();
    lab.assert_tripped(&session, "furnace_too_hot");
    let record = lab.site.json(&["safety", "trip"]);
    let (cause, before) = (&record["first_cause"], record["readings"]["furnace.temperature"].as_array().unwrap());
    assert!(
        cause["reading"] == 1100.0 && cause["age_ms"].is_u64() && cause["limit"].as_str().unwrap().contains("1050 °C"),
        "{cause}"
    );
    assert!(before[0][1].as_f64().unwrap() < 30.0 && before[before.len() - 1][1] == 1100.0);

    lab.site.ok(&["sim", "set", "furnace.temperature", "1020"]);
    lab.site.kill_daemon();
    lab.site.start_daemon();
    assert!(lab.site.fails(&["reset"]).contains("hasn't cleared"));
    assert_eq!(lab.answer(&steps(&[heat(100.0)]))["payload"]["reason_code"], "resource_unavailable");
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");

    lab.site.ok(&["sim", "set", "furnace.temperature", "auto"]);
    lab.site.ok(&["reset"]);
    lab.caller.result(&lab.accepted(&steps(&[ARGON])), "COMPLETED");
    assert_eq!(lab.site.written("heater.contactor"), [0.0, 1.0, 0.0], "a reset starts nothing");
}

#[test]
fn a_gas_alarm_latches_an_idle_rig() {
    let lab = Lab::start();
    let quiet = lab.site.log().len();
    lab.site.ok(&["sim", "set", "gas_detector.level", "25"]);
    until("a safe command", || {
        lab.site.log()[quiet..].iter().any(|line| line["channel"] == "hydrogen_valve.open").then_some(())
    });
    assert_eq!(lab.site.latched(), ["gas_at_furnace"]);
    assert_eq!(lab.answer(&steps(&[ARGON, HYDROGEN]))["payload"]["reason_code"], "resource_unavailable");
    assert!(!lab.site.log().iter().any(is_hazardous));
}

#[test]
fn a_gas_leak_shuts_the_hydrogen_then_the_heat_and_then_purges() {
    let (lab, session) = under_hydrogen();
    let before = lab.site.log().len();
    lab.site.fault("gas_leak", true);
    lab.site.until_true("true.argon_flow", |flow| flow > 150.0);
    lab.site.until_safe();
    let log = lab.site.log();
    let first = |channel: &str, value: f64| {
        log[before..].iter().position(|line| line["channel"] == channel && line["value"] == value).unwrap()
    };
    assert!(
        [first("hydrogen_valve.open", 0.0), first("heater.contactor", 0.0), first("argon.setpoint", 200.0)].is_sorted()
    );
    assert_eq!(lab.caller.result(&session, "FAILED")["error_code"], "safety_violation");
    lab.site.until_true("true.argon_flow", |flow| flow < 1.0);
    assert!(lab.site.latched().iter().all(|name| name.starts_with("gas_")) && lab.site.latched().len() == 3);
}

#[test]
fn a_broken_detector_loop_inhibits_an_idle_rig_and_trips_a_live_one() {
    let lab = Lab::start();
    let is_unavailable = || lab.site.json(&["status"])["unavailable"]["hydrogen"].is_string();
    lab.site.fault("detector_loop_broken", true);
    until("the inhibit", || is_unavailable().then_some(()));
    assert!(
        lab.answer(&steps(&[ARGON, HYDROGEN]))["payload"]["reason_message"]
            .as_str()
            .unwrap()
            .contains("broken or shorted loop")
    );
    assert!(lab.site.latched().is_empty() && lab.site.written("hydrogen_valve.open") == [0.0]);

    lab.site.fault("detector_loop_broken", false);
    until("the inhibit to end", || (!is_unavailable()).then_some(()));
    let session = lab.holding(&[ARGON, HYDROGEN]);
    lab.site.fault("detector_loop_broken", true);
    lab.site.until_safe();
    lab.assert_tripped(&session, "gas_at_furnace");
}

#[test]
fn losing_argon_or_exhaust_shuts_the_hydrogen() {
    for fault in ["argon_empty", "exhaust_stopped"] {
        let (lab, session) = under_hydrogen();
        lab.site.fault(fault, true);
        lab.site.until_safe();
        lab.assert_tripped(&session, "purged_for_hydrogen");
        assert_eq!(lab.site.command(&["reset"]).output().unwrap().status.success(), fault == "argon_empty");
    }
}

#[test]
fn a_valve_that_sticks_open_is_backed_up_by_the_flow_controller() {
    let (lab, session) = under_hydrogen();
    lab.site.fault("hydrogen_valve_stuck", true);
    lab.site.fault("estop_pressed", true);
    lab.site.until_safe();
    lab.assert_tripped(&session, "estop_button");
    assert_eq!(lab.site.truth("hydrogen.held_closed"), 0.0, "the first means was enough");
}

#[test]
fn a_safe_step_that_fails_escalates_latches_and_holds_up_no_other() {
    let (lab, session) = under_hydrogen();
    lab.site.fault("hydrogen_valve_stuck", true);
    lab.site.fault("hydrogen_setpoint_ignored", true);
    lab.caller.abort(&session);
    lab.site.until_safe();
    let log = lab.site.log();
    let last_on = log.iter().rposition(|line| line["channel"] == "heater.contactor" && line["value"] == 1).unwrap();
    let after = |channel: &str, value: u32| {
        log[last_on..].iter().position(|line| line["channel"] == channel && line["value"] == value).unwrap()
    };
    assert!(after("heater.contactor", 0) < after("hydrogen.held_closed", 1));
    lab.caller.result(&session, "ABORTED");
    assert_eq!(lab.site.latched(), ["hydrogen_valve_leaks", "safe_step.hydrogen_off"]);
}

#[test]
fn a_welded_contactor_latches_and_the_controller_cuts_the_heat() {
    let lab = Lab::start();
    let session = lab.holding(&[heat(100.0)]);
    lab.site.fault("contactor_welded", true);
    lab.caller.abort(&session);
    lab.caller.result(&session, "ABORTED");
    assert_eq!([lab.site.truth("heater.energised"), lab.site.truth("true.heater_power")], [1.0, 0.0]);
    assert_eq!(lab.site.latched()[0], "contactor_welded");
    lab.site.fails(&["reset"]);
}

#[test]
fn overpressure_stops_the_argon_too() {
    let lab = Lab::start();
    let session = lab.holding(&[ARGON, heat(250.0)]);
    lab.site.fault("overpressure", true);
    lab.site.until_safe();
    lab.assert_tripped(&session, "overpressure");
    assert_eq!(lab.site.written("argon.setpoint"), [0.0, 50.0, 0.0]);
}

#[test]
fn a_cable_pulled_on_any_guarded_bus_makes_the_rig_safe() {
    let lab = Lab::start();
    for bus in ["furnace", "gas", "gauge", "relays", "analog"] {
        let session = lab.holding(&[ARGON, heat(100.0), HYDROGEN]);
        lab.site.fault(&format!("unplug.{bus}"), true);
        lab.site.until_safe();
        assert_eq!(lab.caller.result(&session, "FAILED")["error_code"], "safety_violation", "{bus}");
        let unplugged = lab.site.log().len();
        lab.site.fault(&format!("unplug.{bus}"), false);
        for setpoint in ["furnace.setpoint", "hydrogen.setpoint"] {
            lab.site.until_true(setpoint, |value| value == 0.0);
        }
        assert!(!lab.site.latched().is_empty());
        until("a reset", || lab.site.command(&["reset"]).output().unwrap().status.success().then_some(()));
        assert!(!lab.site.log()[unplugged..].iter().any(is_hazardous), "{bus}");
        if bus == "gauge" {
            // With the pressure unknown no argon was let in, so the hydrogen is still in the tube.
            assert!(
                lab.answer(&steps(&[heat(100.0)]))["payload"]["reason_message"]
                    .as_str()
                    .unwrap()
                    .contains("purged of hydrogen")
            );
            lab.caller.result(&lab.accepted(&steps(&[ARGON])), "COMPLETED");
            assert_eq!(lab.site.truth("argon.setpoint"), 200.0);
        }
    }
}

#[test]
fn a_cable_pulled_on_the_spectrometer_fails_the_task_without_a_trip() {
    let lab = Lab::start();
    lab.site.fault("unplug.spectrometer", true);
    let result = lab.caller.result(&lab.accepted(&steps(&[heat(60.0), ("take_spectrum", "", 0.0)])), "FAILED");
    assert!(
        result["error_code"] == "execution_error" && result["error_message"].as_str().unwrap().contains("cable"),
        "{result}"
    );
    assert!(lab.site.truth("heater.contactor") == 0.0 && lab.site.latched().is_empty());
}

#[test]
fn an_output_that_drops_out_is_never_fed_again() {
    let lab = Lab::start();
    let session = lab.holding(&[ARGON, heat(300.0)]);
    // A drop between a keep-alive's look and its write can't be seen, so this one comes just after a write.
    let feeds = || lab.site.log().iter().filter(|line| line["channel"] == "heater.contactor").count();
    let before = feeds();
    until("a keep-alive", || (feeds() > before).then_some(()));
    lab.site.fault("relays_power_blip", true);
    lab.site.until_safe();
    assert!(lab.site.truth("true.temperature") < 600.0);
    lab.assert_tripped(&session, "watchdog.heater.contactor");
    assert_eq!(lab.site.written("heater.contactor"), [0.0, 1.0, 0.0]);
}

/// Replies are lost, so writes and keep-alives are being retried when the alarm comes.
#[test]
fn a_trip_overtakes_retries_and_keep_alives() {
    let lab = Lab::start_on(Vhost::new(), 20, |_| ());
    for (round, (bus, channel)) in
        [("furnace", "furnace.setpoint"), ("relays", "heater.contactor")].into_iter().cycle().take(8).enumerate()
    {
        let start = lab.site.log().len();
        lab.site.sim(json!({"op": "fault", "name": format!("drop_replies.{bus}"), "on": true, "value": 0.15}));
        let session = lab.accepted(&steps(&[heat(150.0), LONG_HOLD]));
        let writes = if bus == "relays" { 1 + round / 2 } else { 1 };
        until("the write, or a keep-alive", || {
            let has_closed = lab.caller.stream(&session).iter().any(|message| message["type"] == "task_failed");
            (has_closed
                || lab.site.log()[start..]
                    .iter()
                    .filter(|line| line["channel"] == channel && is_hazardous(line))
                    .count()
                    >= writes)
                .then_some(())
        });
        lab.site.fault(&format!("drop_replies.{bus}"), true);
        lab.site.sim(json!({"op": "set", "channel": "gas_detector.level", "value": 30}));
        // The lost replies may have failed the task, or tripped the rig, already.
        until("the alarm's trip", || lab.site.latched().contains(&"gas_at_furnace".into()).then_some(()));
        lab.caller.result(&session, "FAILED");
        lab.site.fault(&format!("drop_replies.{bus}"), false);
        lab.site.sim(json!({"op": "set", "channel": "gas_detector.level", "value": "auto"}));
        until("a reset", || lab.site.command(&["reset"]).output().unwrap().status.success().then_some(()));

        let log = lab.site.log();
        let first_safe =
            log[start..].iter().find(|line| line["channel"] == "hydrogen.setpoint").unwrap()["t"].as_f64().unwrap();
        // A frame that had begun on another bus still takes its time to arrive.
        let late: Vec<_> =
            log.iter().filter(|line| is_hazardous(line) && line["t"].as_f64().unwrap() > first_safe + 0.05).collect();
        assert!(late.is_empty(), "round {round}: {late:?}");
        assert_eq!([lab.site.truth("heater.contactor"), lab.site.truth("furnace.setpoint")], [0.0, 0.0]);
        until("the rig to be free", || (lab.site.json(&["status"])["unavailable"] == json!({})).then_some(()));
    }
}

#[test]
fn a_stream_of_writes_does_not_starve_the_polls() {
    let lab = Lab::start();
    lab.caller.result(&lab.accepted(&steps(&[heat(24.0); 60])), "COMPLETED");
    assert!(lab.site.latched().is_empty());
}
