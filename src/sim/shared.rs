//! What the simulation's threads share: the clock, the bench, the tap and the log file.
//!
//! The bench is never locked while the disk is written, so a slow disk can't delay a reply.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::bench::Bench;
use super::error::Error;
use super::tap::Tap;

pub struct Shared {
    started: Instant,
    bench: Mutex<Bench>,
    tap: Mutex<Tap>,
    log: Mutex<File>,
}

impl Shared {
    pub fn new(bench: Bench, log: &Path) -> Result<Self, Error> {
        let log = File::options().create(true).append(true).open(log).map_err(Error::io("open", log))?;
        Ok(Self { started: Instant::now(), bench: bench.into(), tap: Mutex::default(), log: log.into() })
    }

    /// Real, monotonic time since the start.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// The bench, brought up to the present.
    pub fn bench(&self) -> MutexGuard<'_, Bench> {
        let mut bench = lock(&self.bench);
        bench.advance_to(self.now());
        bench
    }

    pub fn tap(&self) -> MutexGuard<'_, Tap> {
        lock(&self.tap)
    }

    /// Brings the log file up to the present.
    pub fn write_log(&self) {
        // Taken first, so that two callers can't write their batches out of order.
        let mut file = lock(&self.log);
        let entries = self.bench().take_log();
        let text: String = entries.iter().map(|entry| format!("{}\n", entry.to_json())).collect();
        if let Err(error) = file.write_all(text.as_bytes()) {
            tracing::warn!("the simulators' log lost {} lines: {error}", entries.len());
        }
    }
}

/// One instrument's panic shouldn't take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
