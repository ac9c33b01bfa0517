//! `labharness run`: the daemon as a process, with its log, its signals and systemd's watchdog.

use std::path::Path;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::output::say;
use super::stop;
use crate::daemon::Daemon;

const HEALTH_CHECK: Duration = Duration::from_millis(100);

pub fn run(folder: &Path) -> anyhow::Result<()> {
    // A full pipe or a slow journal then costs lines, and holds up no thread.
    let (log, _flush_at_exit) = tracing_appender::non_blocking::NonBlockingBuilder::default()
        .buffered_lines_limit(1000)
        .finish(std::io::stderr());
    // The link says each cause once, where lapin would say it at every attempt.
    let own_lines = Targets::new().with_default(LevelFilter::INFO).with_target("lapin", LevelFilter::OFF);
    // rmcp logs what a tool's server sends, which may be a task's data.
    let own_lines = own_lines.with_target("rmcp", LevelFilter::OFF);
    tracing_subscriber::fmt().with_writer(log).with_target(false).finish().with(own_lines).init();
    let mut signals = Signals::catch()?;
    let daemon = Daemon::start(folder).inspect_err(|_| stop::make_safe_if_unattended(folder))?;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let latched =
        daemon.guard.snapshot().latched.first().map(|trip| format!(", latched by {trip}")).unwrap_or_default();
    let _ = say(&format!("ready: {} is running{latched}", daemon.site.config.callee));

    let mut cycled = None;
    while !signals.wait(HEALTH_CHECK) && !daemon.has_failed(HEALTH_CHECK) {
        let at = daemon.guard.snapshot().at;
        if cycled.replace(at) != Some(at) {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
    }
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    tracing::info!("stopping");
    let had_a_guard = daemon.guard.is_running();
    daemon.stop().inspect_err(|_| {
        if !had_a_guard {
            stop::make_safe_if_unattended(folder);
        }
    })
}

/// The signals that ask a process to stop.
pub struct Signals {
    runtime: Runtime,
    caught: [Signal; 3],
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let caught = runtime.block_on(async {
            std::io::Result::Ok([
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
                signal(SignalKind::hangup())?,
            ])
        })?;
        Ok(Self { runtime, caught })
    }

    /// Whether one came within `patience`, or since the last call.
    pub fn wait(&mut self, patience: Duration) -> bool {
        let [terminate, interrupt, hang_up] = &mut self.caught;
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = terminate.recv() => true,
                _ = interrupt.recv() => true,
                _ = hang_up.recv() => true,
                () = tokio::time::sleep(patience) => false,
            }
        })
    }
}
