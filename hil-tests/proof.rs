//! Proof tests, and the lock on hazards that lack one.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::*;

/// Does at the simulated bench what the profile asks staff to do, or undoes it.
fn provoke(site: &Site, protection: &str, on: bool) {
    let force = |channel: &str, value: f64| {
        _ = site.sim(json!({"op": "set", "channel": channel, "value": if on { json!(value) } else { json!("auto") }}))
    };
    match protection {
        "furnace_too_hot" => force("furnace.temperature", 1060.0),
        "tube_too_hot" => force("tube.temperature", 1060.0),
        "thermocouples_disagree" => force("tube.temperature", 500.0),
        "heats_unbidden" => site.fault("heater_relay_shorted", on),
        "heater_has_no_effect" => site.fault("heater_open", on),
        "contactor_welded" => force("heater.energised", 1.0),
        "gas_at_furnace" => force("gas_detector.level", 50.0),
        "gas_in_cabinet" => force("cabinet_detector.level", 50.0),
        "gas_alarm" => force("gas_alarm.clear", 0.0),
        "hydrogen_valve_leaks" => force("hydrogen.flow", 10.0),
        "purged_for_hydrogen" => site.fault("argon_empty", on),
        "overpressure" => force("gauge.pressure", 1110.0),
        "estop_button" => site.fault("estop_pressed", on),
        other => assert!(
            other.starts_with("watchdog.") || ["hydrogen_run_time", "hydrogen_total"].contains(&other),
            "{other}"
        ),
    }
}

/// Plays a person at `safety prove`, and gives whether it succeeded and what it said.
fn prove(site: &Site, names: &[&str], act: impl Fn(&str, bool)) -> (bool, String) {
    let mut prover = site
        .command(&[&["safety", "prove"], names].concat())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut keyboard, mut said, mut protection) = (prover.stdin.take().unwrap(), String::new(), String::new());
    for line in BufReader::new(prover.stdout.take().unwrap()).lines().map(Result::unwrap) {
        said += &format!("{line}\n");
        match line.split_once(": ") {
            Some((count, name)) if count.starts_with(char::is_numeric) => protection = name.into(),
            Some(("Now", _)) => act(&protection, true),
            _ if line.starts_with("Remove the cause") => act(&protection, false),
            _ => {}
        }
        if line.ends_with("(yes/no)") {
            writeln!(keyboard, "yes").unwrap();
        }
    }
    (prover.wait().unwrap().success(), said)
}

fn requiring_proof(site: &mut Site) {
    site.edit("labharness.toml", "[simulation]", "[simulation]\nrequires_proof = true");
}

#[test]
fn hazards_stay_locked_until_proved_and_a_change_locks_them_again() {
    let mut lab = Lab::start_with(requiring_proof);
    let is_locked = |lab: &Lab| {
        lab.answer(&steps(&[heat(40.0)]))["payload"]["reason_message"]
            .as_str()
            .is_some_and(|why| why.contains("safety prove"))
    };
    let stop = |site: &mut Site| {
        site.signal_daemon(Signal::SIGTERM);
        site.daemon_exit();
    };
    assert!(is_locked(&lab) && lab.site.fails(&["safety", "prove"]).contains("stop it first"));
    lab.caller.result(&lab.accepted(&steps(&[ARGON])), "COMPLETED");
    stop(&mut lab.site);

    let (has_passed, said) = prove(&lab.site, &[], |protection, on| provoke(&lab.site, protection, on));
    assert!(has_passed && said.contains("17 of 17 protections"), "{said}");
    assert_eq!(lab.site.log().iter().filter(|line| line["watchdog"] == true).count(), 2);
    let causes = |site: &Site| site.json(&["safety", "report"])["causes"].as_array().unwrap().clone();
    let is_recorded = |cause: &Value| {
        cause["proof"]["by"].is_string()
            && cause["proof"]["at"].is_string()
            && cause["proof"]["response_ms"].as_u64() > Some(0)
    };
    assert!(causes(&lab.site).iter().all(is_recorded));
    let doctor = |site: &Site| String::from_utf8(site.command(&["doctor"]).output().unwrap().stdout).unwrap();
    assert!(doctor(&lab.site).contains("all 17 have a valid proof test"));
    lab.site.start_daemon();
    lab.caller.result(&lab.accepted(&steps(&[heat(200.0)])), "COMPLETED");
    stop(&mut lab.site);

    lab.site.edit(PROFILE, "tube.temperature above 1050", "tube.temperature above 1100");
    let void: Vec<_> = causes(&lab.site)
        .into_iter()
        .filter(|cause| cause["proof_is_void"] == true)
        .map(|cause| cause["name"].clone())
        .collect();
    assert_eq!(void, ["tube_too_hot"]);
    assert!(doctor(&lab.site).contains("with the daemon stopped: tube_too_hot\n"));
    lab.site.start_daemon();
    assert!(is_locked(&lab));
    lab.site.ok(&["audit", "verify"]);
}

#[test]
fn a_blinded_sensor_or_another_protection_proves_nothing() {
    let mut site = Site::simulated(120, &[]);
    requiring_proof(&mut site);
    site.start_simulators();
    for (fault, verdict) in [("detector_loop_broken", "for want of a reading"), ("estop_pressed", "another did")] {
        let (has_passed, said) = prove(&site, &["gas_at_furnace"], |_, on| site.fault(fault, on));
        assert!(!has_passed && said.contains(verdict), "{said}");
    }
    assert!(
        site.json(&["safety", "report"])["causes"].as_array().unwrap().iter().all(|cause| cause["proof"].is_null())
    );
    assert_eq!(site.truth("heater.contactor"), 0.0);
}

#[test]
fn an_estop_reaches_a_proof_test() {
    let mut site = Site::simulated(120, &[]);
    site.start_simulators();
    let (has_passed, said) = prove(&site, &["tube_too_hot"], |_, on| {
        assert!(!on || site.ok(&["estop"]) == "the rig is stopped and latched\n");
    });
    assert!(!has_passed && said.contains("another did: estop"), "{said}");
}
