//! The caller's side: its library and its commands, against the real daemon and against a plain callee.

mod commands;
mod library;
mod plain;
mod sharing;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::lab::broker::{PASSWORD, Vhost};
use crate::lab::{Site, labharness, until};
use crate::third_party::Program;

/// A daemon whose caller is named like its broker user, and has no consumer but those of the test.
fn start_box(url: &str, caller: &str) -> Site {
    let mut site =
        Site::simulated(120, &["--broker", url, "--callee", "box", "--caller", &format!("{caller}={caller}")]);
    site.start_simulators();
    site.start_daemon();
    site
}

/// A caller's machine: a home folder and some variables, and no site.
struct Machine {
    home: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Machine {
    fn new(vhost: &Vhost, user: &str) -> Self {
        let variables = vec![("LABHARNESS_BROKER", vhost.url(user)), ("LABHARNESS_CALLEE", "box".into())];
        Self { home: tempfile::tempdir().unwrap(), variables }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn save(&self, name: &str, task: &Value) {
        fs::write(self.path(name), task.to_string()).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = labharness();
        command.env_clear().env("HOME", self.home.path()).envs(self.variables.clone());
        command.current_dir(self.home.path()).args(arguments).stdin(Stdio::null());
        command
    }

    fn start(&self, arguments: &[&str]) -> Run {
        Run::start(&mut self.command(arguments))
    }

    /// Standard output and error, of a command that must exit with `code`.
    #[track_caller]
    fn exits(&self, code: i32, arguments: &[&str]) -> (String, String) {
        self.start(arguments).exits(code)
    }

    #[track_caller]
    fn json(&self, code: i32, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.exits(code, &[arguments, &["--json"]].concat()).0).unwrap()
    }
}

struct Run {
    program: Program,
    outputs: [NamedTempFile; 2],
}

impl Run {
    fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(outputs[0].reopen().unwrap()).stderr(outputs[1].reopen().unwrap());
        Self { program: Program::start(command), outputs }
    }

    fn printed(&self) -> (String, String) {
        self.outputs.each_ref().map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()).into()
    }

    #[track_caller]
    fn until_it_says(&mut self, text: &str) {
        until(text, || {
            let (has_ended, (out, error)) = (self.program.0.try_wait().unwrap().is_some(), self.printed());
            let has_said = out.contains(text) || error.contains(text);
            assert!(has_said || !has_ended, "it ended without saying {text}: {out}{error}");
            has_said.then_some(())
        });
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.program.0.id() as i32), signal).unwrap();
    }

    #[track_caller]
    fn exits(mut self, code: i32) -> (String, String) {
        let status = until("a command to end", || self.program.0.try_wait().unwrap());
        let (out, error) = self.printed();
        assert_eq!(status.code(), Some(code), "{out}{error}");
        assert!(!out.contains(PASSWORD) && !error.contains(PASSWORD), "{out}{error}");
        assert!(!error.contains("panicked"), "{error}");
        (out, error)
    }
}

/// Checks that what `--events` printed is one session's whole stream, in order and without repeats.
#[track_caller]
fn assert_whole(events: &str, state: &str) {
    let all = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let stream: Vec<_> = all.skip_while(|message| message["type"] == "task_pending").collect();
    assert_eq!(stream[0]["type"], "task_accepted");
    assert!(stream.iter().all(|message| message["session_id"] == stream[0]["session_id"]), "{events}");
    let sequences: Vec<_> = stream.iter().filter_map(|message| message["payload"]["sequence"].as_u64()).collect();
    assert_eq!(sequences, (1..=sequences.len() as u64).collect::<Vec<_>>());
    assert_eq!(stream.len() - sequences.len(), if state == "ABORTED" { 1 } else { 2 }, "{events}");
    assert_eq!(stream[stream.len() - 1]["payload"]["data"]["final_state"], state);
}

/// How many messages the caller's queue has, once nobody consumes from it.
fn left_in_queue(vhost: &Vhost, caller: &str) -> u32 {
    until("the consumers to go", || {
        let passive = lapin::options::QueueDeclareOptions { passive: true, ..Default::default() };
        let look = async |channel: &lapin::Channel| {
            channel.queue_declare(format!("hcp.evt.{caller}").into(), passive, Default::default()).await
        };
        let queue = vhost.attempt("box", look).unwrap();
        (queue.consumer_count() == 0).then_some(queue.message_count())
    })
}

/// Publishes to a caller, as a callee would.
fn tell(vhost: &Vhost, caller: &str, messages: &[Value]) {
    let publish = async |channel: &lapin::Channel| {
        for message in messages {
            let [session, kind] = ["session_id", "type"].map(|name| message[name].as_str().unwrap_or("none"));
            let (key, body) = (format!("{caller}.{session}.{kind}").into(), message.to_string());
            channel
                .basic_publish("hcp.events".into(), key, Default::default(), body.as_bytes(), Default::default())
                .await?;
        }
        channel.wait_for_confirms().await
    };
    vhost.attempt("box", publish).unwrap();
}

fn envelope(kind: &str, session: Option<&str>, payload: Value) -> Value {
    serde_json::json!({
        "hcp_version": "1.0", "message_id": uuid::Uuid::new_v4(), "timestamp": "2020-01-15T08:30:00.000Z",
        "session_id": session, "type": kind, "payload": payload,
    })
}
