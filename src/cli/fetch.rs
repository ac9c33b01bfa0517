//! `labharness fetch`: saves a remote task's artifacts in a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::follow::Watchman;
use super::output::{Output, inline, printable};
use super::remote::{Line, Remote, Stop};
use super::tasks;
use crate::caller::{self, Task};

#[derive(clap::Args)]
pub struct Args {
    /// The task's handle, or its session's id
    handle: String,
    /// Such as samples.csv [default: all that its result lists]
    names: Vec<String>,
    /// The folder to save them in [default: one named like the handle]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(site: Option<&Path>, Args { handle, names, to, remote }: Args, output: Output) -> anyhow::Result<()> {
    remote.run(site, async |line| {
        let mut watchman = Watchman::new(None)?;
        let (task, is_known) = tasks::find(line, &handle).await?;
        let folder = to.unwrap_or_else(|| task.handle().into());
        let fetched = watchman.guard(async {
            let names = choose(line, &task, is_known, names).await?;
            if !names.is_empty() {
                crate::files::create_private_folder(&folder)
                    .with_context(|| format!("can't make {}", folder.display()))?;
            }
            fetch_each(&task, &names, &folder, output).await
        });
        let resumable = |Stop(exit, cause)| Stop(exit, format!("{cause}; the same command goes on from here"));
        let (saved, refusals) = fetched.await.map_err(resumable)??;
        let paths: Vec<_> = saved.iter().map(|path| path.to_string_lossy()).collect();
        output
            .report(&json!({"files": paths}), || if paths.is_empty() { "No files".into() } else { paths.join("\n") })?;
        ensure!(refusals.is_empty(), refusals.join("\n"));
        Ok(())
    })
}

async fn choose(line: &Line, task: &Task, is_known: bool, names: Vec<String>) -> anyhow::Result<Vec<String>> {
    // Its result may be waiting in the queue.
    line.caller.connected().await?;
    match task.status()?.outcome {
        _ if !names.is_empty() => Ok(names),
        Some(outcome) => Ok(outcome.artifacts.into_iter().map(|artifact| artifact.name).collect()),
        None if is_known => bail!("the task hasn't ended; wait for that with `labharness watch {}`", task.handle()),
        None => bail!("the state folder doesn't have that task, or its list of files; name those that you want"),
    }
}

/// Where each was saved, and why any couldn't be. One that is refused doesn't keep the others back.
async fn fetch_each(
    task: &Task,
    names: &[String],
    folder: &Path,
    output: Output,
) -> anyhow::Result<(Vec<PathBuf>, Vec<String>)> {
    let (mut saved, mut refusals) = (Vec::new(), Vec::new());
    for name in names {
        let bar = if output.is_json { ProgressBar::hidden() } else { ProgressBar::no_length() };
        bar.set_style(ProgressStyle::with_template("{bar:20} {bytes}/{total_bytes} {wide_msg}")?);
        bar.set_message(printable(&inline(name)));
        let show = |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        };
        match task.fetch(name, folder, show).await {
            Ok(path) => saved.push(path),
            Err(fault @ (caller::Error::Unfetchable(_) | caller::Error::Refused { .. })) => {
                refusals.push(inline(&fault.to_string()))
            }
            Err(fault) => return Err(fault.into()),
        }
    }
    Ok((saved, refusals))
}
