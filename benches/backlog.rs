//! Lets events pile up for a caller without a queue, and then times their delivery.

use std::time::{Duration, Instant};

use lapin::options::BasicPublishOptions;
use lapin::{BasicProperties, Channel, Connection};

use crate::client::block_on;
use crate::lab::broker::Vhost;
use crate::lab::caller::{Caller, declare_queue};
use crate::lab::*;
use crate::load::{NO_RATE_LIMIT, run_tasks};
use crate::page::Row;
use crate::usage::resident_mb;
use crate::{Benchmark, Length, restart};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "backlog",
    method: "\
10,000 tasks run for a caller that has no queue, and then its queue is declared. The peer publishes as many persistent messages of 600 bytes to the
same queue, and awaits each confirm, as the daemon does to keep a caller's messages in order. With those sessions stored, the daemon is then killed
ten times in a furnace's hold, and timed from the start of its process.",
    run,
};

/// The mean of these tasks' messages.
const MESSAGE_BYTES: usize = 600;

fn run(length: Length) -> Vec<Row> {
    let tasks = length.pick(10_000, 200);
    let lab = Lab::start_on(Vhost::new(), 120, |site| site.configure(NO_RATE_LIMIT));
    let (daemon, absent) = (lab.site.daemon_id(), Caller::connect_without_a_queue(&lab.vhost, "beta"));
    let waiting = || lab.site.json(&["status"])["undelivered"]["beta"].as_u64().unwrap_or(0);
    let empty_mb = resident_mb(daemon);
    run_tasks(&lab.site, &absent, tasks);
    let backlog = waiting();

    block_on(async { declare_queue(&connect(&lab.vhost).await.1, "beta", false).await.unwrap() });
    let began = Instant::now();
    while waiting() > 0 {
        std::thread::sleep(Duration::from_millis(500));
    }
    let (drained, peak_mb) = (backlog as f64 / began.elapsed().as_secs_f64(), peak_mb(daemon));
    let rate = block_on(bare_rate(&lab.vhost, backlog));
    let mut rows = vec![
        Row::new(format!("Events drained a second, of {backlog}"), format!("{drained:.0}"))
            .beside("a bare publisher", format!("{rate:.0}")),
        Row::new("Peak memory", format!("{peak_mb:.0} MB")).beside("before the backlog", format!("{empty_mb:.0} MB")),
    ];
    rows.extend(restart::measure(lab, length.pick(10, 2)));
    rows
}

/// It must not outlast its `block_on`, outside which nothing sends its heartbeats.
async fn connect(vhost: &Vhost) -> (Connection, Channel) {
    let connection = Connection::connect(&vhost.url("beta"), Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    (connection, channel)
}

/// The peer's messages a second.
async fn bare_rate(vhost: &Vhost, count: u64) -> f64 {
    let (_connection, channel) = connect(vhost).await;
    channel.queue_purge("hcp.evt.beta".into(), Default::default()).await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    let (began, mandatory) = (Instant::now(), BasicPublishOptions { mandatory: true, ..Default::default() });
    for _ in 0..count {
        let (body, persistent) = (&[b'x'; MESSAGE_BYTES], BasicProperties::default().with_delivery_mode(2));
        let sent = channel.basic_publish("hcp.events".into(), "beta.bare".into(), mandatory, body, persistent);
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }
    count as f64 / began.elapsed().as_secs_f64()
}
