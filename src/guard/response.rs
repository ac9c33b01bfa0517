//! How long each protection can take to act, from poll rates, baud rates, time-outs and the profile.

use std::time::Duration;

use serde::Serialize;

use super::thread::CYCLE;
use crate::instrument::timing;
use crate::rules::window;
use crate::site::Site;
use crate::site::profile::Condition;

/// From the physical fault to the first byte of the first safe command.
#[derive(Debug, Serialize)]
pub struct Bound {
    pub name: String,
    /// When no frame is lost.
    pub response_ms: u128,
    pub with_a_lost_frame_ms: u128,
    /// When the sensor goes silent instead.
    pub when_silent_ms: u128,
}

pub fn bounds(site: &Site) -> Vec<Bound> {
    let interlocks = site.profile.interlocks.iter().map(|(name, rule)| {
        // A run-time or total limit is breached at its end, but these need a window of readings after the fault.
        let evidence = match rule.trips_on {
            Condition::Rate { over: time, .. } | Condition::NoEffect { within: time, .. } => window(site, time),
            _ => Duration::ZERO,
        };
        bound(site, name, rule.channels().collect(), evidence + rule.debounce.0, &rule.sequence)
    });
    let permissives = site
        .profile
        .permissives
        .iter()
        .map(|(name, rule)| bound(site, name, rule.channels().collect(), rule.debounce.0, &rule.sequence));
    interlocks.chain(permissives).collect()
}

fn bound(site: &Site, name: &str, sensors: Vec<&str>, deliberation: Duration, sequence: &str) -> Bound {
    let steps = &site.profile.sequences[sequence].steps;
    let outputs: Vec<_> = site.profile.outputs_in(&steps[..steps.len().min(1)]).collect();
    let worst = |channels: &[&str], time: &dyn Fn(&Site, &str) -> Duration| {
        channels.iter().map(|name| time(site, name)).max().unwrap_or_default()
    };
    let (detection, access) = (worst(&sensors, &timing::detection), worst(&outputs, &timing::access));
    // A window opens with one reading and closes with another, or with the guard's clock.
    let deliberation = if deliberation.is_zero() { deliberation } else { deliberation + detection + CYCLE };
    let response = detection + deliberation + access;
    let lost_frame = worst(&sensors, &timing::lost_frame).max(worst(&outputs, &timing::lost_frame));
    let silence = worst(&sensors, &|site, channel| site.profile.stale_after(channel)) + CYCLE;
    Bound {
        name: name.into(),
        response_ms: response.as_micros().div_ceil(1000),
        with_a_lost_frame_ms: (response + lost_frame).as_micros().div_ceil(1000),
        when_silent_ms: (silence + access + lost_frame).as_micros().div_ceil(1000),
    }
}
