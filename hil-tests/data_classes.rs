//! T2 to T4, the audit log, and keeping secrets out of logs.

use serde_json::{Value, json};

use crate::lab::broker::{PASSWORD, Vhost};
use crate::lab::*;

pub fn classified(class: &str) -> Value {
    let mut task =
        steps(&[("flow_argon", "flow", 47.25), ("wait", "duration", 300.0), ("take_spectrum", "", 0.0), READ]);
    (task["intent"], task["constraints"]) = (json!("project nightjar"), json!({"data_classification": class}));
    task
}

pub fn audit(site: &Site) -> Vec<Value> {
    site.ok(&["audit", "show", "--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn t3_is_refused_without_tls_and_t2_is_stored_plainly_and_audited() {
    let lab = Lab::start();
    assert_eq!(lab.answer(&classified("T3"))["payload"]["reason_code"], "data_classification_unsupported");
    assert!(!lab.site.state_holds("nightjar"));
    let session = lab.accepted(&classified("T2"));
    lab.caller.result(&session, "COMPLETED");
    assert!(["nightjar", "\"value\":47.25", "x (cm⁻¹)"].iter().all(|text| lab.site.state_holds(text)));
    lab.site.ok(&["artifact", &session, "samples.csv"]);

    let hot = lab.holding(&[heat(60.0)]);
    lab.site.ok(&["estop"]);
    let token = lab.caller.result(&hot, "FAILED")["session_token"].as_str().unwrap().to_owned();
    lab.site.ok(&["reset"]);
    let entries = until("the reset's entry", || {
        Some(audit(&lab.site)).filter(|entries| entries.iter().any(|entry| entry["event"] == "reset"))
    });
    let operator = nix::unistd::User::from_uid(nix::unistd::Uid::effective()).unwrap().unwrap().name;
    for (event, by) in [
        ("submitted", "broker user alpha"),
        ("artifact_read", &operator),
        ("approved", &operator),
        ("write", "alpha"),
        ("trip", "guard"),
        ("write", "guard"),
        ("reset", &operator),
    ] {
        assert!(entries.iter().any(|entry| entry["event"] == event && entry["by"] == by), "no {event} by {by}");
    }
    for log in ["run.log", "state/audit.jsonl", "labharness.toml"] {
        assert!([&token, PASSWORD].iter().all(|secret| !lab.site.read(log).contains(secret)), "{log}");
    }
    lab.site.ok(&["audit", "verify"]);
    lab.site.edit("state/audit.jsonl", "47.25", "74.25");
    assert!(lab.site.fails(&["audit", "verify"]).contains("has been changed"));
}

#[test]
fn t3_is_encrypted_at_rest_and_survives_a_restart() {
    let mut lab = Lab::over_tls();
    let session = lab.accepted(&classified("T3"));
    lab.caller.wait_for(&session, |message| message["payload"]["data"]["stage"] == "wait");
    lab.site.kill_daemon();
    lab.site.start_daemon();
    let token = lab.caller.result(&session, "COMPLETED")["session_token"].as_str().unwrap().to_owned();
    lab.site.ok(&["estop"]);
    let trip = until("the trip's record", || {
        lab.site.command(&["safety", "trip", "--json"]).output().ok().filter(|output| output.status.success())
    });
    assert!(String::from_utf8(trip.stdout).unwrap().contains(",47.25]"));
    for text in ["nightjar", ",47.25]", "\"value\":47.25", "\"flow\":47.25", "x (cm⁻¹)", "elapsed (s)", &token] {
        assert!(!lab.site.state_holds(text) && !lab.site.read("run.log").contains(text), "{text}");
    }
    assert!(lab.site.ok(&["artifact", &session, "spectrum-1.csv"]).contains("x (cm⁻¹)"));
    assert!(audit(&lab.site).iter().any(|entry| entry["details"]["steps"][0]["args"]["flow"] == 47.25));
}

#[test]
fn t4_data_waits_for_an_operator() {
    let lab = Lab::over_tls();
    let session = lab.accepted(&classified("T4"));
    lab.caller.wait_for(&session, |message| message["payload"]["data"]["to_state"] == "PAUSED");
    let sent = json!(lab.caller.stream(&session)).to_string();
    assert!(["47.25 sccm", "\"temperature\":", ".csv"].iter().all(|data| !sent.contains(data)), "{sent}");
    assert_eq!(lab.site.truth("argon.setpoint"), 0.0, "the rig doesn't wait for the release");
    lab.site.ok(&["approve", &session]);
    assert!(lab.caller.result(&session, "COMPLETED")["outputs"]["temperature"].is_number());
}

#[test]
fn a_broker_from_an_unknown_authority_is_not_trusted() {
    let vhost = Vhost::new();
    let url =
        vhost.url("box").replace("amqp:", "amqps:").replace(&vhost.port().to_string(), &vhost.tls_port().to_string());
    let mut site = Site::simulated(1, &["--broker", &url]);
    site.start_simulators();
    site.start_daemon();
    let status = until("a verdict", || {
        Some(site.json(&["status"])["broker"].to_string()).filter(|status| !status.contains("connecting"))
    });
    assert!(status.contains("down") && status.contains("certificate"), "{status}");
}
