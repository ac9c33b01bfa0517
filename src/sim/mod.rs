//! Simulated rigs: instruments that speak real bytes on pseudo-terminals, with physics behind them.
//!
//! Nothing here shares a codec or a register map with the drivers, so a mistake in one shows up
//! against the other.
//!
//! ```text
//! ports/NAME ◄─► line ────┐
//!                         ├─► bench ─► rig ─► devices and physics
//! control.sock ◄─► control┘     └─► log.jsonl
//! ```

mod bench;
mod control;
mod described;
mod device;
mod error;
mod faults;
mod furnace_rig;
mod heat;
#[cfg(test)]
mod host;
mod iv_rig;
mod line;
mod panel;
mod rig;
mod setup;
mod shared;
mod signal;
mod stop;
mod tap;
#[cfg(test)]
pub mod twin;
mod wet_rig;

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use thread_priority::ThreadPriority;
use thread_priority::unix::{self as scheduling, RealtimeThreadSchedulePolicy, ThreadSchedulePolicy};

pub use control::request;
pub use error::Error;
use line::Line;
pub use rig::Measure;
pub use setup::{Setup, check, is_built_in};
use shared::Shared;
use stop::{Stop, Stopper, Wake};

/// How often time moves on, and the log is written, when nobody talks to the rig.
const TICK: Duration = Duration::from_millis(10);
/// The same, while no device's timer runs.
const IDLE_TICK: Duration = Duration::from_millis(100);

/// A running rig. Dropping it stops its threads and removes its ports.
pub struct Simulation {
    stopper: Stopper,
    threads: Vec<JoinHandle<()>>,
    _lock: File,
}

impl Simulation {
    /// Its ports, log and control socket are in `folder`.
    pub fn start(Setup { bench, cables, .. }: Setup, folder: &Path) -> Result<Self, Error> {
        let ports = folder.join("ports");
        fs::create_dir_all(&ports).map_err(Error::io("create", &ports))?;
        let lock = lock(folder)?;
        let (stopper, stop) = stop::pair().map_err(Error::io("start the simulators in", folder))?;
        let mut simulation = Self { stopper, threads: Vec::new(), _lock: lock };

        let shared = Arc::new(Shared::new(bench, &folder.join("log.jsonl"))?);
        for cable in cables {
            let path = ports.join(cable.name);
            let line = Line::open(cable, &path, shared.clone()).map_err(Error::io("create the port", &path))?;
            let stop = stop.clone();
            simulation.spawn(cable.name, move || {
                ask_for_real_time();
                line.run(&stop);
            })?;
        }
        let server = control::Server::listen(folder, shared.clone(), stop.clone())?;
        simulation.spawn("control", move || server.run())?;
        simulation.spawn("clock", move || keep_time(&shared, &stop))?;
        Ok(simulation)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.threads.push(thread::Builder::new().name(format!("sim-{name}")).spawn(work).map_err(Error::Thread)?);
        Ok(())
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.stopper.stop();
        for thread in self.threads.drain(..) {
            // A thread that panicked has already said so.
            let _ = thread.join();
        }
    }
}

fn lock(folder: &Path) -> Result<File, Error> {
    let path = folder.join("lock");
    let file = File::create(&path).map_err(Error::io("create", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::AlreadyRunning(folder.into())),
        Err(TryLockError::Error(error)) => Err(Error::io("lock", &path)(error)),
    }
}

fn keep_time(shared: &Shared, stop: &Stop) {
    // This thread takes the bench's lock, so the lines would inherit any delay that it suffers.
    ask_for_real_time();
    loop {
        let tick = if shared.bench().is_timing() { TICK } else { IDLE_TICK };
        let wake = stop.sleep(tick);
        shared.write_log();
        if wake == Wake::Stopped {
            return;
        }
    }
}

/// Real instruments don't compete for the box's CPU. Without the privilege, replies jitter under load.
fn ask_for_real_time() {
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    let _ = scheduling::set_thread_priority_and_policy(scheduling::thread_native_id(), ThreadPriority::Min, policy);
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::fs::OpenOptionsExt;

    use serde_json::{Value, json};

    use super::*;
    use crate::site;

    fn setup(rig: &str, speed: f64) -> Result<Setup, site::Error> {
        let mut texts = site::example::texts_of("cvd-furnace");
        let simulation = format!("[simulation]\nrig = '{rig}'\nspeed = {}\nseed = 1", toml::Value::from(speed));
        texts.insert(site::MAIN_FILE.into(), format!("{}{simulation}", texts[site::MAIN_FILE]).into());
        Setup::load(&mut site::Files::from_texts("site".as_ref(), texts))
    }

    fn start(folder: &Path) -> Result<Simulation, Error> {
        Simulation::start(setup("cvd-furnace", 1.0).unwrap(), folder)
    }

    /// Opens the port afresh, as a restarted daemon would.
    fn exchange(folder: &Path, line: &str, request: &[u8], length: usize) -> Vec<u8> {
        let path = folder.join("ports").join(line);
        let mut port = File::options().read(true).write(true).custom_flags(nix::libc::O_NOCTTY).open(path).unwrap();
        port.write_all(request).unwrap();
        let mut reply = vec![0; length];
        port.read_exact(&mut reply).unwrap();
        reply
    }

    #[test]
    fn a_write_on_a_reopened_port_reaches_the_state_the_log_and_the_tap() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let _simulation = start(folder).unwrap();
        request(folder, &json!({"op": "tap", "on": true})).unwrap();
        let frame = hex::decode("010600020fa02d82").unwrap();
        for _ in 0..2 {
            assert_eq!(exchange(folder, "furnace", &frame, 8), frame);
        }

        assert_eq!(request(folder, &json!({"op": "state"})).unwrap()["furnace.setpoint"], 400.0);
        let log = fs::read_to_string(folder.join("log.jsonl")).unwrap();
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines.len(), 2);
        assert_eq!(lines[0], json!({"t": lines[0]["t"], "channel": "furnace.setpoint", "value": 400}));

        let frames = &request(folder, &json!({"op": "frames"})).unwrap()["frames"];
        assert_eq!([&frames[0]["from"], &frames[1]["from"]], ["host", "device"]);
        let took_ns = frames[1]["last_ns"].as_u64().unwrap() - frames[0]["first_ns"].as_u64().unwrap();
        assert!(took_ns > 19_600_000, "16 bytes at 9600 baud and the latency can't take {took_ns} ns");
    }

    #[test]
    fn each_bench_instrument_answers_on_its_port() {
        for (rig, line, request, reply) in [
            ("wet-bench", "bath", "VERSION\r", "JULABO"),
            ("wet-bench", "plate", "IN_NAME\r\n", "RCT digital\r\n"),
            ("wet-bench", "pump", "0\r", "\x0200A?R\x03"),
            ("wet-bench", "balance", "I4\r\n", "I4 A"),
            ("iv-bench", "supply", "*CLS\r\n*IDN?\r\n", "RIGOL TECHNOLOGIES,DP832"),
            ("iv-bench", "meter", "*RST\r*CLS\n*IDN?\r\n", "KEITHLEY INSTRUMENTS INC.,MODEL 2000"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let _simulation = Simulation::start(setup(rig, 120.0).unwrap(), folder.path()).unwrap();
            assert_eq!(exchange(folder.path(), line, request.as_bytes(), reply.len()), reply.as_bytes());
        }
    }

    #[test]
    fn a_folder_holds_one_simulation_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let first = start(folder.path()).unwrap();
        assert!(matches!(start(folder.path()), Err(Error::AlreadyRunning(_))));
        let refusal = request(folder.path(), &json!({"op": "set", "channel": "oven", "value": 1})).unwrap_err();
        assert!(refusal.to_string().contains("furnace.temperature"), "{refusal}");
        drop(first);
        assert_eq!(fs::read_dir(folder.path().join("ports")).unwrap().count(), 0);
        assert!(matches!(request(folder.path(), &json!({"op": "state"})), Err(Error::NotRunning(_))));
    }

    #[test]
    fn unknown_rigs_and_impossible_speeds_are_refused() {
        assert!(setup("oven", 1.0).err().unwrap().message.contains("use one of: cvd-furnace"));
        for speed in [0.0, 121.0, f64::NAN] {
            assert!(setup("cvd-furnace", speed).err().unwrap().message.contains("speed must be from 1 to 120"));
        }
    }

    #[test]
    fn everything_in_an_example_rigs_state_has_a_measure() {
        for (rig, _) in setup::RIGS {
            let mut setup = setup(rig, 1.0).unwrap();
            let measures = setup.measures();
            assert_eq!(setup.bench.state().keys().find(|name| !measures.contains_key(*name)), None);
        }
    }
}
