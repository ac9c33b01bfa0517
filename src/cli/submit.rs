//! `labharness submit`: makes a request from words, a file and flags, and sends it.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use uuid::Uuid;

use super::follow::{self, Following, Watchman};
use super::output::{Output, remark};
use super::remote::{Remote, Stop};
use crate::caller::Request;
use crate::hcp;
use crate::site::units::Time;

/// Room for the largest request, in UTF-16.
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// What to do, in words. Or a task's JSON file, or - for standard input
    #[arg(required = true, value_name = "WORDS|FILE")]
    task: Vec<String>,
    /// Which of the callee's capabilities is to do it. Words need one
    #[arg(long, short, value_name = "NAME")]
    capability: Option<String>,
    /// The versions of it that will do, such as 1.x
    #[arg(long, value_name = "RANGE")]
    capability_version: Option<String>,
    /// An input. The value is read as JSON if it is that, and else as text
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = input)]
    input: Vec<(String, Value)>,
    /// The longest that it may run, such as "2 h" or PT2H
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_duration: Option<Duration>,
    /// Its place in the callee's queue
    #[arg(long, value_parser = ["low", "normal", "high", "urgent"])]
    priority: Option<String>,
    /// How secret its data is
    #[arg(long, value_name = "CLASS", value_parser = ["T1", "T2", "T3", "T4"])]
    data_class: Option<String>,
    /// Fail if the result's confidence is below this, from 0 to 1
    #[arg(long, value_name = "N", value_parser = fraction)]
    confidence: Option<f64>,
    /// Fail after an outage, instead of resuming
    #[arg(long)]
    fail_on_interruption: bool,
    /// Get the plan, its risk and its duration, moving nothing
    #[arg(long)]
    dry_run: bool,
    /// The task's handle. Submitting it again with the same one never runs it twice [default: a new UUID]
    #[arg(long)]
    id: Option<String>,
    /// Print the handle once the callee's queue has the task, and don't follow it
    #[arg(long, conflicts_with = "events")]
    detach: bool,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    remote: Remote,
}

fn input(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    match serde_json::from_str(value) {
        Err(fault) if value.starts_with(['[', '{']) => Err(format!("the value begins like JSON, but isn't: {fault}")),
        parsed => Ok((name.into(), parsed.unwrap_or_else(|_| value.into()))),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    if text.starts_with('P') { hcp::duration::parse(text) } else { text.parse().map(|Time(duration)| duration) }
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..=1.0).contains(number)).ok_or("give a number from 0 to 1, such as 0.95")
}

pub fn run(site: Option<&Path>, args: Args, output: Output) -> anyhow::Result<()> {
    let handle = args.id.clone().unwrap_or_else(|| Uuid::new_v4().to_string());
    let request = args.request()?.id(&handle);
    args.remote.run(site, async |line| {
        let mut watchman = Watchman::new(args.following.timeout)?;
        let task = match watchman.guard(line.caller.submit(line.callee()?, request)).await {
            Ok(submitted) => submitted?,
            Err(stop) if line.caller.find(&handle).await.is_ok() => bail!(follow::left_running(stop, &handle)),
            Err(Stop(exit, cause)) => bail!(Stop(exit, format!("{cause}, and nothing was sent"))),
        };
        if args.detach {
            return output.report(&task.status()?, || handle.clone());
        }
        follow::to_its_end(line, task, &args.following, watchman, output).await
    })
}

impl Args {
    fn request(&self) -> anyhow::Result<Request> {
        let is_file = |name: &str| name == "-" || name.to_lowercase().ends_with(".json");
        let mut request = match (&self.task[..], &self.capability) {
            ([name], capability) if is_file(name) || capability.is_none() && Path::new(name).exists() => {
                read(name, self.id.is_some())?
            }
            (words, Some(capability)) => Request::new(capability, &words.join(" ")),
            (_, None) => bail!("that is no file, and words need a capability; name one with --capability"),
        };
        for (name, value) in [("capability", &self.capability), ("capability_version", &self.capability_version)] {
            request = value.iter().fold(request, |request, value| request.field(name, value.as_str()));
        }
        request = self.input.iter().fold(request, |request, (name, value)| request.input(name, value.clone()));
        let constraints = [
            ("max_duration", Value::from(self.max_duration.map(hcp::duration::format))),
            ("priority", self.priority.clone().into()),
            ("data_classification", self.data_class.clone().into()),
            ("confidence_threshold", self.confidence.into()),
            ("fail_on_interruption", self.fail_on_interruption.then_some(true).into()),
            ("dry_run", self.dry_run.then_some(true).into()),
        ];
        let given = constraints.into_iter().filter(|(_, value)| !value.is_null());
        Ok(given.fold(request, |request, (name, value)| request.constraint(name, value)))
    }
}

/// A task's payload, or a whole `task_submit`. Its id isn't used, or a file would run only once.
fn read(file: &str, has_id: bool) -> anyhow::Result<Request> {
    let (name, mut bytes) = (if file == "-" { "standard input" } else { file }, Vec::new());
    let mut take = |source: &mut dyn Read| source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    match file {
        "-" => take(&mut std::io::stdin()),
        _ => std::fs::File::open(file).and_then(|mut file| take(&mut file)),
    }
    .with_context(|| format!("can't read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is over {MAX_FILE_BYTES} bytes; pass large data by URI");
    let mut task: Value = serde_json::from_str(&crate::site::decode(&bytes))
        .with_context(|| format!("{name} must be one task in plain JSON, with no comments or trailing commas"))?;
    if task["type"] == "task_submit" {
        if !has_id && !task["message_id"].is_null() {
            remark("The file's `message_id` isn't used, so this is a new task. To run one only once, give it an --id.");
        }
        task = task["payload"].take();
    }
    Request::from_json(task).with_context(|| name.to_owned())
}
