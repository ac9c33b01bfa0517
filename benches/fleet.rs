//! Runs many boxes and callers on one broker.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::client::{Client, block_on};
use crate::lab::Site;
use crate::lab::broker::Vhost;
use crate::page::{Row, short};
use crate::usage::cpu_time;
use crate::{Benchmark, Length, meter};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "fleet",
    method: "\
Each box is a daemon with one simulated instrument and no model. Ten callers each run tasks of three steps, one at a time and going round
the boxes, until every box has had 100. Each task's answer, result and numbered events are checked off. The CPU is that of all the daemons, less what they use in
as long a time idle.",
    run,
};

const CALLERS: usize = 10;

fn run(length: Length) -> Vec<Row> {
    let [(few_ms, _), (many_ms, tasks)] = [5, 50].map(|boxes| cpu_per_task(boxes, length));
    vec![
        Row::new("50 boxes and 10 callers: messages lost", format!("none, in {tasks} tasks")).target("none", true),
        Row::new("CPU for each task, net of idle", format!("{} ms", short(many_ms)))
            .beside("5 boxes", format!("{} ms", short(few_ms)))
            .target("no higher", many_ms <= few_ms),
    ]
}

/// In milliseconds, with the number of tasks. It panics at a message that is lost.
fn cpu_per_task(count: usize, length: Length) -> (f64, usize) {
    let (vhost, callers) = (Vhost::new(), Vec::from_iter((0..CALLERS).map(|number| format!("caller-{number}"))));
    let boxes: Vec<Site> = (0..count).map(|number| meter::start(&vhost, &format!("box-{number}"), &callers)).collect();
    let cpu = || boxes.iter().map(|site| cpu_time(site.daemon_id())).sum::<Duration>();
    let task = meter::task([meter::read(), meter::set(1), meter::read()]);
    let work = async |client: &mut Client, first: usize, rounds: usize| {
        for number in (0..count).cycle().skip(first).take(rounds * count) {
            client.submit(&format!("box-{number}"), &task).await;
            client.acceptance().await;
            client.see_through().await;
        }
    };
    block_on(async {
        let mut clients = join_all(callers.iter().map(|id| Client::caller(&vhost, id))).await;
        let mut cost = async |rounds| {
            let (began, before) = (Instant::now(), cpu());
            let each = clients.iter_mut().enumerate().map(|(at, client)| work(client, at * count / CALLERS, rounds));
            join_all(each).await;
            ((cpu() - before).as_secs_f64(), began.elapsed().as_secs_f64())
        };
        // The first round opens each caller's channel.
        cost(1).await;
        let rounds = length.pick(10, 1);
        let (busy_s, elapsed_s) = cost(rounds).await;
        let (rest, before) = (Duration::from_secs(length.pick(10, 1)), cpu());
        tokio::time::sleep(rest).await;
        let (idle_cores, tasks) = ((cpu() - before).div_duration_f64(rest), CALLERS * rounds * count);
        (1000.0 * (busy_s - idle_cores * elapsed_s) / tasks as f64, tasks)
    })
}
