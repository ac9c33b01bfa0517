//! This program's own commands, run on a scratch site. Each dies with its handle, or else with the runner's thread.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::SystemTime;

use anyhow::Context;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getppid};

/// What a service manager may have meant for the runner, or for the lab's own daemon.
const NOT_INHERITED: [&str; 2] = ["NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY"];

pub struct Process {
    child: Child,
    /// Its standard output, with the time of each line.
    pub lines: Receiver<(SystemTime, String)>,
    pub is_ready: bool,
    /// Its standard error is added to this file, from this length on.
    log: (PathBuf, usize),
}

impl Process {
    pub fn start(site: &Path, arguments: &[&str]) -> anyhow::Result<Self> {
        Self::spawn(site, arguments).with_context(|| format!("can't start `labharness {}`", arguments[0]))
    }

    fn spawn(site: &Path, arguments: &[&str]) -> io::Result<Self> {
        let path = site.join(format!("{}.log", arguments[0]));
        let log = File::options().create(true).append(true).open(&path)?;
        let length = log.metadata()?.len() as usize;
        // This name holds even if the program's file is replaced meanwhile.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("labharness").arg("--site").arg(site).args(arguments);
        // In a group of its own, so that Ctrl-C reaches only the runner, which can then tell it from a crash.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).process_group(0);
        NOT_INHERITED.iter().for_each(|name| _ = command.env_remove(name));
        let runner = getpid();
        let tie = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == runner { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        // SAFETY: between fork and exec it makes two system calls, and allocates nothing.
        let mut child = unsafe { command.pre_exec(tie) }.spawn()?;
        let (stdout, (sender, lines)) = (child.stdout.take(), mpsc::channel());
        let process = Self { child, lines, is_ready: false, log: (path, length) };
        let lines = stdout.into_iter().flat_map(|stdout| BufReader::new(stdout).lines().map_while(Result::ok));
        std::thread::Builder::new()
            .spawn(move || lines.into_iter().try_for_each(|line| sender.send((SystemTime::now(), line))))?;
        Ok(process)
    }

    /// A line that doesn't fit in the pipe waits for the process, so don't send to one that is frozen.
    pub fn send(&mut self, line: &str) -> io::Result<()> {
        self.child.stdin.iter_mut().try_for_each(|stdin| stdin.write_all(format!("{line}\n").as_bytes()))
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its id may be another's.
        if self.exit().is_none() {
            let _ = kill(Pid::from_raw(self.child.id().cast_signed()), signal);
        }
    }

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Its error, or else the last that it logged.
    pub fn last_words(&self) -> String {
        let log = fs::read(&self.log.0).unwrap_or_default();
        let log = String::from_utf8_lossy(log.get(self.log.1..).unwrap_or_default());
        let error = log.lines().rev().find_map(|line| line.strip_prefix("error: "));
        error.or(log.lines().last()).unwrap_or_default().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
