//! The sample: a silicon diode and a resistor in series, on one mount that their power warms.

use crate::sim::device::rigol::Point;
use crate::sim::signal::lag;

const IDEALITY: f64 = 1.8;
/// At ambient temperature.
const SATURATION_AMPS: f64 = 5e-9;
const BAND_GAP_EV: f64 = 1.12;
const SERIES_OHMS: f64 = 100.0;
const SHORT_OHMS: f64 = 0.05;

const BOLTZMANN_EV_PER_K: f64 = 8.617_333e-5;
const ZERO_CELSIUS_K: f64 = 273.15;
const AMBIENT_K: f64 = ZERO_CELSIUS_K + 22.0;
const WARMING_K_PER_W: f64 = 25.0;
const THERMAL_LAG_S: f64 = 20.0;

/// Enough to find a current to a few femtoamps.
const BISECTIONS: usize = 50;

/// What the supply finds between its leads.
#[derive(Clone, Copy)]
pub enum Circuit {
    Intact,
    Shorted,
    Open,
}

pub struct Sample {
    temperature_k: f64,
}

impl Sample {
    pub fn cold() -> Self {
        Self { temperature_k: AMBIENT_K }
    }

    pub fn temperature_c(&self) -> f64 {
        self.temperature_k - ZERO_CELSIUS_K
    }

    /// Puts the sample on a supply with these limits, and returns where the two agree.
    pub fn step(&mut self, step_s: f64, circuit: Circuit, limits: Point) -> Point {
        let point = match circuit {
            Circuit::Intact => first_limit_met(limits, self.curve()),
            Circuit::Shorted => first_limit_met(limits, |amps| amps * SHORT_OHMS),
            Circuit::Open => Point { amps: 0.0, ..limits },
        };
        lag(&mut self.temperature_k, AMBIENT_K + WARMING_K_PER_W * point.volts * point.amps, THERMAL_LAG_S, step_s);
        point
    }

    /// Volts for amps at the present temperature, by Shockley's equation.
    fn curve(&self) -> impl Fn(f64) -> f64 {
        let slope_volts = IDEALITY * BOLTZMANN_EV_PER_K * self.temperature_k;
        let warming = self.temperature_k / AMBIENT_K;
        let saturation_amps =
            SATURATION_AMPS * warming.powf(3.0 / IDEALITY) * ((warming - 1.0) * BAND_GAP_EV / slope_volts).exp();
        move |amps| amps * SERIES_OHMS + slope_volts * (amps / saturation_amps).ln_1p()
    }
}

/// Where a rising curve first meets the voltage limit or the current limit.
fn first_limit_met(limits: Point, volts_at: impl Fn(f64) -> f64) -> Point {
    let volts = volts_at(limits.amps);
    if volts <= limits.volts {
        return Point { volts, ..limits };
    }
    let (mut low, mut high) = (0.0, limits.amps);
    for _ in 0..BISECTIONS {
        let amps = f64::midpoint(low, high);
        if volts_at(amps) < limits.volts {
            low = amps;
        } else {
            high = amps;
        }
    }
    Point { amps: low, ..limits }
}
