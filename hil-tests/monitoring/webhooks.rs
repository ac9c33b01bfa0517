//! What webhooks receive, and what happens when they don't answer.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use super::hook::{Hook, SECRET};
use super::mosquitto::Mosquitto;
use super::*;
use crate::lab::heat;

#[test]
fn a_webhook_gets_repeats_until_the_alarm_is_acknowledged_and_one_notice_when_it_clears() {
    let hook = Hook::start();
    let site = monitored(&hook.setting());
    site.ok(&["estop"]);
    let id = hook.until("raised", "trip")["alarm"]["id"].to_string();
    until("two repeats", || (hook.events("trip").len() >= 3).then_some(()));
    assert!(site.ok(&["status"]).contains(&format!("ALARM {id} since")));

    site.ok(&["acknowledge", &id]);
    assert_eq!(hook.until("acknowledged", "trip")["alarm"]["acknowledged_by"], operator());
    assert!(site.ok(&["status"]).contains(&format!("acknowledged by {}", operator())));
    // Another alarm's repeats show that the first has had time to repeat.
    assert!(site.ok(&["alarm-test"]).contains("webhook chat  delivered"));
    until("the test's repeats", || (hook.events("test").len() >= 3).then_some(()));
    site.ok(&["reset"]);
    hook.until("cleared", "trip");
    site.ok(&["acknowledge"]);
    hook.until("cleared", "test");
    let events = hook.events("trip");
    let repeats = vec!["repeated"; events.len() - 3];
    assert_eq!(events, [&["raised"], &repeats[..], &["acknowledged", "cleared"]].concat());
}

#[test]
fn a_secret_url_over_tls_is_used_and_never_shown() {
    let folder = tempfile::tempdir().unwrap();
    let hook = Hook::over_tls(folder.path());
    let site = configured(&format!(
        "webhooks.trusting = {{ url_file = 'hook.url', ca_file = {:?} }}\nwebhooks.wary.url_file = 'hook.url'",
        folder.path().join("server.pem")
    ));
    fs::write(site.path("hook.url"), SECRET).unwrap();
    let complaint = site.fails(&["check"]);
    assert!(complaint.contains("URL isn't valid") && !complaint.contains(SECRET), "{complaint}");
    fs::write(site.path("hook.url"), format!("{}\r\n", hook.url)).unwrap();

    let site = start(site);
    let output = site.command(&["alarm-test", "--json"]).output().unwrap();
    let outlets = serde_json::from_slice::<Value>(&output.stdout).unwrap()["outlets"].take();
    assert_eq!((output.status.code(), outlets.get("webhook trusting")), (Some(1), Some(&Value::Null)));
    assert!(outlets["webhook wary"].as_str().unwrap().starts_with("TLS failed"), "{outlets}");
    hook.until("raised", "test");
    until("the log's line", || site.read("run.log").contains("webhook wary isn't working").then_some(()));
    assert!(!site.read("run.log").contains(SECRET) && !site.state_holds(SECRET));
}

#[test]
fn a_passing_failure_is_retried_and_a_redirect_is_neither_retried_nor_followed() {
    let (hook, elsewhere, site) = (Hook::start(), Hook::start(), configured(""));
    site.edit("labharness.toml", "repeat_every = '1 s'", &format!("lost_after = '0 s'\n{}", hook.setting()));
    let site = start(site);
    hook.will_reply("503 Busy");
    site.ok(&["estop"]);
    hook.until("cleared", "monitoring");
    assert_eq!(hook.events("trip"), ["raised", "raised"]);

    hook.will_reply(&format!("302 Found\r\nLocation: {}", elsewhere.url));
    let output = site.command(&["alarm-test"]).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("HTTP 302; redirects aren't followed"));
    site.ok(&["acknowledge"]);
    hook.until("cleared", "test");
    assert_eq!(hook.events("test"), ["raised", "acknowledged", "cleared"]);
    assert_eq!(json!(elsewhere.posts()), json!([]));
}

#[test]
fn a_hung_webhook_and_a_frozen_mosquitto_hold_up_no_trip_no_estop_and_no_other_webhook() {
    let (hung, hook, broker) = (TcpListener::bind("127.0.0.1:0").unwrap(), Hook::start(), Mosquitto::start());
    let url = format!("http://{}/", hung.local_addr().unwrap());
    let mut site = monitored(&format!("webhooks.hung.url = '{url}'\n{}\n{}", hook.setting(), broker.setting()));
    broker.subscribe().until("status", |it| it["state"] == "online");
    broker.signal(Signal::SIGSTOP);
    // The request for approval is the letter that both hang on.
    let _first = holding(&site, &[heat(60.0)]);
    let _unanswered = hung.accept().unwrap();

    site.ok(&["sim", "set", "tube.temperature", "1100"]);
    site.until_safe();
    assert!(hook.until("raised", "trip")["text"].as_str().unwrap().contains("tube_too_hot"));
    site.ok(&["sim", "set", "tube.temperature", "auto"]);
    until("the latch to clear", || (site.say_yes() && site.latched().is_empty()).then_some(()));

    let _second = holding(&site, &[heat(60.0)]);
    assert_eq!(site.truth("heater.contactor"), 1.0);
    site.ok(&["estop"]);
    assert_eq!([site.truth("heater.contactor"), site.truth("furnace.setpoint")], [0.0, 0.0]);
    let is_told = |words: &str| hook.posts().iter().any(|post| post["text"].as_str().unwrap().contains(words));
    for words in ["tripped on estop", "webhook hung isn't working: no answer in 10 s", "MQTT isn't working"] {
        until(words, || is_told(words).then_some(()));
    }
    site.stop_daemon();
}

#[test]
fn a_trip_gets_out_while_the_store_hangs_and_so_does_the_daemons_end() {
    let (hook, broker) = (Hook::start(), Mosquitto::start());
    let mut site = monitored(&format!("{}\n{}", hook.setting(), broker.setting()));
    let (session, _caller) = holding(&site, &[heat(60.0)]);
    // Writing to a full pipe blocks as a hung disk does.
    let (pipe, samples) = (site.path("state/pipe"), site.path(&format!("state/sessions/{session}/samples.csv")));
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut full = fs::File::options().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(&pipe).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    until("the first sample", || samples.exists().then_some(()));
    fs::rename(pipe, samples).unwrap();

    let id = hook.until("raised", "store")["alarm"]["id"].to_string();
    site.ok(&["sim", "set", "gas_detector.level", "30"]);
    hook.until("raised", "trip");
    assert!(site.ok(&["acknowledge", &id]).contains("the audit log doesn't have that yet"));
    assert_eq!(site.daemon_exit().code(), Some(1));
    assert_eq!(hook.posts().last().unwrap()["event"], "failed");
    assert_eq!(broker.subscribe().until("status", |_| true), json!({"state": "offline", "reason": "failed"}));
}
