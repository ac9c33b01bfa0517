//! The process between the daemon and a server. It starts the server confined, and leaves nothing behind.
//!
//! It leads a process group that the server can't leave. It kills that group once the server has ended, or the
//! daemon's end of standard input has closed, which even a daemon that is killed can't fail to do.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, io, thread};

use anyhow::{Context, anyhow, ensure};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{getpgrp, getpid};

use super::cell::Cell;
use super::sandbox;

/// Unlike arguments, a variable is hidden from other users.
const ORDERS: &str = "LABHARNESS_TOOL_SERVER";

/// `labharness keep-tool-server`, without the daemon's environment.
pub fn command(cell: &Cell, scratch: &Path, input: UnixStream) -> io::Result<tokio::process::Command> {
    // Unlike the path on disk, this is still the running version after an upgrade.
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("labharness").arg("keep-tool-server").process_group(0);
    command.env_clear().env(ORDERS, serde_json::to_string(&(cell, scratch))?);
    command.stdin(OwnedFd::from(input)).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

pub fn keep() -> anyhow::Result<Infallible> {
    const NOT_BY_HAND: &str = "only the daemon runs this; try `labharness tools`";
    let (cell, scratch): (Cell, PathBuf) = serde_json::from_str(&env::var(ORDERS).context(NOT_BY_HAND)?)?;
    ensure!(getpgrp() == getpid(), NOT_BY_HAND);
    prctl::set_name(c"labharness-tool")?;
    // SAFETY: the process has opened nothing yet, so no Rust value owns these descriptors.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) })
        .context("can't close inherited descriptors; tools need Linux 5.13 or later")?;
    crate::deference::yield_memory();

    // Confinement binds one thread and what it starts, so the others can still kill.
    let started = thread::scope(|scope| scope.spawn(|| start(&cell, &scratch)).join());
    let mut server = started.map_err(|_| anyhow!("can't confine the server"))??;
    thread::scope(|scope| {
        scope.spawn(|| {
            // With no events asked for, only a hang-up ends the wait.
            let input = io::stdin();
            while poll(&mut [PollFd::new(input.as_fd(), PollFlags::empty())], PollTimeout::NONE) == Err(Errno::EINTR) {}
            clear_up(&scratch)
        });
        if let Ok(status) = server.wait() {
            let _ = io::Write::write_all(&mut io::stderr(), format!("it ended with {status}\n").as_bytes());
        }
        clear_up(&scratch)
    })
}

fn start(cell: &Cell, scratch: &Path) -> anyhow::Result<Child> {
    sandbox::enter(cell, scratch).context("can't confine the server, so it isn't started")?;
    let mut command = Command::new(&cell.command);
    command.args(&cell.args).current_dir(&cell.folder).env_clear();
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("LANG", "C.UTF-8");
    // It has no UDP, so it must look names up over TCP.
    command.env("HOME", scratch).env("TMPDIR", scratch).env("RES_OPTIONS", "use-vc").envs(&cell.env);
    command.spawn().with_context(|| {
        format!("can't run {}; check `command`, and that `reads` covers it and its interpreter", cell.command.display())
    })
}

fn clear_up(scratch: &Path) -> ! {
    let _ = fs::remove_dir_all(scratch);
    let _ = killpg(getpgrp(), Signal::SIGKILL);
    std::process::exit(1)
}
