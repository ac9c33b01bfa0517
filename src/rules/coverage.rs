//! Whether a profile protects its hazards as the catalogue demands. A site that fails this doesn't start.

use std::collections::BTreeSet;

use super::envelope;
use crate::hcp::Risk;
use crate::site::profile::{Condition, DEFAULT_SEQUENCE, Interlock, Need, Protection};
use crate::site::{Error, Relation, Site};

pub fn check(site: &Site) -> Result<(), Error> {
    declared_hazards(site)?;
    for hazard in site.profile.hazards.keys() {
        if let Some(gap) = gap(site, hazard) {
            let outputs: Vec<_> = site.profile.outputs_of(hazard).map(|(name, _)| name).collect();
            let (risk, outputs) = (site.profile.hazard_risk(hazard), outputs.join(", "));
            let message = format_args!("the {risk} hazard `{hazard}` ({outputs}) lacks {gap}");
            return Err(site.profile.place.key("hazards").key(hazard).error(message));
        }
    }
    safe_steps(site)?;
    sequences(site)
}

/// A profile can't leave out a hazard that the instrument's driver declares.
fn declared_hazards(site: &Site) -> Result<(), Error> {
    let profile = &site.profile;
    for (name, output) in &profile.outputs {
        if let Some(category) = &site.rig.channels[name].spec.hazard {
            let is_declared =
                output.hazard.as_ref().is_some_and(|hazard| profile.hazards[hazard].category == *category);
            let remedy =
                format_args!("{name}'s driver says that it brings {category}; give it a `hazard` of that category");
            profile.place.key("outputs").key(name).require(is_declared, remedy)?;
        }
    }
    Ok(())
}

/// The first thing that the hazard needs and doesn't have.
fn gap(site: &Site, hazard: &str) -> Option<String> {
    let profile = &site.profile;
    let (entry, risk) = (&profile.hazards[hazard], profile.hazard_risk(hazard));
    let category = &profile.catalogue[&entry.category];
    let mut interlocks: Vec<_> =
        profile.interlocks.values().filter(|rule| rule.protects.iter().any(|name| name == hazard)).collect();
    let instrument = |channel: &str| site.rig.channels[channel].instrument.as_str();
    let controlled = profile.outputs_of(hazard).filter(|(name, _)| entry.cutoff.as_deref() != Some(name));
    let controllers: BTreeSet<_> = controlled.map(|(name, _)| instrument(name)).collect();
    // MQTT passes through a broker and a network, so nothing on it counts as protection.
    let is_wired = |channel: &str| !site.rig.bus_of(channel).endpoint.is_mqtt();
    interlocks.retain(|rule| rule.channels().all(is_wired));
    if let Some((name, _)) = profile.switches_of(hazard).find(|(name, _)| !is_wired(name)) {
        return Some(format!("a `cutoff` that doesn't depend on MQTT, as {name} does"));
    }
    if let Some((name, _)) = profile
        .outputs_of(hazard)
        .find(|(name, _)| site.is_simulated() && !site.rig.bus_of(name).endpoint.is_simulated())
    {
        return Some(format!("a proof test for {name}, which isn't on a simulator's port; remove [simulation]"));
    }
    let senses = |channel: &str| profile.sensors.get(channel).and_then(|sensor| sensor.senses.as_ref());

    for need in &category.needs {
        let suits = |channel: &str| {
            is_wired(channel)
                && need.senses.as_ref().is_none_or(|wanted| senses(channel) == Some(wanted))
                && !(need.independent && controllers.contains(instrument(channel)))
        };
        let by_interlock = interlocks.iter().any(|rule| provides(rule, need.protection) && rule.sensors().any(suits));
        let by_permissive = profile.permissives.values().filter(|rule| rule.allows == hazard).any(|rule| {
            let fits = need.protection == Protection::Permissive
                || need.protection == Protection::Purge && !rule.held_for.0.is_zero();
            fits && rule.channels().any(suits)
        });
        if !by_interlock && !by_permissive {
            return Some(describe(need));
        }
    }

    if entry.purge.is_none() && category.needs.iter().any(|need| need.protection == Protection::Purge) {
        return Some("a `purge` time, for clearing it out of the rig afterwards".into());
    }
    if entry.purge.is_some_and(|purge| purge >= profile.rest.at_most) {
        return Some("the time for its purge; make `rest.at_most` longer than that".into());
    }
    if category.cutoff || risk == Risk::R5 {
        let is_sound =
            |cutoff: &String| site.rig.channels[cutoff].unit.is_none() && !controllers.contains(instrument(cutoff));
        if !entry.cutoff.as_ref().is_some_and(is_sound) {
            return Some("a `cutoff`: a switch on an instrument that has none of its other outputs".into());
        }
    }
    if risk >= Risk::R4 {
        if interlocks.is_empty() {
            return Some("an interlock; add one whose `protects` names it".into());
        }
        if let Some((name, _)) = profile.switches_of(hazard).find(|(name, _)| !site.rig.channels[*name].spec.shows(0.0))
        {
            return Some(format!("a way to see that {name} is off; its driver must be able to read it"));
        }
    }
    if risk == Risk::R5 {
        let limits = || {
            category
                .needs
                .iter()
                .filter(|need| matches!(need.protection, Protection::UpperLimit | Protection::LowerLimit))
        };
        let is_wanted = |kind: &String| {
            limits().all(|need| need.senses.is_none()) || limits().any(|need| need.senses.as_ref() == Some(kind))
        };
        let watched = interlocks.iter().filter(|rule| rule.armed_while.is_empty()).flat_map(|rule| rule.sensors());
        let instruments: BTreeSet<_> =
            watched.filter(|channel| senses(channel).is_some_and(is_wanted)).map(instrument).collect();
        if instruments.len() < 2 {
            return Some("a second sensor of the hazard, on another instrument, with its own interlock".into());
        }
        if profile.switches_of(hazard).any(|(_, output)| output.watchdog.is_none()) {
            return Some("a `watchdog` on its cut-off, to drop it if the box dies".into());
        }
    }
    None
}

fn provides(rule: &Interlock, protection: Protection) -> bool {
    match (&rule.trips_on, protection) {
        // An alarm contact is a limit that was set on the device.
        (Condition::Limit(test), Protection::UpperLimit) => {
            rule.armed_while.is_empty() && test.relation != Relation::Below
        }
        (Condition::Limit(test), Protection::LowerLimit) => {
            rule.armed_while.is_empty() && test.relation != Relation::Above
        }
        (Condition::Rate { .. }, Protection::Rate)
        | (Condition::Disagreement { .. }, Protection::Disagreement)
        | (Condition::NoEffect { .. }, Protection::NoEffect)
        | (Condition::RunTime(_), Protection::RunTime)
        | (Condition::Total { .. }, Protection::Total) => true,
        _ => false,
    }
}

fn describe(need: &Need) -> String {
    let sensor =
        need.senses.as_ref().map(|kind| format!(", on a sensor with `senses = \"{kind}\"`")).unwrap_or_default();
    let apart = if need.independent { ", read by an instrument other than its controller" } else { "" };
    format!("{}{sensor}{apart}, because {}", need.protection, need.because)
}

/// Safe commands need no permit, so what they write is settled here.
fn safe_steps(site: &Site) -> Result<(), Error> {
    for (name, step) in &site.profile.steps {
        let place = site.profile.place.key("steps").key(name);
        for (channel, level) in step.means().flatten() {
            place.check(envelope::admit(site, channel, level.value))?;
            let spec = &site.rig.channels[channel].spec;
            let can_be_repeated = spec.writer(level.value).is_some() && !spec.acts_once(level.value);
            place.require(
                can_be_repeated,
                format_args!("a safe step is repeated until it works, which {channel}'s driver can't do"),
            )?;
            let feeds = site.profile.hazard_fed_by(channel, level.value);
            place.require(
                feeds.is_none(),
                format_args!("a safe step can't feed a hazard; set {channel} to its off value"),
            )?;
        }
    }
    Ok(())
}

fn sequences(site: &Site) -> Result<(), Error> {
    let profile = &site.profile;
    for (name, sequence) in &profile.sequences {
        let place = profile.place.key("sequences").key(name);
        let switched: BTreeSet<_> = profile.outputs_in(&sequence.steps).collect();
        for (hazard, entry) in &profile.hazards {
            if let Some((output, _)) = profile.switches_of(hazard).find(|(output, _)| !switched.contains(output)) {
                return Err(place.error(format_args!(
                    "`{name}` leaves the hazard `{hazard}` on; add a step that switches off {output}"
                )));
            }
            let must_purge =
                entry.purge.is_some() && [DEFAULT_SEQUENCE, profile.finish_sequence()].contains(&name.as_str());
            let is_measured = sequence.purge.iter().any(|step| !profile.steps[step].verify.is_empty());
            place.require(
                !must_purge || is_measured,
                format_args!("`{hazard}` must be purged; add a `purge` step that has `verify`"),
            )?;
        }
    }
    let ending = profile.sequences[profile.finish_sequence()].steps.iter().chain(&profile.rest.then);
    let shut_down: BTreeSet<_> =
        ending.flat_map(|step| profile.steps[step].means().flatten()).map(|(name, _)| name).collect();
    match profile.outputs.iter().find(|(name, output)| !output.keeps && !shut_down.contains(name)).map(|(name, _)| name)
    {
        Some(output) => Err(profile.place.key("outputs").key(output).error(format_args!(
            "nothing shuts {output} down after a task; set it in a step of `{}` or of `rest.then`, or mark it `keeps`",
            profile.finish_sequence()
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::example::{self, PROFILE};

    #[test]
    fn the_example_rig_is_covered() {
        check(&example::site(1.0)).unwrap();
    }

    #[test]
    fn each_gap_is_named_with_its_output() {
        for (from, to, complaint) in [
            (
                "\"tube.temperature above 1050 °C\"",
                "\"furnace.temperature above 1040 °C\"",
                "other than its controller",
            ),
            ("cutoff = \"heater.contactor\"", "", "(furnace.setpoint, heater.contactor) lacks"),
            ("cutoff = \"hydrogen_valve.open\"", "cutoff = \"hydrogen.held_closed\"", "lacks a `cutoff`"),
            ("{ hazard = \"hydrogen\", watchdog = \"3 s\" }", "{ hazard = \"hydrogen\" }", "lacks a `watchdog`"),
            ("\"gas_alarm.clear\" = { senses = \"flammable_gas\" }", "", "lacks a second sensor"),
            ("held_for = \"10 min\"", "", "a permissive with `held_for`"),
            ("{ hazard = \"heat\", min", "{ risk = \"R2\", min", "driver says that it brings high_temperature"),
            (
                "\"heat_off\", \"hydrogen_off\", \"pump_off\"]",
                "\"heat_off\", \"pump_off\"]",
                "switches off hydrogen_valve.open",
            ),
            ("\"furnace.setpoint\" = \"0 °C\"", "\"furnace.setpoint\" = \"100 °C\"", "can't feed a hazard"),
            ("\"argon.setpoint\" = \"200 sccm\"", "\"argon.setpoint\" = \"600 sccm\"", "its limits are"),
            (", purge = \"10 min\"", "", "lacks a `purge` time"),
            ("at_most = \"6 h\"", "at_most = \"5 min\"", "make `rest.at_most` longer"),
            ("then = [\"argon_off\"]", "", "nothing shuts argon"),
        ] {
            let error = check(&example::edited(PROFILE, from, to).unwrap()).expect_err(from);
            assert!(error.message.contains(complaint) && error.line.is_some(), "{from}: {error}");
        }
    }

    #[test]
    fn staff_can_add_a_category() {
        let site = example::edited(
            "safety-profiles/hazards.toml",
            "[vacuum_and_pressure]",
            "[vacuum_and_pressure]\ndescription = 'x'\nrisk = 'R5'\n[old]",
        );
        assert!(check(&site.unwrap()).unwrap_err().message.contains("the R5 hazard `vacuum` (pump.running) lacks"));
    }
}
