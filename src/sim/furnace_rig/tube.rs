//! Pressure in the process tube: gas and a small leak in, the pump and a check valve out.

use crate::sim::signal::lag;

const ATMOSPHERE_MBAR: f64 = 1013.0;
const VOLUME_CM3: f64 = 2000.0;
/// The gas regulators' pressure, which a blocked tube can't exceed.
const SUPPLY_MBAR: f64 = 3000.0;
/// Under vacuum the leak adds about 0.04 mbar an hour.
const LEAK_LAG_S: f64 = 1e8;
const PUMP_LIMIT_MBAR: f64 = 0.005;
const PUMP_LAG_S: f64 = 20.0;
const CHECK_VALVE_MBAR: f64 = 1020.0;
const CHECK_VALVE_LAG_S: f64 = 0.5;

pub struct Tube {
    pressure_mbar: f64,
}

impl Tube {
    pub fn vented() -> Self {
        Self { pressure_mbar: ATMOSPHERE_MBAR }
    }

    pub fn pressure_mbar(&self) -> f64 {
        self.pressure_mbar
    }

    pub fn fill(&mut self, step_s: f64, flow_sccm: f64) {
        let added_cm3 = flow_sccm * step_s / 60.0;
        self.pressure_mbar = (self.pressure_mbar + ATMOSPHERE_MBAR * added_cm3 / VOLUME_CM3).min(SUPPLY_MBAR);
        lag(&mut self.pressure_mbar, ATMOSPHERE_MBAR, LEAK_LAG_S, step_s);
    }

    pub fn drain(&mut self, step_s: f64, is_pumping: bool) {
        if is_pumping {
            lag(&mut self.pressure_mbar, PUMP_LIMIT_MBAR, PUMP_LAG_S, step_s);
        }
        if self.pressure_mbar > CHECK_VALVE_MBAR {
            lag(&mut self.pressure_mbar, CHECK_VALVE_MBAR, CHECK_VALVE_LAG_S, step_s);
        }
    }
}
