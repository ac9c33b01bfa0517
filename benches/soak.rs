//! Runs a task with every hazard live, on lines that lose a frame now and then, until it trips.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::page::Row;
use crate::{Benchmark, Length};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "soak",
    method: "\
One task pumps down, flows argon and hydrogen, and ramps between 300 and 1000 °C for 30 minutes, at 10 times real time. On each guarded line, 0.5 % of
requests and 0.5 % of replies are lost or corrupted.",
    run,
};

const SPEED: u32 = 10;
/// The chance that a request, and again that its reply, is lost or corrupted.
const LOSS: f64 = 0.005;

fn run(length: Length) -> Vec<Row> {
    let length = Duration::from_secs(length.pick(30 * 60, 10));
    let lab = Lab::start_on(Vhost::new(), SPEED, |_| ());
    for line in ["furnace", "gas", "gauge", "relays", "analog"] {
        lab.site.sim(json!({"op": "fault", "name": format!("lose_frames.{line}"), "on": true, "value": LOSS}));
    }
    let wait = |minutes: f64| ("wait", "duration", minutes * 60.0);
    let plan = [
        ("pump_down", "pressure", 1.0),
        ARGON,
        HYDROGEN,
        heat(1000.0),
        wait(30.0),
        heat(300.0),
        wait(30.0),
        heat(700.0),
        wait(600.0),
    ];
    let session = lab.accepted(&steps(&plan));
    lab.site.sim(json!({"op": "tap", "on": true}));

    let (began, mut requests, mut replies, mut trip) = (Instant::now(), 0, 0, None);
    while began.elapsed() < length && trip.is_none() {
        std::thread::sleep(Duration::from_secs(5));
        for frame in lab.site.sim(json!({"op": "frames"}))["frames"].as_array().unwrap() {
            *(if frame["from"] == "host" { &mut requests } else { &mut replies }) += 1;
        }
        trip = lab.site.latched().into_iter().next();
    }
    if trip.is_none() {
        lab.caller.abort(&session);
        lab.caller.result(&session, "ABORTED");
    }
    let measure = format!("False trips, with {} of {requests} requests unanswered", requests - replies);
    let figure = trip.as_ref().map_or("none".into(), |name| format!("`{name}`, after {:.0?}", began.elapsed()));
    vec![Row::new(measure, figure).target("none", trip.is_none())]
}
