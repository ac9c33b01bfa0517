//! Times the steps of a long plan, on an instrument that takes no time itself.

use jiff::Timestamp;
use serde::Deserialize;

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
and sends nothing, runs `count` and `scan` on ophyd's simulated devices.",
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
    let site = meter::start(&vhost, "box", &["alpha".into()]);
    let reads = meter::task(vec![meter::read(); steps]);
    let scan = meter::task((0..steps / 2).flat_map(|point| [meter::set(1 + point % 9), meter::read()]));
    let [read_ms, scan_ms] = [reads, scan].map(|task| {
        block_on(async {
            let (mut caller, mut times) = (Client::caller(&vhost, "alpha").await, Vec::new());
            for _ in 0..plans {
                caller.submit("box", &task).await;
                let (accepted, closed) = (caller.acceptance().await, caller.see_through().await);
                let [began, ended] = [accepted, closed].map(|it| Timestamp::deserialize(&it["timestamp"]).unwrap());
                times.push(ended.duration_since(began).unsigned_abs() / steps as u32);
            }
            Spread::of(times).median()
        })
    });
    drop(site);
    let peer: Peer = figures_of(script("scripts/venv").env("REQUIREMENTS", "benches/step/requirements.txt").args([
        "python",
        "benches/step/run_engine.py",
        &steps.to_string(),
        &plans.to_string(),
    ]));
    let row = |measure, ours: f64, (name, theirs): (&str, f64)| {
        Row::new(measure, format!("{} ms", short(ours)))
            .beside(name, format!("{} ms", short(theirs)))
            .target(format!("{:.2} times, of at most 0.5", ours / theirs), ours <= theirs / 2.0)
    };
    vec![
        row("A durable step that reads", read_ms, ("Bluesky's `count`", peer.count_ms)),
        row("Two that write and then read", 2.0 * scan_ms, ("Bluesky's `scan`", peer.scan_ms)),
    ]
}
