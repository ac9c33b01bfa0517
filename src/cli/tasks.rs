//! `labharness watch HANDLE`, `abort` and `tasks`: what a caller does with tasks that it has submitted.

use std::path::Path;

use anyhow::Context;

use super::follow::{self, Following, Watchman};
use super::output::{Output, inline, remark, table};
use super::remote::{Exit, Line, Remote, Stop};
use crate::caller::{self, Status, Task};
use crate::site::units::Time;

#[derive(clap::Args)]
pub struct Aborting {
    /// The task's handle, or its session's id
    handle: String,
    /// Why, for the lab's records
    #[arg(long, default_value = "aborted by the caller")]
    reason: String,
    /// Don't wait for the task to end
    #[arg(long)]
    detach: bool,
    /// Stop waiting for that after this long
    #[arg(long, value_name = "TIME", default_value = "10 min")]
    timeout: Time,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Listing {
    /// Delete what is kept here of this task. That doesn't stop it
    #[arg(long, value_name = "HANDLE")]
    forget: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

/// The task, and whether the state folder has it. Any other UUID is taken for a session of the callee's.
///
/// This sends nothing.
pub async fn find(line: &Line, handle: &str) -> anyhow::Result<(Task, bool)> {
    match (line.caller.find(handle).await, handle.parse()) {
        (Err(unknown @ (caller::Error::UnknownTask(_) | caller::Error::Forgotten(_))), Ok(session)) => {
            let callee = line.callee().with_context(|| format!("{unknown}. If it is a session from elsewhere"))?;
            Ok((line.caller.session(callee, session).await?, false))
        }
        (task, _) => Ok((task?, true)),
    }
}

pub fn watch(
    site: Option<&Path>,
    handle: &str,
    following: &Following,
    remote: Remote,
    output: Output,
) -> anyhow::Result<()> {
    let watched = remote.run(site, async |line| {
        let mut watchman = Watchman::new(following.timeout)?;
        let (task, is_known) = match line.caller.watch(handle).await {
            Err(caller::Error::UnknownTask(_)) => find(line, handle).await?,
            known => (known?, true),
        };
        if task.status()?.outcome.is_none() {
            match watchman.guard(line.caller.connected()).await {
                // Following then times out too, and reports how the task stands.
                Err(Stop(Exit::OutOfReach, _)) => {}
                connected => connected??,
            }
        }
        if !is_known {
            remark("That isn't a task of this state folder, so it is adopted as a session from elsewhere.");
        }
        follow::to_its_end(line, task, following, watchman, output).await
    });
    watched.map_err(|fault| match fault.downcast_ref() {
        Some(caller::Error::UnknownTask(_)) => anyhow::anyhow!("{fault}. A channel is written INSTRUMENT.CHANNEL"),
        _ => fault,
    })
}

pub fn abort(site: Option<&Path>, args: Aborting, output: Output) -> anyhow::Result<()> {
    let Aborting { handle, reason, detach, timeout, remote } = args;
    remote.run(site, async |line| {
        let mut watchman = Watchman::new(Some(timeout))?;
        let (task, is_known) = find(line, &handle).await?;
        let had_ended = task.status()?.outcome.is_some();
        let aborted = async {
            match task.abort(&reason).await {
                Err(caller::Error::AbortDeferred(_)) if !detach => {
                    remark("The callee hasn't answered yet. The abort is sent once it does, so leave this running.")
                }
                sent => sent?,
            }
            // Following another folder's session would take its messages from whoever submitted it.
            if is_known && !detach { task.outcome().await.map(drop) } else { Ok(()) }
        };
        let unsure = |Stop(exit, cause)| Stop(exit, format!("{cause}, and the task may not have ended; watch it"));
        watchman.guard(aborted).await.map_err(unsure)??;
        let status = task.status()?;
        output.report(&status, || match &status.outcome {
            Some(outcome) if had_ended => format!("The task had already ended: it {}", follow::describe(outcome)),
            Some(outcome) => format!("The task {}", follow::describe(outcome)),
            None if is_known => "The abort is in the callee's queue".into(),
            None => "The abort is in the callee's queue. This state folder doesn't have the task, so it can't be \
                     confirmed here, and it does nothing unless that was the session's id rather than the handle"
                .into(),
        })
    })
}

pub fn list(site: Option<&Path>, Listing { forget, remote }: Listing, output: Output) -> anyhow::Result<()> {
    remote.run(site, async |line| {
        if let Some(handle) = forget {
            let last = line.caller.find(&handle).await.and_then(|task| task.status());
            line.caller.forget(&handle).await?;
            match last.ok().filter(|status| status.outcome.is_none()).map(|status| status.session_id) {
                Some(Some(session)) => remark(&format!("It hadn't ended. To stop it: labharness abort {session}")),
                Some(None) => remark(
                    "It was unanswered, and may still run. If its callee doesn't set `in_reply_to`, a late answer would \
                     be taken for the next task's, so make sure that the callee has dropped it before you submit again.",
                ),
                None => {}
            }
            return output.done("The task is forgotten");
        }
        let mut tasks = line.caller.tasks().await?;
        if tasks.iter().any(|task| task.outcome.is_none()) {
            match line.caller.connected().await {
                Ok(()) => tasks = line.caller.tasks().await?,
                Err(fault) => remark(&format!("This may be out of date: {fault}")),
            }
        }
        output.report(&serde_json::json!({"tasks": tasks}), || match &tasks[..] {
            [] => format!("The state folder has no task of `{}`", line.caller.id()),
            all => table(&all.iter().map(row).collect::<Vec<_>>()),
        })
    })
}

fn row(task: &Status) -> Vec<String> {
    let progress = task.percent.filter(|_| task.outcome.is_none()).map(|percent| format!(" {percent:.0}%"));
    let caveat = if task.dry_run { " (dry run)" } else { "" };
    vec![
        task.handle.clone(),
        format!("{:.0}", task.since),
        task.callee.clone(),
        inline(task.capability.as_deref().unwrap_or("(adopted)")),
        format!("{}{}{caveat}", task.state, progress.unwrap_or_default()),
        task.session_id.map(|session| format!("session {session}")).unwrap_or_default(),
    ]
}
