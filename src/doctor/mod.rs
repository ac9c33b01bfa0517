//! Checks that a box is fit to run its site, and gives a command for whatever isn't. It changes nothing.
//!
//! The checks run side by side, each within its own time, so one that hangs costs only its own findings.

mod account;
mod broker;
mod host;
mod instruments;
mod ports;
mod secrets;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::Serialize;

use self::account::Account;
use crate::console::{self, Request, Surroundings};
use crate::daemon::check;
use crate::daemon::custody::StateFolder;
use crate::rules::proof;
use crate::site::Site;
use crate::site::units::Time;

const QUICK: Duration = Duration::from_secs(10);
/// For those that wait on other machines.
const SLOW: Duration = Duration::from_secs(45);

type Check = fn(&Patient) -> Vec<Finding>;

const CHECKS: [(&str, Duration, Check); 10] = [
    ("secrets", QUICK, secrets::check),
    ("ports", QUICK, ports::check),
    ("port_grabbers", QUICK, ports::check_grabbers),
    ("instruments", SLOW, instruments::check),
    ("broker", SLOW, broker::check),
    ("clock", QUICK, host::check_clock),
    ("disk", QUICK, host::check_disk),
    ("model", SLOW, host::check_model),
    ("proofs", QUICK, check_proofs),
    ("priority", QUICK, host::check_priority),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Failure,
}

/// Scripts depend on its fields: add, but don't change.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub subject: String,
    pub level: Level,
    pub message: String,
    /// A shell command.
    pub remedy: Option<String>,
}

impl Finding {
    fn ok(subject: impl ToString, message: impl ToString) -> Self {
        Self { check: "", subject: subject.to_string(), level: Level::Ok, message: message.to_string(), remedy: None }
    }

    fn warning(subject: impl ToString, message: impl ToString, remedy: impl ToString) -> Self {
        Self { level: Level::Warning, remedy: Some(remedy.to_string()), ..Self::ok(subject, message) }
    }

    fn failure(subject: impl ToString, message: impl ToString, remedy: impl ToString) -> Self {
        Self { level: Level::Failure, ..Self::warning(subject, message, remedy) }
    }
}

struct Patient {
    site: Site,
    state: StateFolder,
    /// If it runs, and has answered.
    daemon: Option<Surroundings>,
    account: Account,
}

impl Patient {
    fn command(&self, arguments: &str) -> String {
        format!("labharness --site {} {arguments}", quoted(self.site.files.root()))
    }
}

pub fn examine(folder: &Path) -> Vec<Finding> {
    // Remedies may be pasted in any folder.
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
    let (own, too_slow) = (folder.clone(), format!("ls -lR {}", quoted(&folder)));
    let (mut findings, patient) = match start(QUICK, move || admit(&own)).finish() {
        Ok(Ok((findings, patient))) => (findings, Arc::new(patient)),
        Ok(Err(finding)) => return vec![Finding { check: "site", ..finding }],
        Err(cause) => return vec![Finding { check: "site", ..Finding::failure("files", cause, too_slow) }],
    };
    let running = CHECKS.map(|(name, limit, check)| {
        let patient = patient.clone();
        (name, start(limit, move || check(&patient)))
    });
    for (check, running) in running {
        let stuck = |cause| vec![Finding::failure("the check", cause, "sudo dmesg --level=err,warn | tail")];
        findings.extend(running.finish().unwrap_or_else(stuck).into_iter().map(|it| Finding { check, ..it }));
    }
    findings
}

/// Nothing else can be judged without a valid site.
fn admit(folder: &Path) -> Result<(Vec<Finding>, Patient), Finding> {
    let site = check::load(folder).map_err(|fault| {
        let remedy = match fault.line {
            _ if !folder.join(crate::site::MAIN_FILE).exists() => {
                format!("labharness --site {} init blank", quoted(folder))
            }
            Some(line) => format!("${{EDITOR:-nano}} +{line} {}", quoted(&fault.file)),
            None => format!("ls -l {}", quoted(&fault.file)),
        };
        Finding::failure("files", fault, remedy)
    })?;
    let state = StateFolder::of(folder);
    let (daemon, about_it) = match console::ask(&state.socket(), &Request::Surroundings, QUICK / 3) {
        Ok(reply) => match reply.and_then(|it| serde_json::from_value(it).map_err(|fault| fault.to_string())) {
            Ok(daemon) => (Some(daemon), Finding::ok("daemon", "it is running")),
            Err(refusal) => {
                (None, Finding::failure("daemon", refusal, format!("sudo labharness --site {} doctor", quoted(folder))))
            }
        },
        Err(fault) if fault.kind() == std::io::ErrorKind::WouldBlock => {
            (None, Finding::failure("daemon", "it doesn't answer", "sudo systemctl restart labharness"))
        }
        Err(_) => (None, Finding::ok("daemon", "it isn't running")),
    };
    let patient = Patient { account: Account::of(&state, folder, daemon.as_ref()), site, state, daemon };
    let mut findings = vec![Finding::ok("files", "they are valid"), about_it];
    if patient.daemon.as_ref().is_some_and(|daemon| daemon.site != Surroundings::digest(&patient.site)) {
        let message = "they have been changed since the daemon loaded them";
        findings[0] = Finding::warning("files", message, patient.command("reload"));
    }
    Ok((findings.into_iter().map(|it| Finding { check: "site", ..it }).collect(), patient))
}

fn check_proofs(patient: &Patient) -> Vec<Finding> {
    if patient.site.config.simulation.as_ref().is_some_and(|simulation| !simulation.requires_proof) {
        return vec![Finding::ok("protections", "a simulated site needs no proof test")];
    }
    let (subjects, records) = (proof::subjects(&patient.site), patient.state.proofs());
    let unproved: Vec<_> = subjects.iter().filter(|it| it.proof(&records).is_none()).map(|it| &*it.name).collect();
    if unproved.is_empty() {
        return vec![Finding::ok("protections", format!("all {} have a valid proof test", subjects.len()))];
    }
    let message =
        format!("hazards stay locked until these are proved, with the daemon stopped: {}", unproved.join(", "));
    vec![Finding::failure("protections", message, patient.command("safety prove"))]
}

struct Running<T> {
    outcome: mpsc::Receiver<T>,
    limit: Duration,
    began: Instant,
}

/// Work that overruns is left on its thread, which ends with the process.
fn start<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Running<T> {
    let (done, outcome) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || done.send(work()).is_ok());
    Running { outcome, limit, began: Instant::now() }
}

impl<T> Running<T> {
    fn finish(self) -> Result<T, String> {
        self.outcome.recv_timeout(self.limit.saturating_sub(self.began.elapsed())).map_err(|fault| match fault {
            mpsc::RecvTimeoutError::Timeout => format!("it didn't end within {}", Time(self.limit)),
            mpsc::RecvTimeoutError::Disconnected => "it broke off".into(),
        })
    }
}

/// As one word of a shell command.
fn quoted(word: impl Into<PathBuf>) -> String {
    let word = word.into().display().to_string();
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+:@".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
