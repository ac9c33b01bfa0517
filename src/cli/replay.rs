//! `labharness replay`: works a task's decisions out again from its trace. It needs no daemon and moves nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use super::output::{Output, inline};
use crate::agent::{Agent, Decision, Menu, Planning};
use crate::daemon::check;
use crate::procedure::Pursuit;
use crate::site::{self, example, lookup};

#[derive(clap::Args)]
pub struct Args {
    /// A task's planning.json or rounds.json
    file: PathBuf,
    /// Also put each choice between moves to the model
    #[arg(long)]
    ask: bool,
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Trace {
    Planning(Planning),
    Rounds(Vec<Pursuit>),
}

pub fn run(folder: &Path, args: &Args, output: Output) -> anyhow::Result<()> {
    match read(&args.file)? {
        Trace::Planning(planning) => replan(folder, planning, args.ask, output),
        Trace::Rounds(pursuits) if args.ask => {
            let site = check::load_if_any(folder)?.map_or_else(|| example::site_of(example::DEMO_RIG), Ok)?;
            go_round(pursuits, Some(Agent::of(&site, None)), output)
        }
        Trace::Rounds(pursuits) => go_round(pursuits, None, output),
    }
}

fn replan(folder: &Path, then: Planning, asks: bool, output: Output) -> anyhow::Result<()> {
    let site = check::load(folder)?;
    let capability = lookup("capability", &site.capabilities, &then.capability).map_err(|fault| anyhow!(fault))?;
    let mut agent = Agent::of(&site, None);
    if !asks {
        agent.recall(&then.decisions);
    }
    let plan = agent.plan(&Menu::of(&site, capability), &then.intent, &then.inputs);
    let now = Planning::new(&then.capability, (&then.intent, &then.inputs), &plan, agent.take_trace());
    let result = |planning: &Planning| {
        let steps: Vec<_> = planning.steps.iter().map(|step| step.show(&site)).collect();
        inline(&planning.refusal.clone().unwrap_or(steps.join("; ")))
    };
    output.report(&now, || {
        let line = |it: &Decision| format!("{:3.0} %  {}{}\n", 100.0 * it.choice.confidence, it.after, it.chose.trim());
        now.decisions.iter().map(line).collect::<String>() + &result(&now)
    })?;
    ensure!(
        now.steps == then.steps,
        "the site, the model or labharness has changed, for then it was: {}",
        result(&then)
    );
    Ok(())
}

fn go_round(pursuits: Vec<Pursuit>, mut agent: Option<Agent>, output: Output) -> anyhow::Result<()> {
    for pursuit in pursuits {
        let step = pursuit.goal.step + 1;
        pursuit.replay().map_err(|fault| anyhow!("in step {step}, {fault}"))?;
        for (round, decision) in pursuit.decisions.iter().enumerate() {
            let then = pursuit.up_to(round + 1);
            let dilemma = then.dilemma();
            let asked = agent.as_mut().filter(|_| dilemma.moves.len() > 1);
            let advice = asked.map(|agent| agent.decide(&dilemma)).transpose()?;
            let now = advice.map(|it| json!({"index": it.index, "confidence": it.confidence, "tokens": it.tokens}));
            output.report(&json!({"step": step, "round": round, "decision": decision, "model": now}), || {
                let now = advice.map(|it| {
                    format!(". Asked now, the model would {} ({:.0} %)", dilemma.moves[it.index], 100.0 * it.confidence)
                });
                inline(&format!("step {step}, {}{}", then.explain(), now.unwrap_or_default()))
            })?;
        }
    }
    Ok(())
}

fn read(file: &Path) -> anyhow::Result<Trace> {
    let text = site::decode(&std::fs::read(file).with_context(|| format!("can't read {}", file.display()))?);
    serde_json::from_str(&text)
        .with_context(|| format!("{} isn't a trace; get one with `labharness artifact ID rounds.json`", file.display()))
}
