//! Shows a remote task as it runs, and turns how it ended into a report and an exit code.

use std::time::Duration;

use anyhow::bail;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

use super::output::{Output, inline, remark, say, write_line};
use super::remote::{Exit, Line, Stop};
use super::screen::Screen;
use crate::caller::{Outcome, State, Task, Update};
use crate::site::units::Time;

/// How soon a lost connection is mentioned.
const GLANCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Following {
    /// Stop following the task after this long. It goes on
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Time>,
    /// Print each of the task's messages as a line of JSON, in place of the result
    #[arg(long)]
    events: bool,
}

/// Ends a wait on Ctrl-C, on SIGTERM or at the command's deadline.
pub struct Watchman {
    signals: [Signal; 2],
    deadline: Option<Instant>,
}

impl Watchman {
    pub fn new(limit: Option<Time>) -> std::io::Result<Self> {
        let signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
        Ok(Self { signals, deadline: limit.map(|limit| Instant::now() + limit.0) })
    }

    pub async fn guard<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let ([interrupt, terminate], deadline) = (&mut self.signals, self.deadline);
        let interrupted = || Err(Stop(Exit::Interrupted, "interrupted".into()));
        tokio::select! {
            biased;
            _ = interrupt.recv() => interrupted(),
            _ = terminate.recv() => interrupted(),
            done = work => Ok(done),
            Some(()) = async { sleep_until(deadline?).await; Some(()) } => Err(Stop(Exit::OutOfReach, "timed out".into())),
        }
    }
}

pub fn left_running(Stop(exit, cause): Stop, handle: &str) -> Stop {
    let ways = format!("  labharness watch {handle}\n  labharness abort {handle}");
    Stop(exit, format!("{cause}, but the task goes on. With the same broker and caller, follow or stop it:\n{ways}"))
}

pub async fn to_its_end(
    line: &Line,
    mut task: Task,
    following: &Following,
    mut watchman: Watchman,
    output: Output,
) -> anyhow::Result<()> {
    let screen = Screen::new(output, remark);
    let caveat = if task.status()?.dry_run { ": a dry run, which moves nothing" } else { "" };
    screen.line(&format!("Task {} at {}{caveat}", task.handle(), task.callee()));
    let followed = watchman.guard(show(line, &mut task, &screen, following.events)).await;
    screen.clear();
    let status = task.status()?;
    if output.is_json && !following.events {
        write_line(&serde_json::to_string(&status)?)?;
    }
    followed.map_err(|stop| left_running(stop, task.handle()))??;
    let outcome = task.outcome().await?;
    if !output.is_json && !following.events && outcome.outputs.as_object().is_some_and(|all| !all.is_empty()) {
        say(&format!("{:#}", outcome.outputs))?;
    }
    if !outcome.artifacts.is_empty() {
        let names: Vec<_> = outcome.artifacts.iter().map(|artifact| inline(&artifact.name)).collect();
        screen.line(&format!("Files: {}", names.join(", ")));
        screen.line(&format!("With the same broker and caller, get them: labharness fetch {}", task.handle()));
    }
    let exit = match outcome.state {
        State::Completed => return Ok(()),
        State::Rejected => Exit::Rejected,
        State::Aborted => Exit::Aborted,
        _ => Exit::Failed,
    };
    bail!(Stop(exit, format!("the task {}", describe(&outcome))))
}

/// Such as "failed (timeout): it ran for too long".
pub fn describe(outcome: &Outcome) -> String {
    let verb = match outcome.state {
        State::Completed => return "completed".into(),
        State::Rejected => "was rejected",
        State::Aborted => "was aborted",
        _ => "failed",
    };
    let code = outcome.code.as_ref().map(|code| format!(" ({code})")).unwrap_or_default();
    let message = outcome.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    let remedy = outcome.payload["suggestion"].as_str().map(|remedy| format!("; {remedy}")).unwrap_or_default();
    inline(&format!("{verb}{code}{message}{remedy}"))
}

async fn show(line: &Line, task: &mut Task, screen: &Screen, prints_events: bool) -> anyhow::Result<()> {
    let mut is_cut_off = false;
    loop {
        let next = timeout(GLANCE, task.next()).await;
        let trouble = line.caller.trouble();
        if std::mem::replace(&mut is_cut_off, trouble.is_some()) != is_cut_off {
            screen.line(&trouble.map_or("Connected again".into(), |cause| format!("Reconnecting: {}", inline(&cause))));
        }
        match next.ok().transpose()? {
            None => {}
            Some(None) => return Ok(()),
            Some(Some(update)) if prints_events => write_line(&serde_json::to_string(&update)?)?,
            Some(Some(update)) => narrate(&update, task, screen)?,
        }
    }
}

fn narrate(update: &Update, task: &Task, screen: &Screen) -> anyhow::Result<()> {
    let message = inline(update.message().unwrap_or_default());
    let field = |name: &str| inline(update.data()[name].as_str().unwrap_or("unknown"));
    match update.kind() {
        "progress" => screen.progress(update.percent(), &message),
        "task_pending" => screen.line(&format!("Pending: {message}")),
        "task_accepted" => {
            let session = task.status()?.session_id.unwrap_or_default();
            screen.line(&format!("Accepted at risk {}, as session {session}", field("risk_level")));
        }
        "state_changed" => screen.line(&format!("{}: {message}", field("to_state"))),
        "checkpoint_created" => screen.line(&format!("Checkpoint: {message}")),
        "intermediate_result" => screen.line(&format!("Interim result: {}", field("result_type"))),
        "log" => screen.line(&format!("Log: {message}")),
        "warning" => screen.line(&format!("Warning: {message}")),
        "error" => screen.line(&format!("Error: {message}")),
        _ => {}
    }
    Ok(())
}
