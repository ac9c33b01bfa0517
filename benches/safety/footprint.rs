//! What it costs to watch the furnace rig, with the broker, the web console and the metrics all in use.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::usage::{cpu_time, peak_mb};

const STARTS: usize = 5;

pub fn measure(length: Duration) {
    let metrics = "\n[monitoring.metrics]\nlisten = '127.0.0.1:0'\n";
    let mut lab = Lab::start_on(Vhost::new(), 1, |site| site.configure(metrics));
    let restart = |_| {
        lab.site.stop_daemon();
        let began = Instant::now();
        lab.site.start_daemon();
        began.elapsed()
    };
    let ready = (0..STARTS).map(restart).max();
    println!("| | Ready, worst of {STARTS} | CPU, of one core | Peak memory |\n|---|--:|--:|--:|");
    row("labharness, watching", ready, lab.site.daemon_id(), length);
    let session = lab.holding(&[ARGON, heat(25.0)]);
    row("labharness, in a hold", None, lab.site.daemon_id(), length);
    lab.caller.abort(&session);
    lab.caller.result(&session, "ABORTED");
    lab.site.stop_daemon();

    let mut peer = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/venv"))
        .args(["python", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/safety/watch.py")])
        .arg(lab.site.path("sim/ports"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(BufReader::new(peer.stdout.as_mut().unwrap()).lines().take(3).count(), 3, "pymodbus ended");
    row("pymodbus, on three of the five lines", None, Pid::from_raw(peer.id() as i32), length);
    peer.kill().and_then(|()| peer.wait()).unwrap();
}

fn row(name: &str, ready: Option<Duration>, process: Pid, length: Duration) {
    let (began, before) = (Instant::now(), cpu_time(process));
    std::thread::sleep(length);
    let share = 100.0 * (cpu_time(process) - before).div_duration_f64(began.elapsed());
    let ready = ready.map(|ready| format!("{} ms", ready.as_millis())).unwrap_or_default();
    println!("| {name} | {ready} | {share:.1} % | {:.1} MB |", peak_mb(process));
}
