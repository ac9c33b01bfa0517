//! Heat: one thermal mass behind a slow element, and the thermocouples that watch it.

use crate::sim::device::temperature_loop::Tuning;
use crate::sim::signal::lag;

const AMBIENT_C: f64 = 22.0;
const FULL_POWER_C: f64 = 1350.0;
const COLD_RATE_C_PER_S: f64 = 45.0 / 60.0;
/// Follows from the three above, with losses in proportion to the rise: 29.5 minutes.
const TIME_CONSTANT_S: f64 = (FULL_POWER_C - AMBIENT_C) / COLD_RATE_C_PER_S;
const ELEMENT_LAG_S: f64 = 6.0;
/// How fast a thermocouple cools in the room.
const SLIPPED_LAG_S: f64 = 60.0;

pub const TUNING: Tuning =
    Tuning { band_c: 10.0, settles_c: [AMBIENT_C, FULL_POWER_C], cold_rate_c_per_s: COLD_RATE_C_PER_S };

pub struct Furnace {
    temperature_c: f64,
    /// Electrical power, and the heat that the element passes on, both from 0 to 1.
    power: f64,
    heat: f64,
}

impl Furnace {
    pub fn cold() -> Self {
        Self { temperature_c: AMBIENT_C, power: 0.0, heat: 0.0 }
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
        lag(&mut self.heat, power, ELEMENT_LAG_S, step_s);
        let settles_c = self.settles_c();
        lag(&mut self.temperature_c, settles_c, TIME_CONSTANT_S, step_s);
    }

    fn settles_c(&self) -> f64 {
        AMBIENT_C + self.heat * (FULL_POWER_C - AMBIENT_C)
    }
}

pub struct Thermocouple {
    tip_c: f64,
    lag_s: f64,
}

impl Thermocouple {
    pub fn cold(lag_s: f64) -> Self {
        Self { tip_c: AMBIENT_C, lag_s }
    }

    pub fn tip_c(&self) -> f64 {
        self.tip_c
    }

    pub fn step(&mut self, step_s: f64, furnace_c: f64, has_slipped: bool) {
        let (around_c, lag_s) = if has_slipped { (AMBIENT_C, SLIPPED_LAG_S) } else { (furnace_c, self.lag_s) };
        lag(&mut self.tip_c, around_c, lag_s, step_s);
    }
}
