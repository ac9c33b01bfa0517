//! `labharness hil run`: runs scenarios, a few at a time, and reports on each.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::json;

use super::output::{Output, say};
use super::signals::Signals;
use crate::hil::{self, Outcome, Runner, Verdict};

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run scenarios on simulated instruments, in a scratch copy of the site
    Run(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Scenario files, or folders of them
    #[arg(required = true, value_name = "FILE_OR_FOLDER")]
    scenarios: Vec<PathBuf>,
    /// Also write the results here, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Leave each scenario's scratch site, with its logs, in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Print the whole timeline of each scenario, even one that passes
    #[arg(long)]
    timeline: bool,
    /// How many scenarios to run at once
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
}

pub fn run(site: Option<&Path>, Command::Run(args): Command, output: Output) -> anyhow::Result<()> {
    let unwritable = |path: &Path| format!("can't write {}", path.display());
    // At once, so that a bad name costs no run, and an earlier run's results can't pass for this one's.
    args.junit.iter().try_for_each(|path| std::fs::write(path, "").with_context(|| unwritable(path)))?;
    let (began, outcomes) = (Instant::now(), run_all(site, &args, output)?);
    if let Some(path) = &args.junit {
        std::fs::write(path, hil::junit(&outcomes, began.elapsed())?).with_context(|| unwritable(path))?;
    }
    let count = |verdict| outcomes.iter().filter(|outcome| outcome.verdict == verdict).count();
    let [passed, failed, errors] = [Verdict::Passed, Verdict::Failed, Verdict::Error].map(count);
    let all_passed = passed == outcomes.len();
    let summary =
        json!({"ok": all_passed, "passed": passed, "failed": failed, "errors": errors, "scenarios": outcomes});
    output.report(&summary, || format!("{passed} passed, {failed} failed, {errors} couldn't be run"))?;
    ensure!(all_passed, "not every scenario passed");
    Ok(())
}

/// In the order of their files. After an interruption, those that are left are errors.
fn run_all(site: Option<&Path>, args: &Args, output: Output) -> anyhow::Result<Vec<Outcome>> {
    let (files, mut signals) = (hil::find(&args.scenarios)?, Signals::catch()?);
    let (next, is_interrupted) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (default_site, keep_in) = (Path::new(super::DEFAULT_SITE), args.keep.as_deref());
    let runner = Runner { site, default_site, keep_in, is_interrupted: &is_interrupted };
    let take_next = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < files.len());
    let (mut outcomes, (sender, finished)) = (Vec::new(), mpsc::channel());
    std::thread::scope(|scope| {
        for sender in vec![sender; args.jobs.get().min(files.len())] {
            let (runner, files) = (&runner, &files);
            scope.spawn(move || {
                std::iter::from_fn(take_next).try_for_each(|it| sender.send((it, runner.run(&files[it]))).ok())
            });
        }
        loop {
            is_interrupted.fetch_or(signals.wait(Duration::ZERO), Ordering::Relaxed);
            match finished.recv_timeout(POLL) {
                Ok((index, outcome)) => {
                    if !output.is_json {
                        // A terminal that has gone is no reason to lose the JUnit file.
                        let _ = say(&outcome.describe(args.timeline));
                    }
                    outcomes.push((index, outcome));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
    });
    outcomes.sort_by_key(|(index, _)| *index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}
