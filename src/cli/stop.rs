//! `labharness estop` and `labharness safe-state`. Both work whether or not the daemon does.
//!
//! Without the daemon they drive the rig from the last configuration that it ran, and need no store, broker or model.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use nix::unistd::{AccessFlags, access};
use serde_json::json;

use super::output::Output;
use super::stand_in::StandIn;
use crate::console::{self, Peer, Request};
use crate::daemon::custody::{Custody, StateFolder};
use crate::guard;

/// How long the process that has the rig gets to show that it is alive.
const OWNER_PATIENCE: Duration = Duration::from_secs(1);
const SAFE: &str = "the rig is safe";
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run(folder: &Path, latches: bool, output: Output) -> anyhow::Result<()> {
    let (socket, deadline) = (StateFolder::of(folder).socket(), Instant::now() + OWNER_PATIENCE);
    let custody = loop {
        // Two guards on one rig would fight, so a live one is told to stop it, which always latches.
        if let Some(outcome) = tell_the_guard(&socket) {
            return output.done(&outcome?);
        }
        // Whoever holds the lock may be just starting or just ending.
        let custody = Custody::seize(folder)?;
        if custody.is_sole() || Instant::now() >= deadline {
            break custody;
        }
        std::thread::sleep(OWNER_PATIENCE / 50);
    };
    if !custody.is_sole() {
        // A frozen daemon finds this waiting when it wakes.
        let _ = console::ask(&socket, &Request::Estop, Duration::from_millis(1));
    }
    let latch = custody.state.latch();
    if latches && latch.exists() && access(&latch, AccessFlags::W_OK).is_err() {
        let driven = drive_safe(&custody, latches);
        drop(custody);
        return output.done(&await_the_daemon(&socket).unwrap_or_else(|| driven.map(|_| SAFE.into()))?);
    }
    let trip = if custody.is_sole() {
        drive_safe(&custody, latches)?
    } else {
        drive_safe(&custody, latches)
            .context("a labharness that doesn't answer may be holding the ports; kill it and try again")?
    };
    output.done(&trip.map_or(SAFE.into(), |trip| format!("the rig is safe, and latched by {trip}")))
}

/// `None` if no guard is at work.
fn tell_the_guard(socket: &Path) -> Option<anyhow::Result<String>> {
    console::ask(socket, &Request::Ping, OWNER_PATIENCE).ok()?.ok().filter(|is_at_work| *is_at_work == true)?;
    let reply = console::ask(socket, &Request::Estop, PATIENCE).ok()?;
    Some(reply.map(|words| words.as_str().unwrap_or_default().into()).map_err(|fault| anyhow!(fault)))
}

/// For a user who can't write the latch. A daemon that is restarting would otherwise come back and resume its task.
fn await_the_daemon(socket: &Path) -> Option<anyhow::Result<String>> {
    const RESTART: Duration = Duration::from_secs(15);
    eprintln!("No daemon answers, and you may not latch the rig without one. Use the hard-wired stop, or sudo.");
    let deadline = Instant::now() + RESTART;
    let pauses = std::iter::repeat_with(|| std::thread::sleep(OWNER_PATIENCE / 50));
    pauses.take_while(|()| Instant::now() < deadline).find_map(|()| tell_the_guard(socket))
}

/// For a daemon that can't go on: it leaves no rig running that it may have left so before.
pub fn make_safe_if_unattended(folder: &Path) {
    if let Ok(custody) = Custody::take(folder)
        && custody.state.has_run()
        && let Err(fault) = drive_safe(&custody, false)
    {
        tracing::error!("{fault:#}");
    }
}

/// Gives the first cause, if the rig is latched.
fn drive_safe(custody: &Custody, latches: bool) -> anyhow::Result<Option<guard::Trip>> {
    let site = Arc::new(custody.state.last_good_site()?);
    let mut stand_in = StandIn::start(custody, site, Default::default())?;
    if latches {
        stand_in.guard.ask(guard::Request::Estop { by: Peer::current().name })?;
    }
    let halted = stand_in.halt();
    if custody.is_sole() {
        // The rig comes first: a full disk mustn't make this look like a failure to stop it.
        let _ = stand_in.open_journal("safe_state", json!({})).and_then(|mut journal| stand_in.record(&mut journal));
    }
    halted.map(|()| stand_in.guard.snapshot().latched.first().cloned())
}
