//! A box with one instrument: a simulated source and meter on loopback, which answers at once.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::client::USER;
use crate::lab::Site;
use crate::lab::broker::Vhost;
use crate::load::NO_RATE_LIMIT;

const DRIVER: &str = r#"
model = "Meter"
status = "simulated-only"
sources = ["meter.rs"]
line = { baud = 115200, format = "8N1", timeout = "2 s" }
text = { send_end = "\n", reply_end = "\n" }
channels.level = { unit = "V", read = { send = "L?", reply = "{value}" }, write = { send = "L {value:.2}", reply = "OK" } }
channels.signal = { unit = "V", read = { send = "S?", reply = "{value}" } }
"#;
const PROFILE: &str = r#"
stale_after = "30 s"
outputs."meter.level" = { risk = "R2", min = "0 V", max = "10 V", keeps = true }
"#;
const SKILLS: &str = r#"
skills.read = { description = "Read", steps = [{ read = "meter.signal", as = "signal" }] }
skills.set = { description = "Set", params.level.unit = "V", steps = [{ set = "meter.level", to = "level" }] }
[capabilities.measure]
version = "1.0.0"
description = "Measures."
skills = ["read", "set"]
risk_floor = "R1"
risk_ceiling = "R2"
requires_human_approval = false
max_duration = "1 h"
"#;

pub fn start(vhost: &Vhost, callee: &str, callers: &[String]) -> Site {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = format!(
        "buses.lan.tcp = '{}'\ninstruments.meter = {{ driver = 'meter.toml', bus = 'lan' }}\n",
        listener.local_addr().unwrap()
    );
    std::thread::spawn(move || play(&listener));

    let (url, callers) =
        (vhost.url("box"), callers.iter().map(|id| format!("--caller={id}={USER}")).collect::<Vec<_>>());
    let options = ["--broker", &url, "--callee", callee].into_iter().chain(callers.iter().map(String::as_str));
    let mut site = Site::of("blank", &options.collect::<Vec<_>>());
    let files =
        [("meter.toml", DRIVER), ("rig.toml", &rig), ("safety-profiles/blank.toml", PROFILE), ("skills.toml", SKILLS)];
    files.iter().for_each(|(name, text)| fs::write(site.path(name), text).unwrap());
    site.configure(NO_RATE_LIMIT);
    site.start_daemon();
    site
}

pub fn task(steps: impl IntoIterator<Item = Value>) -> Value {
    json!({"capability": "measure", "intent": "as in the steps", "inputs": {"steps": Vec::from_iter(steps)}})
}

pub fn read() -> Value {
    json!({"skill": "read"})
}

pub fn set(level: usize) -> Value {
    json!({"skill": "set", "args": {"level": level}})
}

/// Until the box hangs up.
fn play(listener: &TcpListener) -> std::io::Result<()> {
    let (mut stream, mut level) = (&listener.accept()?.0, String::from("0\n"));
    stream.set_nodelay(true)?;
    BufReader::new(stream).lines().try_for_each(|request| match request?.strip_prefix("L ") {
        Some(value) => {
            level = format!("{value}\n");
            stream.write_all(b"OK\n")
        }
        None => stream.write_all(level.as_bytes()),
    })
}
