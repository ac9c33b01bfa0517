//! The operator's commands, which go through the daemon's control socket.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::Value;

use super::output::{Output, inline, table};
use crate::console::{self, Request, Status};
use crate::daemon::custody::StateFolder;
use crate::guard::Activity;
use crate::hcp::WaitingFor;
use crate::session::{Room, Verb, View};
use crate::site::storage::Size;
use crate::site::units::Time;

const PATIENCE: Duration = Duration::from_secs(30);

pub fn ask(folder: &Path, request: &Request) -> anyhow::Result<Value> {
    let reply = console::ask(&StateFolder::of(folder).socket(), request, PATIENCE);
    let reply = reply.with_context(|| {
        format!("no daemon answers for the site {}; check --site, or start `labharness run`", folder.display())
    })?;
    reply.map_err(|refusal| anyhow!(refusal))
}

/// For a request that the daemon answers in words, which are printed.
pub fn order(folder: &Path, request: &Request, output: Output) -> anyhow::Result<()> {
    output.done(ask(folder, request)?.as_str().unwrap_or_default())
}

pub fn operate(folder: &Path, verb: Verb, id: String, output: Output) -> anyhow::Result<()> {
    order(folder, &Request::Operate { verb, id }, output)
}

/// Waits for as long as the task takes, approvals included.
pub fn try_task(folder: &Path, file: &Path, output: Output) -> anyhow::Result<()> {
    const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
    let text = crate::site::decode(&std::fs::read(file).with_context(|| format!("can't read {}", file.display()))?);
    let task = serde_json::from_str(&text).with_context(|| format!("{} isn't a JSON object", file.display()))?;
    ask(folder, &Request::Ping)?;
    eprintln!("Submitting. `labharness --site {} status` shows whether it waits for approval.", folder.display());
    let reply = console::ask(&StateFolder::of(folder).socket(), &Request::Try { task }, A_YEAR)
        .context("the daemon has stopped")?;
    let result = reply.map_err(|fault| anyhow!(fault))?;
    let files = result["artifacts"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|artifact| artifact["uri"].as_str()?.strip_prefix("hcp://"));
    files.for_each(|file| {
        eprintln!("labharness --site {} artifact {}", folder.display(), file.replace("/artifacts/", " "))
    });
    output.report(&result, || format!("{:#}", result["outputs"]))
}

pub fn status(folder: &Path, output: Output) -> anyhow::Result<()> {
    let status: Status = serde_json::from_value(ask(folder, &Request::Status)?)?;
    output.report(&status, || describe(&status, &format!("labharness --site {}", folder.display())).unwrap_or_default())
}

/// `command` begins each suggested command.
fn describe(status: &Status, command: &str) -> Result<String, std::fmt::Error> {
    let activity = match status.guard {
        Activity::Watching => "watching",
        Activity::MakingSafe => "making the rig safe",
        Activity::ComingToRest => "cooling or purging",
    };
    let mut text =
        format!("{}{}: the guard is {activity}\n", status.callee, if status.simulated { " (simulated)" } else { "" });
    writeln!(
        text,
        "Hazards that may be live: {}",
        if status.live.is_empty() { "none".into() } else { status.live.join(", ") }
    )?;
    for trip in &status.trips {
        writeln!(text, "LATCHED since {:.0} by {}", trip.at, inline(&trip.to_string()))?;
    }
    if !status.trips.is_empty() {
        writeln!(text, "Once the cause is put right: {command} reset")?;
    }
    text += &super::alarms::describe(&status.alarms, command);
    for (hazard, reason) in &status.unavailable {
        writeln!(text, "{hazard} can't be used: {}", inline(reason))?;
    }
    match &status.desk.problem {
        Some(problem) => writeln!(text, "Sessions are unknown: {problem}")?,
        None => writeln!(
            text,
            "Mode: {}\nBroker: {}",
            status.desk.mode.as_str().replace('_', " "),
            inline(&status.desk.broker)
        )?,
    }
    for (caller, count) in &status.desk.undelivered {
        writeln!(text, "Messages kept for {caller}: {count}")?;
    }
    match status.web.as_ref().map(|web| (&web.url, &web.problem)) {
        Some((_, Some(problem))) => writeln!(text, "The web console isn't available: {}", inline(problem))?,
        Some((Some(url), _)) => writeln!(text, "Web console: {url}")?,
        _ => {}
    }
    let storage = &status.desk.storage;
    if storage.room != Room::Ample {
        writeln!(text, "The disk has only {} free, so new tasks are refused", Size(storage.free_bytes))?;
    }
    for path in &storage.damaged_stores {
        writeln!(
            text,
            "A damaged store was set aside as {}; restore a backup if you have one, and move it away",
            path.display()
        )?;
    }
    if let Some(last) = &status.desk.last_dead_letter {
        writeln!(
            text,
            "Unanswerable messages: {}; the last, at {:.0}: {}",
            last.number,
            last.at,
            inline(&last.reason)
        )?;
    }
    status.desk.sessions.iter().try_for_each(|session| describe_session(session, command, &mut text))?;
    let readings: Vec<_> =
        status.readings.iter().map(|(name, reading)| vec![name.clone(), reading.text.clone()]).collect();
    Ok(text + "\n" + &table(&readings))
}

fn describe_session(session: &View, command: &str, text: &mut String) -> std::fmt::Result {
    let id = session.session_id;
    writeln!(text, "\n{id} {}: {}", session.state, inline(&session.activity))?;
    let risk = session.risk.map(|risk| format!(", {risk}")).unwrap_or_default();
    let takes =
        session.estimated_s.map(|seconds| format!(", about {}", Time::seconds(seconds as u64))).unwrap_or_default();
    writeln!(text, "  {} asks {} ({}{risk}{takes})", session.caller, inline(&session.capability), session.data_class)?;
    writeln!(text, "  \"{}\"", inline(&session.intent))?;
    for (step, number) in session.plan.iter().zip(1..) {
        writeln!(text, "  {} {number}. {step}", if session.step == Some(number) { '>' } else { ' ' })?;
    }
    match session.waiting_for {
        Some(WaitingFor::Approval) => writeln!(text, "  {command} approve {id}\n  {command} deny {id}"),
        Some(WaitingFor::Operator) => writeln!(text, "  {command} resume {id}"),
        None => Ok(()),
    }
}
