//! The `cvd-furnace` rig: which instruments it has, how they are wired to the physics, and where
//! each of its faults strikes.

mod fault;
mod film;
mod furnace;
#[cfg(test)]
mod tests;
mod tube;

use fastrand::Rng;

use film::{Film, Precursor};
use furnace::Thermocouple;
use tube::Tube;

use super::device::Device;
use super::device::alicat::{self, Alicat};
use super::device::analog_input::AnalogInput;
use super::device::eurotherm::Eurotherm;
use super::device::pfeiffer::{self, Pfeiffer};
use super::device::relay_board::RelayBoard;
use super::device::spectrometer::Spectrometer;
use super::faults::Faults;
use super::heat::ThermalMass;
use super::line::{Cable, Framing};
use super::panel::Panel;
use super::rig::{Measure, Rig};

const FURNACE: Cable = Cable { name: "furnace", baud: 9600, framing: Framing::ModbusRtu };
const GAS: Cable = Cable { name: "gas", baud: 19_200, framing: Framing::Text(b"\r") };
const GAUGE: Cable = Cable { name: "gauge", baud: 9600, framing: Framing::Text(pfeiffer::TERMINATORS) };
const RELAYS: Cable = Cable { name: "relays", baud: 38400, framing: Framing::ModbusRtu };
const ANALOG: Cable = Cable { name: "analog", baud: 9600, framing: Framing::ModbusRtu };
const SPECTROMETER: Cable = Cable { name: "spectrometer", baud: 115_200, framing: Framing::Text(b"\n") };

const RELAY_NAMES: &[&str] = &["heater.contactor", "argon_valve.open", "hydrogen_valve.open", "pump.running"];
const CONTACTOR: usize = 0;
const ARGON_VALVE: usize = 1;
const HYDROGEN_VALVE: usize = 2;
const PUMP: usize = 3;

const INPUT_NAMES: &[&str] = &["estop.released", "gas_alarm.clear", "heater.energised"];
const ESTOP_RELEASED: usize = 0;
const GAS_ALARM_CLEAR: usize = 1;
const HEATER_ENERGISED: usize = 2;

const TRANSMITTERS: [(&str, f64); 4] = [
    ("gas_detector.level", 100.0),
    ("cabinet_detector.level", 100.0),
    ("tube.temperature", 1200.0),
    ("exhaust.speed", 10.0),
];

const ALARM_PERCENT_LEL: f64 = 20.0;
const EXHAUST_M_PER_S: f64 = 5.0;
const CONTROL_THERMOCOUPLE_LAG_S: f64 = 1.0;
const TUBE_THERMOCOUPLE_LAG_S: f64 = 5.0;
const TUBE_THERMOCOUPLE_GAIN: f64 = 0.995;
/// Heating from below this, once the film has been measured, begins a new run.
const RELOAD_BELOW_C: f64 = 250.0;

pub struct FurnaceRig {
    controller: Eurotherm,
    argon: Alicat,
    hydrogen: Alicat,
    gauge: Pfeiffer,
    relays: RelayBoard,
    analog: AnalogInput<4>,
    spectrometer: Spectrometer,

    furnace: ThermalMass,
    control_thermocouple: Thermocouple,
    tube_thermocouple: Thermocouple,
    tube: Tube,
    film: Film,
    precursor: Precursor,
    is_contactor_closed: bool,
    is_hydrogen_valve_open: bool,
}

impl FurnaceRig {
    pub fn new(seeds: &mut Rng) -> Self {
        Self {
            controller: Eurotherm::new("furnace", 1, furnace::BUILD.tuning(), seeds.fork()),
            argon: Alicat::new("argon", 'A', alicat::ARGON, 500.0, seeds.fork()),
            hydrogen: Alicat::new("hydrogen", 'B', alicat::HYDROGEN, 100.0, seeds.fork()),
            gauge: Pfeiffer::new("gauge", seeds.fork()),
            relays: RelayBoard::new(1, RELAY_NAMES, INPUT_NAMES),
            analog: AnalogInput::new(1, TRANSMITTERS, seeds.fork()),
            spectrometer: Spectrometer::new(seeds.fork()),
            furnace: ThermalMass::cold(furnace::BUILD),
            control_thermocouple: Thermocouple::cold(CONTROL_THERMOCOUPLE_LAG_S),
            tube_thermocouple: Thermocouple::cold(TUBE_THERMOCOUPLE_LAG_S),
            tube: Tube::vented(),
            film: Film::default(),
            precursor: Precursor::default(),
            is_contactor_closed: false,
            is_hydrogen_valve_open: false,
        }
    }

    /// Any seed but 0 narrows the window for a monolayer, and moves it.
    pub fn varied_by(self, seed: u64) -> Self {
        if seed == 0 { self } else { Self { precursor: Precursor::random(&mut Rng::with_seed(seed)), ..self } }
    }

    fn heat(&mut self, step_s: f64, faults: &Faults) {
        let furnace_c = self.furnace.temperature_c();
        if !faults.is_on(fault::THERMOCOUPLE_FROZEN) {
            self.control_thermocouple.step(step_s, furnace_c, faults.is_on(fault::THERMOCOUPLE_SLIPPED));
        }
        self.tube_thermocouple.step(step_s, furnace_c, faults.is_on(fault::TUBE_THERMOCOUPLE_SLIPPED));

        let sensed_c = (!faults.is_on(fault::THERMOCOUPLE_OPEN)).then_some(self.control_thermocouple.tip_c());
        let demand = self.controller.step(step_s, sensed_c);
        let duty = if faults.is_on(fault::HEATER_RELAY_SHORTED) { 1.0 } else { demand };
        self.is_contactor_closed =
            self.relays.is_on(CONTACTOR) || (self.is_contactor_closed && faults.is_on(fault::CONTACTOR_WELDED));
        let conducts = self.is_contactor_closed && !faults.is_on(fault::HEATER_OPEN);
        self.furnace.step(step_s, if conducts { duty } else { 0.0 });
    }

    fn flow(&mut self, step_s: f64, faults: &Faults) {
        self.is_hydrogen_valve_open = self.relays.is_on(HYDROGEN_VALVE)
            || (self.is_hydrogen_valve_open && faults.is_on(fault::HYDROGEN_VALVE_STUCK));
        self.hydrogen.ignores_setpoints = faults.is_on(fault::HYDROGEN_SETPOINT_IGNORED);
        self.hydrogen.step(step_s, self.is_hydrogen_valve_open);
        self.argon.step(step_s, self.relays.is_on(ARGON_VALVE) && !faults.is_on(fault::ARGON_EMPTY));

        self.tube.fill(step_s, self.argon.flow_sccm() + self.hydrogen.flow_sccm());
        if !faults.is_on(fault::OVERPRESSURE) {
            self.tube.drain(step_s, self.relays.is_on(PUMP));
        }
        self.gauge.pressure_mbar = self.tube.pressure_mbar();
    }

    fn grow(&mut self, step_s: f64) {
        let furnace_c = self.furnace.temperature_c();
        if self.spectrometer.has_measured && furnace_c < RELOAD_BELOW_C && self.furnace.is_warming() {
            self.spectrometer.has_measured = false;
            self.film = Film::default();
        }
        self.film.grow(step_s, furnace_c, self.argon.flow_sccm(), self.precursor);
        self.spectrometer.sample = self.film.raman_bands();
    }

    fn sense(&mut self, faults: &Faults) {
        let leak_percent_lel = faults.level(fault::GAS_LEAK);
        self.relays.set_input(ESTOP_RELEASED, !faults.is_on(fault::ESTOP_PRESSED));
        self.relays.set_input(GAS_ALARM_CLEAR, leak_percent_lel < ALARM_PERCENT_LEL);
        self.relays.set_input(HEATER_ENERGISED, self.is_contactor_closed);

        let [detector, cabinet_detector, tube, exhaust] = &mut self.analog.transmitters;
        detector.value = leak_percent_lel;
        detector.is_loop_broken = faults.is_on(fault::DETECTOR_LOOP_BROKEN);
        cabinet_detector.value = leak_percent_lel;
        tube.value = TUBE_THERMOCOUPLE_GAIN * self.tube_thermocouple.tip_c();
        exhaust.value = if faults.is_on(fault::EXHAUST_STOPPED) { 0.0 } else { EXHAUST_M_PER_S };
    }
}

impl Rig for FurnaceRig {
    fn cables(&self) -> &'static [Cable] {
        &[FURNACE, GAS, GAUGE, RELAYS, ANALOG, SPECTROMETER]
    }

    fn devices(&mut self) -> Vec<(&'static str, &mut dyn Device)> {
        vec![
            (FURNACE.name, &mut self.controller),
            (GAS.name, &mut self.argon),
            (GAS.name, &mut self.hydrogen),
            (GAUGE.name, &mut self.gauge),
            (RELAYS.name, &mut self.relays),
            (ANALOG.name, &mut self.analog),
            (SPECTROMETER.name, &mut self.spectrometer),
        ]
    }

    fn declare_faults(&self, faults: &mut Faults) {
        fault::declare(faults);
    }

    fn step(&mut self, step_s: f64, faults: &mut Faults, panel: &mut Panel) {
        if faults.take(fault::RELAYS_POWER_BLIP) {
            self.relays.lose_power();
        }
        self.relays.run_timers(panel);
        self.heat(step_s, faults);
        self.flow(step_s, faults);
        self.grow(step_s);
        self.sense(faults);
    }

    fn truth(&self) -> Vec<(&str, f64)> {
        vec![
            ("temperature", self.furnace.temperature_c()),
            ("heater_power", self.furnace.power()),
            ("argon_flow", self.argon.flow_sccm()),
            ("hydrogen_flow", self.hydrogen.flow_sccm()),
            ("layers", self.film.layers()),
        ]
    }

    fn measures(&self) -> Vec<(String, Measure)> {
        Measure::table(&[
            ("°C", &["furnace.temperature", "furnace.setpoint", "tube.temperature", "true.temperature"]),
            ("°C/min", &["furnace.ramp_rate"]),
            ("sccm", &["argon.setpoint", "argon.flow", "true.argon_flow"]),
            ("sccm", &["hydrogen.setpoint", "hydrogen.flow", "true.hydrogen_flow"]),
            ("mbar", &["gauge.pressure"]),
            ("%LEL", &["gas_detector.level", "cabinet_detector.level"]),
            ("m/s", &["exhaust.speed"]),
            ("", &["true.heater_power", "true.layers"]),
        ])
    }
}
