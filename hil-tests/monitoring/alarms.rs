//! What raises an alarm, and what doesn't.

use std::net::TcpListener;

use serde_json::json;

use super::hook::Hook;
use super::*;
use crate::lab::{ARGON, HYDROGEN, heat};

#[test]
fn a_site_without_monitoring_has_alarms_that_outlast_a_restart_and_a_reset_and_are_audited() {
    let mut site = start(Site::simulated(120, &[]));
    assert_eq!(json!(alarms(&site)), json!([]));
    site.ok(&["estop"]);
    let before = until_alarm(&site, "trip");
    site.kill_daemon();
    site.start_daemon();
    assert_eq!(alarms(&site)[0]["since"], before["since"]);
    site.ok(&["reset"]);
    let alarm = alarms(&site).remove(0);
    assert_eq!(alarm["message"], "the rig tripped on estop; it has been reset");

    assert!(site.fails(&["acknowledge", "7"]).contains("there is no alarm 7"));
    site.ok(&["acknowledge"]);
    assert_eq!(json!(alarms(&site)), json!([]));
    let entries = site.ok(&["audit", "show", "--json"]);
    let entry = entries
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .find(|it| it["event"] == "acknowledged");
    let entry = entry.unwrap();
    assert_eq!((&entry["by"], &entry["details"]["alarms"][0]["id"]), (&json!(operator()), &alarm["id"]));
    assert!(site.fails(&["alarm-test"]).contains("alarms don't leave this box"));
}

#[test]
fn an_approval_a_prompt_and_a_pause_after_an_outage_each_call_for_a_person_without_the_callers_words() {
    let hook = Hook::start();
    let site = configured(&hook.setting());
    site.edit("labharness.toml", "confirms_loading = true", "confirms_loading = false");
    site.edit(
        "skills.toml",
        "tolerated_outage = \"2 min\"",
        "tolerated_outage = '0 s'\nconfirm_loading = 'Seal the tube.'",
    );
    let (mut site, mut task) = (start(site), steps(&[heat(60.0), LONG_HOLD]));
    task["intent"] = json!("<!channel> wake up");
    let (session, _caller) = submit(&site, &task);
    let text = hook.until("raised", "approval")["text"].take();
    assert!(text.as_str().unwrap().contains(&format!("task {} from local is waiting", &session[..8])), "{text}");
    site.ok(&["approve", &session]);
    hook.until("cleared", "approval");
    assert!(hook.until("raised", "operator")["text"].as_str().unwrap().contains("Seal the tube"));
    site.ok(&["resume", &session]);
    hook.until("cleared", "operator");

    site.stop_daemon();
    site.start_daemon();
    until("word of the outage", || json!(hook.posts()).to_string().contains("the outage was longer").then_some(()));
    assert!(!json!(hook.posts()).to_string().contains("wake up"));
}

#[test]
fn a_ramp_and_a_hold_are_no_stall_but_a_hold_that_is_out_of_band_is() {
    let hook = Hook::start();
    let site = monitored(&format!("stalled_after = '3 s'\n{}", hook.setting()));
    let _task = holding(&site, &[ARGON, heat(300.0), HYDROGEN]);
    until_held(&site, 5.0 * 120.0);
    assert!(hook.posts().iter().all(|post| post["alarm"]["kind"] == "approval"), "{:?}", hook.posts());

    site.ok(&["sim", "set", "argon.flow", "60"]);
    hook.until("raised", "stalled");
    site.ok(&["sim", "set", "argon.flow", "auto"]);
    hook.until("cleared", "stalled");
    assert_eq!(site.json(&["status"])["sessions"][0]["state"], "RUNNING");
}

#[test]
fn a_lost_instrument_raises_one_alarm_that_clears_when_it_is_back() {
    let site = monitored("lost_after = '2 s'");
    site.fault("detector_loop_broken", true);
    let alarm = until_alarm(&site, "instrument");
    assert!(alarm["message"].as_str().unwrap().contains("no sound reading of gas_detector.level"), "{alarm}");
    assert_eq!(alarms(&site), [alarm]);
    site.fault("detector_loop_broken", false);
    until_quiet(&site);
}

#[test]
fn a_broker_that_hangs_up_raises_an_alarm() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::simulated(1, &["--broker", &format!("amqp://box:secret@{}/lab", listener.local_addr().unwrap())]);
    std::thread::spawn(move || listener.incoming().for_each(drop));
    site.configure("\n[monitoring]\nlost_after = '1 s'\n");
    until_alarm(&start(site), "broker");
}
