//! `labharness safety report`: the profile as a cause-and-effect matrix, in Markdown, for a safety officer.

use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::json;

use super::output::Output;
use crate::daemon::check;
use crate::daemon::custody::StateFolder;
use crate::guard::response;
use crate::rules::proof;
use crate::site::Site;
use crate::site::profile::{DEFAULT_SEQUENCE, Settings, all_of};
use crate::site::units::Time;

/// A row of the matrix.
#[derive(Serialize)]
struct Cause {
    name: String,
    condition: String,
    protects: Vec<String>,
    /// Each safe step that it leads to, with its place in the order or the reason for it.
    effects: IndexMap<String, String>,
    response_ms: Option<u128>,
    proof: Option<proof::Record>,
    /// Whether it was proved, but something that the proof covered has changed since.
    proof_is_void: bool,
}

pub fn run(folder: &Path, output: Output) -> anyhow::Result<()> {
    let site = check::load(folder)?;
    let causes = causes(&site, &StateFolder::of(folder).proofs());
    let profile = &site.profile;
    let risks: IndexMap<_, _> = profile.hazards.keys().map(|name| (name, profile.hazard_risk(name))).collect();
    output.report(&json!({"hazards": profile.hazards, "risks": risks, "causes": causes, "steps": profile.steps}), || {
        let rest = match (all_of(&profile.rest.when), profile.rest.then.join(", ")) {
            (when, _) if when.is_empty() => "The rig is at rest once its safe list has run.".into(),
            (when, then) if then.is_empty() => format!("The rig is at rest when {when}, or after {}.", profile.rest.at_most),
            (when, then) => format!("The rig is at rest when {when}, or after {}. Then: {then}.", profile.rest.at_most),
        };
        let always = format!(
            "A faulty reading, or one older than {}, trips its protection while a hazard may be live, and otherwise keeps that hazard off. \
             `labharness estop` follows the `{DEFAULT_SEQUENCE}` sequence. Every trip latches until an operator resets it.",
            profile.stale_after
        );
        format!(
            "# Safety report for {}\n\n## Hazards\n\n{}\n## Causes and effects\n\nNumbers give the order of the steps.\n\n{}\n{always}\n\n## Safe steps\n\n{}\n{rest}\n\n## Instruments\n\n{}",
            site.config.callee,
            hazards(&site),
            matrix(&site, &causes),
            steps(&site),
            instruments(&site),
        )
    })
}

fn causes(site: &Site, records: &proof::Records) -> Vec<Cause> {
    let (profile, bounds) = (&site.profile, response::bounds(site));
    let cause = |subject: proof::Subject| {
        let sequence = &profile.sequences[&subject.sequence];
        let mut effects: IndexMap<_, _> =
            sequence.steps.iter().zip(1..).map(|(step, number)| (step.clone(), number.to_string())).collect();
        for (steps, reason) in
            [(&sequence.until_at_rest, "to cool"), (&sequence.purge, "to purge"), (&profile.rest.then, "at rest")]
        {
            for step in steps {
                effects.entry(step.clone()).and_modify(|text| *text += &format!(", {reason}")).or_insert(reason.into());
            }
        }
        let proof = subject.proof(records).cloned();
        Cause {
            response_ms: bounds.iter().find(|bound| bound.name == subject.name).map(|bound| bound.response_ms),
            proof_is_void: proof.is_none() && records.contains_key(&subject.name),
            name: subject.name,
            condition: subject.condition,
            protects: subject.hazards,
            effects,
            proof,
        }
    };
    proof::subjects(site).into_iter().map(cause).collect()
}

fn hazards(site: &Site) -> String {
    let profile = &site.profile;
    let rows = profile.hazards.iter().map(|(name, hazard)| {
        let outputs = profile
            .outputs_of(name)
            .map(|(name, output)| output.max.as_ref().map_or(name.into(), |max| format!("{name} (at most {max})")));
        let (category, cutoff) = (&profile.catalogue[&hazard.category], hazard.cutoff.clone().unwrap_or_default());
        vec![
            name.clone(),
            category.risk.to_string(),
            category.description.clone(),
            outputs.collect::<Vec<_>>().join(", "),
            cutoff,
        ]
    });
    markdown(["Hazard", "Risk", "Danger", "Outputs", "Cut-off"].map(String::from).into(), rows)
}

fn matrix(site: &Site, causes: &[Cause]) -> String {
    let steps = || site.profile.steps.keys();
    let row = |cause: &Cause| {
        let proof = match &cause.proof {
            Some(record) => {
                format!("{} on {}, in {}", record.by, record.at.strftime("%F"), Time::millis(record.response_ms))
            }
            None => if cause.proof_is_void { "void" } else { "none" }.into(),
        };
        let response = cause.response_ms.map(|ms| Time::millis(ms as u64).to_string()).unwrap_or_default();
        let effects = steps().map(|step| cause.effects.get(step).cloned().unwrap_or_default());
        [cause.name.clone(), cause.condition.clone(), cause.protects.join(", ")]
            .into_iter()
            .chain(effects)
            .chain([response, proof])
            .collect()
    };
    let heading = ["Cause", "Trips on", "Protects"]
        .into_iter()
        .chain(steps().map(String::as_str))
        .chain(["Acts within", "Proof"]);
    markdown(heading.map(String::from).collect(), causes.iter().map(row))
}

fn steps(site: &Site) -> String {
    let show = |settings: &Settings| {
        settings.iter().map(|(channel, level)| format!("{channel} to {level}")).collect::<Vec<_>>().join(", ")
    };
    let rows = site.profile.steps.iter().map(|(name, step)| {
        let verified = if step.verify.is_empty() {
            "read-back".into()
        } else {
            format!("read-back, and {}", all_of(&step.verify))
        };
        vec![
            name.clone(),
            show(&step.set),
            verified,
            step.within.to_string(),
            step.otherwise.iter().map(show).collect::<Vec<_>>().join("; then "),
        ]
    });
    markdown(["Step", "Sets", "Verified by", "Within", "Otherwise"].map(String::from).into(), rows)
}

fn instruments(site: &Site) -> String {
    let rows = site.rig.instruments.values().map(|unit| {
        let status = json!(unit.driver.status).as_str().unwrap_or_default().replace('-', " ");
        vec![unit.name.clone(), unit.driver.model.clone(), unit.bus.clone(), status]
    });
    markdown(["Instrument", "Model", "Bus", "Its driver is"].map(String::from).into(), rows)
}

/// A table whose columns line up in a terminal too.
fn markdown(heading: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = vec!["---".into(); heading.len()];
    let framed = |row: Vec<String>| {
        row.iter().map(|cell| format!("| {}", cell.replace('|', "\\|"))).chain(["|".into()]).collect()
    };
    super::output::table(&[heading, rule].into_iter().chain(rows).map(framed).collect::<Vec<_>>())
}
