//! Alarms and telemetry, as a real Mosquitto, our own webhook server and `promtool` see them. All is on loopback.

mod alarms;
mod hook;
mod metrics;
mod mosquitto;
mod mqtt;
mod webhooks;

use crate::lab::output_of;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::lab::{LONG_HOLD, Site, steps, until};
use crate::third_party::Program;

/// A running site. `tables` go on from within `[monitoring]`.
fn monitored(tables: &str) -> Site {
    start(configured(tables))
}

fn configured(tables: &str) -> Site {
    let site = Site::simulated(120, &["--callee", "box"]);
    site.configure(&format!("\n[monitoring]\nrepeat_every = '1 s'\n{tables}\n"));
    site
}

fn start(mut site: Site) -> Site {
    site.start_simulators();
    site.start_daemon();
    site
}

fn alarms(site: &Site) -> Vec<Value> {
    serde_json::from_value(site.json(&["status"])["alarms"].take()).unwrap()
}

#[track_caller]
fn until_alarm(site: &Site, kind: &str) -> Value {
    until(kind, || alarms(site).into_iter().find(|alarm| alarm["kind"] == kind))
}

#[track_caller]
fn until_quiet(site: &Site) {
    until("the alarms to clear", || alarms(site).is_empty().then_some(()));
}

/// Submits a task on the box. Gives its session's id once it waits for approval.
fn submit(site: &Site, task: &Value) -> (String, Program) {
    fs::write(site.path("task.json"), task.to_string()).unwrap();
    let mut command = site.command(&["try", site.path("task.json").to_str().unwrap()]);
    let caller = Program::start(command.stdout(Stdio::null()).stderr(Stdio::null()));
    let session = until("the task to wait", || site.session_waiting_for("approval"));
    (session["session_id"].as_str().unwrap().into(), caller)
}

/// Runs these steps and a long hold, and returns once the hold has begun.
fn holding(site: &Site, first: &[(&str, &str, f64)]) -> (String, Program) {
    let (session, caller) = submit(site, &steps(&[first, &[LONG_HOLD]].concat()));
    site.ok(&["approve", &session]);
    until_held(site, 1.0);
    (session, caller)
}

fn until_held(site: &Site, seconds: f64) {
    until("the hold", || site.json(&["status"])["sessions"][0]["held_s"].as_f64().filter(|held| *held >= seconds));
}

/// Writes `server.pem`, which is for 127.0.0.1 and is its own authority, and `server.key`.
fn certify(folder: &Path) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test \
                   -keyout server.key -out server.pem -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    output_of(Command::new("openssl").args(request.split(' ')).current_dir(folder));
}

fn operator() -> String {
    nix::unistd::User::from_uid(nix::unistd::Uid::effective()).unwrap().unwrap().name
}

#[test]
fn a_crash_and_a_faulty_webhook_each_raise_an_alarm_and_the_guard_still_starts() {
    let mut site = Site::simulated(120, &[]);
    let kinds = |site: &Site| -> Vec<Value> {
        site.json(&["status"])["alarms"].as_array().unwrap().iter().map(|alarm| alarm["kind"].clone()).collect()
    };
    site.start_simulators();
    for _ in 0..2 {
        site.start_daemon();
        assert!(!kinds(&site).contains(&"restart".into()));
        site.stop_daemon();
    }
    site.start_daemon();
    site.kill_daemon();
    site.configure("\n[monitoring]\nlost_after = '1 s'\nwebhooks.chat.url_file = 'missing.url'\n");
    assert!(site.fails(&["check"]).contains("missing.url"));
    site.start_daemon();
    until("both alarms", || {
        ["restart", "monitoring"].iter().all(|it| kinds(&site).contains(&(*it).into())).then_some(())
    });
}
