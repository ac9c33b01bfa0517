//! `labharness sim`: runs a simulated site's instruments, and meddles with them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::output::{Output, say, table};
use super::signals::Signals;
use crate::sim::{self, Setup, Simulation};
use crate::site::config::Config;
use crate::site::{Files, MAIN_FILE};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Force what a channel reads, in its own unit; `auto` releases it
    Set {
        channel: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Inject a fault, such as thermocouple_open or unplug.relays
    Fault {
        name: String,
        value: Option<f64>,
        /// Remove it instead
        #[arg(long)]
        off: bool,
    },
    /// Print the true state of the simulated rig
    State,
}

fn sim_folder(site: &Path) -> PathBuf {
    site.join("sim")
}

pub fn start(site: &Path) -> anyhow::Result<Simulation> {
    let mut files = Files::in_folder(site);
    let (config, _): (Config, _) = files.parse(MAIN_FILE)?;
    config
        .simulation
        .context("this site is for real instruments; write a simulated one with `labharness init RIG --simulated`")?;
    Ok(Simulation::start(Setup::load(&mut files)?, &sim_folder(site))?)
}

pub fn run(site: &Path, command: Option<Command>, output: Output) -> anyhow::Result<()> {
    let ask = |request: Value| sim::request(&sim_folder(site), &request);
    match command {
        None => {
            let mut signals = Signals::catch()?;
            crate::owner::assume(&sim_folder(site))?;
            let _running = start(site)?;
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
            say(&format!("ready: simulated instruments are in {}", sim_folder(site).join("ports").display()))?;
            while !signals.wait(Duration::from_secs(3600)) {}
            Ok(())
        }
        Some(Command::Set { channel, value: text }) => {
            let value = match (text.to_ascii_lowercase().as_str(), text.parse::<f64>()) {
                (_, Ok(number)) if number.is_finite() => json!(number),
                ("on" | "true", _) => json!(true),
                ("off" | "false", _) => json!(false),
                ("auto", _) => json!("auto"),
                _ => bail!("`{text}` isn't a value; give a number in the channel's unit, on, off or auto"),
            };
            ask(json!({"op": "set", "channel": channel, "value": value}))?;
            let now = if value == "auto" { "follows the simulation again".into() } else { format!("now reads {text}") };
            output.done(&format!("{channel} {now}"))
        }
        Some(Command::Fault { name, value, off }) => {
            ask(json!({"op": "fault", "name": name, "on": !off, "value": value}))?;
            output.done(&format!("{name} is {}", if off { "removed" } else { "injected" }))
        }
        Some(Command::State) => {
            let state = ask(json!({"op": "state"}))?;
            let rows =
                state.as_object().into_iter().flatten().map(|(name, value)| vec![name.clone(), value.to_string()]);
            output.report(&state, || table(&rows.collect::<Vec<_>>()))
        }
    }
}
