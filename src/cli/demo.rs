//! `labharness demo`: simulators, the daemon and one task in words, in a single process.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use uuid::Uuid;

use super::output::{Output, inline, say, table};
use super::screen::Screen;
use super::signals::Signals;
use super::{init, operator, sim};
use crate::broker::{self, Address};
use crate::caller::{self, Caller, Settings};
use crate::console::{Peer, Request, Status};
use crate::daemon::{Daemon, check};
use crate::hcp::{self, Envelope, PeerId};
use crate::model::{self, Cache};
use crate::session::Verb;
use crate::site::broker::BrokerUrl;
use crate::site::config::MAX_SPEED;
use crate::site::example::DEMO_RIG;
use crate::site::units::Time;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Send the task through this broker, instead of straight to the daemon
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// How many times faster than real time the rig runs
    #[arg(long, value_name = "N", default_value_t = MAX_SPEED)]
    speed: f64,
}

/// The site is written to `folder` and kept, or else to a temporary one.
pub fn run(folder: Option<&Path>, Args { broker, speed }: Args, output: Output) -> anyhow::Result<()> {
    let scratch = tempfile::Builder::new().prefix("labharness-demo-").tempdir()?;
    let site = folder.unwrap_or(scratch.path());
    // One id serves as callee and caller, and is new so that demos on one broker don't meet.
    let id: PeerId =
        format!("demo-{:.8}", Uuid::new_v4().to_string()).parse().map_err(|fault: String| anyhow!(fault))?;
    let url = broker.clone().map(BrokerUrl::try_from).transpose().map_err(|fault| anyhow!(fault))?;
    let callers = url.into_iter().map(|url| (id.clone(), url.0.authority.userinfo.username)).collect();
    init::write(
        site,
        init::Args { rig: DEMO_RIG.into(), simulated: true, speed: Some(speed), broker, callee: id.clone(), callers },
    )?;
    model::pull(&Cache::from_env(), model::PullOptions { from: None, runtime: None })?;
    let task: Value = serde_json::from_slice(&std::fs::read(site.join("requests/demo.json"))?)?;

    let mut signals = Signals::catch()?;
    let _simulators = sim::start(site)?;
    let daemon = Daemon::start(site)?;
    let screen = Screen::new(output, |text| _ = say(text));
    screen.line(&format!("Simulated furnace, gas lines and spectrometer are running at {speed} times real time."));
    screen.line(&format!("Request: \"{}\"", task["intent"].as_str().unwrap_or_default()));
    let address = check::secrets(&daemon.site)?.broker;
    let open = |address| Caller::open_at(address, id.clone(), &scratch.path().join("caller"), None, Settings::PATIENCE);
    let remote = address.clone().map(open).transpose()?;
    let messages = match &remote {
        Some(caller) => through_broker(caller, task),
        None => Ok(daemon.submit_locally(&caller::submission(&PeerId::local(), task), &Peer::current().name)),
    };
    let began = Instant::now();
    let result = messages.and_then(|messages| follow(site, &messages, &screen, &mut signals));
    screen.clear();
    let stopped = daemon.stop();
    if let Some((address, caller)) = address.zip(remote) {
        // A caller that is still connected would declare its queue again.
        let _ = block_on(async {
            caller.close().await;
            remove_queues(&address, &id).await
        });
    }
    let result = result?;
    stopped?;
    output.report(&result.payload, || report(&result, began.elapsed(), folder))
}

fn block_on<T, E: Into<anyhow::Error>>(work: impl Future<Output = Result<T, E>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work).map_err(Into::into)
}

/// Submits the task as the caller `id`, to the callee `id`, and relays what comes back.
fn through_broker(caller: &Caller, task: Value) -> anyhow::Result<Receiver<Envelope>> {
    let (sender, messages) = mpsc::channel();
    let mut task = block_on(caller.submit(caller.id(), caller::Request::from_json(task)?))?;
    std::thread::spawn(move || {
        block_on(async {
            while let Some(update) = task.next().await? {
                sender.send(update.into_envelope())?;
            }
            anyhow::Ok(())
        })
    });
    Ok(messages)
}

async fn remove_queues(address: &Address, id: &PeerId) -> Result<(), broker::Error> {
    let link = broker::Link::open_any(address, "demo").await?;
    link.delete_queue(&broker::command_queue(id)).await?;
    link.delete_queue(&broker::event_queue(id)).await?;
    link.close().await;
    Ok(())
}

/// Plays the operator and shows what happens, up to the `task_completed`.
fn follow(
    site: &Path,
    messages: &Receiver<Envelope>,
    screen: &Screen,
    signals: &mut Signals,
) -> anyhow::Result<Envelope> {
    let mut completed = None;
    loop {
        ensure!(!signals.wait(Duration::ZERO), "interrupted");
        let message = match messages.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) => continue,
            received => received.context("the daemon or the link to it has failed")?,
        };
        let (payload, data) = (&message.payload, &message.payload["data"]);
        let text = |value: &Value| inline(value.as_str().unwrap_or_default());
        match (message.kind.as_str(), payload["event_type"].as_str()) {
            ("task_pending", _) if payload["waiting_for"] == "approval" => approve(site, screen)?,
            ("task_pending", _) if payload["message"] == "planning" => {
                screen.line("The local model is loading and planning…")
            }
            ("task_rejected", _) => bail!("the task was rejected: {}", text(&payload["reason_message"])),
            ("task_failed", _) => bail!("the task failed: {}", text(&payload["error_message"])),
            ("task_completed", _) => completed = Some(message),
            (_, Some("progress")) => screen.progress(data["percent"].as_f64(), &text(&data["message"])),
            (_, Some("checkpoint_created")) => screen.line(&format!("Checkpoint: {}.", text(&data["description"]))),
            (_, Some("warning")) => screen.line(&format!("Warning: {}.", text(&data["message"]))),
            (_, Some("session_closed")) => return completed.context("the task was aborted"),
            _ => {}
        }
    }
}

fn approve(site: &Path, screen: &Screen) -> anyhow::Result<()> {
    let status: Status = serde_json::from_value(operator::ask(site, &Request::Status)?)?;
    let session = status.desk.sessions.first().context("the task is gone")?;
    screen.line(&format!("Plan: {}", session.plan.join(", ")));
    let risk = session.risk.map(|risk| risk.to_string()).unwrap_or_default();
    screen.line(&format!("The gate rates it {risk}, which needs an operator's approval. The demo gives that for you."));
    operator::ask(site, &Request::Operate { verb: Verb::Approve, id: session.session_id.to_string() }).map(drop)
}

fn report(completed: &Envelope, took: Duration, kept_in: Option<&Path>) -> String {
    let (payload, outputs) = (&completed.payload, &completed.payload["outputs"]);
    let number = |name: &str| outputs[name].as_f64().unwrap_or(f64::NAN);
    let process = payload["execution_summary"]["duration"]
        .as_str()
        .and_then(|text| hcp::duration::parse(text).ok())
        .unwrap_or_default();
    let names: Vec<_> = payload["artifacts"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|artifact| artifact["name"].as_str())
        .collect();
    let place = match kept_in.zip(completed.session_id) {
        Some((site, session)) => format!("in {}", site.join(format!("state/sessions/{session}")).display()),
        None => "(to keep them, add --site DIR)".into(),
    };
    let rows = [
        ["Layer count".into(), outputs["layer_count"].to_string()],
        ["Peak distance".into(), format!("{:.2} ± {:.2} cm⁻¹", number("peak_distance"), number("peak_distance_error"))],
        ["Confidence".into(), format!("{:.3}", number("confidence"))],
        ["Took".into(), format!("{} of process time, in {:.0} s", Time(process), took.as_secs_f64())],
        ["Files".into(), format!("{} {place}", names.join(", "))],
    ];
    format!("\nResult, from simulated instruments\n{}", table(&rows.map(Vec::from)))
}
