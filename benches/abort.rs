//! Times an abort that arrives behind a flood.

use std::time::Duration;

use serde_json::json;

use crate::client::{Client, block_on};
use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::load::NO_RATE_LIMIT;
use crate::page::{Row, Spread, short};
use crate::{Benchmark, Length};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "abort",
    method: "\
While the furnace holds, a caller publishes 1,000 submissions and then the abort, on one channel and without a pause. The time runs from the
abort's publication to the first safe write in the simulators' log, so it includes the broker's work on the flood. It is the worst of five rigs.",
    run,
};

fn run(length: Length) -> Vec<Row> {
    let [behind, alone] =
        [1000, 0].map(|ahead| Spread::of((0..length.pick(5, 1)).map(|_| abort_behind(ahead))).worst());
    let row = Row::new("Abort to first safe command, behind 1,000 submissions", format!("{} ms", short(behind)));
    vec![row.beside("behind none", format!("{} ms", short(alone))).target("under 250 ms", behind < 250.0)]
}

fn abort_behind(submissions: usize) -> Duration {
    let lab = Lab::start_on(Vhost::new(), 1, |site| site.configure(NO_RATE_LIMIT));
    let (session, task) = (lab.holding(&[ARGON, heat(25.0)]), steps(&[ARGON, heat(30.0)]));
    block_on(async {
        let flooder = Client::caller(&lab.vhost, "alpha").await;
        for _ in 0..submissions {
            flooder.submit("box", &task).await;
        }
        let sent_s = jiff::Timestamp::now().as_duration().as_secs_f64();
        flooder.send("box", "abort", &json!(session), json!({})).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let written_s = until("a safe command", || {
            let offs = lab.site.log().into_iter().filter(|line| line["value"] == 0.0);
            offs.filter_map(|line| line["t"].as_f64()).find(|written_s| *written_s > sent_s)
        });
        assert_eq!(lab.site.latched(), [""; 0]);
        Duration::from_secs_f64(written_s - sent_s)
    })
}
