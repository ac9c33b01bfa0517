//! A freshly installed box with real systemd and no network, whose disk lasts as long as it does. It needs root.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{is_root_for, output_of, until};

pub struct Container {
    nspawn: Child,
    init: String,
    console: NamedTempFile,
}

pub fn can_boot() -> bool {
    is_root_for("booting a container")
}

/// What one of the repository's scripts prints.
#[track_caller]
pub fn script(name: &str, arguments: &[&str]) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").join(name);
    output_of(Command::new(path).args(arguments)).trim().into()
}

impl Container {
    /// Each of `shared` is `OUTSIDE:INSIDE`, and read-only.
    pub fn boot(shared: &[String]) -> Self {
        let (root, console) = (script("container-root", &[]), NamedTempFile::new().unwrap());
        let mut command = Command::new("systemd-nspawn");
        command.args(["--boot", "--volatile=overlay", "--private-network", "--register=no", "--link-journal=no"]);
        command.args(["--console=pipe", "--directory", &root, &format!("--machine=labharness-{}", std::process::id())]);
        // Older versions of nspawn don't know these, and a real box has them.
        command.arg("--system-call-filter=landlock_create_ruleset landlock_add_rule landlock_restrict_self");
        command.arg("--system-call-filter=adjtimex clock_adjtime");
        command.args((!Path::new("/run/systemd/system").exists()).then_some("--keep-unit"));
        command.args(shared.iter().map(|paths| format!("--bind-ro={paths}")));
        let log = || File::options().append(true).open(&console).unwrap();
        let mut nspawn = command.stdin(Stdio::null()).stdout(log()).stderr(log()).spawn().unwrap();

        let init = until("the container's systemd", || {
            assert!(nspawn.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&console).unwrap());
            let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", nspawn.id())).ok()?;
            let is_init = |id: &&str| fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|it| it == "systemd\n");
            children.split_whitespace().find(is_init).map(String::from)
        });
        let container = Self { nspawn, init, console };
        container.until("systemctl is-active multi-user.target");
        container
    }

    /// A line of shell, as root.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.init, "env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]);
        command.args(["HOME=/root", "sh", "-ec", line]).stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        output_of(&mut self.command(line)).trim().into()
    }

    /// Standard error, of a line that must fail.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let Output { status, stderr, .. } = self.command(line).output().unwrap();
        assert!(!status.success(), "{line}");
        String::from_utf8(stderr).unwrap()
    }

    #[track_caller]
    pub fn until(&self, line: &str) {
        until(line, || self.command(line).output().unwrap().status.success().then_some(()));
    }

    /// Of a line that prints one JSON value a line.
    #[track_caller]
    pub fn json(&self, line: &str) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.ok(line)).into_iter().map_while(Result::ok).collect()
    }

    pub fn write(&self, path: &str, text: &str) {
        let mut writer = self.command(&format!("cat >>{path}")).stdin(Stdio::piped()).spawn().unwrap();
        writer.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        assert!(writer.wait().unwrap().success());
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.command("journalctl --no-pager --lines 80").output().unwrap().stdout;
            println!("{}{}", fs::read_to_string(&self.console).unwrap(), String::from_utf8_lossy(&journal));
        }
        // All in the container goes with its first process, and nspawn then clears up.
        let _ = kill(Pid::from_raw(self.init.parse().unwrap()), Signal::SIGKILL);
        let _ = self.nspawn.wait();
    }
}
