//! Polls 32 Modbus RTU units on 8 simulated lines as fast as they allow, with the real daemon and with pymodbus.

mod line;

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use self::line::{BAUD, Line};
use crate::lab::{Site, peak_mb, until};
use crate::page::Row;
use crate::usage::cpu_time;
use crate::{Benchmark, Length, script};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "polling",
    method: "\
32 Modbus RTU units on 8 pseudo-terminals answer after 5 ms plus their frames' time at 19200 baud, and enforce the frame gap. Each client polls for
18 s as fast as it can, reading a unit's registers in one request. The limit is the rate that baud, gap and latency allow. The peer is pymodbus's
asynchronous client, with a task for each bus. Ten times the channels make longer replies, and so fewer polls.",
    run,
};

const BUSES: usize = 8;
const UNITS_PER_BUS: u8 = 4;
/// Of each unit. A channel is one register, and a poll reads all of a unit's in one request.
const CHANNELS: u16 = 4;

fn run(length: Length) -> Vec<Row> {
    let length = Duration::from_secs(length.pick(18, 2));
    let (ours, theirs, tenfold) = (daemon(CHANNELS, length), pymodbus(CHANNELS, length), daemon(10 * CHANNELS, length));
    let rate = |it: &Figures| format!("{:.0} a second, {:.1} % of the limit", it.polls_per_second, 100.0 * it.share);
    let cost = |it: &Figures| format!("{:.1} %, {:.0} MB", 100.0 * it.cores, it.peak_mb);
    let cpu = (tenfold.cores / tenfold.polls_per_second) / (ours.cores / ours.polls_per_second);
    let memory = tenfold.peak_mb / ours.peak_mb;
    vec![
        Row::new("Polls of 128 channels", rate(&ours))
            .beside("pymodbus", rate(&theirs))
            .target("at least 90 %", ours.share >= 0.9),
        Row::new("Their CPU and peak memory", cost(&ours)).beside("pymodbus", cost(&theirs)),
        Row::new("With 1,280 channels: CPU for each poll, and memory", format!("{cpu:.1} and {memory:.1} times"))
            .target("at most 10", cpu.max(memory) <= 10.0),
    ]
}

fn daemon(channels: u16, length: Duration) -> Figures {
    let lines = [(); BUSES].map(|()| Line::open());
    let mut site = site(&lines, channels);
    site.start_daemon();
    let figures = Figures::measure(site.daemon_id(), &lines, channels, length);

    let last = channels - 1;
    let reading = site.json(&["read", &format!("bus0_unit1.register{last}")]);
    assert_eq!(reading["value"], f64::from(line::content(1, last)));
    assert_eq!(site.latched(), [""; 0]);
    figures
}

/// Every channel is a sensor, so the guard takes in each reading and watches its age.
fn site(lines: &[Line], channels: u16) -> Site {
    let mut driver = format!(
        "model = 'Registers'\nstatus = 'simulated-only'\nsources = ['line.rs']\n\
         line = {{ baud = {BAUD}, format = '8N1', timeout = '1 s' }}\nmodbus.max_block = {channels}\n"
    );
    driver.extend((0..channels).map(|at| format!("channels.register{at} = {{ unit = 'V', read.holding = {at} }}\n")));
    let (mut rig, mut profile) = (String::new(), String::from("stale_after = '5 s'\n[sensors]\n"));
    for (bus, line) in lines.iter().enumerate() {
        rig += &format!("buses.bus{bus}.port = '{}'\n", line.port);
        for unit in 1..=UNITS_PER_BUS {
            let name = format!("bus{bus}_unit{unit}");
            rig += &format!(
                "instruments.{name} = {{ driver = 'unit.toml', bus = 'bus{bus}', address = {unit}, poll = '1 ms' }}\n"
            );
            profile.extend((0..channels).map(|at| format!("'{name}.register{at}' = {{}}\n")));
        }
    }
    let site = Site::of("blank", &[]);
    for (name, text) in [("unit.toml", driver), ("rig.toml", rig), ("safety-profiles/blank.toml", profile)] {
        fs::write(site.path(name), text).unwrap();
    }
    site
}

fn pymodbus(channels: u16, length: Duration) -> Figures {
    let lines = [(); BUSES].map(|()| Line::open());
    let mut client = script("scripts/venv")
        .args(["python", "benches/polling/poll.py"])
        .args([BAUD, UNITS_PER_BUS.into(), channels.into()].map(|number| number.to_string()))
        .args(lines.iter().map(|line| &line.port))
        .stdin(Stdio::null())
        .spawn()
        .unwrap();
    until("pymodbus to start", || {
        assert_eq!(client.try_wait().unwrap(), None, "pymodbus ended");
        (lines[0].replies() > 0).then_some(())
    });
    let figures = Figures::measure(Pid::from_raw(client.id() as i32), &lines, channels, length);
    assert_eq!(client.try_wait().unwrap(), None, "pymodbus ended");
    client.kill().and_then(|()| client.wait()).unwrap();
    figures
}

struct Figures {
    polls_per_second: f64,
    /// Of the rate that the baud rate, the gap between frames and the devices' latency allow.
    share: f64,
    cores: f64,
    peak_mb: f64,
}

impl Figures {
    /// Polls are counted by the lines, from when each has been round its units twice.
    fn measure(client: Pid, lines: &[Line], channels: u16, length: Duration) -> Self {
        let is_warm = |line: &Line| line.replies() >= 2 * u64::from(UNITS_PER_BUS);
        until("every line to be polled", || lines.iter().all(is_warm).then_some(()));
        let polls = || lines.iter().map(Line::replies).sum::<u64>();
        let (began, polls_before, cpu_before) = (Instant::now(), polls(), cpu_time(client));
        sleep(length);
        let (polls, cpu, elapsed) = (polls() - polls_before, cpu_time(client) - cpu_before, began.elapsed());

        let polls_per_second = polls as f64 / elapsed.as_secs_f64();
        Self {
            polls_per_second,
            share: polls_per_second * line::cycle(channels).as_secs_f64() / BUSES as f64,
            cores: cpu.div_duration_f64(elapsed),
            peak_mb: peak_mb(client),
        }
    }
}
