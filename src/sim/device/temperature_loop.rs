//! A temperature controller's loop: a setpoint ramp and a proportional band around a known load.
//!
//! It stands for a well-tuned PID. The holding power comes from the tuning and not from an
//! integrator, so nothing winds up while the heater is cut off.

/// What tuning has found out about the load.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// The error that swings the output from nothing to full.
    pub band_c: f64,
    /// Where the load settles with no power, and with full power.
    pub settles_c: [f64; 2],
    pub cold_rate_c_per_s: f64,
}

pub struct TemperatureLoop {
    tuning: Tuning,
    target_c: f64,
    working_c: f64,
    /// Zero means no ramp.
    pub ramp_c_per_s: f64,
}

impl TemperatureLoop {
    pub fn new(tuning: Tuning) -> Self {
        Self { tuning, target_c: 0.0, working_c: 0.0, ramp_c_per_s: 0.0 }
    }

    pub fn target_c(&self) -> f64 {
        self.target_c
    }

    /// Where the ramp has got to.
    pub fn working_c(&self) -> f64 {
        self.working_c
    }

    pub fn set_target(&mut self, target_c: f64, measured_c: f64) {
        if target_c != self.target_c {
            self.target_c = target_c;
            self.working_c = measured_c;
        }
    }

    /// Moves the ramp on, and returns the output from 0 to 1.
    pub fn step(&mut self, step_s: f64, measured_c: f64) -> f64 {
        let Tuning { band_c, settles_c: [cold_c, hot_c], cold_rate_c_per_s } = self.tuning;
        self.working_c = self.ramp_after(step_s);
        // Aiming ahead by the loop's own lag keeps the load on the ramp and eases it into the hold.
        let aim_c = self.ramp_after(band_c / cold_rate_c_per_s);
        let holding = (aim_c - cold_c) / (hot_c - cold_c);
        (holding + (aim_c - measured_c) / band_c).clamp(0.0, 1.0)
    }

    fn ramp_after(&self, time_s: f64) -> f64 {
        if self.ramp_c_per_s == 0.0 {
            return self.target_c;
        }
        let reach_c = self.ramp_c_per_s * time_s;
        self.target_c.clamp(self.working_c - reach_c, self.working_c + reach_c)
    }
}
