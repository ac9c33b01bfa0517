//! The two things that happen to every simulated signal: it lags, and it picks up noise.

use std::f64::consts::TAU;

use fastrand::Rng;

/// Moves `value` towards `target` as a first-order lag. Exact, so stable for a step of any length.
pub fn lag(value: &mut f64, target: f64, time_constant_s: f64, step_s: f64) {
    *value += (target - *value) * -(-step_s / time_constant_s).exp_m1();
    // A decay to zero would otherwise linger among the subnormal numbers and never arrive.
    if (target - *value).abs() < 1e-9 {
        *value = target;
    }
}

/// A normally distributed deviation, by the Box-Muller transform.
pub fn noise(rng: &mut Rng, sigma: f64) -> f64 {
    sigma * (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}
