//! How the model's process starts: which program, what it inherits, and what ends it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::{prctl, signal::Signal};
use nix::unistd::{getpid, getppid};

use super::cache::{self, Cache};

const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

/// `labharness model serve`, without the daemon's environment, which may hold the broker's password.
pub fn command(cache: &Cache) -> Command {
    // Unlike the path on disk, this is still the running version after an upgrade.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("labharness").args(["model", "serve", "--model", cache.model_name()]).env_clear();
    command.env(cache::VARIABLE, cache.root()).env(NO_TELEMETRY, "1");
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|folders| ("LD_LIBRARY_PATH", folders)));
    command
}

/// Whether ONNX Runtime, loaded in this process, would keep its telemetry off.
pub fn telemetry_is_off() -> bool {
    std::env::var_os(NO_TELEMETRY).is_some_and(|value| value == "1")
}

/// Has the kernel kill the child when the thread that spawns it ends, however that happens.
pub fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let tie = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // No signal will come if the parent has died already.
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: `tie` makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(tie) };
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn the_child_is_killed_when_its_parent_ends() {
        let mut sleeper = Command::new("sleep");
        die_with_parent(sleeper.arg("60"));
        let mut child = std::thread::spawn(move || sleeper.spawn()).join().unwrap().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGKILL as i32));
    }
}
