//! The envelope: the values that may be written at all.

use crate::hcp::{Limit, SafetyEnvelope};
use crate::site::Site;

/// The value as the instrument will hold it, if that is within the envelope. It is never clamped.
pub fn admit(site: &Site, channel: &str, value: f64) -> Result<f64, String> {
    let output = site
        .profile
        .outputs
        .get(channel)
        .ok_or_else(|| format!("{channel} isn't an output in the safety profile; staff must list it there"))?;
    let channel = &site.rig.channels[channel];
    let rounded = channel.spec.round(value);
    match output.min.as_ref().zip(output.max.as_ref()) {
        Some((min, max)) if rounded == output.off() || (min.value..=max.value).contains(&rounded) => Ok(rounded),
        Some((min, max)) => {
            Err(format!("{} can't be {}: its limits are {min} to {max}", channel.name, channel.show(value)))
        }
        None if value == 0.0 || value == 1.0 => Ok(value),
        None => Err(format!("{} can only be on or off", channel.name)),
    }
}

/// The envelope as a caller is told it.
pub fn describe(site: &Site) -> SafetyEnvelope {
    let profile = &site.profile;
    let limits = profile.outputs.iter().filter_map(|(name, output)| {
        let unit = site.rig.channels[name].unit.as_ref()?.to_string();
        Some((
            name.clone(),
            Limit { min: output.min.as_ref()?.value, max: output.max.as_ref()?.value, unit, hard_limit: true },
        ))
    });
    let prohibited = profile.permissives.values().map(|rule| format!("{} without {}", rule.allows, rule.condition()));
    let procedures = profile
        .interlocks
        .iter()
        .map(|(name, rule)| (name.clone(), profile.sequences[&rule.sequence].steps.join(", ")));
    SafetyEnvelope {
        parameters: limits.collect(),
        prohibited_actions: prohibited.collect(),
        emergency_procedures: procedures.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::example;

    #[test]
    fn a_value_is_judged_as_the_instrument_will_hold_it() {
        let site = example::site(1.0);
        assert_eq!(admit(&site, "furnace.setpoint", 1000.04), Ok(1000.0));
        for value in [1000.06, -0.1, f64::NAN, f64::INFINITY] {
            assert!(admit(&site, "furnace.setpoint", value).unwrap_err().contains("its limits are"), "{value}");
        }
        assert!(admit(&site, "heater.contactor", 0.5).is_err());
        assert!(admit(&site, "relays.relay_8", 1.0).unwrap_err().contains("isn't an output"));
    }
}
