//! `labharness replay`: works a task's decisions out again from its trace. It needs no daemon and moves nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::json;

use super::output::{Output, inline};
use crate::agent::Agent;
use crate::model::Cache;
use crate::procedure::Pursuit;
use crate::site;

const PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    /// A task's rounds.json
    file: PathBuf,
    /// Also put each choice between moves to the model
    #[arg(long)]
    ask: bool,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<()> {
    let mut agent = args.ask.then(|| Agent::new(Cache::from_env(), PATIENCE));
    for pursuit in read(&args.file)? {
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

fn read(file: &Path) -> anyhow::Result<Vec<Pursuit>> {
    let text = site::decode(&std::fs::read(file).with_context(|| format!("can't read {}", file.display()))?);
    serde_json::from_str(&text)
        .with_context(|| format!("{} isn't a trace; get one with `labharness artifact ID rounds.json`", file.display()))
}
