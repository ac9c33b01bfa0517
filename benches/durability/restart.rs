//! Kills the daemon in a furnace's hold, and times its return.

use std::time::{Duration, Instant};

use crate::disk_mb;
use crate::lab::*;

const RESTARTS: usize = 10;

pub fn measure(mut lab: Lab, stored: usize) {
    let session = lab.holding(&[ARGON, heat(100.0)]);
    let recoveries = |lab: &Lab| {
        lab.caller
            .stream(&session)
            .iter()
            .filter(|it| it["payload"]["data"]["reason"] == "recovered_from_checkpoint")
            .count()
    };
    println!("With {stored} finished sessions in {:.0} MB, in ms from the start of the process:", disk_mb(&lab.site));
    for _ in 0..RESTARTS {
        let held_s = |lab: &Lab| lab.site.json(&["status"])["sessions"][0]["held_s"].as_f64().unwrap();
        let before = held_s(&lab);
        until("the hold to go on", || (held_s(&lab) > before + 360.0).then_some(()));
        lab.site.kill_daemon();
        let (before, writes, began) = (recoveries(&lab), lab.site.log().len(), Instant::now());
        let began_s = jiff::Timestamp::now().as_duration().as_secs_f64();
        lab.site.start_daemon();
        let ready = began.elapsed();
        while recoveries(&lab) == before {
            std::thread::sleep(Duration::from_millis(2));
        }
        let (recovered, first_write_s) = (began.elapsed(), lab.site.log()[writes]["t"].as_f64().unwrap() - began_s);
        println!(
            "  first safe command {:.0}, ready {}, recovered_from_checkpoint at the caller {}",
            first_write_s * 1000.0,
            ready.as_millis(),
            recovered.as_millis()
        );
    }
}
