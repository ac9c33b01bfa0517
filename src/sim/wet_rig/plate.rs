//! Heat in the hotplate: one thermal mass behind a quick element.

use super::AMBIENT_C;
use crate::sim::device::temperature_loop::Tuning;
use crate::sim::signal::lag;

const FULL_POWER_C: f64 = 420.0;
const TIME_CONSTANT_S: f64 = 480.0;
const ELEMENT_LAG_S: f64 = 3.0;

pub const TUNING: Tuning = Tuning {
    band_c: 10.0,
    settles_c: [AMBIENT_C, FULL_POWER_C],
    cold_rate_c_per_s: (FULL_POWER_C - AMBIENT_C) / TIME_CONSTANT_S,
};

pub struct Plate {
    temperature_c: f64,
    /// Electrical power, and the heat that the element passes on, both from 0 to 1.
    power: f64,
    heat: f64,
}

impl Plate {
    pub fn cold() -> Self {
        Self { temperature_c: AMBIENT_C, power: 0.0, heat: 0.0 }
    }

    pub fn temperature_c(&self) -> f64 {
        self.temperature_c
    }

    pub fn power(&self) -> f64 {
        self.power
    }

    pub fn step(&mut self, step_s: f64, power: f64) {
        self.power = power;
        lag(&mut self.heat, power, ELEMENT_LAG_S, step_s);
        lag(&mut self.temperature_c, AMBIENT_C + self.heat * (FULL_POWER_C - AMBIENT_C), TIME_CONSTANT_S, step_s);
    }
}
