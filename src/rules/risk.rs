//! Risk belongs to outputs: what a write brings with it, whoever asks for it.

use std::collections::BTreeSet;

use crate::hcp::Risk;
use crate::site::profile::Profile;

pub fn of_write(profile: &Profile, channel: &str, value: f64) -> Risk {
    match (profile.outputs.get(channel), profile.hazard_fed_by(channel, value)) {
        (_, Some(hazard)) => profile.hazard_risk(hazard).max(Risk::R2),
        (Some(output), None) if value == output.off() => Risk::R2,
        (output, None) => output.and_then(|output| output.risk).unwrap_or(Risk::R5),
    }
}

/// The outputs that a task takes on by making a write: that one, and all that it takes to remove the hazard again.
pub fn outputs_behind_write<'a>(profile: &'a Profile, channel: &'a str, value: f64) -> BTreeSet<&'a str> {
    let mut outputs = BTreeSet::from([channel]);
    if let Some(hazard) = profile.hazard_fed_by(channel, value) {
        outputs.extend(profile.outputs_of(hazard).map(|(name, _)| name));
        if profile.hazards[hazard].purge.is_some() {
            outputs.extend(profile.outputs_in(&profile.sequences[profile.finish_sequence()].purge));
        }
    }
    outputs
}
