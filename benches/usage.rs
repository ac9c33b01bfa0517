//! What a process has used so far.

#![allow(dead_code, reason = "each benchmark uses some of it")]

use std::fs;
use std::time::Duration;

use nix::unistd::Pid;

/// In user and system mode, over all its threads.
pub fn cpu_time(process: Pid) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(10) * ticks.map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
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
