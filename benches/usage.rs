//! What a process has used so far, and what the machine's host has kept from it.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

use crate::lab::memory_mb;

/// In user and system mode, over all its threads.
pub fn cpu_time(process: Pid) -> Duration {
    ClockId::pid_cpu_clock_id(process).and_then(ClockId::now).unwrap().into()
}

pub fn resident_mb(process: Pid) -> f64 {
    memory_mb(process, "VmRSS:")
}

/// The time for which a virtual machine's cores had work, and its host ran something else.
pub struct Theft {
    began: [f64; 2],
}

impl Theft {
    pub fn watch() -> Self {
        Self { began: Self::stolen_and_total() }
    }

    /// Of all the cores' time since then.
    pub fn share(&self) -> f64 {
        let [stolen, total] = Self::stolen_and_total();
        (stolen - self.began[0]) / (total - self.began[1])
    }

    fn stolen_and_total() -> [f64; 2] {
        let counters = fs::read_to_string("/proc/stat").unwrap();
        let ticks: Vec<f64> = counters.split_whitespace().skip(1).take(8).map(|it| it.parse().unwrap()).collect();
        [ticks[7], ticks.iter().sum()]
    }
}
