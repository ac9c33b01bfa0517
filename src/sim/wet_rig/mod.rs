//! The `wet-bench` rig: a bath, a hotplate, and a syringe pump that doses into a vessel on a balance.

mod fault;
#[cfg(test)]
mod tests;

use fastrand::Rng;

use super::device::Device;
use super::device::analog_input::AnalogInput;
use super::device::ika::Ika;
use super::device::julabo::Julabo;
use super::device::mettler::Mettler;
use super::device::new_era::NewEra;
use super::device::relay_board::RelayBoard;
use super::faults::Faults;
use super::heat::{AMBIENT_C, Build, ThermalMass};
use super::line::{Cable, Framing};
use super::panel::Panel;
use super::rig::{Measure, Rig};
use super::signal::lag;

const BATH: Cable = Cable { name: "bath", baud: 4800, framing: Framing::Text(b"\r") };
const PLATE: Cable = Cable { name: "plate", baud: 9600, framing: Framing::Text(b"\n") };
const PUMP: Cable = Cable { name: "pump", baud: 19_200, framing: Framing::Text(b"\r") };
const BALANCE: Cable = Cable { name: "balance", baud: 9600, framing: Framing::Text(b"\n") };
const RELAYS: Cable = Cable { name: "relays", baud: 38_400, framing: Framing::ModbusRtu };
const ANALOG: Cable = Cable { name: "analog", baud: 9600, framing: Framing::ModbusRtu };

const RELAY_NAMES: &[&str] = &["heater.contactor"];
const CONTACTOR: usize = 0;

const INPUT_NAMES: &[&str] = &["estop.released", "tray.dry", "heater.energised"];
const ESTOP_RELEASED: usize = 0;
const TRAY_DRY: usize = 1;
const HEATER_ENERGISED: usize = 2;

const TRANSMITTERS: [(&str, f64); 1] = [("surface.temperature", 400.0)];

const HOTPLATE: Build = Build { full_power_c: 420.0, time_constant_s: 480.0, element_lag_s: 3.0 };
const SURFACE_SENSOR_LAG_S: f64 = 2.0;
const VESSEL_G: f64 = 52.3;
const WATER_G_PER_ML: f64 = 0.998;
/// From hexane to chloroform.
const LIQUIDS_G_PER_ML: [f64; 2] = [0.66, 1.49];

pub struct WetRig {
    bath: Julabo,
    hotplate: Ika,
    pump: NewEra,
    balance: Mettler,
    relays: RelayBoard,
    analog: AnalogInput<1>,

    plate: ThermalMass,
    surface_sensor_c: f64,
    dispensed_ml: f64,
    liquid_g_per_ml: f64,
}

impl WetRig {
    pub fn new(seeds: &mut Rng) -> Self {
        Self {
            bath: Julabo::new("bath", AMBIENT_C, seeds.fork()),
            hotplate: Ika::new("plate", "stirrer", HOTPLATE.tuning(), seeds.fork()),
            pump: NewEra::new("pump", 0),
            balance: Mettler::new("balance", VESSEL_G, seeds.fork()),
            relays: RelayBoard::new(1, RELAY_NAMES, INPUT_NAMES),
            analog: AnalogInput::new(1, TRANSMITTERS, seeds.fork()),
            plate: ThermalMass::cold(HOTPLATE),
            surface_sensor_c: AMBIENT_C,
            dispensed_ml: 0.0,
            liquid_g_per_ml: WATER_G_PER_ML,
        }
    }

    /// Any seed but 0 fills the syringe with another liquid than water.
    pub fn varied_by(self, seed: u64) -> Self {
        let [lightest, heaviest] = LIQUIDS_G_PER_ML;
        let liquid_g_per_ml = lightest + (heaviest - lightest) * Rng::with_seed(seed).f64();
        if seed == 0 { self } else { Self { liquid_g_per_ml, ..self } }
    }

    fn heat(&mut self, step_s: f64, faults: &Faults) {
        self.hotplate.start_clears_setpoint = faults.is_on(fault::PLATE_START_CLEARS_SETPOINT);
        let demand = self.hotplate.step(step_s, self.plate.temperature_c());
        let duty = if faults.is_on(fault::PLATE_RELAY_SHORTED) { 1.0 } else { demand };
        self.plate.step(step_s, if self.relays.is_on(CONTACTOR) { duty } else { 0.0 });
        lag(&mut self.surface_sensor_c, self.plate.temperature_c(), SURFACE_SENSOR_LAG_S, step_s);
    }

    fn dose(&mut self, step_s: f64, faults: &Faults) {
        self.pump.is_jammed = faults.is_on(fault::PUMP_STALL);
        self.pump.ignores_volume = faults.is_on(fault::PUMP_RUNS_ON);
        self.dispensed_ml = (self.dispensed_ml + self.pump.step(step_s)).max(0.0);
        self.balance.step(step_s, VESSEL_G + self.liquid_g_per_ml * self.dispensed_ml, self.pump.is_running());
    }

    fn sense(&mut self, faults: &Faults) {
        self.relays.set_input(ESTOP_RELEASED, !faults.is_on(fault::ESTOP_PRESSED));
        self.relays.set_input(TRAY_DRY, !faults.is_on(fault::SPILL));
        self.relays.set_input(HEATER_ENERGISED, self.relays.is_on(CONTACTOR));
        self.hotplate.probe_c = AMBIENT_C;
        let [surface] = &mut self.analog.transmitters;
        surface.value = self.surface_sensor_c;
    }
}

impl Rig for WetRig {
    fn cables(&self) -> &'static [Cable] {
        &[BATH, PLATE, PUMP, BALANCE, RELAYS, ANALOG]
    }

    fn devices(&mut self) -> Vec<(&'static str, &mut dyn Device)> {
        vec![
            (BATH.name, &mut self.bath),
            (PLATE.name, &mut self.hotplate),
            (PUMP.name, &mut self.pump),
            (BALANCE.name, &mut self.balance),
            (RELAYS.name, &mut self.relays),
            (ANALOG.name, &mut self.analog),
        ]
    }

    fn declare_faults(&self, faults: &mut Faults) {
        fault::declare(faults);
    }

    fn step(&mut self, step_s: f64, faults: &mut Faults, panel: &mut Panel) {
        if faults.take(fault::PUMP_POWER_BLIP) {
            self.pump.lose_power();
        }
        self.relays.run_timers(panel);
        self.hotplate.run_watchdog(panel);
        self.bath.step(step_s, faults.is_on(fault::BATH_LOW_LEVEL));
        self.heat(step_s, faults);
        self.dose(step_s, faults);
        self.sense(faults);
    }

    fn truth(&self) -> Vec<(&str, f64)> {
        vec![
            ("bath_temperature", self.bath.temperature_c()),
            ("plate_temperature", self.plate.temperature_c()),
            ("heater_power", self.plate.power()),
            ("dispensed", self.dispensed_ml),
        ]
    }

    fn measures(&self) -> Vec<(String, Measure)> {
        Measure::table(&[
            ("°C", &["bath.temperature", "bath.setpoint", "true.bath_temperature"]),
            ("°C", &["plate.temperature", "plate.setpoint", "surface.temperature", "true.plate_temperature"]),
            ("rpm", &["stirrer.speed", "stirrer.setpoint"]),
            ("mL", &["pump.volume", "pump.dose", "true.dispensed"]),
            ("mL/min", &["pump.rate"]),
            ("g", &["balance.mass", "balance.tare"]),
            ("", &["true.heater_power"]),
        ])
    }
}
