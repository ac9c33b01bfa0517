//! Trips the gas interlock again and again, and times each response at the simulators' ends of the cables.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use crate::lab::{self, Site, until};
use crate::page::{Row, Spread};
use crate::usage::cpu_time;
use crate::{Benchmark, Length};

pub const IDLE: Benchmark = Benchmark {
    name: "trips",
    method: "\
The gas detector is forced past its limit at a random moment, and the rig reset, until 1,000 trips' safe commands have found their bus idle. A poll that
begins on that bus just as the reply arrives must end first, which takes up to 30 ms. Times are taken at the simulators' ends of the cables. The peer is one
real-time thread on the same ports, which reads the detector and writes the command.",
    run: |length| measure(length, false),
};

pub const LOADED: Benchmark = Benchmark {
    name: "trips-loaded",
    method: "The same, while the model plans without a break on every core.",
    run: |length| measure(length, true),
};

/// The first step's commands: hydrogen's setpoint to zero, and its valve shut.
const SAFE_COMMANDS: [(&str, &str); 2] = [("gas", "4253302e30300d"), ("relays", "010500020000")];
/// Modbus needs this silence after a reply, as the daemon's timer rounds it.
const MODBUS_GAP_NS: u64 = 3_000_000;
/// 20 % LEL on a 4 to 20 mA loop.
const ALARM_MICROAMPS: u16 = 7200;

#[derive(Deserialize)]
struct Frame {
    line: String,
    from: String,
    first_ns: u64,
    last_ns: u64,
    hex: String,
}

#[derive(Default)]
struct Times {
    /// From the offending reply's last byte to the safe command's first, on a bus that was idle.
    reactions: Vec<Duration>,
    /// From the fault to the first safe command on any bus.
    responses: Vec<Duration>,
}

fn measure(length: Length, is_loaded: bool) -> Vec<Row> {
    let count = length.pick(1000, 20);
    let mut site = Site::simulated(1, &[]);
    let bounds = site.json(&["check"])["response_bounds"].take();
    let bound = bounds.as_array().unwrap().iter().find(|bound| bound["name"] == "gas_at_furnace").unwrap();
    site.start_simulators();
    site.sim(json!({"op": "tap", "on": true}));
    let load = is_loaded.then(|| Load::start(&site));

    let bare = bare_loop(&site, count);
    site.start_daemon();
    let (mut guard, mut random) = (Times::default(), fastrand::Rng::with_seed(1));
    while guard.reactions.len() < count {
        // So that faults fall evenly over the polls of every bus.
        std::thread::sleep(Duration::from_micros(random.u64(..100_000)));
        trip(&site, &SAFE_COMMANDS, &mut guard, || ());
        site.ok(&["reset"]);
    }

    let (reactions, responses) = (Spread::of(guard.reactions), Spread::of(guard.responses));
    let (limit_ms, bound_ms) = (if is_loaded { 5.0 } else { 1.0 }, bound["response_ms"].as_f64().unwrap());
    let priority =
        if site.read("run.log").contains("no real-time priority") { ", without real-time priority" } else { "" };
    let load = load.map(|load| format!(", with the model on {:.1} cores", load.finish())).unwrap_or_default();
    vec![
        Row::new(format!("An offending reply's last byte to the safe command's first{priority}{load}"), &reactions)
            .beside("a bare loop", Spread::of(bare.reactions))
            .target(format!("p99 under {limit_ms} ms"), reactions.at(0.99) < limit_ms),
        Row::new("The physical fault to the first safe command", &responses)
            .target(format!("within the {bound_ms} ms that `check` prints"), responses.worst() <= bound_ms),
    ]
}

fn trip(site: &Site, commands: &[(&str, &str)], times: &mut Times, respond: impl FnOnce()) {
    let force = |value| {
        site.sim(json!({"op": "set", "channel": "gas_detector.level", "value": value}))["t_ns"].as_u64().unwrap()
    };
    let fault_ns = force(json!(30));
    respond();
    let mut frames: Vec<Frame> = Vec::new();
    let sent_ns = until("the safe commands", || {
        frames.extend(Vec::deserialize(&site.sim(json!({"op": "frames"}))["frames"]).unwrap());
        let sent = |(line, start): &(&str, &str)| {
            frames.iter().find(|it| it.first_ns > fault_ns && it.line == *line && it.hex.starts_with(start))
        };
        commands.iter().map(|command| Some(sent(command)?.first_ns)).collect::<Option<Vec<_>>>()
    });
    force(json!("auto"));

    frames.sort_by_key(|frame| frame.first_ns);
    let is_offending = |it: &&Frame| {
        it.line == "analog"
            && it.from == "device"
            && it.last_ns > fault_ns
            && u16::from_str_radix(&it.hex[6..10], 16).unwrap() > ALARM_MICROAMPS
    };
    let reply_ns = frames.iter().find(is_offending).unwrap().last_ns;
    let was_idle = |line: &str| {
        let gap_ns = if line == "relays" { MODBUS_GAP_NS } else { 0 };
        frames
            .iter()
            .rfind(|it| it.line == line && it.first_ns < reply_ns)
            .is_none_or(|last| last.from == "device" && last.last_ns + gap_ns < reply_ns)
    };
    let on_idle_bus = commands.iter().zip(&sent_ns).find(|((line, _), _)| was_idle(line));
    times.reactions.extend(on_idle_bus.map(|(_, sent_ns)| Duration::from_nanos(sent_ns - reply_ns)));
    times.responses.push(Duration::from_nanos(sent_ns.iter().min().unwrap() - fault_ns));
}

/// The peer: one real-time thread that reads the detector and writes the command, with nothing in between.
fn bare_loop(site: &Site, count: usize) -> Times {
    let open = |line: &str| {
        File::options()
            .read(true)
            .write(true)
            .custom_flags(nix::libc::O_NOCTTY)
            .open(site.path("sim/ports").join(line))
            .unwrap()
    };
    let (mut analog, mut gas, mut times) = (open("analog"), BufReader::new(open("gas")), Times::default());
    let mut respond = || {
        let mut reply = [0; 7];
        analog.write_all(&[1, 4, 0, 0, 0, 1, 0x31, 0xCA]).and_then(|()| analog.read_exact(&mut reply)).unwrap();
        assert!(u16::from_be_bytes([reply[3], reply[4]]) > ALARM_MICROAMPS);
        gas.get_mut().write_all(b"BS0.00\r").and_then(|()| gas.skip_until(b'\r')).unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let policy =
                thread_priority::ThreadSchedulePolicy::Realtime(thread_priority::RealtimeThreadSchedulePolicy::Fifo);
            let _ = thread_priority::set_thread_priority_and_policy(
                thread_priority::thread_native_id(),
                thread_priority::ThreadPriority::Min,
                policy,
            );
            (0..count).for_each(|_| trip(site, &SAFE_COMMANDS[..1], &mut times, &mut respond));
        });
    });
    times
}

/// `labharness plan`, with requests that never end.
struct Load {
    planner: Child,
    model: nix::unistd::Pid,
    began: (Instant, Duration),
}

impl Load {
    fn start(site: &Site) -> Self {
        site.ok(&["model", "pull"]);
        let mut planner = site
            .command(&["plan", "--capability", "furnace-process"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut requests = planner.stdin.take().unwrap();
        std::thread::spawn(move || {
            (100..900).cycle().try_for_each(|degrees| {
                writeln!(requests, "At {degrees} °C, anneal for an hour under 50 sccm of argon")
            })
        });
        let model = until("the model", || lab::model_of(nix::unistd::Pid::from_raw(planner.id() as i32)));
        until("the model to be at work", || (cpu_time(model) > Duration::from_secs(20)).then_some(()));
        Self { planner, model, began: (Instant::now(), cpu_time(model)) }
    }

    /// How many cores the model has used.
    fn finish(mut self) -> f64 {
        let cores = (cpu_time(self.model) - self.began.1).div_duration_f64(self.began.0.elapsed());
        self.planner.kill().and_then(|()| self.planner.wait()).unwrap();
        cores
    }
}
