//! What it costs to watch the furnace rig, with the broker, the web console and the metrics all in use.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::page::Row;
use crate::usage::cpu_time;
use crate::{Benchmark, Length, script};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "footprint",
    method: "\
The daemon watches the furnace rig in real time for 30 s, with a broker, the web console and the metrics' listener, and without the model. Memory is
the peak resident size, most of which is the program's own file. The peer only polls three of the rig's five lines, as often as the guard does.",
    run,
};

const STARTS: usize = 5;

fn run(length: Length) -> Vec<Row> {
    let length = Duration::from_secs(length.pick(30, 3));
    let metrics = "\n[monitoring.metrics]\nlisten = '127.0.0.1:0'\n";
    let mut lab = Lab::start_on(Vhost::new(), 1, |site| site.configure(metrics));
    let restart = |_| {
        lab.site.stop_daemon();
        let began = Instant::now();
        lab.site.start_daemon();
        began.elapsed()
    };
    let ready = (0..STARTS).map(restart).max().unwrap();
    let (cpu, memory) = usage(lab.site.daemon_id(), length);
    let session = lab.holding(&[ARGON, heat(25.0)]);
    let (hold_cpu, hold_memory) = usage(lab.site.daemon_id(), length);
    lab.caller.abort(&session);
    lab.caller.result(&session, "ABORTED");
    lab.site.stop_daemon();

    let mut peer = script("scripts/venv")
        .args(["python", "benches/footprint/watch.py"])
        .arg(lab.site.path("sim/ports"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(BufReader::new(peer.stdout.as_mut().unwrap()).lines().take(3).count(), 3, "pymodbus ended");
    let (peer_cpu, peer_memory) = usage(Pid::from_raw(peer.id() as i32), length);
    peer.kill().and_then(|()| peer.wait()).unwrap();
    vec![
        Row::new(format!("Start to `ready`, worst of {STARTS}"), format!("{} ms", ready.as_millis()))
            .target("under 1 s", ready < Duration::from_secs(1)),
        Row::new("Watching the furnace rig: CPU, of one core", format!("{cpu:.1} %"))
            .beside("pymodbus", format!("{peer_cpu:.1} %"))
            .target("under 3 %", cpu < 3.0),
        Row::new("Its peak memory", format!("{memory:.1} MB"))
            .beside("pymodbus", format!("{peer_memory:.1} MB"))
            .target("under 30 MB", memory < 30.0),
        Row::new("Both, during a task's hold", format!("{hold_cpu:.1} %, {hold_memory:.1} MB")),
    ]
}

/// Per cent of a core, and peak MB.
fn usage(process: Pid, length: Duration) -> (f64, f64) {
    let (began, before) = (Instant::now(), cpu_time(process));
    std::thread::sleep(length);
    (100.0 * (cpu_time(process) - before).div_duration_f64(began.elapsed()), peak_mb(process))
}
