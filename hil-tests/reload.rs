//! Taking up an edited site, on purpose and after a crash.

use std::fs;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::lab::*;

fn lower_the_limit(site: &Site) {
    site.edit(PROFILE, "min = \"0 °C\", max = \"1000 °C\"", "min = \"0 °C\", max = \"900 °C\"");
}

fn until_idle(site: &Site) {
    let is_idle = |status: &serde_json::Value| status["sessions"] == json!([]) && status["guard"] == "watching";
    until("an idle rig", || Some(site.json(&["status"])).filter(is_idle));
}

#[test]
fn a_reload_refuses_a_faulty_site_and_keeps_the_latch() {
    let mut site = Site::simulated(120, &[]);
    site.start_simulators();
    site.start_daemon();
    site.ok(&["estop"]);
    until_idle(&site);

    site.edit("labharness.toml", "callee = \"labharness\"", "calee = \"renamed\"");
    assert!(site.fails(&["reload"]).contains("calee"));
    site.edit("labharness.toml", "calee", "callee");
    fs::rename(site.path("data.key"), site.path("moved.key")).unwrap();
    assert!(site.fails(&["reload"]).contains("can't use data.key"));
    fs::rename(site.path("moved.key"), site.path("data.key")).unwrap();
    assert!(site.fails(&["reload", "--restart"]).contains("nothing would start it again"));
    assert_eq!(site.json(&["status"])["callee"], "labharness");

    site.ok(&["reload"]);
    assert_eq!(site.json(&["status"])["callee"], "renamed");
    assert_eq!(site.latched(), ["estop"]);
    site.stop_daemon();
}

#[test]
fn a_reload_is_refused_until_the_task_has_ended_and_the_rig_has_cooled() {
    let lab = Lab::start();
    let session = lab.holding(&[ARGON, heat(250.0)]);
    lower_the_limit(&lab.site);
    assert!(lab.site.fails(&["reload"]).contains("a task is live"));

    lab.site.ok(&["sim", "set", "tube.temperature", "230"]);
    lab.site.ok(&["cancel", &session]);
    until("the task to end", || (lab.site.json(&["status"])["sessions"] == json!([])).then_some(()));
    assert!(lab.site.fails(&["reload"]).contains("cooling or purging"));
    lab.site.ok(&["sim", "set", "tube.temperature", "auto"]);
    until_idle(&lab.site);

    lab.site.ok(&["reload"]);
}

#[test]
fn a_task_sent_as_a_reload_begins_waits_for_the_new_limits() {
    let lab = Lab::start();
    until_idle(&lab.site);
    lower_the_limit(&lab.site);
    // The command would wait for the new daemon, where the socket answers as soon as the old one has agreed.
    let mut socket = UnixStream::connect(lab.site.path("state/control.sock")).unwrap();
    socket.write_all(b"\"reload\"\n").unwrap();
    assert!(io::read_to_string(socket).unwrap().contains("reloading"));
    let sent = lab.caller.submit(&steps(&[ARGON, heat(950.0)]));
    let answer = until("an answer", || lab.caller.answer_to(&sent));
    assert_eq!(answer["payload"]["reason_code"], "safety_violation", "{answer}");
}

#[test]
fn after_a_crash_a_task_that_the_edited_site_forbids_is_failed() {
    let mut lab = Lab::start();
    let session = lab.accepted(&steps(&[ARGON, LONG_HOLD, heat(950.0)]));
    lab.caller.wait_for(&session, |message| message["payload"]["data"]["stage"] == "wait");
    lower_the_limit(&lab.site);
    lab.site.kill_daemon();
    lab.site.start_daemon();
    assert!(lab.caller.result(&session, "FAILED").to_string().contains("no longer allows the same plan"));
}
