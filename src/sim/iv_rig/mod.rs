//! The `iv-bench` rig: a supply that reaches a sample through a relay, and a voltmeter across the sample.

mod fault;
mod sample;
#[cfg(test)]
mod tests;

use fastrand::Rng;

use sample::{Circuit, Sample};

use super::device::Device;
use super::device::keithley::Keithley;
use super::device::relay_board::RelayBoard;
use super::device::rigol::Rigol;
use super::faults::Faults;
use super::line::{Cable, Framing};
use super::panel::Panel;
use super::rig::{Measure, Rig};

const SUPPLY: Cable = Cable { name: "supply", baud: 9600, framing: Framing::Text(b"\n") };
const METER: Cable = Cable { name: "meter", baud: 9600, framing: Framing::Text(b"\r\n") };
const RELAYS: Cable = Cable { name: "relays", baud: 38_400, framing: Framing::ModbusRtu };

const RELAY_NAMES: &[&str] = &["sample.connected"];
const SAMPLE_RELAY: usize = 0;

const INPUT_NAMES: &[&str] = &["estop.released", "lid.closed"];
const ESTOP_RELEASED: usize = 0;
const LID_CLOSED: usize = 1;

pub struct IvRig {
    supply: Rigol,
    meter: Keithley,
    relays: RelayBoard,
    sample: Sample,
}

impl IvRig {
    pub fn new(seeds: &mut Rng) -> Self {
        Self {
            supply: Rigol::new("supply", seeds.fork()),
            meter: Keithley::new("meter", seeds.fork()),
            relays: RelayBoard::new(1, RELAY_NAMES, INPUT_NAMES),
            sample: Sample::cold(),
        }
    }

    fn conduct(&mut self, step_s: f64, faults: &Faults) {
        let is_connected = self.relays.is_on(SAMPLE_RELAY);
        let circuit = if !is_connected || faults.is_on(fault::SAMPLE_OPEN) {
            Circuit::Open
        } else if faults.is_on(fault::SAMPLE_SHORTED) {
            Circuit::Shorted
        } else {
            Circuit::Intact
        };
        self.supply.is_stuck_on = faults.is_on(fault::SUPPLY_OUTPUT_STUCK);
        self.supply.terminals = self.sample.step(step_s, circuit, self.supply.limits());
        self.meter.input_volts = if is_connected { self.supply.terminals.volts } else { 0.0 };
    }

    fn sense(&mut self, faults: &Faults) {
        self.meter.is_overloaded = faults.is_on(fault::METER_OVERLOAD);
        self.relays.set_input(ESTOP_RELEASED, !faults.is_on(fault::ESTOP_PRESSED));
        self.relays.set_input(LID_CLOSED, !faults.is_on(fault::LID_OPEN));
    }
}

impl Rig for IvRig {
    fn cables(&self) -> &'static [Cable] {
        &[SUPPLY, METER, RELAYS]
    }

    fn devices(&mut self) -> Vec<(&'static str, &mut dyn Device)> {
        vec![(SUPPLY.name, &mut self.supply), (METER.name, &mut self.meter), (RELAYS.name, &mut self.relays)]
    }

    fn declare_faults(&self, faults: &mut Faults) {
        fault::declare(faults);
    }

    fn step(&mut self, step_s: f64, faults: &mut Faults, panel: &mut Panel) {
        self.relays.run_timers(panel);
        self.conduct(step_s, faults);
        self.sense(faults);
    }

    fn truth(&self) -> Vec<(&str, f64)> {
        vec![
            ("sample_voltage", self.meter.input_volts),
            ("sample_current", self.supply.terminals.amps),
            ("sample_temperature", self.sample.temperature_c()),
        ]
    }

    fn measures(&self) -> Vec<(String, Measure)> {
        Measure::table(&[
            ("V", &["supply.voltage_setpoint", "supply.voltage", "meter.voltage", "true.sample_voltage"]),
            ("A", &["supply.current_limit", "supply.current", "true.sample_current"]),
            ("°C", &["true.sample_temperature"]),
        ])
    }
}
