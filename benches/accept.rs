//! Times a submission's answer.

use std::io::Write;
use std::time::Instant;

use serde_json::json;

use crate::client::{Client, USER, block_on};
use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::load::NO_RATE_LIMIT;
use crate::page::{Row, Spread};
use crate::{Benchmark, Length};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "accept",
    method: "\
A caller sends the furnace rig a task of one explicit step, and times `task_accepted`. Once that task has closed, it sends the same
to the peer, which appends it to a file, fsyncs once and replies through the same broker, with the same AMQP library. Each gets 300.
The daemon waits for the disk four times: for the audit log, twice within sled, and for its own fsync of the store.",
    run,
};

fn run(length: Length) -> Vec<Row> {
    let count = length.pick(300, 20);
    let lab = Lab::start_on(Vhost::new(), 1, |site| site.configure(NO_RATE_LIMIT));
    let (task, url) = (steps(&[READ]), lab.vhost.url(USER));
    drop(lab.caller);
    let (ours, theirs): (Vec<_>, Vec<_>) = block_on(async {
        let (is_ready, ready) = tokio::sync::oneshot::channel();
        let file = std::fs::File::create(lab.site.path("bare.log")).unwrap();
        std::thread::spawn(move || {
            block_on(async {
                let bare = Client::callee(&url, "bare").await;
                is_ready.send(()).unwrap();
                serve(bare, file, count).await
            })
        });
        let mut caller = Client::caller(&lab.vhost, "alpha").await;
        ready.await.unwrap();
        let mut times = Vec::new();
        for _ in 0..count {
            let time = async |caller: &mut Client, callee| {
                // So that neither finds the broker still busy with the other's messages.
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                let began = Instant::now();
                caller.submit(callee, &task).await;
                caller.acceptance().await;
                began.elapsed()
            };
            let ours = time(&mut caller, "box").await;
            caller.see_through().await;
            times.push((ours, time(&mut caller, "bare").await));
        }
        times.into_iter().unzip()
    });
    let (ours, theirs) = (Spread::of(ours), Spread::of(theirs));
    let ratio = ours.median() / theirs.median();
    let row = Row::new("Submit to `task_accepted`", &ours).beside("a bare consumer", &theirs);
    vec![row.target(format!("{ratio:.2} times, of at most 1.5"), ratio <= 1.5)]
}

async fn serve(mut bare: Client, mut file: std::fs::File, count: usize) {
    for _ in 0..count {
        let delivery = bare.delivery().await;
        file.write_all(&delivery.data).and_then(|()| file.sync_all()).unwrap();
        bare.publish("hcp.events", "alpha.bare.task_accepted", json!({"type": "task_accepted"}).to_string().as_bytes())
            .await;
        delivery.acker.ack(Default::default()).await.unwrap();
    }
}
