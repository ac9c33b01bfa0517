//! The rig as a run sees it at one moment.

use std::time::Instant;

use crate::site::Site;

/// A channel's latest sample, if it can be believed.
pub type Reading<'a> = &'a dyn Fn(&str) -> Option<Sample>;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub value: f64,
    pub at: Instant,
}

#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub site: &'a Site,
    pub reading: Reading<'a>,
    pub now: Instant,
}

impl Bench<'_> {
    pub(super) fn value(&self, channel: &str) -> Option<f64> {
        (self.reading)(channel).map(|sample| sample.value)
    }

    pub(super) fn value_since(&self, channel: &str, since: Instant) -> Option<f64> {
        (self.reading)(channel).filter(|sample| sample.at >= since).map(|sample| sample.value)
    }

    /// How an output's reading misses its target, if it does.
    pub(super) fn out_of_band(&self, output: &str, target: f64) -> Option<String> {
        let output = &self.site.profile.outputs[output];
        let (name, band) = output.measured_by.as_ref().zip(output.band.as_ref())?;
        let channel = &self.site.rig.channels[name];
        match self.value(name) {
            Some(value) if (value - target).abs() <= band.value => None,
            Some(value) => Some(format!("{name} is {}, and should be {}", channel.show(value), channel.show(target))),
            None => Some(format!("{name} has no sound reading")),
        }
    }
}
