//! `labharness reload`: the command that asks for it, and the daemon's process giving way to the next.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{anyhow, ensure};
use nix::libc;
use nix::sys::{prctl, wait::waitpid};
use nix::unistd::Pid;
use sd_notify::NotifyState;

use super::operator;
use super::output::Output;
use crate::console::Request;
use crate::daemon::{check, reload};

/// For one daemon to make the rig safe and the next to start. systemd allows a reload 90 s.
const PATIENCE: Duration = Duration::from_secs(80);
const POLL: Duration = Duration::from_millis(50);
/// Set for a daemon that takes over its process from another.
const SUCCESSOR: &str = "LABHARNESS_RELOADED";

pub fn run(folder: &Path, restarts: bool, output: Output) -> anyhow::Result<()> {
    if restarts {
        // The daemon checks the site too, but this may be the newer version that has to run it.
        check::load(folder).map_err(|fault| anyhow!(reload::refusal(fault)))?;
    }
    operator::ask(folder, if restarts { &Request::Restart } else { &Request::Reload })?;
    // The old daemon's clerk answers nothing any more, so a whole status is the new one's.
    let deadline = Instant::now() + PATIENCE;
    while !operator::ask(folder, &Request::Status).is_ok_and(|status| status["problem"].is_null()) {
        ensure!(Instant::now() < deadline, "the daemon has stopped, and hasn't come back; read its log");
        std::thread::sleep(POLL);
    }
    output.done(if restarts { "the daemon has restarted" } else { "the daemon has taken up the site's files" })
}

/// Nothing feeds the watchdog between two guards, so it is lengthened until the next is ready.
pub fn announce() {
    let mut news = vec![NotifyState::Reloading];
    news.extend(NotifyState::monotonic_usec_now());
    news.extend(sd_notify::watchdog_enabled().map(|_| watchdog(PATIENCE)));
    let _ = sd_notify::notify(&news);
}

/// Tells systemd that the daemon is ready, with the unit's own watchdog time.
pub fn announce_ready() {
    let news: Vec<_> = sd_notify::watchdog_enabled().map(watchdog).into_iter().chain([NotifyState::Ready]).collect();
    let _ = sd_notify::notify(&news);
}

fn watchdog(time: Duration) -> NotifyState<'static> {
    NotifyState::WatchdogUsec(time.as_micros().try_into().unwrap_or(u32::MAX))
}

/// Starts the program afresh in this process, and returns only if it can't.
pub fn give_way() -> anyhow::Error {
    // SAFETY: the call takes no pointers, and closes nothing yet. A port that stayed open would be busy for good.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    let mut arguments = env::args_os();
    // Unlike the path on disk, this is still the running version after an upgrade.
    let mut command = Command::new("/proc/self/exe");
    let fault = command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(SUCCESSOR, "1").exec();
    anyhow!("can't start again ({fault}); start the daemon yourself")
}

/// Clears up after the daemon that had this process before, if one did. Call it before starting any child.
pub fn take_over() {
    if env::var_os(SUCCESSOR).is_none() {
        return;
    }
    // Started through /proc/self/exe, it would otherwise be listed as "exe".
    let _ = prctl::set_name(c"labharness");
    // The model and the tool servers end with their daemon, but someone must wait for them.
    let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    for child in children.split_whitespace().filter_map(|id| id.parse().ok()) {
        let _ = std::thread::Builder::new().spawn(move || waitpid(Pid::from_raw(child), None));
    }
}
