//! The box's clocks, and whether the one that tells the date can be trusted.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::libc;
use uuid::Uuid;

use crate::session::Moment;

/// The kernel reports this much error for a clock that no time server has set.
const UNSET_ERROR_US: libc::c_long = 16_000_000;

pub struct Clock {
    boot: String,
    /// The uptime at some instant.
    anchor: (Duration, Instant),
    is_trusted: bool,
}

impl Clock {
    pub fn new(has_battery: bool) -> Self {
        let uptime = fs::read_to_string("/proc/uptime").ok().and_then(|text| text.split(' ').next()?.parse().ok());
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().filter(|_| uptime.is_some());
        let mut clock = Self {
            boot: boot.map_or_else(|| Uuid::new_v4().to_string(), |id| id.trim().into()),
            anchor: (Duration::from_secs_f64(uptime.unwrap_or(0.0)), Instant::now()),
            is_trusted: has_battery,
        };
        clock.check();
        clock
    }

    /// Notices that a time server has set it. It then stays trusted, since it drifts far too slowly to matter.
    pub fn check(&mut self) {
        self.is_trusted =
            self.is_trusted || Path::new("/run/systemd/timesync/synchronized").exists() || is_disciplined();
    }

    pub fn now(&self) -> Moment {
        let (at, uptime) = (Timestamp::now(), self.anchor.0 + self.anchor.1.elapsed());
        Moment { at, is_trusted: self.is_trusted, boot: self.boot.clone(), uptime }
    }
}

/// Whether chrony, ntpd or the like has told the kernel that the clock is right.
fn is_disciplined() -> bool {
    // SAFETY: nix has no wrapper. All zeros is a valid `timex`, with which the call only reads.
    let (outcome, state) = unsafe {
        let mut state: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut state), state)
    };
    outcome >= 0 && state.maxerror < UNSET_ERROR_US
}
