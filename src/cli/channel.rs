//! `labharness read`, `watch` and `write`: one channel at a time, for commissioning.
//!
//! Reading goes through the daemon if it runs, and else straight to the port. Writing needs the daemon stopped: it
//! runs a guard of its own, and holds the value only for as long as the command runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::json;

use super::output::{Output, inline, say};
use super::signals::Signals;
use super::stand_in::StandIn;
use crate::console::{self, Request};
use crate::daemon::check;
use crate::daemon::custody::{Custody, StateFolder};
use crate::daemon::front_desk::emergency_desk;
use crate::guard::{self, Activity, Guard};
use crate::instrument::reader::Reader;
use crate::rules::{Refusal, envelope};
use crate::site::driver::Value;
use crate::site::units::Time;
use crate::site::{Level, Site, lookup};

const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Reading {
    /// Such as furnace.temperature
    #[arg(required = true)]
    pub channels: Vec<String>,
    /// Show the frames on the wire. The daemon must be stopped
    #[arg(long)]
    trace: bool,
}

#[derive(clap::Args)]
pub struct Writing {
    channel: String,
    /// A quantity such as "50 sccm", or on or off
    #[arg(allow_hyphen_values = true)]
    value: Level,
    /// How long to hold it before the rig is made safe [default: until interrupted]
    #[arg(long = "for", value_name = "TIME")]
    hold: Option<Time>,
    /// Show the frames of each write
    #[arg(long)]
    trace: bool,
}

/// The rig's ports, while no daemon has them.
pub struct Direct {
    pub site: Arc<Site>,
    readers: BTreeMap<String, Reader>,
    _custody: Custody,
}

impl Direct {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let site = check::load_for_safety(crate::site::Files::in_folder(folder))?.into();
        Ok(Self { site, readers: BTreeMap::new(), _custody: Custody::take(folder)? })
    }

    pub fn reader(&mut self, channel: &str) -> anyhow::Result<&mut Reader> {
        let bus = &self.site.rig.instrument_of(channel).bus;
        if !self.readers.contains_key(bus) {
            self.readers.insert(bus.clone(), Reader::new(self.site.rig.buses[bus].clone())?);
        }
        self.readers.get_mut(bus).context("the bus has no reader")
    }

    /// The inner error is the instrument's.
    pub fn read(&mut self, name: &str) -> anyhow::Result<Result<Value, String>> {
        let site = self.site.clone();
        let channel = site.rig.readable(name).map_err(|fault| anyhow!(fault))?;
        let place = |fault| format!("{} on {}: {fault}", channel.instrument, site.rig.bus_of(name).endpoint);
        Ok(self.reader(name)?.read(site.rig.instrument_of(name), channel).map_err(place))
    }
}

/// Reads once, or again after each `interval` until interrupted or until `timeout` has passed.
pub fn read(
    folder: &Path,
    args: &Reading,
    interval: Option<Time>,
    timeout: Option<Time>,
    output: Output,
) -> anyhow::Result<()> {
    let socket = StateFolder::of(folder).socket();
    let has_daemon = !args.trace && console::ask(&socket, &Request::Ping, PATIENCE).is_ok();
    let mut direct = (!has_daemon).then(|| Direct::open(folder)).transpose()?;
    let (mut signals, began) = (Signals::catch()?, Instant::now());
    loop {
        for name in &args.channels {
            let outcome = match &mut direct {
                None => console::ask(&socket, &Request::Read { channel: name.clone() }, PATIENCE * 4)
                    .context("the daemon has stopped")?,
                Some(direct) => {
                    let (site, value) = (direct.site.clone(), direct.read(name)?);
                    direct
                        .reader(name)?
                        .trace(site.rig.instrument_of(name))
                        .iter()
                        .filter(|_| args.trace)
                        .for_each(|line| eprintln!("{line}"));
                    value.map(|value| console::describe_value(&site.rig.channels[name], &value))
                }
            };
            let time = interval.map(|_| format!("{:.3}  ", jiff::Timestamp::now())).unwrap_or_default();
            match outcome {
                Ok(reading) => output
                    .report(&reading, || format!("{time}{name}  {}", reading["text"].as_str().unwrap_or_default()))?,
                Err(fault) if interval.is_none() => bail!(fault),
                Err(fault) => output.report(&json!({"channel": name, "error": fault}), || {
                    format!("{time}{name}  {}", inline(&fault))
                })?,
            }
        }
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.0.saturating_sub(began.elapsed()));
        if interval.is_none_or(|interval| signals.wait(interval.0.min(left)) || left <= interval.0) {
            return Ok(());
        }
    }
}

pub fn write(folder: &Path, mut args: Writing, output: Output) -> anyhow::Result<()> {
    let site = Arc::new(check::load(folder)?);
    let channel = lookup("channel", &site.rig.channels, &args.channel).map_err(|fault| anyhow!(fault))?;
    args.value
        .resolve(channel)
        .and_then(|()| envelope::admit(&site, &args.channel, args.value.value))
        .map_err(|fault| anyhow!(fault))?;
    let mut signals = Signals::catch()?;
    let mut custody = Custody::take(folder)?;
    custody.is_traced = args.trace;
    let mut stand_in = StandIn::start(&custody, site.clone(), custody.state.locked_hazards(&site))?;
    let mut journal = None;
    let held = (|| {
        let desk = stand_in.guard.clone();
        console::serve(&custody.state.socket(), move |request, peer| emergency_desk(Some(&desk), &request, peer))?;
        custody.state.remember(&site)?;
        let details = json!({"channel": args.channel, "value": args.value.value, "by_hand": true});
        journal = Some(stand_in.open_journal("write", details)?);
        hold(&stand_in.guard, &args, &mut signals, output)
    })();
    let halted = stand_in.halt();
    journal.iter_mut().try_for_each(|journal| stand_in.record(journal))?;
    halted.and(held)?;
    if output.is_json { Ok(()) } else { say("The rig is safe again.") }
}

fn hold(guard: &Guard, args: &Writing, signals: &mut Signals, output: Output) -> anyhow::Result<()> {
    guard.wait_for(PATIENCE, |snapshot| snapshot.activity != Activity::MakingSafe);
    let (era, began) = (guard.snapshot().era, Instant::now());
    let mut pause = Duration::ZERO;
    loop {
        ensure!(!signals.wait(std::mem::replace(&mut pause, POLL)), "interrupted, so nothing was written");
        match guard.ask(guard::Request::Write { channel: args.channel.clone(), value: args.value.value, era }) {
            Err(Refusal::NotYet(_)) if began.elapsed() < PATIENCE / 4 => {}
            answer => break answer.map(drop)?,
        }
    }
    output.done(&format!("{} is {}", args.channel, args.value))?;
    if args.hold.is_none() && !output.is_json {
        say("Press Ctrl-C to make the rig safe and end.")?;
    }
    let began = Instant::now();
    while args.hold.is_none_or(|hold| began.elapsed() < hold.0) && !signals.wait(POLL) {
        if let Some(trip) = guard.snapshot().latched.first() {
            bail!("the rig has tripped on {trip}");
        }
    }
    Ok(())
}
