//! What a real Mosquitto receives.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::mosquitto::{Mosquitto, PASSWORD};
use super::*;

#[test]
fn mosquitto_receives_telemetry_an_alarm_its_repeat_and_the_last_will() {
    let broker = Mosquitto::start();
    let (staff, mut site) = (broker.subscribe(), monitored(&broker.setting()));
    site.ok(&["sim", "set", "gas_detector.level", "2.5"]);
    let level = |it: &Value| it["readings"]["gas_detector.level"].clone();
    let state = staff
        .until("labharness/box/telemetry", |it| level(it)["value"].as_f64().is_some_and(|it| (it - 2.5).abs() < 0.1));
    assert_eq!(
        (&level(&state)["stale"], &state["latched"], &state["sessions"]),
        (&json!(false), &json!([]), &json!([]))
    );

    site.ok(&["sim", "set", "gas_detector.level", "30"]);
    let raised = staff.until("labharness/box/alarm", |it| it["event"] == "raised");
    assert!(raised["text"].as_str().unwrap().contains("tripped on gas_at_furnace (gas_detector.level)"), "{raised}");
    staff.until("alarm", |it| it["event"] == "repeated" && it["alarm"]["id"] == raised["alarm"]["id"]);
    staff.until("telemetry", |it| it["latched"][0] == "gas_at_furnace" && it["alarms"][0]["kind"] == "trip");

    site.kill_daemon();
    let will = staff.until("labharness/box/status", |it| it["state"] == "offline");
    assert_eq!(staff.heard("status"), [json!({"state": "online"}), json!({"state": "offline", "reason": "lost"})]);
    assert_eq!(broker.subscribe().until("status", |_| true), will, "it is retained");
    let log = broker.log();
    assert!(log.contains("Received SUBSCRIBE from test-") && !log.contains("Received SUBSCRIBE from labharness"));
}

#[test]
fn a_login_over_tls_works_and_an_orderly_stop_is_not_a_death() {
    let broker = Mosquitto::start();
    let mut site = configured(&format!(
        "[monitoring.mqtt]\nbroker = '127.0.0.1:{}'\ntopic = 'lab/furnace'\nuser = 'box'\npassword_file = 'mqtt.password'\n\
         tls = true\nca_file = {:?}",
        broker.guarded_port,
        broker.folder.path().join("server.pem")
    ));
    assert!(site.fails(&["check"]).contains("can't read mqtt.password"));
    fs::write(site.path("mqtt.password"), "wrong\n").unwrap();
    site = start(site);
    until("the refusal", || site.read("run.log").contains("refused the login").then_some(()));
    site.stop_daemon();

    fs::write(site.path("mqtt.password"), format!("{PASSWORD}\n")).unwrap();
    let staff = broker.subscribe();
    site.start_daemon();
    assert_eq!(site.json(&["alarm-test"])["outlets"], json!({"MQTT": null}));
    site.stop_daemon();
    staff.until("lab/furnace/alarm", |it| it["event"] == "stopped");
    until("the goodbye", || broker.log().contains("Received DISCONNECT from labharness").then_some(()));
    let status = broker.subscribe().until("lab/furnace/status", |_| true);
    assert_eq!(status, json!({"state": "offline", "reason": "stopped"}));
    assert!(!site.read("run.log").contains(PASSWORD));

    site.edit("labharness.toml", "ca_file", "# ca_file");
    site.start_daemon();
    until("the certificate to be doubted", || site.read("run.log").contains("TLS failed").then_some(()));
}

#[test]
fn an_alarm_raised_while_mosquitto_is_down_arrives_once_it_is_back() {
    let mut broker = Mosquitto::start();
    let site = monitored(&format!("lost_after = '0 s'\n{}", broker.setting()));
    broker.subscribe().until("status", |it| it["state"] == "online");
    broker.kill();
    assert!(until_alarm(&site, "monitoring")["message"].as_str().unwrap().starts_with("MQTT isn't working"));
    site.ok(&["estop"]);
    until_alarm(&site, "trip");

    // So that the subscriber is back first.
    site.signal_daemon(Signal::SIGSTOP);
    broker.start_again();
    let staff = broker.subscribe();
    site.signal_daemon(Signal::SIGCONT);
    staff.until("status", |it| it["state"] == "online");
    staff.until("alarm", |it| it["event"] == "raised" && it["alarm"]["kind"] == "trip");
    staff.until("alarm", |it| it["event"] == "cleared" && it["alarm"]["kind"] == "monitoring");
}
