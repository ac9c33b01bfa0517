//! Whether the bench's readings are a T3 or T4 task's data. Trip records, viewers and telemetry all go by this.

use std::time::{Duration, Instant};

use crate::guard::Activity;

/// Twice what a trip record looks back.
const LINGERS: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Secrecy {
    until: Option<Instant>,
}

impl Secrecy {
    /// Such a task has just done something.
    pub fn renew(&mut self, now: Instant) {
        self.until = Some(now + LINGERS);
    }

    /// Whether they are. Ask every few seconds, so that the two minutes count from the cool-down's end.
    pub fn review(&mut self, has_secret_task: bool, rig: Activity, now: Instant) -> bool {
        // A furnace that is cooling still tells how hot it was.
        if has_secret_task || self.until.is_some() && rig != Activity::Watching {
            self.renew(now);
        }
        self.until.take_if(|until| *until <= now);
        self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_are_secret_through_a_secret_task_and_its_cool_down_and_two_minutes_more() {
        let (mut secrecy, began) = (Secrecy::default(), Instant::now());
        let (cooling, at_rest) = (Activity::ComingToRest, Activity::Watching);
        for (second, has_secret_task, rig, is_secret) in [
            (0, false, cooling, false),
            (10, true, at_rest, true),
            (100, false, cooling, true),
            (900, false, cooling, true),
            (1019, false, at_rest, true),
            (1020, false, at_rest, false),
            (1030, false, cooling, false),
        ] {
            let now = began + Duration::from_secs(second);
            assert_eq!(secrecy.review(has_secret_task, rig, now), is_secret, "at {second} s");
        }
    }
}
