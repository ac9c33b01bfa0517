//! A lab for one test: a site, its simulators, its daemon and a caller.

mod bench;
pub mod broker;
pub mod caller;
pub mod container;
pub mod disk;
mod past;
mod site;

use std::io::Write;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde_json::{Value, json};

pub use self::site::{Site, labharness, model_of};
use self::{broker::Vhost, caller::Caller};

pub const PROFILE: &str = "safety-profiles/cvd-furnace.toml";
/// Generous, since the model plans at the lowest priority.
const PATIENCE: Duration = Duration::from_secs(400);

/// The model gets only the CPU that nothing else wants, so `scripts/test` runs its tests after all others, and here
/// they take turns. Take this before a vhost.
pub fn the_model() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let is_set_apart = std::thread::current().name().is_some_and(|test| test.contains("::with_the_model::"));
    assert!(is_set_apart, "move this test into a module `with_the_model`, or the other tests will starve it");
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A container keeps a copy of every mount, so a disk that is unmounted meanwhile comes back as it was. Take this first.
pub fn the_mounts() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says so if the test must be skipped.
fn is_root_for(purpose: &str) -> bool {
    let is_root = nix::unistd::Uid::effective().is_root();
    if !is_root {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // `eprintln!` would be captured with the output of a test that passes.
        std::io::stderr().write_all(format!("SKIPPED {test}: {purpose} needs root\n").as_bytes()).unwrap();
    }
    is_root
}

/// Standard output, of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|fault| panic!("{command:?}: {fault}; scripts/test installs it"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout
}

#[track_caller]
pub fn until<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The most memory that a process has had resident.
pub fn peak_mb(process: Pid) -> f64 {
    memory_mb(process, "VmHWM:")
}

/// One of the sizes in a process's status.
pub fn memory_mb(process: Pid, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kibibytes = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// A `furnace-process` task from skills, each with at most one argument.
pub fn steps(steps: &[(&str, &str, f64)]) -> Value {
    let step = |(skill, name, value): &(&str, &str, f64)| json!({"skill": skill, "args": if name.is_empty() { json!({}) } else { json!({*name: value}) }});
    json!({"capability": "furnace-process", "intent": "as in the steps", "inputs": {"steps": steps.iter().map(step).collect::<Vec<_>>()}})
}

pub const ARGON: (&str, &str, f64) = ("flow_argon", "flow", 50.0);
pub const HYDROGEN: (&str, &str, f64) = ("flow_hydrogen", "flow", 10.0);
pub const READ: (&str, &str, f64) = ("read_temperature", "", 0.0);
pub const LONG_HOLD: (&str, &str, f64) = ("wait", "duration", 15.0 * 3600.0);

pub fn heat(temperature: f64) -> (&'static str, &'static str, f64) {
    ("heat_furnace", "temperature", temperature)
}

pub struct Lab {
    pub site: Site,
    pub caller: Caller,
    pub vhost: Vhost,
}

impl Lab {
    pub fn start() -> Self {
        Self::start_with(|_| ())
    }

    /// `prepare` may change the site before anything runs.
    pub fn start_with(prepare: impl FnOnce(&mut Site)) -> Self {
        Self::start_on(Vhost::new(), 120, prepare)
    }

    /// T3 and T4 tasks need this.
    pub fn over_tls() -> Self {
        let vhost = Vhost::new();
        let (port, tls_port, authority) = (vhost.port(), vhost.tls_port(), vhost.authority());
        Self::start_on(vhost, 120, |site| {
            site.edit(
                "labharness.toml",
                &format!("amqp://box@127.0.0.1:{port}"),
                &format!("amqps://box@127.0.0.1:{tls_port}"),
            );
            site.edit("labharness.toml", "[broker]", &format!("[broker]\nca_file = {authority:?}"));
        })
    }

    pub fn of(rig: &str) -> Self {
        Self::start_rig(rig, Vhost::new(), 120, |_| ())
    }

    pub fn start_on(vhost: Vhost, speed: u32, prepare: impl FnOnce(&mut Site)) -> Self {
        Self::start_rig("cvd-furnace", vhost, speed, prepare)
    }

    pub fn start_rig(rig: &str, vhost: Vhost, speed: u32, prepare: impl FnOnce(&mut Site)) -> Self {
        let (speed, url) = (speed.to_string(), vhost.url("box"));
        let callers = ["--callee", "box", "--caller", "alpha=alpha", "--caller", "beta=beta"];
        let mut site = Site::of(rig, &[&["--simulated", "--speed", &speed, "--broker", &url][..], &callers].concat());
        prepare(&mut site);
        site.start_simulators();
        site.start_daemon();
        Self { caller: Caller::connect(&vhost, "alpha"), site, vhost }
    }

    /// Submits a task, approves it if need be, and gives the answer.
    pub fn answer(&self, task: &Value) -> Value {
        let sent = self.caller.submit(task);
        until("an answer", || {
            if let Some(session) =
                self.site.session_waiting_for("approval").filter(|session| session["state"] == "PENDING")
            {
                self.site.ok(&["approve", session["session_id"].as_str().unwrap()]);
            }
            self.caller.answer_to(&sent)
        })
    }

    /// Gives the session's id.
    pub fn accepted(&self, task: &Value) -> String {
        let answer = self.answer(task);
        assert_eq!(answer["type"], "task_accepted", "{answer}");
        answer["session_id"].as_str().unwrap().into()
    }

    /// Starts these steps and a long hold, and returns once the hold has begun.
    pub fn holding(&self, first: &[(&str, &str, f64)]) -> String {
        let session = self.accepted(&steps(&[first, &[LONG_HOLD]].concat()));
        self.caller.wait_for(&session, |message| message["payload"]["data"]["stage"] == "wait");
        session
    }

    /// Checks that the task failed for safety's sake, and that `cause` is the first of those latched.
    #[track_caller]
    pub fn assert_tripped(&self, session: &str, cause: &str) {
        let result = self.caller.result(session, "FAILED");
        assert_eq!(result["error_code"], "safety_violation", "{result}");
        assert_eq!(self.site.latched().first().map(String::as_str), Some(cause), "{result}");
    }
}
