//! `labharness alarm-test`, and the alarms' part of `status`.

use std::path::Path;

use anyhow::ensure;

use super::operator::ask;
use super::output::{Output, inline, table};
use crate::console::Request;
use crate::telemetry::{Alarm, Trial};

/// The daemon sends it, so that the test covers its secrets and its sandbox too.
pub fn test(folder: &Path, output: Output) -> anyhow::Result<()> {
    let trial: Trial = serde_json::from_value(ask(folder, &Request::TestAlarm)?)?;
    output.report(&trial, || {
        let outcome =
            |failure: &Option<String>| failure.as_ref().map_or("delivered".into(), |why| format!("FAILED: {why}"));
        let rows: Vec<_> = trial.outlets.iter().map(|(name, failure)| vec![name.clone(), outcome(failure)]).collect();
        format!(
            "Raised the test alarm {id}.\n{}It repeats until: labharness --site {} acknowledge {id}",
            table(&rows),
            folder.display(),
            id = trial.id
        )
    })?;
    ensure!(!trial.outlets.is_empty(), "alarms don't leave this box; add a webhook or MQTT under [monitoring]");
    ensure!(trial.outlets.values().all(Option::is_none), "the alarm didn't get out by every way");
    Ok(())
}

/// `command` begins the suggested command.
pub fn describe(alarms: &[Alarm], command: &str) -> String {
    let line = |Alarm { id, message, since, acknowledged_by, .. }: &Alarm| match acknowledged_by {
        Some(by) => format!("Alarm {id} since {since:.0}, acknowledged by {}: {}\n", inline(by), inline(message)),
        None => format!("ALARM {id} since {since:.0}: {}\n", inline(message)),
    };
    let is_ringing = alarms.iter().any(|alarm| alarm.acknowledged_by.is_none());
    alarms.iter().map(line).chain(is_ringing.then(|| format!("To stop the repeats: {command} acknowledge\n"))).collect()
}
