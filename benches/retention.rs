//! Runs task after task with everything kept for seconds only, beside the same tasks with everything kept.

use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::load::{NO_RATE_LIMIT, disk_mb, run_tasks};
use crate::page::Row;
use crate::usage::resident_mb;
use crate::{Benchmark, Length};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "retention",
    method: "\
Tasks run 100 at a time, each with ten messages and a file of samples. Everything is kept for 10 s at most, and the audit log to 1 MB. Memory and
the state folder are read after each thousand of 10,000, or of 3,000 with everything kept. sled reuses its file's space lazily, so the disk figure
rises and falls with the load.",
    run,
};

const BRIEFLY: &str = "submission_age = '5 s'\n[storage]\nkeep_samples = '3 s'\nkeep_artifacts = '5 s'\n\
                       keep_results = '10 s'\naudit_size = '1 MB'\n";

fn run(length: Length) -> Vec<Row> {
    let tasks = length.pick(1000, 100);
    let ((memory, disk), (all_memory, all_disk)) =
        (usage(BRIEFLY, length.pick(10, 2), tasks), usage("", length.pick(3, 2), tasks));
    let course = |readings: Vec<f64>| {
        let highest = readings.iter().copied().fold(0.0, f64::max);
        format!("{:.0}, {highest:.0}, {:.0} MB", readings[0], readings[readings.len() - 1])
    };
    vec![
        Row::new("Memory: first, highest and last", course(memory)).beside("keeping all", course(all_memory)),
        Row::new("Disk: first, highest and last", course(disk)).beside("keeping all", course(all_disk)),
    ]
}

/// Memory and disk in MB, after each stage.
fn usage(settings: &str, stages: usize, tasks: usize) -> (Vec<f64>, Vec<f64>) {
    let lab = Lab::start_on(Vhost::new(), 120, |site| site.configure(&format!("{NO_RATE_LIMIT}{settings}")));
    let stage = |_| {
        let mut completed = 0;
        run_tasks(&lab.site, &lab.caller, tasks);
        until("every result", || {
            completed += lab.caller.take_received().iter().filter(|it| it["type"] == "task_completed").count();
            (completed == tasks).then_some(())
        });
        (resident_mb(lab.site.daemon_id()), disk_mb(&lab.site))
    };
    (0..stages).map(stage).unzip()
}
