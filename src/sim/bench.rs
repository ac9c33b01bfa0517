//! A rig in time: steps its physics, hands requests to its devices, and applies forced readings
//! and faults. It does no I/O and reads no monotonic clock, so a test can run hours in an instant.

use std::time::Duration;

use fastrand::Rng;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::device::{Channel, Reply};
use super::error::Refusal;
use super::faults::Faults;
use super::line::{Cable, damage};
use super::panel::{Entry, Panel};
use super::rig::{Measure, Rig};

/// Physics always moves by this much process time, so neither speed nor a stall changes the outcome.
const STEP_S: f64 = 0.05;

pub struct Bench {
    rig: Box<dyn Rig>,
    panel: Panel,
    faults: Faults,
    speed: f64,
    steps: u64,
    /// Decides which frames a faulty cable spoils.
    luck: Rng,
}

impl Bench {
    pub fn new(rig: Box<dyn Rig>, speed: f64, luck: Rng) -> Self {
        let mut faults = Faults::default();
        rig.declare_faults(&mut faults);
        for cable in rig.cables() {
            damage::declare(cable, &mut faults);
        }
        let mut bench = Self { rig, panel: Panel::new(speed), faults, speed, steps: 0, luck };
        bench.step(0.0);
        bench
    }

    /// Catches up with `now`, the real time since the start.
    pub fn advance_to(&mut self, now: Duration) {
        let due = (now.as_secs_f64() * self.speed / STEP_S) as u64;
        while self.steps < due {
            self.steps += 1;
            self.panel.now = self.panel.real_time(self.process_time_s());
            self.step(STEP_S);
        }
        self.panel.now = now;
        self.step(0.0);
    }

    /// Carries a request down `cable`, and the reply back if there is one.
    pub fn exchange(&mut self, cable: &Cable, request: Vec<u8>) -> Option<Reply> {
        let request = damage::to_request(request, cable, &self.faults, &mut self.luck)?;
        let reply = self.rig.answer(cable, &request, &mut self.panel);
        self.step(0.0);
        let reply = reply?;
        Some(Reply { bytes: damage::to_reply(reply.bytes, cable, &self.faults, &mut self.luck)?, ..reply })
    }

    /// What a device on `cable` sends this second without being asked.
    pub fn unasked(&mut self, cable: &Cable) -> Option<Vec<u8>> {
        let mut devices = self.rig.devices().into_iter().filter(|(name, _)| *name == cable.name);
        let bytes = devices.find_map(|(_, device)| device.unasked(&self.panel))?;
        damage::to_reply(bytes, cable, &self.faults, &mut self.luck)
    }

    pub fn is_unplugged(&self, cable: &Cable) -> bool {
        damage::is_unplugged(cable, &self.faults)
    }

    /// Forces what an instrument reports, or with `None` releases it.
    pub fn force(&mut self, name: &str, value: Option<f64>) -> Result<(), Refusal> {
        let channels = self.rig.channels();
        let Some(channel) = channels.iter().find(|channel| channel.name == name) else {
            let known = channels.into_iter().map(|channel| channel.name).collect();
            return Err(Refusal::Unknown { kind: "channel", name: name.into(), known });
        };
        if channel.is_switch && value.is_some_and(|value| value != 0.0 && value != 1.0) {
            return Err(Refusal::Value { name: name.into(), expected: "1, 0, true, false or auto".into() });
        }
        self.panel.force(name, value);
        Ok(())
    }

    pub fn set_fault(&mut self, name: &str, on: bool, value: Option<f64>) -> Result<(), Refusal> {
        self.faults.set(name, on, value)?;
        self.step(0.0);
        Ok(())
    }

    /// Every channel without noise or forcing, then the rig's true quantities and the process time.
    pub fn state(&mut self) -> Map<String, Value> {
        let mut state = Map::new();
        for Channel { name, value, is_switch } in self.rig.channels() {
            state.insert(name, if is_switch { (value as u8).into() } else { value.into() });
        }
        state.extend(self.rig.truth().into_iter().map(|(name, value)| (format!("true.{name}"), value.into())));
        state.insert("time".into(), self.process_time_s().into());
        state
    }

    pub fn take_log(&mut self) -> Vec<Entry> {
        self.panel.take_log()
    }

    /// Every name in the state or the log.
    pub fn measures(&mut self) -> IndexMap<String, Measure> {
        let switches = self.rig.channels().into_iter().filter(|it| it.is_switch).map(|it| (it.name, Measure::Switch));
        switches.chain(self.rig.measures()).chain(Measure::table(&[("s", &["time"])])).collect()
    }

    pub fn is_timing(&self) -> bool {
        self.rig.is_timing()
    }

    fn process_time_s(&self) -> f64 {
        self.steps as f64 * STEP_S
    }

    pub(super) fn step(&mut self, step_s: f64) {
        self.rig.step(step_s, &mut self.faults, &mut self.panel);
    }
}
