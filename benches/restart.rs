//! Kills the daemon in a furnace's hold, and times its return.

use std::time::{Duration, Instant};

use crate::lab::*;
use crate::load::disk_mb;
use crate::page::{Row, Spread};

pub fn measure(mut lab: Lab, restarts: usize) -> [Row; 2] {
    let session = lab.holding(&[ARGON, heat(100.0)]);
    let recoveries = |lab: &Lab| {
        lab.caller
            .stream(&session)
            .iter()
            .filter(|it| it["payload"]["data"]["reason"] == "recovered_from_checkpoint")
            .count()
    };
    let (stored_mb, mut made_safe, mut recovered) = (disk_mb(&lab.site), Vec::new(), Vec::new());
    for _ in 0..restarts {
        let held_s = |lab: &Lab| lab.site.json(&["status"])["sessions"][0]["held_s"].as_f64().unwrap();
        let before = held_s(&lab);
        until("the hold to go on", || (held_s(&lab) > before + 360.0).then_some(()));
        lab.site.kill_daemon();
        let (before, writes, began) = (recoveries(&lab), lab.site.log().len(), Instant::now());
        let began_s = jiff::Timestamp::now().as_duration().as_secs_f64();
        lab.site.start_daemon();
        while recoveries(&lab) == before {
            std::thread::sleep(Duration::from_millis(2));
        }
        recovered.push(began.elapsed());
        made_safe.push(Duration::from_secs_f64(lab.site.log()[writes]["t"].as_f64().unwrap() - began_s));
    }
    let [safe_ms, recovered_ms] = [made_safe, recovered].map(|times| Spread::of(times).worst());
    [
        Row::new(
            format!("Restart with {stored_mb:.0} MB stored, to the first safe command, at worst"),
            format!("{safe_ms:.0} ms"),
        )
        .target("under 1 s", safe_ms < 1000.0),
        Row::new("The same, to `recovered_from_checkpoint` at the caller", format!("{recovered_ms:.0} ms"))
            .target("under 2 s", recovered_ms < 2000.0),
    ]
}
