//! `submit`, `watch`, `abort`, `fetch` and `tasks`, and the Python example, against the real daemon.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Machine, Run, assert_whole, left_in_queue, start_box};
use crate::lab::broker::{PASSWORD, Vhost};
use crate::lab::{ARGON, HYDROGEN, LONG_HOLD, READ, heat, steps, until};
use crate::third_party::{Program, free_ports, venv};

const STEPS: &str = r#"steps=[{"skill": "read_temperature", "args": {}}]"#;

#[test]
fn each_outcome_has_its_exit_code_and_an_id_runs_once() {
    let vhost = Vhost::new();
    let (site, mut desk) = (start_box(&vhost.url("box"), "alpha"), Machine::new(&vhost, "alpha"));
    fs::write(desk.path("password"), format!("{PASSWORD}\r\n")).unwrap();
    desk.variables.extend([
        ("LABHARNESS_BROKER", format!("amqps://alpha@127.0.0.1:{}/{}", vhost.tls_port(), vhost.name)),
        ("LABHARNESS_PASSWORD_FILE", "password".into()),
        ("LABHARNESS_CA_FILE", vhost.authority().display().to_string()),
    ]);

    let words = ["submit", "-c", "furnace-process", "Read", "the furnace", "-i", STEPS, "--id", "once"];
    let (outputs, progress) = desk.exits(0, &words);
    assert_eq!(serde_json::from_str::<Value>(&outputs).unwrap()["simulated"], true);
    assert!(progress.contains("Accepted at risk R1") && progress.contains("% "), "{progress}");
    // Each of these ends while it is still connecting.
    (0..10).for_each(|_| assert_eq!(desk.exits(0, &words).0, outputs));
    assert_eq!(site.json(&["history"])["tasks"].as_array().unwrap().len(), 1);
    assert_eq!(site.json(&["history"])["tasks"][0]["intent"], "Read the furnace");
    assert!(desk.exits(1, &[&words[..], &["--priority", "high"]].concat()).1.contains("used for another task"));

    // As Notepad saves it.
    let text = format!("\u{feff}{:#}", steps(&[heat(5000.0)])).replace('\n', "\r\n");
    fs::write(desk.path("hot"), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let piped = Run::start(desk.command(&["submit", "-"]).stdin(File::open(desk.path("hot")).unwrap()));
    assert!(piped.exits(4).1.contains("the task was rejected ("));

    let mut demanding = steps(&[READ]);
    demanding["expected_output"] = json!({"required_fields": ["colour"]});
    desk.save("demanding.json", &demanding);
    assert_eq!(desk.json(3, &["submit", "demanding.json"])["outcome"]["code"], "execution_error");

    desk.save("long.json", &steps(&[ARGON, LONG_HOLD]));
    let mut long = desk.start(&["submit", "long.json", "--id", "long", "--max-duration", "20 h"]);
    until("the gas", || {
        site.say_yes();
        (site.truth("argon.setpoint") == 50.0).then_some(())
    });
    long.until_it_says("Accepted");
    long.signal(Signal::SIGINT);
    assert!(long.exits(130).1.contains("labharness abort long"));
    assert_eq!(desk.json(6, &["watch", "long", "--timeout", "2 s"])["outcome"], Value::Null);
    assert_eq!(site.truth("argon.setpoint"), 50.0);

    desk.save("risky.json", &steps(&[ARGON, HYDROGEN]));
    let mut pending = desk.start(&["submit", "risky.json", "--id", "risky"]);
    pending.until_it_says("Pending");
    assert_eq!(desk.json(0, &["abort", "risky"])["outcome"]["code"], "withdrawn");
    pending.exits(4);
    assert!(desk.exits(0, &["abort", "long", "--reason", "enough"]).0.contains("was aborted: enough"));
    assert_whole(&desk.exits(5, &["watch", "long", "--events"]).0, "ABORTED");
    assert!(desk.exits(0, &["abort", "once"]).0.contains("already ended"));

    let listed = desk.json(0, &["tasks"]);
    let states: Vec<_> = listed["tasks"].as_array().unwrap().iter().map(|task| &task["state"]).collect();
    assert_eq!(states, ["COMPLETED", "REJECTED", "FAILED", "ABORTED", "REJECTED"]);
    let journal = desk.path(".local/state/labharness/alpha/ended/once");
    assert_eq!(fs::metadata(&journal).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(&journal).unwrap().contains(PASSWORD));
    desk.exits(0, &["tasks", "--forget", "once"]);
    assert!(!journal.exists() && desk.exits(1, &words).1.contains("has been deleted"));
    assert_eq!(left_in_queue(&vhost, "alpha"), 0);
}

#[test]
fn a_dry_run_moves_nothing_a_terminal_gets_a_bar_and_files_arrive_whole() {
    let vhost = Vhost::new();
    let (site, desk) = (start_box(&vhost.url("box"), "alpha"), Machine::new(&vhost, "alpha"));
    desk.save("gas.json", &steps(&[ARGON, ("wait", "duration", 120.0), READ]));
    let preview = desk.json(0, &["submit", "gas.json", "--dry-run"]);
    assert_eq!(preview["outcome"]["outputs"]["steps"].as_array().unwrap().len(), 3);
    assert!(!site.written("argon.setpoint").contains(&50.0));
    assert_eq!(preview["dry_run"], true);
    let listed = desk.command(&["tasks"]).output().unwrap().stdout;
    assert!(String::from_utf8(listed).unwrap().contains("COMPLETED (dry run)"));

    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut submit = desk.command(&["submit", "gas.json", "--id", "gas"]);
    let mut program = Program::start(submit.env("TERM", "xterm").stdout(Stdio::null()).stderr(terminal.slave));
    drop(submit);
    let screen = std::thread::spawn(|| {
        let mut shown = Vec::new();
        // It ends in an error, once nothing has the terminal open.
        let _ = File::from(terminal.master).read_to_end(&mut shown);
        String::from_utf8(shown).unwrap()
    });
    let status = until("the task to end", || {
        site.say_yes();
        program.0.try_wait().unwrap()
    });
    assert!(status.success() && site.written("argon.setpoint").contains(&50.0));
    let shown = screen.join().unwrap();
    assert!(shown.contains('░') && shown.contains("labharness fetch gas"), "{shown}");

    let task = desk.json(0, &["watch", "gas"]);
    assert_eq!(task["dry_run"], false);
    let (session, listed) = (task["session_id"].as_str().unwrap(), task["outcome"]["artifacts"].as_array().unwrap());
    let names: Vec<_> = listed.iter().map(|artifact| artifact["name"].as_str().unwrap()).collect();
    let paths: Vec<_> = names.iter().map(|name| format!("gas/{name}")).collect();
    assert_eq!(desk.json(0, &["fetch", "gas"])["files"], json!(paths));
    for (name, path) in names.iter().zip(paths) {
        assert_eq!(fs::read_to_string(desk.path(&path)).unwrap(), site.ok(&["artifact", session, name]));
    }
    let laptop = Machine::new(&vhost, "alpha");
    assert!(laptop.exits(1, &["fetch", session]).1.contains("name those that you want"));
    let (saved, refusal) = laptop.exits(1, &["fetch", session, "absent.csv", names[0], "--to", "a/b"]);
    assert!(saved == format!("a/b/{}\n", names[0]) && refusal.contains("not_found"), "{saved}{refusal}");
}

#[test]
fn what_cannot_be_sent_says_why_and_leaves_no_task_behind() {
    let vhost = Vhost::new();
    let desk = Machine::new(&vhost, "alpha");
    desk.save("read.json", &steps(&[READ]));
    desk.save("careless.json", &json!({"capability": "c", "intent": "i", "dry_run": true}));
    fs::write(desk.path("broken.json"), "{\n\"capability\": \"c\",\n}").unwrap();
    let [closed] = free_ports();
    let (absent, wrong) = (format!("amqp://alpha:{PASSWORD}@127.0.0.1:{closed}/x"), vhost.url("nobody"));
    for (code, arguments, complaint) in [
        (6, &["submit", "read.json", "--patience", "2 s", "--broker", &absent][..], "check that the broker is up"),
        (6, &["submit", "read.json", "--broker", &wrong], "refused the login of `nobody`"),
        (6, &["submit", "read.json"], "no queue hcp.cmd.box"),
        (6, &["submit", "read.json", "--queue-type", "quorum"], "exists with another type"),
        (1, &["submit", "read.json", "--broker", &format!("alpha:{PASSWORD}@127.0.0.1")], "URL isn't valid"),
        (1, &["submit", "read.json", "--id", "../x"], "can't be a task's id"),
        (1, &["submit", "broken.json"], "line 3"),
        (1, &["submit", "careless.json"], "move it into `constraints`"),
        (1, &["submit", "missing.json"], "can't read missing.json"),
        (1, &["submit", "Heat it"], "--capability"),
        (2, &["submit", "read.json", "--confidence", "95"], "from 0 to 1"),
        (1, &["watch", "furnace"], "INSTRUMENT.CHANNEL"),
    ] {
        let (_, said) = desk.exits(code, arguments);
        assert!(said.contains(complaint), "{arguments:?}: {said}");
    }
    desk.exits(0, &["submit", "--help"]);
    assert_eq!(desk.json(0, &["tasks"]), json!({"tasks": []}));
}

#[test]
fn a_stream_is_whole_after_the_callers_death_and_the_brokers() {
    let vhost = Vhost::on_its_own_broker(1);
    vhost.broker.start(&[0]);
    let (site, desk) = (start_box(&vhost.url("box"), "alpha"), Machine::new(&vhost, "alpha"));
    desk.save("long.json", &steps(&[LONG_HOLD]));
    let handle = desk.exits(0, &["submit", "long.json", "--detach"]).0.trim().to_owned();
    let mut first = desk.start(&["watch", &handle]);
    first.until_it_says("Accepted");
    first.signal(Signal::SIGKILL);

    let session = site.json(&["status"])["sessions"][0]["session_id"].as_str().unwrap().to_owned();
    site.ok(&["pause", &session]);
    let mut second = desk.start(&["watch", &session, "--events"]);
    second.until_it_says("PAUSED");
    vhost.broker.kill(0);
    second.until_it_says("Reconnecting");
    site.ok(&["resume", &session]);
    // This can't be sent now, so the process that is still watching sends it.
    desk.exits(6, &["abort", &handle, "--patience", "1 s"]);
    vhost.broker.start(&[0]);
    assert_whole(&second.exits(5).0, "ABORTED");
}

#[test]
fn the_python_example_runs_a_task_and_leaves_anothers_messages_alone() {
    let vhost = Vhost::new();
    let (site, desk) = (start_box(&vhost.url("box"), "box"), Machine::new(&vhost, "box"));
    desk.save("read.json", &steps(&[READ]));
    desk.save("hot.json", &steps(&[heat(5000.0)]));
    // The site's own broker and callee will do.
    let mut from_the_site = desk.command(&["submit", "read.json", "--detach", "--id", "other", "--site"]);
    Run::start(from_the_site.arg(site.path("")).env_remove("LABHARNESS_BROKER").env_remove("LABHARNESS_CALLEE"))
        .exits(0);

    let python = |task| {
        let mut command = venv("python");
        command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/examples/caller.py"), "box", "box"]).arg(desk.path(task));
        Run::start(command.env("LABHARNESS_BROKER", vhost.url("box")))
    };
    let result: Value = serde_json::from_str(&python("read.json").exits(0).0).unwrap();
    assert_eq!(result["outputs"]["simulated"], true);
    assert!(python("hot.json").exits(1).0.contains("reason_code"));
    assert_whole(&desk.exits(0, &["watch", "other", "--events"]).0, "COMPLETED");
}
