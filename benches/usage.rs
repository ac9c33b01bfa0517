//! What a process has used so far.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

/// In user and system mode, over all its threads.
pub fn cpu_time(process: Pid) -> Duration {
    ClockId::pid_cpu_clock_id(process).and_then(ClockId::now).unwrap().into()
}

pub fn peak_mb(process: Pid) -> f64 {
    memory_mb(process, "VmHWM:")
}

fn memory_mb(process: Pid, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kibibytes = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn resident_mb(process: Pid) -> f64 {
    memory_mb(process, "VmRSS:")
}
