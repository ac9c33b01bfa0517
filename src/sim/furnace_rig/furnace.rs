//! The furnace, with its slow element, and the thermocouples that watch it.

use crate::sim::heat::{AMBIENT_C, Build};
use crate::sim::signal::lag;

const FULL_POWER_C: f64 = 1350.0;
const COLD_RATE_C_PER_S: f64 = 45.0 / 60.0;
/// How fast a thermocouple cools in the room.
const SLIPPED_LAG_S: f64 = 60.0;

/// Its time constant comes to 29.5 minutes.
pub const BUILD: Build = Build {
    full_power_c: FULL_POWER_C,
    time_constant_s: (FULL_POWER_C - AMBIENT_C) / COLD_RATE_C_PER_S,
    element_lag_s: 6.0,
};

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
