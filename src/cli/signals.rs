//! The signals that ask a process to stop.

use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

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
