//! Several processes as one caller, on one machine and on several.

use serde_json::json;

use super::{Machine, assert_whole, envelope, left_in_queue, start_box, tell};
use crate::lab::broker::{PASSWORD, Vhost};
use crate::lab::{LONG_HOLD, READ, Site, steps, until};

const ORPHANS: u32 = 500;

/// With only the rights that `labharness broker definitions` gives.
fn processes_share_a_queue(queue_type: &str) {
    let (vhost, user) = (Vhost::new(), format!("sharing-{queue_type}"));
    let options = ["--broker", &vhost.url("box"), "--callee", "box", "--caller", &format!("{user}={user}")];
    let mut site = Site::simulated(120, &options);
    site.edit("labharness.toml", "[broker]", &format!("[broker]\nqueue_type = '{queue_type}'"));
    // The box's user is every test's, and keeps its password and its rights.
    let mut definitions: serde_json::Value = serde_json::from_str(&site.ok(&["broker", "definitions"])).unwrap();
    definitions["users"] = json!([{"name": user, "password": PASSWORD, "tags": ""}]);
    for list in ["permissions", "topic_permissions"] {
        definitions[list].as_array_mut().unwrap().retain(|rights| rights["user"] == user);
    }
    std::fs::write(site.path("definitions.json"), definitions.to_string()).unwrap();
    vhost.control(&["import_definitions", site.path("definitions.json").to_str().unwrap()]);
    until("the import", || {
        vhost.control(&["list_bindings", "-p", &vhost.name]).contains(&format!("{user}.#")).then_some(())
    });
    site.start_simulators();
    site.start_daemon();

    let session = uuid::Uuid::new_v4().to_string();
    let orphan = |sequence| envelope("event", Some(&session), json!({"event_type": "log", "sequence": sequence}));
    let stale = envelope("artifact_chunk", None, json!({"in_reply_to": "gone", "data": "x".repeat(1 << 20)}));
    tell(&vhost, &user, &(1..=ORPHANS).map(orphan).chain([stale]).collect::<Vec<_>>());
    let machines = [(); 2].map(|()| {
        let mut machine = Machine::new(&vhost, &user);
        machine.variables.push(("LABHARNESS_QUEUE_TYPE", queue_type.into()));
        machine.save("reads.json", &steps(&[READ; 8]));
        machine
    });
    let start = |machine: &Machine| [(); 2].map(|()| machine.start(&["submit", "reads.json", "--events"]));
    for run in machines.each_ref().map(start).into_iter().flatten() {
        assert_whole(&run.exits(0).0, "COMPLETED");
    }
    assert_eq!(site.json(&["history"])["tasks"].as_array().unwrap().len(), 4);

    // A process on its own takes what is left of its tasks and the stale reply, and none of the orphans.
    let quiet_session = uuid::Uuid::new_v4().to_string();
    let linger = |(machine, seconds): (&Machine, u32)| {
        machine.exits(6, &["watch", &quiet_session, "--timeout", &format!("{seconds} s")]);
        left_in_queue(&vhost, &user)
    };
    let mut left = machines.iter().cycle().zip(1..=20).map(linger).inspect(|left| println!("{left} are left"));
    assert_eq!(left.find(|left| *left <= ORPHANS), Some(ORPHANS));
}

#[test]
fn processes_share_a_classic_queue_behind_a_heap_of_orphans() {
    processes_share_a_queue("classic");
}

#[test]
fn processes_share_a_quorum_queue_behind_a_heap_of_orphans() {
    processes_share_a_queue("quorum");
}

#[test]
fn another_machine_aborts_a_session_without_taking_it_or_adopts_one_that_was_left() {
    let vhost = Vhost::new();
    let site = start_box(&vhost.url("box"), "alpha");
    let [desk, laptop] = [(); 2].map(|()| Machine::new(&vhost, "alpha"));
    desk.save("long.json", &steps(&[LONG_HOLD]));
    let start = || {
        let mut run = desk.start(&["submit", "long.json", "--events"]);
        run.until_it_says("progress");
        (run, site.json(&["status"])["sessions"][0]["session_id"].as_str().unwrap().to_owned())
    };

    let (run, session) = start();
    laptop.exits(0, &["abort", &session]);
    assert_whole(&run.exits(5).0, "ABORTED");
    assert_eq!(laptop.json(0, &["tasks"]), json!({"tasks": []}));

    let (run, session) = start();
    drop(run);
    site.ok(&["cancel", &session]);
    assert_eq!(laptop.json(5, &["watch", &session])["session_id"], session);
}
