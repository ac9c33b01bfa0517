//! Which protections have been proved on the bench, and whether each proof still applies.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::site::Site;
use crate::site::profile::DEFAULT_SEQUENCE;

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
#[derive(Debug)]
pub struct Subject {
    /// What it latches as.
    pub name: String,
    pub hazards: Vec<String>,
    /// Of the rule, its sensors and their wiring, and the steps and outputs through which it acts.
    pub fingerprint: String,
}

/// The name under which a missed watchdog on this output latches, and is proved.
pub fn watchdog_name(output: &str) -> String {
    format!("watchdog.{output}")
}

pub fn subjects(site: &Site) -> Vec<Subject> {
    let profile = &site.profile;
    let subject = |name: String, hazards: Vec<String>, rule: serde_json::Value, sensors: Vec<&str>, sequence: &str| {
        let sequence = &profile.sequences[sequence];
        let names = sequence.steps.iter().chain(&sequence.until_at_rest).chain(&sequence.purge);
        let steps: Vec<_> = names.map(|step| &profile.steps[step]).collect();
        let written = steps.iter().flat_map(|step| step.means().flatten()).map(|(name, _)| name.as_str());
        let verified = steps.iter().flat_map(|step| &step.verify).map(|test| test.channel.as_str());
        let channels: BTreeSet<_> = sensors.into_iter().chain(written).chain(verified).collect();
        let wiring: Vec<_> = channels.into_iter().map(|channel| wiring(site, channel)).collect();
        let entries: Vec<_> = hazards.iter().map(|hazard| &profile.hazards[hazard]).collect();
        let mut covered = json!([rule, entries, sequence, steps, wiring]);
        covered.sort_all_objects();
        Subject { name, hazards, fingerprint: hex::encode(Sha256::digest(covered.to_string())) }
    };
    let interlocks = profile.interlocks.iter().map(|(name, rule)| {
        subject(name.clone(), rule.protects.clone(), json!(rule), rule.channels().collect(), &rule.sequence)
    });
    let permissives = profile.permissives.iter().map(|(name, rule)| {
        let sensors = rule.needs.iter().map(|need| need.channel.as_str()).collect();
        subject(name.clone(), vec![rule.allows.clone()], json!(rule), sensors, &rule.sequence)
    });
    let watchdogs = profile.outputs.iter().filter(|(_, output)| output.watchdog.is_some()).map(|(name, output)| {
        subject(watchdog_name(name), output.hazard.iter().cloned().collect(), json!(output), vec![name], DEFAULT_SEQUENCE)
    });
    interlocks.chain(permissives).chain(watchdogs).collect()
}

/// Everything between a channel's name and the wire.
fn wiring(site: &Site, channel: &str) -> serde_json::Value {
    let (profile, instrument) = (&site.profile, site.rig.instrument_of(channel));
    let (bus, driver) = (&site.rig.buses[&instrument.bus], &instrument.driver);
    // Within the site, so that moving the site's folder voids nothing.
    let port = bus.port.strip_prefix(site.files.root()).unwrap_or(&bus.port).to_string_lossy();
    json!({
        "channel": site.rig.channels[channel],
        "line": [port, bus.baud, bus.format, instrument.address, instrument.poll, driver.line.timeout],
        "protocol": [driver.modbus, driver.text, driver.expects],
        "profile": [profile.outputs.get(channel), profile.sensors.get(channel), profile.stale_after(channel)],
    })
}

impl Subject {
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
            let reason = format!("`{}` has no valid proof test; staff must run `labharness safety prove`", subject.name);
            subject.hazards.iter().for_each(|hazard| _ = locked.entry(hazard.clone()).or_insert_with(|| reason.clone()));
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
            (subject.name, Record { covers: subject.fingerprint, by: "root".into(), at: Timestamp::UNIX_EPOCH, response_ms: 1 })
        };
        let records: Records = subjects(&example::site(1.0)).into_iter().map(record).collect();
        let after = subjects(&example::edited(file, from, to).unwrap());
        after.into_iter().filter(|subject| subject.proof(&records).is_none()).map(|subject| subject.name).collect()
    }

    #[test]
    fn a_change_voids_the_proofs_that_it_touches_and_no_others() {
        assert_eq!(voided_by(PROFILE, "tube.temperature above 1050", "tube.temperature above 1060"), ["tube_too_hot"]);
        assert_eq!(voided_by("rig.toml", "analog.input_2", "analog.input_6"), ["gas_in_cabinet"]);
        assert_eq!(voided_by("rig.toml", "relays.relay_1", "relays.relay_6").len(), subjects(&example::site(1.0)).len());
        assert!(voided_by(PROFILE, "Press the", "# Push the").is_empty());
    }
}
