//! Many tasks at once, and what they leave on the disk.

use std::os::unix::fs::MetadataExt;

use crate::lab::caller::Caller;
use crate::lab::{Site, steps, until};

const AT_ONCE: usize = 100;
pub const NO_RATE_LIMIT: &str = "[limits]\nsubmissions_per_minute = 1000000\n";

/// Runs tasks that reserve nothing, many at once. Each lasts long enough to leave a file of samples.
pub fn run_tasks(site: &Site, caller: &Caller, count: usize) {
    let task = steps(&[
        ("wait", "duration", 1.0),
        ("wait", "duration", 1.0),
        ("wait", "duration", 1.0),
        ("wait", "duration", 125.0),
    ]);
    for _ in 0..count / AT_ONCE {
        (0..AT_ONCE).for_each(|_| _ = caller.submit(&task));
        std::thread::sleep(std::time::Duration::from_secs(1));
        until("the tasks to end", || site.json(&["status"])["sessions"].as_array()?.is_empty().then_some(()));
    }
}

/// What the state folder takes up, less the space that is only reserved.
pub fn disk_mb(site: &Site) -> f64 {
    let files = site.state_files().into_iter().filter(|path| !path.ends_with("ballast.reserve"));
    files.filter_map(|path| path.metadata().ok()).map(|file| file.blocks() * 512).sum::<u64>() as f64 / 1e6
}
