//! `labharness estop` and `labharness safe-state`. Both work whether or not the daemon does.
//!
//! Without the daemon they drive the rig from the last configuration that it ran, and need no store, broker or model.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use serde_json::json;

use super::output::Output;
use super::stand_in::StandIn;
use crate::console::{self, Peer, Request};
use crate::daemon::custody::{Custody, StateFolder};
use crate::guard;

/// How long the process that has the rig gets to show that it is alive.
const OWNER_PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run(folder: &Path, latches: bool, output: Output) -> anyhow::Result<()> {
    let (socket, deadline) = (StateFolder::of(folder).socket(), Instant::now() + OWNER_PATIENCE);
    let custody = loop {
        // Two guards on one rig would fight, so a live one is told to stop it, which always latches.
        if console::ask(&socket, &Request::Ping, OWNER_PATIENCE).is_ok_and(|reply| reply == Ok(true.into()))
            && let Ok(reply) = console::ask(&socket, &Request::Estop, PATIENCE)
        {
            return output.done(reply.map_err(|fault| anyhow!(fault))?.as_str().unwrap_or_default());
        }
        // Whoever holds the lock may be just starting or just ending.
        let custody = Custody::seize(folder)?;
        if custody.is_sole() || Instant::now() >= deadline {
            break custody;
        }
        std::thread::sleep(OWNER_PATIENCE / 50);
    };
    let trip = if custody.is_sole() {
        drive_safe(&custody, latches)?
    } else {
        // A frozen daemon finds this waiting when it wakes.
        let _ = console::ask(&socket, &Request::Estop, Duration::from_millis(1));
        drive_safe(&custody, latches)
            .context("a labharness that doesn't answer may be holding the ports; kill it and try again")?
    };
    output.done(&trip.map_or("the rig is safe".into(), |trip| format!("the rig is safe, and latched by {trip}")))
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
