//! Retention, a disk that runs low, backups, deletion, and a damaged store.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::lab::caller::Caller;
use crate::lab::disk::{Disk, can_mount};
use crate::lab::*;

const BRIEF_HOLD: (&str, &str, f64) = ("wait", "duration", 300.0);

/// Runs a task that leaves samples, a table and a plot. Gives its submission and its session.
fn finished(lab: &Lab, intent: &str) -> (Value, String) {
    let mut task = steps(&[ARGON, READ, BRIEF_HOLD, READ]);
    task["intent"] = intent.into();
    let command = lab.caller.envelope("task_submit", None, task);
    let session = repeat(lab, &command)["session_id"].as_str().unwrap().to_owned();
    lab.caller.result(&session, "COMPLETED");
    (command, session)
}

/// Sends a submission, perhaps not for the first time, and gives the next answer to it.
fn repeat(lab: &Lab, command: &Value) -> Value {
    let before = lab.caller.count();
    lab.caller.publish(command.to_string().as_bytes(), true);
    let is_answer = |message: &Value| message["payload"]["in_reply_to"] == command["message_id"];
    until("an answer", || lab.caller.received().into_iter().skip(before).find(is_answer))
}

#[test]
fn samples_then_artifacts_then_the_result_go_and_the_task_still_cannot_run_again() {
    let mut lab = Lab::start_with(|site| site.configure("[storage]\nkeep_samples = '1 s'"));
    let (command, session) = finished(&lab, "to be kept for a while");
    let exists = |lab: &Lab, name: &str| lab.site.path(&format!("state/sessions/{session}/{name}")).exists();
    until("the samples to go", || (!exists(&lab, "samples.csv")).then_some(()));
    assert!(exists(&lab, "plot.svg"));
    for (setting, has_result) in [("\nkeep_artifacts = '1 s'", true), ("\nkeep_results = '1 s'", false)] {
        lab.site.stop_daemon();
        lab.site.configure(setting);
        lab.site.start_daemon();
        let result = || lab.site.command(&["artifact", &session, "result.json"]).output().unwrap().status.success();
        until("more to go", || (!exists(&lab, "") && result() == has_result).then_some(()));
    }
    assert_eq!(repeat(&lab, &command)["session_id"], session);
    assert_eq!(lab.site.written("argon.setpoint"), [0.0, 50.0, 0.0]);
}

#[test]
fn a_low_disk_refuses_new_tasks_and_lets_the_running_one_end() {
    if !can_mount() {
        return;
    }
    let mut disk = None;
    let lab = Lab::start_with(|site| disk = Some(Disk::over(site.path("state"), 64)));
    let (disk, session) = (disk.unwrap(), lab.holding(&[heat(60.0)]));
    let room = |wanted: &str| until(wanted, || (lab.site.json(&["status"])["storage"]["room"] == wanted).then_some(()));
    disk.fill_but(2 << 20);
    until("the reserve to be given up", || (!lab.site.path("state/ballast.reserve").exists()).then_some(()));
    room("low");
    let refusal = lab.answer(&steps(&[READ]));
    assert!(refusal["payload"]["reason_message"].as_str().unwrap().contains("disk is nearly full"), "{refusal}");
    assert_eq!(lab.site.written("heater.contactor"), [0.0, 1.0]);
    lab.caller.abort(&session);
    lab.caller.result(&session, "ABORTED");
    fs::remove_file(lab.site.path("state/filler")).unwrap();
    room("ample");
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
}

#[test]
fn a_forgotten_session_leaves_no_byte_and_cannot_run_again() {
    let mut lab = Lab::start();
    let [(command, session), (_, other)] = ["project nightjar", "project lapwing"].map(|words| finished(&lab, words));
    assert!(lab.site.state_holds("nightjar"));
    lab.site.ok(&["forget", &session]);
    until("the store to be rewritten", || (!lab.site.state_holds("nightjar")).then_some(()));
    lab.site.kill_daemon();
    lab.site.start_daemon();
    assert!(lab.site.fails(&["artifact", &session, "result.json"]).contains("no longer kept"));
    assert!(!lab.site.path(&format!("state/sessions/{session}")).exists() && !lab.site.state_holds("nightjar"));
    assert!(lab.site.ok(&["artifact", &other, "readings.csv"]).contains("temperature"));
    assert_eq!(repeat(&lab, &command)["session_id"], session);
    assert!(lab.site.fails(&["forget", &lab.holding(&[ARGON])]).contains("still live"));
}

#[test]
fn a_rewrite_that_failed_is_tried_again_at_the_next_deletion() {
    let lab = Lab::start();
    let [(_, first), (_, second)] = ["project nightjar", "project lapwing"].map(|words| finished(&lab, words));
    let obstacle = lab.site.path("state/store.draft");
    fs::write(&obstacle, "").unwrap();
    lab.site.ok(&["forget", &first]);
    until("the rewrite to fail", || lab.site.read("run.log").contains("wasn't rewritten").then_some(()));
    fs::remove_file(obstacle).unwrap();
    lab.site.ok(&["forget", &second]);
    until("both to be gone", || (!lab.site.state_holds("nightjar") && !lab.site.state_holds("lapwing")).then_some(()));
}

#[test]
fn a_damaged_store_is_set_aside_its_callers_are_told_and_nothing_runs_again() {
    let damages: [fn(&Path); 3] = [
        |store| fs::write(store.join("db"), vec![0x5a; 100_000]).unwrap(),
        |store| fs::write(store.join("conf"), "garbage that is long enough to be read").unwrap(),
        |store| fs::remove_dir_all(store).unwrap(),
    ];
    let mut lab = Lab::start();
    for (damage, set_aside) in damages.into_iter().zip([1, 2, 2]) {
        let (command, _) = finished(&lab, "before the damage");
        let (running, pending) = (lab.holding(&[ARGON]), lab.caller.submit(&steps(&[ARGON])));
        until("the queue", || lab.site.json(&["status"])["sessions"].get(1).cloned());
        lab.site.kill_daemon();
        let before = lab.site.written("argon.setpoint");
        damage(&lab.site.path("state/store"));
        lab.site.start_daemon();
        let failed = lab.caller.wait_for(&running, |message| message["type"] == "task_failed");
        assert_eq!(failed["payload"]["error_code"], "internal_error");
        for answer in [until("a rejection", || lab.caller.answer_to(&pending)), repeat(&lab, &command)] {
            assert_eq!(answer["payload"]["reason_code"], "expired");
        }
        assert_eq!(lab.site.written("argon.setpoint"), [before, vec![0.0]].concat());
        assert_eq!(lab.site.json(&["status"])["storage"]["damaged_stores"].as_array().unwrap().len(), set_aside);
        assert!(lab.site.ok(&["artifact", &running, "result.json"]).contains("lost its record"));
    }
}

#[test]
fn a_caller_whose_result_was_lost_with_the_store_is_told_and_the_files_can_still_be_read() {
    let mut lab = Lab::start();
    let (_, told) = finished(&lab, "delivered before the damage");
    let beta = Caller::connect_without_a_queue(&lab.vhost, "beta");
    beta.submit(&steps(&[ARGON, BRIEF_HOLD]));
    until("beta's task to end", || (lab.site.ok(&["audit", "show"]).matches(" closed by").count() == 2).then_some(()));
    lab.site.kill_daemon();
    fs::remove_dir_all(lab.site.path("state/store")).unwrap();
    lab.site.start_daemon();
    beta.listen();
    let failed = until("the news", || beta.received().into_iter().find(|message| message["type"] == "task_failed"));
    lab.site.ok(&["artifact", failed["session_id"].as_str().unwrap(), "samples.csv"]);
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
    lab.caller.result(&told, "COMPLETED");
    lab.site.ok(&["artifact", &told, "samples.csv"]);
    lab.site.ok(&["forget", &told]);
    assert!(!lab.site.path(&format!("state/sessions/{told}")).exists());
}

#[test]
fn a_backup_of_a_running_box_restores_on_a_new_one_which_repeats_nothing() {
    let mut lab = Lab::start();
    let (command, session) = finished(&lab, "to be backed up");
    let (running, samples) = (lab.holding(&[heat(60.0)]), lab.site.ok(&["artifact", &session, "samples.csv"]));
    let dump = lab.site.path("dump.jsonl").display().to_string();
    lab.site.ok(&["backup", &dump]);
    assert!(lab.site.fails(&["backup", &dump]).contains("exists already"));
    assert!(lab.site.fails(&["restore", &dump]).contains("stop it first"));
    let later = lab.caller.envelope("task_submit", None, steps(&[READ]));
    lab.site.stop_daemon();

    let text = lab.site.read("dump.jsonl");
    for (spoilt, cause) in
        [(&text[..text.len() - 90], "is damaged"), (&text.replace("backed up", "backed UP"), "changed")]
    {
        fs::write(&dump, spoilt).unwrap();
        assert!(lab.site.fails(&["restore", &dump]).contains(cause));
    }
    fs::write(&dump, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    fs::remove_dir_all(lab.site.path("state")).unwrap();
    lab.site.ok(&["restore", &dump]);
    let before = lab.site.written("heater.contactor");
    lab.site.start_daemon();
    assert_eq!(lab.site.ok(&["artifact", &session, "samples.csv"]), samples);
    assert_eq!(repeat(&lab, &command)["session_id"], session);
    assert_eq!(repeat(&lab, &later)["payload"]["reason_code"], "expired");
    lab.caller.wait_for(&running, |message| message["type"] == "task_failed");
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
    assert_eq!((lab.site.written("heater.contactor"), lab.site.latched()), (before, vec![]));
    lab.site.ok(&["audit", "verify"]);
}
