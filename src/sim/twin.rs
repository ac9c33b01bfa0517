//! For tests in virtual time: a simulated rig that is written and read by channel, in place of drivers and a guard.

use std::time::Duration;

use fastrand::Rng;

use super::bench::Bench;
use super::host::Host;
use super::line::Cable;
use super::setup::RIGS;
use crate::site::driver::Value;

/// Ten times the usual step, which the furnace's loop can still follow.
const STEP_S: f64 = 0.5;
const RELAYS: [&str; 2] = ["heater.contactor", "argon_valve.open"];

pub struct Twin(Host);

impl Twin {
    pub fn of(rig: &str, seed: u64) -> Self {
        let mut seeds = Rng::with_seed(seed);
        let built = RIGS.iter().find(|(name, _)| *name == rig).unwrap().1(&mut seeds, seed);
        let mut twin = Self(Host { cables: built.cables(), bench: Bench::new(built, 1.0, seeds), now: Duration::ZERO });
        if rig == "wet-bench" {
            // The pump's first reply only says that it has started.
            twin.say("pump", "0\r");
        }
        twin
    }

    /// Passes over the outputs that no shipped goal depends on.
    pub fn write(&mut self, channel: &str, value: f64) {
        let tenths = (10.0 * value).round() as u16;
        match channel {
            "furnace.setpoint" => self.0.write(self.cable("furnace"), 6, 2, tenths),
            "furnace.ramp_rate" => self.0.write(self.cable("furnace"), 6, 35, tenths),
            "argon.setpoint" => self.say("gas", &format!("AS{value}\r")),
            "pump.rate" => self.say("pump", &format!("0RAT {value} MM\r")),
            "pump.volume" => self.say("pump", &format!("0VOL {value}\r")),
            "pump.running" if self.0.cables.iter().all(|cable| cable.name != "pump") => {}
            "pump.running" if value == 1.0 => self.say("pump", "0RUN\r"),
            "pump.running" => (0..2).for_each(|_| self.say("pump", "0STP\r")),
            "balance.tare" => self.say("balance", "T\r\n"),
            _ => RELAYS.iter().position(|it| *it == channel).into_iter().for_each(|it| self.0.switch(it, value == 1.0)),
        }
    }

    /// Reads the balance or the spectrometer, with its noise.
    pub fn read(&mut self, channel: &str) -> Value {
        if channel == "balance.mass" {
            let reply = self.0.ask(self.cable("balance"), "S\r\n");
            return Value::Number(reply.split_whitespace().nth(2).unwrap().parse().unwrap());
        }
        let reply = self.0.ask(self.cable("spectrometer"), "MEAS:SPEC?\n");
        let numbers: Vec<f64> = reply.trim_end().split(',').map(|number| number.parse().unwrap()).collect();
        Value::Series(numbers.as_chunks().0.into())
    }

    /// Those of the polled channels that the shipped goals wait on.
    pub fn poll(&mut self) -> Vec<(&'static str, f64)> {
        let state = self.0.bench.state();
        let same = ["furnace.temperature", "argon.flow", "pump.running"].map(|name| (name, name));
        let sources =
            same.into_iter().chain([("pump.dispensed", "true.dispensed"), ("balance.mass_now", "balance.mass")]);
        let readings = sources.filter_map(|(name, source)| Some((name, state.get(source)?.as_f64()?)));
        readings.chain([("pump.paused", 0.0)]).collect()
    }

    pub fn truth(&mut self, name: &str) -> f64 {
        self.0.get(name)
    }

    pub fn pass(&mut self, process_s: f64) {
        (0..(process_s / STEP_S) as u32).for_each(|_| self.0.bench.step(STEP_S));
    }

    fn say(&mut self, cable: &str, text: &str) {
        self.0.ask(self.cable(cable), text);
    }

    fn cable(&self, name: &str) -> &'static Cable {
        self.0.cables.iter().find(|cable| cable.name == name).unwrap()
    }
}
