//! Lets events pile up for a caller without a queue, and then times their delivery.

use std::time::{Duration, Instant};

use lapin::options::BasicPublishOptions;
use lapin::{BasicProperties, Connection};

use crate::lab::broker::Vhost;
use crate::lab::caller::{Caller, declare_queue};
use crate::lab::*;
use crate::usage::{peak_mb, resident_mb};
use crate::{NO_RATE_LIMIT, run_tasks};

/// The mean of these tasks' messages.
const MESSAGE_BYTES: usize = 600;

pub fn measure(tasks: usize) -> Lab {
    let lab = Lab::start_on(Vhost::new(), 120, |site| site.configure(NO_RATE_LIMIT));
    let (daemon, absent) = (lab.site.daemon_id(), Caller::connect_without_a_queue(&lab.vhost, "beta"));
    let waiting = || lab.site.json(&["status"])["undelivered"]["beta"].as_u64().unwrap_or(0);
    let empty_mb = resident_mb(daemon);
    run_tasks(&lab.site, &absent, tasks);
    let (backlog, full_mb) = (waiting(), resident_mb(daemon));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let connection = runtime.block_on(Connection::connect(&lab.vhost.url("beta"), Default::default())).unwrap();
    let channel = runtime.block_on(connection.create_channel()).unwrap();
    runtime.block_on(declare_queue(&channel, "beta", false)).unwrap();
    let began = Instant::now();
    while waiting() > 0 {
        std::thread::sleep(Duration::from_millis(500));
    }
    println!(
        "{backlog} events drained at {:.0} a second. Memory: {empty_mb:.1} MB at the start, {full_mb:.1} with the backlog, \
         {:.1} after it, and at most {:.1}",
        backlog as f64 / began.elapsed().as_secs_f64(),
        resident_mb(daemon),
        peak_mb(daemon),
    );

    let rate = runtime.block_on(async {
        channel.queue_purge("hcp.evt.beta".into(), Default::default()).await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        let (began, mandatory) = (Instant::now(), BasicPublishOptions { mandatory: true, ..Default::default() });
        for _ in 0..backlog {
            let persistent = BasicProperties::default().with_delivery_mode(2);
            let sent = channel.basic_publish(
                "hcp.events".into(),
                "beta.bare".into(),
                mandatory,
                &[b'x'; MESSAGE_BYTES],
                persistent,
            );
            assert!(sent.await.unwrap().await.unwrap().is_ack());
        }
        backlog as f64 / began.elapsed().as_secs_f64()
    });
    println!("A bare publisher that awaits each confirm sent as many at {rate:.0} a second");
    lab
}
