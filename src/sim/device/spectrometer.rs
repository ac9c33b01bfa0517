//! A Raman spectrometer with a SCPI-style protocol of this project's own. No real model speaks it.

use std::time::Duration;

use fastrand::Rng;

use super::scpi::{self, ErrorQueue};
use super::{Channel, Device, Reply, command_text};
use crate::sim::panel::Panel;
use crate::sim::signal::noise;

const IDENTITY: &str = "LABHARNESS,SIM-RAMAN,0001,1.0";
const EXPOSURE: Duration = Duration::from_millis(200);
/// The axis, in cm⁻¹.
const FIRST_SHIFT: f64 = 340.0;
const SHIFT_STEP: f64 = 0.25;
const POINTS: u32 = 441;
/// Counts at the first shift, and their rise per cm⁻¹.
const BACKGROUND: [f64; 2] = [200.0, 0.5];

/// A Lorentzian line of the sample, in cm⁻¹ and counts.
pub struct Band {
    pub centre: f64,
    pub half_width: f64,
    pub height: f64,
}

pub struct Spectrometer {
    pub sample: Vec<Band>,
    /// Set by each measurement, for the rig to clear.
    pub has_measured: bool,
    errors: ErrorQueue,
    rng: Rng,
}

impl Spectrometer {
    pub fn new(rng: Rng) -> Self {
        Self { sample: Vec::new(), has_measured: false, errors: ErrorQueue::default(), rng }
    }

    fn measure(&mut self) -> String {
        self.has_measured = true;
        let points = (0..POINTS).map(|point| {
            let shift = FIRST_SHIFT + SHIFT_STEP * f64::from(point);
            let lines =
                self.sample.iter().map(|band| band.height / (1.0 + ((shift - band.centre) / band.half_width).powi(2)));
            let mean = BACKGROUND[0] + BACKGROUND[1] * (shift - FIRST_SHIFT) + lines.sum::<f64>();
            // At hundreds of counts, shot noise is as good as normal.
            format!("{shift},{}", (mean + noise(&mut self.rng, mean.sqrt())).round() as u32)
        });
        points.collect::<Vec<_>>().join(",")
    }
}

impl Device for Spectrometer {
    fn answer(&mut self, request: &[u8], _panel: &mut Panel) -> Option<Reply> {
        let (outcome, delay) = match scpi::split(&command_text(request)).0 {
            "*IDN?" => (Ok(Some(IDENTITY.into())), Duration::ZERO),
            "MEAS:SPEC?" => (Ok(Some(self.measure())), EXPOSURE),
            header => (self.errors.obey(header), Duration::ZERO),
        };
        Some(Reply { bytes: (self.errors.sift(outcome)? + "\n").into(), delay })
    }

    fn channels(&self) -> Vec<Channel> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::say;

    #[test]
    fn an_unknown_command_gets_no_reply_and_queues_an_error() {
        let (mut device, mut panel) = (Spectrometer::new(Rng::with_seed(1)), Panel::default());
        assert_eq!(say(&mut device, &mut panel, "MEAS:VOLT?\n"), "");
        assert_eq!(say(&mut device, &mut panel, "SYST:ERR?\n"), "-113,\"Undefined header\"\n");
        assert_eq!(say(&mut device, &mut panel, "syst:err?\n"), "0,\"No error\"\n");
    }

    #[test]
    fn the_seed_decides_the_noise() {
        let measure = |seed| Spectrometer::new(Rng::with_seed(seed)).measure();
        assert_eq!(measure(1), measure(1));
        assert_ne!(measure(1), measure(2));
    }
}
