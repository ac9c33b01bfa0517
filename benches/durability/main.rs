//! Measures the store and the outbox on the real binary. `docs/performance.md` has the method and the figures.
//!
//! ```text
//! cargo bench --bench durability -- backlog [TASKS]     drains their events, then restarts with them stored
//! cargo bench --bench durability -- retention [TASKS]   memory and disk while old tasks are deleted
//! ```

mod backlog;
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../../hil-tests/lab/mod.rs"]
mod lab;
mod restart;
mod retention;
#[path = "../usage.rs"]
mod usage;

use std::os::unix::fs::MetadataExt;

use self::lab::caller::Caller;
use self::lab::{Site, steps, until};

const AT_ONCE: usize = 100;
const NO_RATE_LIMIT: &str = "[limits]\nsubmissions_per_minute = 1000000\n";

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let tasks = arguments.get(1).map_or(10_000, |count| count.parse().expect("a whole number"));
    match arguments.first().map(String::as_str) {
        Some("backlog") => restart::measure(backlog::measure(tasks), tasks),
        Some("retention") => retention::measure(tasks),
        _ => println!("give one of: backlog [TASKS], retention [TASKS]"),
    }
}

/// Runs tasks that reserve nothing, many at once. Each lasts long enough to leave a file of samples.
fn run_tasks(site: &Site, caller: &Caller, count: usize) {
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
fn disk_mb(site: &Site) -> f64 {
    let files = site.state_files().into_iter().filter(|path| !path.ends_with("ballast.reserve"));
    files.filter_map(|path| path.metadata().ok()).map(|file| file.blocks() * 512).sum::<u64>() as f64 / 1e6
}
