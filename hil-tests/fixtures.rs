//! What earlier releases stored must open, whole. Never change a fixture: add one for each new format.
//!
//! Each has a site whose daemon was killed, and a dump of it. They hold a finished T3 task, and from a caller who has
//! read none of its messages a finished task, one late in a hold and one behind that in the queue.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::lab::broker::Vhost;
use crate::lab::caller::Caller;
use crate::lab::*;

const FORMATS: [u32; 1] = [1];
const PLACEHOLDER_URL: &str = "amqp://box@localhost/lab";

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("hil-tests/fixtures/format-{format}"))
}

fn url_in_site(vhost: &Vhost) -> String {
    vhost.url("box").replace(&format!(":{}", broker::PASSWORD), "")
}

/// Checks what both the store and the dump hold, and gives the sessions of the two finished tasks and the held one.
fn open(format: u32, prepare: impl FnOnce(&Site)) -> (Lab, Vec<String>) {
    let (vhost, mut site) = (Vhost::new(), Site::empty());
    output_of(Command::new("tar").arg("-xf").arg(fixture(format).join("site.tar.gz")).arg("-C").arg(site.path("")));
    site.edit("labharness.toml", PLACEHOLDER_URL, &url_in_site(&vhost));
    prepare(&site);
    site.start_simulators();
    site.start_daemon();
    let lab = Lab { caller: Caller::connect(&vhost, "alpha"), site, vhost };
    let entries = lab.site.ok(&["audit", "show", "--json"]);
    let started =
        entries.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|it| it["event"] == "started");
    let sessions: Vec<_> = started.take(3).map(|entry| entry["session"].as_str().unwrap().to_owned()).collect();
    for session in &sessions[..2] {
        let result: Value = serde_json::from_str(&lab.site.ok(&["artifact", session, "result.json"])).unwrap();
        assert_eq!(result["outputs"]["readings"].as_array().unwrap().len(), 2);
        for artifact in result["artifacts"].as_array().unwrap() {
            assert_eq!(
                lab.site.ok(&["artifact", session, artifact["name"].as_str().unwrap()]).trim_end().len() as u64 + 1,
                artifact["size_bytes"]
            );
        }
    }
    for session in &sessions[..2] {
        let page = lab.site.ok(&["artifact", &session[..8], "report.html"]);
        assert!(["Incomplete record.", "Simulated run.", "duration = 1.5 s"].iter().all(|text| page.contains(text)));
        assert_eq!(lab.site.json(&["history", session])["tasks"][0]["final_state"], "COMPLETED");
    }
    lab.caller.result(&sessions[1], "COMPLETED");
    lab.site.ok(&["audit", "verify"]);
    assert_eq!(lab.site.json(&["status"])["storage"]["damaged_stores"], json!([]));
    (lab, sessions)
}

#[test]
fn the_store_of_every_format_opens_and_its_tasks_go_on() {
    for format in FORMATS {
        let (lab, sessions) = open(format, |_| ());
        until("both tasks to end", || lab.site.say_yes().then_some(()));
        lab.caller.result(&sessions[2], "COMPLETED");
        assert_eq!(lab.site.written("argon.setpoint"), [0.0, 50.0, 0.0, 20.0, 0.0]);
    }
}

#[test]
fn the_dump_of_every_format_restores() {
    for format in FORMATS {
        let (lab, sessions) = open(format, |site| {
            fs::remove_dir_all(site.path("state")).unwrap();
            site.ok(&["restore", fixture(format).join("dump.jsonl").to_str().unwrap()]);
        });
        lab.caller.wait_for(&sessions[2], |message| message["type"] == "task_failed");
        assert_eq!(lab.site.written("argon.setpoint"), [0.0]);
    }
}

#[test]
#[ignore = "run it once, after adding a format to FORMATS"]
fn write_the_newest_fixture() {
    let (vhost, folder) = (Vhost::new(), fixture(FORMATS[FORMATS.len() - 1]));
    fs::create_dir(&folder).unwrap();
    let mut site = Site::simulated(1, &["--broker", &vhost.url("box"), "--callee", "box", "--caller", "alpha=alpha"]);
    site.configure("[limits]\nqueue_timeout = '3650 d'\n");
    for file in ["labharness.toml", "skills.toml"] {
        fs::write(site.path(file), site.read(file).replace("\"72 h\"", "\"3650 d\"")).unwrap();
    }
    site.start_simulators();
    site.start_daemon();
    let mut readings = steps(&[READ, ("wait", "duration", 1.5), READ]);
    let caller = Caller::connect_without_a_queue(&vhost, "alpha");
    readings["constraints"] = json!({"data_classification": "T3"});
    fs::write(site.path("requests/secret.json"), readings.to_string()).unwrap();
    site.ok(&["try", site.path("requests/secret.json").to_str().unwrap()]);
    readings["constraints"].take();
    for task in [readings, steps(&[ARGON, ("wait", "duration", 10.0)]), steps(&[("flow_argon", "flow", 20.0)])] {
        caller.submit(&task);
    }
    until("the hold", || site.json(&["status"])["sessions"][0]["held_s"].as_f64().filter(|held_s| *held_s > 8.0));
    site.kill_daemon();
    site.edit("labharness.toml", &url_in_site(&vhost), PLACEHOLDER_URL);
    let left_out = ["./sim", "*.log", "*.sock", "*.reserve", "last-good.json"].map(|name| format!("--exclude={name}"));
    let tar = &mut Command::new("tar");
    output_of(
        tar.args(left_out)
            .args(["--owner=0", "--group=0", "-czf"])
            .arg(folder.join("site.tar.gz"))
            .arg("-C")
            .arg(site.path(""))
            .arg("."),
    );
    site.ok(&["backup", folder.join("dump.jsonl").to_str().unwrap()]);
}
