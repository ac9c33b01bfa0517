//! `labharness plan`: shows what the agent and the gate make of requests. It needs no daemon and moves nothing.

use std::io::BufRead;
use std::path::Path;

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::output::{Output, inline};
use crate::agent::{Agent, Menu, PlanError};
use crate::daemon::check;
use crate::gate;
use crate::hcp::Rejection;
use crate::site::lookup;

#[derive(clap::Args)]
pub struct Args {
    /// The capability to plan for
    #[arg(long, value_name = "NAME")]
    capability: String,
    /// The inputs that go with each request
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    inputs: Value,
    /// Print what the model reads before each request, and plan nothing
    #[arg(long)]
    prompt: bool,
}

pub fn run(folder: &Path, args: &Args, output: Output) -> anyhow::Result<()> {
    let site = check::load(folder)?;
    let capability = lookup("capability", &site.capabilities, &args.capability).map_err(|fault| anyhow!(fault))?;
    let (menu, mut agent) = (Menu::of(&site, capability), Agent::of(&site, None));
    if args.prompt {
        let chat = crate::agent::chat(&menu)?;
        let turns = || chat.iter().map(|turn| format!("{:?}:\n{}", turn.role, turn.text)).collect::<Vec<_>>();
        return output.report(&json!({"chat": chat}), || turns().join("\n\n"));
    }
    for line in std::io::stdin().lock().split(b'\n') {
        let (steps, refusal) = match agent.plan(&menu, crate::site::decode(&line?).trim(), &args.inputs) {
            Err(PlanError::Unavailable(cause)) => bail!(cause),
            Err(refusal) => (Vec::new(), Some(Rejection::from(refusal))),
            Ok(steps) => {
                (steps.clone(), gate::assess_for_anyone(&site, capability, &steps, Some(Timestamp::now())).err())
            }
        };
        let brief =
            refusal.as_ref().map(|refusal| json!({"code": refusal.reason_code, "message": refusal.reason_message}));
        output.report(&json!({"steps": steps, "refusal": brief}), || {
            let refused = refusal
                .iter()
                .map(|refusal| format!("refused ({}): {}", refusal.reason_code, inline(&refusal.reason_message)));
            steps.iter().map(|step| step.show(&site)).chain(refused).collect::<Vec<_>>().join("; ")
        })?;
    }
    Ok(())
}
