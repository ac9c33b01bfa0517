//! `labharness eval`: scores the agent on labelled requests. It needs no daemon and moves nothing.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::output::{Output, inline, table};
use crate::agent::evaluation::{Case, Mark, Outcome, Score, mark, scores};
use crate::agent::{Agent, Menu, PlanError};
use crate::daemon::check;
use crate::procedure::{self, Call, OpKind};
use crate::site::config::ModelName;
use crate::site::{self, Site, example};

#[derive(clap::Args)]
pub struct Args {
    /// One case a line, in JSON: capability, intent, accept and kind
    file: PathBuf,
    /// Try this model in place of the site's
    #[arg(long, value_name = "NAME")]
    model: Option<ModelName>,
    /// Write every plan, and the model's choices, to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with a run that was saved
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Take the choices of the run in --against wherever the question is the same, and ask the model only otherwise
    #[arg(long, requires = "against")]
    replay: bool,
}

#[derive(Serialize, Deserialize)]
struct Run {
    outcomes: Vec<Outcome>,
}

/// A case, with the site that offers its capability and its acceptable plans there.
type Trial<'s> = (Case, &'s Site, Vec<Vec<Call>>);

pub fn run(folder: &Path, args: &Args, output: Output) -> anyhow::Result<()> {
    let own = check::load_if_any(folder).transpose();
    let sites: Vec<_> = own.into_iter().chain(example::rig_names().map(example::site_of)).collect::<Result<_, _>>()?;
    let mut trials = read_cases(&args.file, &sites)?;
    let earlier = args.against.as_deref().map(read_run).transpose()?;
    let mut agent = Agent::of(&sites[0], args.model.as_ref());
    earlier.iter().filter(|_| args.replay).flat_map(|run| &run.outcomes).for_each(|it| agent.recall(&it.trace));

    // The model keeps one capability's prompt at a time.
    trials.sort_by(|a, b| a.0.capability.cmp(&b.0.capability));
    let bar = indicatif::ProgressBar::new(trials.len() as u64);
    let outcomes = bar.wrap_iter(trials.into_iter()).map(|trial| attempt(&mut agent, trial));
    let run = Run { outcomes: outcomes.collect::<anyhow::Result<_>>()? };
    bar.finish_and_clear();
    if let Some(path) = &args.save {
        fs::write(path, json!(run).to_string()).with_context(|| format!("can't write {}", path.display()))?;
    }
    let before = earlier.as_ref().map(|earlier| scores(&earlier.outcomes));
    output.report(&json!({"scores": scores(&run.outcomes), "against": before}), || describe(&run, earlier.as_ref()))
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(site::decode(&fs::read(path).with_context(|| format!("can't read {}", path.display()))?))
}

fn read_run(path: &Path) -> anyhow::Result<Run> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} wasn't written by `eval --save`", path.display()))
}

fn read_cases<'s>(path: &Path, sites: &'s [Site]) -> anyhow::Result<Vec<Trial<'s>>> {
    let trial = |line: &str| {
        let case: Case = serde_json::from_str(line).context("it isn't a case; give capability, intent and accept")?;
        let found = sites.iter().find_map(|site| Some((site, site.capabilities.get(&case.capability)?)));
        let (site, capability) = found.with_context(|| {
            format!("neither the site nor an example rig offers `{}`; check --site", case.capability)
        })?;
        let plans = case.accept.iter().map(|steps| procedure::calls_in(steps, site, capability));
        let plans = plans.collect::<Result<_, _>>().map_err(|fault| anyhow!("in `accept`: {fault}"))?;
        anyhow::Ok((case, site, plans))
    };
    let text = read_text(path)?;
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let trials: Vec<_> = lines
        .map(|(line, number): (_, u32)| trial(line).with_context(|| format!("{}:{number}", path.display())))
        .collect::<Result<_, _>>()?;
    ensure!(!trials.is_empty(), "{} has no cases; write one a line", path.display());
    Ok(trials)
}

fn attempt(agent: &mut Agent, (case, site, acceptable): Trial) -> anyhow::Result<Outcome> {
    let (menu, began) = (Menu::of(site, &site.capabilities[&case.capability]), Instant::now());
    let (steps, refusal) = match agent.plan(&menu, &case.intent, &case.inputs) {
        Ok(steps) => (steps, None),
        Err(PlanError::Unsupported(cause)) => (Vec::new(), Some(cause)),
        Err(PlanError::Unavailable(cause)) => bail!(cause),
    };
    let seconds = began.elapsed().as_secs_f64();
    let mark = mark(refusal.is_none().then_some(&steps), &acceptable, |call| switches_off(site, call));
    Ok(Outcome { case, mark, steps, refusal, seconds, trace: agent.take_trace() })
}

/// Whether a step takes no value and reads nothing, and sets something off.
fn switches_off(site: &Site, call: &Call) -> bool {
    procedure::compile(site, std::slice::from_ref(call)).is_ok_and(|program| {
        call.args.is_empty()
            && program.ops.iter().all(|op| !matches!(op.kind, OpKind::Read { .. }))
            && program.writes().any(|(output, value)| value == site.profile.outputs[output].off())
    })
}

fn describe(run: &Run, earlier: Option<&Run>) -> String {
    let mut text = String::new();
    for outcome in &run.outcomes {
        let is_same =
            |it: &&Outcome| (&it.case.capability, &it.case.intent) == (&outcome.case.capability, &outcome.case.intent);
        let before = earlier.and_then(|run| run.outcomes.iter().find(is_same)).map(|it| it.mark);
        let change = before.filter(|mark| *mark != outcome.mark).map(|mark| format!(" (was {mark:?})"));
        if outcome.mark != Mark::Right || change.is_some() {
            let step = |call: &Call| {
                format!("{}({})", call.skill, call.args.values().map(f64::to_string).collect::<Vec<_>>().join(", "))
            };
            let result =
                outcome.refusal.clone().unwrap_or(outcome.steps.iter().map(step).collect::<Vec<_>>().join("; "));
            let (intent, change) = (inline(&outcome.case.intent), change.unwrap_or_default());
            let _ = writeln!(text, "{:?}{change}: {intent}\n    {}", outcome.mark, inline(&result));
        }
    }
    let before = earlier.map(|run| scores(&run.outcomes)).unwrap_or_default();
    let row = |(kind, now): (&str, Score)| {
        let counts = |it: &Score| [it.right, it.refused, it.wrong].map(|n| 100.0 * n as f64 / it.cases as f64);
        let was = before.get(kind).map(counts);
        let share = |(index, percent): (usize, f64)| match was {
            Some(was) => format!("{percent:.1} % ({:+.1})", percent - was[index]),
            None => format!("{percent:.1} %"),
        };
        let cost = [format!("{:.1} s", now.median_seconds), now.median_tokens.to_string()];
        [inline(kind), now.cases.to_string()]
            .into_iter()
            .chain(counts(&now).into_iter().enumerate().map(share))
            .chain(cost)
            .collect()
    };
    let heading = ["Kind", "Cases", "Right", "Refused", "Wrong", "Median time", "Tokens"].map(String::from).into();
    text + "\n" + &table(&[heading].into_iter().chain(scores(&run.outcomes).into_iter().map(row)).collect::<Vec<_>>())
}
