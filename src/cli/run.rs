//! `labharness run`: the daemon as a process, with its log, its signals and systemd's watchdog.

use std::path::Path;

use sd_notify::NotifyState;

use super::output::say;
use super::signals::Signals;
use super::{log, reload, stop};
use crate::daemon::reload::Handover;
use crate::daemon::{Daemon, HEALTH_CHECK};

pub fn run(folder: &Path, has_caller_on_stdio: bool) -> anyhow::Result<()> {
    reload::take_over();
    let log = log::start();
    let mut signals = Signals::catch()?;
    let daemon =
        Daemon::start_with(folder, has_caller_on_stdio).inspect_err(|_| stop::make_safe_if_unattended(folder))?;
    reload::announce_ready();
    let latched =
        daemon.guard.snapshot().latched.first().map(|trip| format!(", latched by {trip}")).unwrap_or_default();
    let _ = say(&format!("ready: {} is running{latched}", daemon.site.config.callee));

    let mut cycled = None;
    while !signals.wait(HEALTH_CHECK) && !daemon.has_failed() {
        match daemon.handover.get() {
            Some(Handover::Restart) => break,
            Some(Handover::Reload) => {
                reload::announce();
                // The next guard starts with the safe list too, and latches if that fails again.
                daemon.stop().unwrap_or_else(|fault| tracing::error!("{fault:#}"));
                drop(log);
                return if signals.wait(HEALTH_CHECK / 10) { Ok(()) } else { Err(reload::give_way()) };
            }
            None => {}
        }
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
