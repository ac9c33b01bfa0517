//! The web console: over plain HTTP, and in headless Chromium.

mod access;
mod browser;
mod client;
mod serving;
mod tasks;

use std::io::Write;
use std::process::{Output, Stdio};

use serde_json::Value;

use self::client::Client;
use crate::lab::{Site, until};

const PASSWORD: &str = "argon before hydrogen";

/// `labharness user …`, with a password on standard input.
fn user(site: &Site, arguments: &[&str], password: &str) -> Output {
    let mut command = site.command(&[&["user"], arguments].concat());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses at once reads nothing.
    let _ = writeln!(child.stdin.take().unwrap(), "{password}");
    child.wait_with_output().unwrap()
}

fn listen_line(site: &Site) -> String {
    site.read("labharness.toml").lines().find(|line| line.starts_with("listen = ")).unwrap().into()
}

/// A running furnace rig, with the accounts `operator` and `viewer`.
struct Console {
    site: Site,
    url: String,
}

impl Console {
    fn start() -> Self {
        Self::start_with("", |_| ())
    }

    /// `keys` go under `[web]`.
    fn start_with(keys: &str, prepare: impl FnOnce(&mut Site)) -> Self {
        let mut site = Site::simulated(120, &["--callee", "furnace-1"]);
        site.edit("labharness.toml", &listen_line(&site), &format!("listen = \"127.0.0.1:0\"\n{keys}"));
        for role in ["operator", "viewer"] {
            assert!(user(&site, &["add", role, "--role", role], PASSWORD).status.success());
        }
        prepare(&mut site);
        site.start_simulators();
        site.start_daemon();
        let url = until("the console", || site.json(&["status"])["web"]["url"].as_str().map(String::from));
        Self { site, url }
    }

    fn stranger(&self) -> Client {
        Client::of(&self.url)
    }

    fn logged_in(&self, name: &str) -> Client {
        let mut client = self.stranger();
        client.log_in(name, PASSWORD).ok();
        client
    }

    /// Who did each such thing, by the audit log.
    fn audited(&self, event: &str) -> Vec<String> {
        let log = self.site.read("state/audit.jsonl");
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["event"] == event).map(|entry| entry["by"].as_str().unwrap().into()).collect()
    }
}
