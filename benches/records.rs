//! Times what operators wait for on a box with a long past.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::json;

use crate::lab::*;
use crate::page::Row;
use crate::{Benchmark, Length};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "records",
    method: "\
An open task is given 72 hours of the furnace rig's samples, and cancelled. Closing it checksums them. Then `labharness artifact` gets its report,
and the samples. `labharness history` searches 10,000 closed tasks for one of the oldest. The peers are `sha256sum` on the same samples, and `grep` on
a backup of the same tasks. Memory is the daemon's peak, before and after.",
    run,
};

fn run(length: Length) -> Vec<Row> {
    vec![long_task("T2"), long_task("T3"), search(length.pick(10_000, 100))]
}

fn long_task(class: &str) -> Row {
    let mut lab = Lab::over_tls();
    let lines = lab.site.days_of_samples(&closed_task(&lab));
    let mut task = steps(&[LONG_HOLD]);
    task["constraints"] = json!({"data_classification": class});
    let session = lab.accepted(&task);
    lab.site.replace_samples(&session, &lines);
    let (site, before_mb) = (&lab.site, peak_mb(lab.site.daemon_id()));

    let close_s = seconds(|| (site.ok(&["cancel", &session]), lab.caller.result(&session, "ABORTED")));
    let [report_s, samples_s] =
        ["report.html", "samples.csv"].map(|name| seconds(|| site.ok(&["artifact", &session, name])));
    let (samples, copy) = (lines.concat(), site.path("samples.csv"));
    fs::write(&copy, &samples).unwrap();
    let peer_s = seconds(|| output_of(Command::new("sha256sum").arg(&copy)));
    Row::new(
        format!("A {class} task with {:.0} MB of samples: close, report and download", samples.len() as f64 / 1e6),
        format!("{close_s:.2}, {report_s:.2}, {samples_s:.2} s; {}", growth(site, before_mb)),
    )
    .beside("`sha256sum`", format!("{peer_s:.2} s"))
}

fn search(tasks: i64) -> Row {
    let mut lab = Lab::start();
    let session = closed_task(&lab);
    lab.site.multiply_closed_task(&session, tasks);
    let (site, before_mb) = (&lab.site, peak_mb(lab.site.daemon_id()));
    let search_s = seconds(|| assert_eq!(site.json(&["history", "<17>"])["tasks"][0]["intent"], "wafer <17>"));
    let peer_s = seconds(|| output_of(Command::new("grep").args(["-i", "<17>"]).arg(site.path("dump.jsonl"))));
    Row::new(format!("Searching {tasks} tasks"), format!("{search_s:.2} s; {}", growth(site, before_mb)))
        .beside("`grep`", format!("{peer_s:.2} s"))
}

/// One that lasted long enough to leave samples.
fn closed_task(lab: &Lab) -> String {
    let session = lab.accepted(&steps(&[("wait", "duration", 240.0)]));
    lab.caller.result(&session, "COMPLETED");
    session
}

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn growth(site: &Site, before_mb: f64) -> String {
    format!("{before_mb:.0} to {:.0} MB", peak_mb(site.daemon_id()))
}
