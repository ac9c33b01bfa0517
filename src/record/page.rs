//! `report.html`: one page, with no script and nothing fetched. The template escapes all text but our own SVG and CSS.

use std::time::Duration;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use super::{Record, Series, chart};
use crate::hcp::State;
use crate::session::dossier::Setup;
use crate::site::units::Time;
use crate::store::{Artifacts, SAMPLES};

/// About two for each dot across a plot.
const PLOT_ROWS: usize = 1400;
const MAX_READINGS: usize = 60;
const MAX_SERIES: usize = 12;
/// A larger file isn't drawn.
const MAX_DRAWN_BYTES: u64 = 1 << 20;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn report(record: &Record, artifacts: &Artifacts) -> String {
    let simulated = if record.simulated == Some(true) { "SIMULATED: " } else { "" };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (simulated) "Run record " (record.session_id) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                (banners(record))
                h1 { "Run record: " (record.request.capability) }
                (overview(record))
                (request(record))
                (events(record))
                (results(record, artifacts))
                (samples(record, artifacts))
                @for (index, it) in record.setups.iter().enumerate() { (setup(it, index > 0)) }
                (provenance(record, artifacts))
            }
        }
    };
    page.into_string() + "\n"
}

fn banners(record: &Record) -> Markup {
    let class = record.request.constraints.data_classification;
    let speed = record.setups.first().and_then(|setup| setup.speed).filter(|speed| *speed != 1.0);
    html! {
        @if record.simulated == Some(true) {
            p.banner.simulated {
                strong { "Simulated run." } " The instruments were simulators, and nothing here was measured."
                @if let Some(speed) = speed { " Simulated time ran " (speed) " times as fast as the clock." }
            }
        }
        @if record.request.constraints.dry_run {
            p.banner { strong { "Dry run." } " The plan was checked, and nothing was moved." }
        }
        @if class.is_secret() {
            p.banner { strong { (class) " data." } " It is encrypted on the box, but this copy isn't." }
        }
        @if !record.is_complete {
            p.banner {
                strong { "Incomplete record." }
                " An earlier version took this task, or the box lost its store. Approval times, trips, instruments"
                " and hashes may be missing, and the plan's units may be those of today's site."
                @if record.simulated.is_none() { " It doesn't say whether the run was simulated." }
            }
        }
    }
}

fn overview(record: &Record) -> Markup {
    let is_good = record.final_state == State::Completed;
    html! {
        table { tbody {
            tr { th { "Outcome" } td {
                strong.good[is_good].bad[!is_good] { (record.final_state) }
                @if let Some(reason) = record.reason.as_ref().filter(|_| !is_good) { " (" (reason) ")" }
                @if let Some(message) = &record.error_message { br; (message) }
            } }
            tr { th { "Session" } td { (record.session_id) } }
            @if let Some(setup) = record.setups.first() { tr { th { "Box" } td { (setup.callee) } } }
            tr { th { "Caller" } td { (record.caller) } }
            tr { th { "Class" } td {
                @if let Some(risk) = record.risk { "risk " (risk) ", " }
                "data " (record.request.constraints.data_classification)
            } }
            tr { th { "Approval" } td {
                @match &record.approved_by {
                    Some(by) => {
                        (by)
                        @if let Some(act) = record.acts.iter().rfind(|it| it.event == "approved") { ", " (time(act.at)) }
                    }
                    None => @if record.is_complete { "none was needed" } @else { "none is recorded" },
                }
            } }
            @if let Some(at) = record.started_at { tr { th { "Started" } td { (time(at)) } } }
            tr { th { "Closed" } td { (time(record.closed_at)) } }
            @if let Some(seconds) = record.duration_s {
                tr { th { "Took" } td { (length(seconds)) @if record.simulated == Some(true) { " of simulated time" } } }
            }
        } }
    }
}

fn request(record: &Record) -> Markup {
    let task = &record.request;
    let inputs = task.inputs.as_object().into_iter().flatten().filter(|(name, _)| *name != "steps");
    let progress = |index: usize| match record.steps_executed {
        _ if task.constraints.dry_run => "not run",
        Some(done) if index < done => "done",
        Some(done) if index == done => "ended here",
        Some(_) => "not reached",
        None => "",
    };
    html! {
        h2 { "Request" }
        blockquote { (task.intent) }
        table { tbody {
            @for (name, value) in inputs { tr { td { "input " (name) } td { (show(value)) } } }
            @if !task.context.is_null() { tr { td.short { "context" } td { (show(&task.context)) } } }
        } }
        h2 { "Plan" }
        table { tbody {
            @for (index, step) in record.plan.iter().enumerate() {
                tr { th { (index + 1) } td { (step) } td.short { (progress(index)) } }
            }
        } }
    }
}

fn events(record: &Record) -> Markup {
    let acts = record.acts.iter().map(|act| (act.at, html! { (act.event) " by " (act.by) }));
    let trips = record.trips.iter().map(|trip| {
        (
            trip.at,
            html! { strong.bad { "tripped on " (trip.name) } ", " (length(trip.elapsed_s)) " in: " (trip.message) },
        )
    });
    let interruptions = record.interruptions.iter().map(|it| {
        (it.at, html! { strong { "interrupted" } " in step " (it.step) " for " (Time(it.duration)) ": " (it.cause) })
    });
    let mut events: Vec<_> = acts.collect();
    events.extend(record.started_at.map(|at| (at, html! { "started" })));
    events.extend(trips.chain(interruptions).chain([(record.closed_at, html! { "closed as " (record.final_state) })]));
    events.sort_by_key(|(at, _)| *at);
    let is_told = |text: &&String| Some(*text) == record.error_message.as_ref() || record.warnings.contains(text);
    let warnings: Vec<_> = record.risk_events.iter().filter(|it| !is_told(it)).chain(&record.warnings).collect();
    let lacking = [("trips", record.trips.is_empty()), ("interruptions", record.interruptions.is_empty())];
    let lacking = lacking.into_iter().chain([("warnings", warnings.is_empty())]).filter(|(_, is_empty)| *is_empty);
    html! {
        h2 { "What happened" }
        table { tbody { @for (at, what) in events { tr { th { (time(at)) } td { (what) } } } } }
        @if record.is_complete { p { @for (kind, _) in lacking { "No " (kind) ". " } } }
        @if !warnings.is_empty() {
            h3 { "Warnings" }
            ul { @for warning in warnings { li { (warning) } } }
        }
    }
}

fn results(record: &Record, artifacts: &Artifacts) -> Markup {
    let readings = record.outputs["readings"].as_array().map_or(&[][..], Vec::as_slice);
    let unit_of =
        |name: &str| readings.iter().rfind(|it| it["name"] == name && it["value"].is_number())?["unit"].as_str();
    let outputs = record.outputs.as_object().into_iter().flatten();
    let outputs: Vec<_> = outputs.filter(|(name, _)| !["readings", "simulated"].contains(&name.as_str())).collect();
    let series: Vec<_> = readings.iter().filter_map(|it| Some((it["value"].as_str()?, &it["step"]))).collect();
    let read = |name: &str| {
        record.artifacts.iter().find(|it| it.name == name && it.size_bytes <= MAX_DRAWN_BYTES)?;
        artifacts.read(record.session_id, name).ok()
    };
    html! {
        h2 { "Outputs" @if record.final_state != State::Completed { ", as far as it got" } }
        @if outputs.is_empty() { p { "None." } }
        table { tbody {
            @for (name, value) in &outputs { tr { th { (name) } td { (show(value)) " " (unit_of(name).unwrap_or("")) } } }
        } }
        @if readings.len() > outputs.iter().filter(|(name, _)| readings.iter().any(|it| it["name"] == **name)).count() {
            p.aside { "Where a name was read more than once, this is its last value." }
        }
        @if let Some(svg) = read("plot.svg") { figure { (PreEscaped(svg)) } }
        @for (name, step) in series.iter().take(MAX_SERIES) {
            @if let Some(csv) = read(name) {
                figure { figcaption { (name) ", from step " (step) } (drawn(chart::of_series(&csv))) }
            }
        }
        @if series.len() > MAX_SERIES { p.aside { "Only the first " (MAX_SERIES) " series are drawn." } }
        @if !readings.is_empty() {
            h3 { "Readings" }
            (table_of(&readings[..readings.len().min(MAX_READINGS)]))
            @if readings.len() > MAX_READINGS {
                p.aside { "These are the first " (MAX_READINGS) " of " (readings.len()) ". record.json has them all." }
            }
        }
    }
}

/// Readings of one step share a row until a name repeats, so that a sweep's pairs stay together.
fn table_of(readings: &[Value]) -> Markup {
    let mut rows: Vec<Vec<&Value>> = Vec::new();
    for reading in readings {
        let fits = |row: &&mut Vec<&Value>| {
            row.iter().all(|it| it["step"] == reading["step"] && it["name"] != reading["name"])
        };
        match rows.last_mut().filter(fits) {
            Some(row) => row.push(reading),
            None => rows.push(vec![reading]),
        }
    }
    html! {
        table { tbody {
            @for row in rows {
                tr {
                    th { "step " (row[0]["step"]) }
                    @for it in row {
                        td {
                            (show(&it["name"])) " = " (show(&it["value"]))
                            @if let Some(unit) = it["unit"].as_str().filter(|_| it["value"].is_number()) { " " (unit) }
                        }
                    }
                }
            }
        } }
    }
}

fn samples(record: &Record, artifacts: &Artifacts) -> Markup {
    let had_samples = record.artifacts.iter().any(|artifact| artifact.name == SAMPLES);
    html! {
        h2 { "Samples" }
        @match Series::load(artifacts, record.session_id, PLOT_ROWS) {
            Err(fault) => p.bad { "They can't be read: " (fault) },
            Ok(series) if series.samples == 0 && had_samples => p { "They are no longer kept." },
            Ok(series) if series.samples == 0 => p { "None was taken. They come once a second while a task runs." },
            Ok(series) => {
                p.aside {
                    (series.samples) " rows, one each second of the clock"
                    @if series.is_thinned() { ", thinned here so that highs and lows survive" } ". "
                    @if !record.trips.is_empty() { "A red line is a trip, and a red dot the reading behind it. " }
                    @if !record.interruptions.is_empty() { "A grey band is an interruption. " }
                    "A break in a line means that there was no sound reading."
                }
                @for figure in chart::of_samples(record, &series) {
                    figure {
                        figcaption {
                            @if figure.legend.is_empty() { "Switches, with a bar while each is on" }
                            @for (name, colour) in &figure.legend {
                                span { b style={ "color:" (colour) } { "━━" } " " (name) }
                            }
                        }
                        (drawn(figure.svg))
                    }
                }
            }
        }
    }
}

fn setup(setup: &Setup, is_a_change: bool) -> Markup {
    html! {
        h2 { "Instruments and site" @if is_a_change { ", as changed by " (time(setup.since)) } }
        table {
            thead { tr { th { "Name" } th { "Driver" } th { "Port" } th { "Address" } th { "It answered" } } }
            tbody { @for it in &setup.instruments {
                tr {
                    th { (it.name) } td { (it.model) } td.port { (it.port) } td { (it.address) }
                    td { @match &it.answer {
                        Some(answer) => code { (answer) },
                        None if it.has_identity_query => span.aside { "not used, or not heard from" },
                        None => span.aside { "its driver doesn't ask" },
                    } }
                }
            } }
        }
        h3 { "SHA-256 of the site's files, run by labharness " (setup.version) }
        (hashes(setup.files.iter()))
    }
}

fn provenance(record: &Record, artifacts: &Artifacts) -> Markup {
    let kept = artifacts.names(record.session_id).unwrap_or_default();
    html! {
        @if record.is_complete || !record.models.is_empty() { h2 { "Model" } }
        @if record.is_complete && record.models.is_empty() { p { "No model planned or decided any of this task." } }
        @for model in &record.models {
            p { (model.name) ", converted from " (model.source) }
            (hashes(model.files.iter()))
        }
        h2 { "Data" }
        table { tbody { @for it in &record.artifacts {
            tr {
                th { (it.name) }
                td.short { (it.size_bytes) " bytes" @if !kept.contains(&it.name) { br; "no longer kept" } }
                td { code { (it.checksum) } }
            }
        } } }
        p.aside { "record.json holds this page's facts. To get any file: " code { "labharness artifact " (record.session_id) " NAME" } }
    }
}

fn hashes<'a>(files: impl Iterator<Item = (&'a String, &'a String)>) -> Markup {
    html! { table { tbody { @for (name, hash) in files { tr { td { (name) } td { code { (hash) } } } } } } }
}

fn drawn(svg: Result<String, Box<dyn std::error::Error>>) -> Markup {
    svg.map_or_else(|fault| html! { p.bad { "This couldn't be drawn: " (fault) } }, PreEscaped)
}

fn show(value: &Value) -> Markup {
    html! {
        @match value {
            Value::String(text) => (text),
            Value::Number(number) if number.is_f64() => (significant(number.as_f64().unwrap_or_default())),
            Value::Array(_) | Value::Object(_) => pre { (format!("{value:#}")) },
            _ => (value),
        }
    }
}

/// To seven digits, which is as many as a bench meter shows. The JSON and CSV have them all.
fn significant(number: f64) -> String {
    let rounded: f64 = format!("{number:.6e}").parse().unwrap_or(number);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.3}")) { (at.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

fn length(seconds: f64) -> Time {
    Time(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}
