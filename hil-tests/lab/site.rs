//! A site in a temporary folder, and the processes that run it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{output_of, until};

pub fn labharness() -> Command {
    Command::new(env!("CARGO_BIN_EXE_labharness"))
}

/// The model's process, once `parent` has started one.
pub fn model_of(parent: Pid) -> Option<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap();
    let mut children = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
    let child = children.find_map(|list| list.trim().parse().ok())?;
    fs::read_to_string(format!("/proc/{child}/cmdline")).ok()?.contains("serve").then_some(Pid::from_raw(child))
}

pub struct Site {
    folder: TempDir,
    /// For the daemon.
    pub environment: Vec<(&'static str, PathBuf)>,
    simulators: Option<Child>,
    daemon: Option<Child>,
}

impl Site {
    pub fn init(options: &[&str]) -> Self {
        Self::of("cvd-furnace", options)
    }

    /// Just the folder.
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), environment: Vec::new(), simulators: None, daemon: None }
    }

    pub fn of(rig: &str, options: &[&str]) -> Self {
        let site = Self::empty();
        site.ok(&[&["init", rig], options].concat());
        site
    }

    pub fn simulated(speed: u32, options: &[&str]) -> Self {
        Self::init(&[&["--simulated", "--speed", &speed.to_string()], options].concat())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{name} lacks {from}");
        fs::write(self.path(name), self.read(name).replacen(from, to, 1)).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = labharness();
        command.arg("--site").arg(self.folder.path()).args(arguments).envs(self.environment.clone());
        command
    }

    /// Standard output, of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        output_of(&mut self.command(arguments))
    }

    /// Standard error, of a command that must exit with 1.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert_eq!(status.code(), Some(1), "{arguments:?}: {}", String::from_utf8_lossy(&stdout));
        String::from_utf8(stderr).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Whether the text is in any file under `state`.
    pub fn state_holds(&self, text: &str) -> bool {
        let holds = |bytes: Vec<u8>| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        let mut data = self.state_files().into_iter().filter(|path| !path.ends_with("ballast.reserve"));
        data.any(|path| fs::read(path).is_ok_and(holds))
    }

    pub fn state_files(&self) -> Vec<PathBuf> {
        let (mut files, mut unseen) = (Vec::new(), vec![self.path("state")]);
        while let Some(path) = unseen.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => unseen.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => files.push(path),
            }
        }
        files
    }

    fn spawn(&self, command: &str) -> Child {
        let log = File::options().create(true).append(true).open(self.path(&format!("{command}.log"))).unwrap();
        self.command(&[command]).stdout(Stdio::piped()).stderr(log).spawn().unwrap()
    }

    fn start(&self, command: &str) -> Child {
        let mut child = self.spawn(command);
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("ready"), "{}", self.read(&format!("{command}.log")));
        child
    }

    pub fn start_simulators(&mut self) {
        self.simulators = Some(self.start("sim"));
    }

    pub fn start_daemon(&mut self) {
        self.daemon = Some(self.start("run"));
    }

    /// Doesn't wait for it to be ready.
    pub fn launch_daemon(&mut self) {
        self.daemon = Some(self.spawn("run"));
    }

    pub fn stop_daemon(&mut self) {
        self.signal_daemon(Signal::SIGTERM);
        assert!(self.daemon_exit().success());
    }

    /// Adds tables to `labharness.toml`.
    pub fn configure(&self, tables: &str) {
        fs::write(self.path("labharness.toml"), self.read("labharness.toml") + tables).unwrap();
    }

    pub fn daemon_id(&self) -> Pid {
        Pid::from_raw(self.daemon.as_ref().unwrap().id() as i32)
    }

    pub fn signal_daemon(&self, signal: Signal) {
        kill(self.daemon_id(), signal).unwrap();
    }

    pub fn daemon_exit(&mut self) -> ExitStatus {
        let mut daemon = self.daemon.take().unwrap();
        until("the daemon to exit", || daemon.try_wait().unwrap())
    }

    pub fn kill_daemon(&mut self) {
        self.signal_daemon(Signal::SIGKILL);
        self.daemon_exit();
    }

    pub fn latched(&self) -> Vec<String> {
        serde_json::from_value(self.json(&["status"])["latched"].take()).unwrap()
    }

    pub fn session_waiting_for(&self, whom: &str) -> Option<Value> {
        self.json(&["status"])["sessions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|session| session["waiting_for"] == whom)
            .cloned()
    }

    /// Approves, resumes and resets whatever waits for that, if the daemon is there to hear it. True if no task or message is left.
    pub fn say_yes(&self) -> bool {
        let run = |arguments: &[&str]| self.command(arguments).output().unwrap().stdout;
        let Ok(status) = serde_json::from_slice::<Value>(&run(&["status", "--json"])) else { return false };
        if status["latched"] != json!([]) {
            run(&["reset"]);
        }
        for session in status["sessions"].as_array().unwrap().iter().filter(|session| !session["waiting_for"].is_null())
        {
            let verb = if session["waiting_for"] == "approval" { "approve" } else { "resume" };
            run(&[verb, session["session_id"].as_str().unwrap()]);
        }
        status["sessions"] == json!([]) && status["undelivered"] == json!({}) && status["problem"].is_null()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for mut child in [self.daemon.take(), self.simulators.take()].into_iter().flatten() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            println!("The daemon's log:\n{}", fs::read_to_string(self.path("run.log")).unwrap_or_default());
        }
    }
}
