//! One thermal mass behind a heating element, with losses in proportion to its rise above the room.

use super::device::temperature_loop::Tuning;
use super::signal::lag;

pub const AMBIENT_C: f64 = 22.0;

#[derive(Clone, Copy)]
pub struct Build {
    /// Where it settles at full power.
    pub full_power_c: f64,
    pub time_constant_s: f64,
    pub element_lag_s: f64,
}

impl Build {
    pub const fn tuning(self) -> Tuning {
        let cold_rate_c_per_s = (self.full_power_c - AMBIENT_C) / self.time_constant_s;
        Tuning { band_c: 10.0, settles_c: [AMBIENT_C, self.full_power_c], cold_rate_c_per_s }
    }
}

pub struct ThermalMass {
    build: Build,
    temperature_c: f64,
    /// Electrical power, and the heat that the element passes on, both from 0 to 1.
    power: f64,
    heat: f64,
}

impl ThermalMass {
    pub fn cold(build: Build) -> Self {
        Self { build, temperature_c: AMBIENT_C, power: 0.0, heat: 0.0 }
    }

    pub fn temperature_c(&self) -> f64 {
        self.temperature_c
    }

    pub fn power(&self) -> f64 {
        self.power
    }

    pub fn is_warming(&self) -> bool {
        self.power > 0.0 && self.settles_c() > self.temperature_c + 1.0
    }

    pub fn step(&mut self, step_s: f64, power: f64) {
        self.power = power;
        lag(&mut self.heat, power, self.build.element_lag_s, step_s);
        let settles_c = self.settles_c();
        lag(&mut self.temperature_c, settles_c, self.build.time_constant_s, step_s);
    }

    fn settles_c(&self) -> f64 {
        AMBIENT_C + self.heat * (self.build.full_power_c - AMBIENT_C)
    }
}
