//! Which protections have been proved on the bench, and whether each proof still applies.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::site::Site;
use crate::site::profile::{Condition, DEFAULT_SEQUENCE, Proof, Settings, all_of};
use crate::site::units::Time;

/// A passed proof test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The [`Subject::fingerprint`] at the time.
    pub covers: String,
    pub by: String,
    pub at: Timestamp,
    pub response_ms: u64,
}

/// By subject's name.
pub type Records = IndexMap<String, Record>;

/// Something to prove: an interlock, a permissive, or an output's watchdog.
#[derive(Debug, Default)]
pub struct Subject {
    /// What it latches as.
    pub name: String,
    pub hazards: Vec<String>,
    /// When it trips, in words.
    pub condition: String,
    pub sequence: String,
    /// What a person does to trip it, once the box has set the outputs in `with`.
    pub how: String,
    pub with: Settings,
    /// For a watchdog, its output and its time.
    pub watchdog: Option<(String, Time)>,
    /// Of the rule, its sensors and their wiring, and the steps and outputs through which it acts.
    pub fingerprint: String,
}

/// The name under which a missed watchdog on this output latches, and is proved.
pub fn watchdog_name(output: &str) -> String {
    format!("watchdog.{output}")
}

pub fn subjects(site: &Site) -> Vec<Subject> {
    let profile = &site.profile;
    let of_rule = |name: &String, hazards, condition: String, sequence: &String, proof: &Proof| {
        let how = proof.how.clone().unwrap_or_else(|| format!("Bring about {condition}."));
        Subject {
            name: name.clone(),
            hazards,
            condition,
            sequence: sequence.clone(),
            how,
            with: proof.with.clone(),
            ..Subject::default()
        }
    };
    let interlocks = profile.interlocks.iter().map(|(name, rule)| {
        of_rule(name, rule.protects.clone(), rule.condition(), &rule.sequence, &rule.proof).covering(
            site,
            json!(rule),
            rule.channels(),
        )
    });
    let permissives = profile.permissives.iter().map(|(name, rule)| {
        let condition = format!("the loss of {} under {}", all_of(&rule.needs), rule.allows);
        of_rule(name, vec![rule.allows.clone()], condition, &rule.sequence, &rule.proof).covering(
            site,
            json!(rule),
            rule.channels(),
        )
    });
    let watchdogs = profile.outputs.iter().filter_map(|(name, output)| {
        let (term, allowing) = (
            output.watchdog?,
            profile.permissives.values().filter(|rule| Some(&rule.allows) == output.hazard.as_ref()),
        );
        let subject = Subject {
            name: watchdog_name(name),
            hazards: output.hazard.iter().cloned().collect(),
            condition: format!("{name} dropping out, as it must when unfed for {term}"),
            sequence: DEFAULT_SEQUENCE.into(),
            how: format!("Watch {name} stay on, and then drop out by itself."),
            with: allowing.flat_map(|rule| rule.proof.with.clone()).chain([(name.clone(), true.into())]).collect(),
            watchdog: Some((name.clone(), term)),
            fingerprint: String::new(),
        };
        Some(subject.covering(site, json!(output), [name.as_str()].into_iter()))
    });
    interlocks.chain(permissives).chain(watchdogs).collect()
}

/// Lowers a run-time or total limit, for its own proof test only, to what a few seconds reach.
pub fn hasten(site: &mut Site, subject: &Subject) {
    let process_s = 3.0 * site.speed();
    let rate_of = |channel: &str| subject.with.get(site.profile.output_behind(channel)?.0).map(|level| level.value);
    let rate = site.profile.interlocks.get(&subject.name).and_then(|rule| rate_of(rule.sensors().next()?));
    match site.profile.interlocks.get_mut(&subject.name).map(|rule| &mut rule.trips_on) {
        Some(Condition::RunTime(limit)) => *limit = Time::seconds(process_s as u64).min(*limit),
        Some(Condition::Total { above, .. }) => {
            above.value = rate.map_or(above.value / 1000.0, |rate| rate * process_s).min(above.value)
        }
        _ => {}
    }
}

/// Everything between a channel's name and the wire.
fn wiring(site: &Site, channel: &str) -> serde_json::Value {
    let (profile, instrument) = (&site.profile, site.rig.instrument_of(channel));
    let (bus, driver) = (&site.rig.buses[&instrument.bus], &instrument.driver);
    json!({
        "channel": site.rig.channels[channel],
        "line": [bus, instrument.address, instrument.poll, driver.line.timeout, driver.line.pause],
        "protocol": [driver.modbus, driver.text, driver.identity, driver.init, driver.expects, driver.watchdog],
        "profile": [profile.outputs.get(channel), profile.sensors.get(channel), profile.stale_after(channel)],
    })
}

impl Subject {
    fn covering<'a>(self, site: &'a Site, rule: serde_json::Value, sensors: impl Iterator<Item = &'a str>) -> Self {
        let (profile, sequence) = (&site.profile, &site.profile.sequences[&self.sequence]);
        let names = sequence.steps.iter().chain(&sequence.until_at_rest).chain(&sequence.purge);
        let steps: Vec<_> = names.map(|step| &profile.steps[step]).collect();
        let written = steps.iter().flat_map(|step| step.means().flatten()).map(|(name, _)| name.as_str());
        let verified = steps.iter().flat_map(|step| &step.verify).map(|test| test.channel.as_str());
        let channels: BTreeSet<_> = sensors.chain(written).chain(verified).collect();
        let wiring: Vec<_> = channels.into_iter().map(|channel| wiring(site, channel)).collect();
        let hazards: Vec<_> = self.hazards.iter().map(|hazard| &profile.hazards[hazard]).collect();
        let mut covered = json!([rule, hazards, sequence, steps, wiring]);
        covered.sort_all_objects();
        Self { fingerprint: hex::encode(Sha256::digest(covered.to_string())), ..self }
    }

    /// Its record, unless what that covered has changed since.
    pub fn proof<'a>(&self, records: &'a Records) -> Option<&'a Record> {
        records.get(&self.name).filter(|record| record.covers == self.fingerprint)
    }
}

/// The hazards that must stay off for want of a proof, each with the reason.
pub fn locked_hazards(site: &Site, records: &Records) -> IndexMap<String, String> {
    let mut locked = IndexMap::new();
    if site.config.simulation.as_ref().is_none_or(|simulation| simulation.requires_proof) {
        for subject in subjects(site).iter().filter(|subject| subject.proof(records).is_none()) {
            let reason =
                format!("`{}` has no valid proof test; staff must run `labharness safety prove`", subject.name);
            subject
                .hazards
                .iter()
                .for_each(|hazard| _ = locked.entry(hazard.clone()).or_insert_with(|| reason.clone()));
        }
    }
    locked
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::example::{self, PROFILE};

    fn voided_by(file: &str, from: &str, to: &str) -> Vec<String> {
        let record = |subject: Subject| {
            (
                subject.name,
                Record { covers: subject.fingerprint, by: "root".into(), at: Timestamp::UNIX_EPOCH, response_ms: 1 },
            )
        };
        let records: Records = subjects(&example::site(1.0)).into_iter().map(record).collect();
        let after = subjects(&example::edited(file, from, to).unwrap());
        after.into_iter().filter(|subject| subject.proof(&records).is_none()).map(|subject| subject.name).collect()
    }

    #[test]
    fn a_change_voids_the_proofs_that_it_touches_and_no_others() {
        assert_eq!(voided_by(PROFILE, "tube.temperature above 1050", "tube.temperature above 1060"), ["tube_too_hot"]);
        assert_eq!(voided_by("rig.toml", "analog.input_2", "analog.input_6"), ["gas_in_cabinet"]);
        assert_eq!(
            voided_by("rig.toml", "relays.relay_1", "relays.relay_6").len(),
            subjects(&example::site(1.0)).len()
        );
        assert!(voided_by(PROFILE, "Press the", "# Push the").is_empty());
    }
}
