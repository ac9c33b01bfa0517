//! The box itself: its clock, its disk, the model and the memory for it, and the guard's priority.

use std::fs;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::AccessFlags;

use super::{Finding, Patient, quoted};
use crate::daemon::clock::Clock;
use crate::daemon::free_and_reserve;
use crate::instrument;
use crate::model::Cache;
use crate::site::storage::Size;

/// More than a time server corrects a clock that was nearly right by.
const CLOCK_SLACK: Duration = Duration::from_secs(60);
const SET_THE_CLOCK: &str = "sudo timedatectl set-ntp true";
/// The model's process peaks at about this many times the size of its files.
const PEAK_PER_BYTE: f64 = 1.25;

pub fn check_clock(patient: &Patient) -> Vec<Finding> {
    let (has_battery, now) = (patient.site.config.clock_has_battery, Timestamp::now());
    let written = fs::metadata(patient.state.audit_log()).and_then(|log| log.modified()).ok();
    let ahead = written.filter(|at| *at > SystemTime::now() + CLOCK_SLACK).and_then(|at| Timestamp::try_from(at).ok());
    vec![match ahead {
        Some(written) => {
            let message = format!("it says {now:.0}, but the audit log was last written at {written:.0}");
            Finding::failure("clock", message, SET_THE_CLOCK)
        }
        None if Clock::new(false).now().is_trusted => Finding::ok("clock", format!("{now:.0}, from a time server")),
        None if has_battery => Finding::ok("clock", format!("{now:.0}, trusted since `clock_has_battery` is set")),
        None => {
            let message = format!("no time server vouches for {now:.0}, so after a power cut tasks wait for a person");
            Finding::warning("clock", message, SET_THE_CLOCK)
        }
    }]
}

pub fn check_disk(patient: &Patient) -> Vec<Finding> {
    let (state, user) = (patient.state.path(""), &patient.account.name);
    let folder = if state.exists() { &*state } else { patient.site.files.root() };
    let (place, subject) = (quoted(folder), folder.display());
    let disk = match statvfs(folder) {
        Ok(disk) => disk,
        Err(fault) => return vec![Finding::failure(subject, fault, format!("df -h {place}"))],
    };
    let (free, reserve) = free_and_reserve(&disk, patient.site.config.storage.reserve);
    let largest = format!("sudo du -xh \"$(df --output=target {place} | tail -1)\" | sort -h | tail");
    let room = format!("{} is free, and new tasks are refused below {}", Size(free), Size(reserve));
    let mut findings = vec![if disk.flags().contains(FsFlags::ST_RDONLY) {
        Finding::failure(&subject, "its disk is read-only, as after an error", "sudo dmesg --level=err | tail")
    } else if !patient.account.may(folder, AccessFlags::W_OK | AccessFlags::X_OK) {
        Finding::failure(&subject, format!("{user} can't write there"), format!("namei -l {place}"))
    } else if free < reserve {
        Finding::failure(&subject, room, largest)
    } else if free < 2 * reserve {
        Finding::warning(&subject, room, largest)
    } else {
        Finding::ok(&subject, room)
    }];
    findings.extend(patient.state.damaged_stores().iter().map(|path| {
        let message = "this damaged store was set aside; restore a backup if you have one, and move it away";
        Finding::warning(path.display(), message, format!("sudo mv {} /var/tmp/", quoted(path)))
    }));
    findings
}

pub fn check_model(patient: &Patient) -> Vec<Finding> {
    let cache = patient.daemon.as_ref().map_or_else(Cache::from_env, |daemon| Cache::at(daemon.cache.clone()));
    let cache = cache.with_model(patient.site.config.agent.model.as_ref());
    let (name, root) = (cache.model_name(), quoted(cache.root()));
    let pull = format!("LABHARNESS_CACHE={root} {}", patient.command("model pull"));
    let bytes = match cache.inspect() {
        Ok(Some(bytes)) => bytes,
        Ok(None) => {
            let message = format!("it isn't in {root}, so only tasks that spell their steps out can run");
            return vec![Finding::warning(name, message, pull)];
        }
        Err(fault) => return vec![Finding::failure(name, fault, pull)],
    };
    let files = match cache.paths().find(|path| !patient.account.may(path, AccessFlags::R_OK)) {
        Some(path) => {
            let message = format!("{} can't read {}", patient.account.name, path.display());
            Finding::failure(name, message, format!("namei -l {}", quoted(path)))
        }
        None => Finding::ok(name, format!("it and its runtime are in {root}")),
    };
    vec![files, check_memory(patient, (bytes as f64 * PEAK_PER_BYTE) as u64)]
}

fn check_memory(patient: &Patient, needed: u64) -> Finding {
    let table = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |key: &str| {
        let line = table.lines().find_map(|line| line.strip_prefix(key))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    };
    let Some((total, free)) = bytes("MemTotal:").zip(bytes("MemAvailable:")) else {
        return Finding::warning("memory", "/proc/meminfo doesn't say how much there is", "free -h");
    };
    let [needed_gb, total_gb, free_gb] = [needed, total, free].map(|bytes| format!("{:.1} GB", bytes as f64 / 1e9));
    let message = format!("the model needs about {needed_gb}, and {free_gb} of {total_gb} is free");
    if total < needed {
        let remedy =
            format!("{}  # and set it as `model` under [agent]", patient.command("model pull --model smollm2-1.7b"));
        Finding::failure("memory", message, remedy)
    } else if free < needed {
        let message = format!("{message}, which is enough only if it is loaded already");
        Finding::warning("memory", message, "ps -eo rss,comm --sort=-rss | head")
    } else {
        Finding::ok("memory", message)
    }
}

pub fn check_priority(patient: &Patient) -> Vec<Finding> {
    let (who, is_granted) = match &patient.daemon {
        Some(daemon) => ("the daemon", daemon.has_priority),
        None => ("a daemon started from this shell", instrument::can_have_priority()),
    };
    let remedy = match patient.daemon {
        Some(_) => "sudo systemctl edit labharness  # set LimitRTPRIO=1 under [Service], and restart it",
        None => "sudo prlimit --pid $$ --rtprio=1",
    };
    vec![match is_granted {
        true => Finding::ok("guard", format!("{who} gets real-time priority")),
        false => {
            Finding::warning("guard", format!("{who} gets no real-time priority, so a busy box trips later"), remedy)
        }
    }]
}
