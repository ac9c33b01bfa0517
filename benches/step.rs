//! Times the steps of a long plan, on an instrument that takes no time itself.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use crate::client::{Client, block_on};
use crate::lab::broker::Vhost;
use crate::page::{Row, Spread, short};
use crate::{Benchmark, Length, figures_of, meter, script};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "step",
    method: "\
A plan of 1,000 steps runs on a simulated instrument on loopback that answers at once. Each step is checkpointed with an fsync before the
next, and announced to the caller. The figure is the session's length on the box's clock, for each step, and the median of five
plans. Meanwhile events go to the broker, which the steps never wait for. A scan alternates a write, which is checked, read back and audited, with a read. Bluesky's RunEngine, which stores
and sends nothing, runs `count` and `scan` on ophyd's simulated devices. The two take turns.",
    run,
};

/// For each point.
#[derive(Deserialize)]
struct Peer {
    count_ms: f64,
    scan_ms: f64,
}

fn run(length: Length) -> Vec<Row> {
    let (steps, plans) = length.pick((1000, 5), (100, 1));
    let vhost = Vhost::new();
    let _site = meter::start(&vhost, "box", &["alpha".into()]);
    let reads = meter::task(vec![meter::read(); steps]);
    let scan = meter::task((0..steps / 2).flat_map(|point| [meter::set(1 + point % 9), meter::read()]));
    let step_ms = async |caller: &mut Client, task| {
        caller.submit("box", task).await;
        let (accepted, closed) = (caller.acceptance().await, caller.see_through().await);
        let [began, ended] = [accepted, closed].map(|it| Timestamp::deserialize(&it["timestamp"]).unwrap());
        ended.duration_since(began).as_millis_f64() / steps as f64
    };
    let rounds: Vec<[f64; 4]> = block_on(async {
        let (mut caller, mut rounds) = (Client::caller(&vhost, "alpha").await, Vec::new());
        for _ in 0..plans {
            let (read_ms, scan_ms) = (step_ms(&mut caller, &reads).await, step_ms(&mut caller, &scan).await);
            let Peer { count_ms, scan_ms: their_scan_ms } = spawn_blocking(move || bluesky(steps)).await.unwrap();
            rounds.push([read_ms, 2.0 * scan_ms, count_ms, their_scan_ms]);
        }
        rounds
    });
    let [read_ms, scan_ms, count_ms, their_scan_ms] = std::array::from_fn(|column| {
        Spread::of(rounds.iter().map(|round| Duration::from_secs_f64(round[column] / 1000.0))).median()
    });
    let row = |measure, ours: f64, (name, theirs): (&str, f64)| {
        Row::new(measure, format!("{} ms", short(ours)))
            .beside(name, format!("{} ms", short(theirs)))
            .target(format!("{:.2} times, of at most 0.5", ours / theirs), ours <= theirs / 2.0)
    };
    vec![
        row("A durable step that reads", read_ms, ("Bluesky's `count`", count_ms)),
        row("Two that write and then read", scan_ms, ("Bluesky's `scan`", their_scan_ms)),
    ]
}

fn bluesky(points: usize) -> Peer {
    let mut python = script("scripts/venv");
    python.env("REQUIREMENTS", "benches/step/requirements.txt");
    figures_of(python.args(["python", "benches/step/run_engine.py", &points.to_string()]))
}
