//! Runs a task with every hazard live, on lines that lose a frame now and then, and fails on any trip.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::usage::{cpu_time, peak_mb};

const SPEED: u32 = 10;
/// The chance that a request, and again that its reply, is lost or corrupted.
const LOSS: f64 = 0.005;

pub fn run(length: Duration) {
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

    let (began, cpu_before) = (Instant::now(), cpu_time(lab.site.daemon_id()));
    let (mut requests, mut replies) = (0, 0);
    while began.elapsed() < length {
        std::thread::sleep(Duration::from_secs(5));
        for frame in lab.site.sim(json!({"op": "frames"}))["frames"].as_array().unwrap() {
            *(if frame["from"] == "host" { &mut requests } else { &mut replies }) += 1;
        }
        let status = lab.site.json(&["status"]);
        assert!(
            status["latched"] == json!([]) && status["sessions"][0]["state"] == "RUNNING",
            "after {:?}: {status}",
            began.elapsed()
        );
    }
    let (cpu, peak_mb) = (cpu_time(lab.site.daemon_id()), peak_mb(lab.site.daemon_id()));
    println!(
        "No trip in {} min, with {requests} requests, of which {} went unanswered",
        length.as_secs() / 60,
        requests - replies
    );
    println!(
        "The daemon used {:.1} % of a core, and at most {peak_mb:.1} MB",
        100.0 * (cpu - cpu_before).div_duration_f64(began.elapsed())
    );
    lab.caller.abort(&session);
    lab.caller.result(&session, "ABORTED");
}
