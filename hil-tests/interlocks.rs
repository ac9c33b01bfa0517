//! Faults at the bench, seen through the real broker. Those that a scenario can say are in `rigs/*/scenarios`.

use serde_json::{Value, json};

use crate::lab::broker::Vhost;
use crate::lab::*;

/// A write that feeds a hazard, keep-alives included.
fn is_hazardous(line: &Value) -> bool {
    let channels = ["furnace.setpoint", "heater.contactor", "hydrogen.setpoint", "hydrogen_valve.open", "pump.running"];
    channels.iter().any(|channel| line["channel"] == *channel)
        && line["value"].as_f64().is_some_and(|value| value != 0.0)
}

#[test]
fn over_temperature_latches_across_a_restart_until_it_clears_and_is_reset() {
    let mut lab = Lab::start();
    let session = lab.holding(&[heat(100.0)]);
    lab.site.ok(&["sim", "set", "furnace.temperature", "1100"]);
    lab.site.until_safe();
    lab.assert_tripped(&session, "furnace_too_hot");
    let record = lab.site.json(&["safety", "trip"]);
    let name = std::fs::read_dir(lab.site.path("state/trips")).unwrap().next().unwrap().unwrap().file_name();
    let mut by_path = lab.site.command(&["safety", "trip", &format!("trips/{}", name.display())]);
    assert!(output_of(by_path.current_dir(lab.site.path("state"))).contains("gas_detector.level"));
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
