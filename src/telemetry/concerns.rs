//! What counts as amiss, judged from views of the guard and the sessions. No I/O.
//!
//! Messages are made of the site's own names and words: never a reading, nor text from a caller or an instrument.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::alarms::{Concern, Kind};
use super::outlet::Standing;
use crate::console::Desk;
use crate::guard::{Doubt, Era, Snapshot, Trip};
use crate::hcp::{State, WaitingFor};
use crate::session::{Room, View};
use crate::site::Site;
use crate::site::storage::Size;

/// A thread that is this late is behind. Its alarm has a grace too, or a box that wakes from a freeze would raise it.
const LATE: Duration = Duration::from_secs(1);
const STORE_GRACE: Duration = Duration::from_secs(3);
const DISK_GRACE: Duration = Duration::from_secs(3);
/// An operator's own pause is news only once it may have been forgotten.
const HELD_GRACE: Duration = Duration::from_secs(15 * 60);

/// The latch, and any trip after the era `seen` that has been reset already.
pub fn trips(snapshot: &Snapshot, seen: Era) -> Vec<Concern> {
    let missed = |era| Concern::new(Kind::Trip, era, "the rig tripped, on a cause that the audit log names");
    let mut concerns: Vec<_> = (seen + 1..snapshot.era).map(missed).collect();
    let causes = match &snapshot.latched[..] {
        [] if snapshot.era > seen => snapshot.last_trip.as_slice(),
        latched => latched,
    };
    let name = |trip: &Trip| match &trip.evidence.channel {
        Some(channel) if !trip.name.ends_with(channel) => format!("{} ({channel})", trip.name),
        _ => trip.name.clone(),
    };
    concerns.extend(causes.first().map(|first| {
        let message = format!("the rig tripped on {}", causes.iter().map(name).collect::<Vec<_>>().join(", "));
        Concern { gravity: causes.len(), since: Some(first.at), ..Concern::new(Kind::Trip, snapshot.era, message) }
    }));
    concerns
}

pub fn crash() -> Concern {
    Concern::new(Kind::Restart, "", "the daemon has started again after a crash or a power cut; check its tasks")
}

/// The guard itself, the instruments with `polled` channels, and hazards that are locked.
pub fn rig(site: &Site, polled: &[String], snapshot: &Snapshot, now: Instant) -> Vec<Concern> {
    let (senses, grace) = (snapshot.readings.at(site, snapshot.at), site.config.monitoring.lost_after.0);
    let mut blind: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for channel in polled.iter().filter(|channel| matches!(senses.sample(channel), Err(Doubt::Blind(_)))) {
        blind.entry(&site.rig.channels[channel].instrument).or_default().push(channel);
    }
    let lost = |(instrument, channels): (&&str, &Vec<&str>)| {
        let message =
            format!("{instrument} gives no sound reading of {}; check its power and cables", channels.join(", "));
        Concern::new(Kind::Instrument, instrument, message).after(grace)
    };
    let mut concerns: Vec<_> = blind.iter().map(lost).collect();
    // A blind sensor locks its hazards too, and has an alarm of its own.
    let is_blindness =
        |reason: &str| blind.values().flatten().any(|channel| reason.starts_with(&format!("{channel} ")));
    for (hazard, _) in snapshot.unavailable.iter().filter(|(_, reason)| !is_blindness(reason)) {
        let message = format!("{hazard} can't be used until staff act; `labharness status` says why");
        concerns.push(Concern::new(Kind::Locked, hazard, message).after(grace));
    }
    if now > snapshot.at + LATE {
        concerns.push(Concern::new(Kind::Guard, "", "the guard has stopped watching the rig; inspect it").after(LATE));
    }
    concerns
}

/// `asked` is when the store's thread was put a question that it has yet to answer.
pub fn store(asked: Option<Instant>, now: Instant) -> Option<Concern> {
    let message = "the store doesn't answer, so every task has stalled; the disk may be failing";
    asked.filter(|asked| now > *asked + LATE).map(|_| Concern::new(Kind::Store, "", message).after(STORE_GRACE))
}

pub fn desk(site: &Site, desk: &Desk) -> Vec<Concern> {
    let mut concerns: Vec<_> = desk.sessions.iter().filter_map(|view| session(site, view)).collect();
    if desk.broker_connected == Some(false) {
        let message = "the broker is out of reach or blocked, so callers hear nothing; running tasks go on";
        concerns.push(Concern::new(Kind::Broker, "", message).after(site.config.monitoring.lost_after.0));
    }
    let storage = &desk.storage;
    if storage.room != Room::Ample {
        let message = format!("the disk has only {} left, so new tasks are refused", Size(storage.free_bytes));
        let gravity = usize::from(storage.room == Room::Spent);
        concerns.push(Concern { gravity, ..Concern::new(Kind::Disk, "", message).after(DISK_GRACE) });
    }
    if !storage.damaged_stores.is_empty() {
        let message = "a damaged store was set aside, with its tasks; see `labharness status`";
        concerns
            .push(Concern { gravity: storage.damaged_stores.len(), ..Concern::new(Kind::DamagedStore, "", message) });
    }
    concerns
}

/// A part of the monitoring itself, which the other parts then tell of.
pub fn part(site: &Site, part: &Standing) -> Option<Concern> {
    let message = format!("{} isn't working: {}", part.name, part.trouble()?);
    Some(Concern::new(Kind::Monitoring, &part.name, message).after(site.config.monitoring.lost_after.0))
}

fn session(site: &Site, view: &View) -> Option<Concern> {
    let task = format!("task {:.8} from {}", view.session_id.to_string(), view.caller);
    let wait = format!("{} {}", view.session_id, view.pace.phase_number);
    // Staff wrote the prompts, but which one a task has reached says something of its plan.
    let why =
        if view.data_class.is_secret() { String::new() } else { format!(": {}", view.activity.trim_end_matches('.')) };
    Some(match view.waiting_for {
        Some(WaitingFor::Approval) => Concern::new(Kind::Approval, wait, format!("{task} is {}", view.activity)),
        Some(WaitingFor::Operator) => Concern::new(Kind::Operator, wait, format!("{task} needs an operator{why}"))
            .after(if view.pace.is_held { HELD_GRACE } else { Duration::ZERO }),
        None if view.pace.stalled_for >= site.config.monitoring.stalled_after.0 => {
            let why =
                if view.state == State::Running { "a reading isn't where its plan needs it" } else { &view.activity };
            Concern::new(Kind::Stalled, view.session_id, format!("{task} has stalled: {why}"))
        }
        None => return None,
    })
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;
    use crate::guard::Activity;
    use crate::rules::Readings;
    use crate::site::example;

    pub fn snapshot(era: Era, latched: &[&str], last_trip: &str) -> Snapshot {
        let (at, trip) = (Instant::now(), |name: &&str| Trip::new(*name, "it reads 47.25".to_owned()));
        Snapshot {
            estops: 0,
            at,
            readings: Readings::new(&example::site(1.0), at),
            latched: latched.iter().map(trip).collect(),
            era,
            last_trip: Some(trip(&last_trip)),
            unavailable: IndexMap::new(),
            live: Vec::new(),
            busy: Default::default(),
            activity: Activity::Watching,
        }
    }

    fn messages(concerns: Vec<Concern>) -> Vec<String> {
        concerns.into_iter().map(|concern| concern.message).collect()
    }

    #[test]
    fn no_trip_is_missed_and_none_gives_its_reading() {
        assert_eq!(messages(trips(&snapshot(0, &["old", "older"], "old"), 0)), ["the rig tripped on old, older"]);
        assert_eq!(messages(trips(&snapshot(1, &[], "brief"), 0)), ["the rig tripped on brief"]);
        assert_eq!(trips(&snapshot(1, &[], "brief"), 1).len(), 0);
        assert_eq!(trips(&snapshot(3, &["third"], "third"), 0).len(), 3);
    }

    #[test]
    fn a_guard_that_is_behind_is_a_concern_and_so_is_a_lock() {
        let (site, mut snapshot) = (example::site(1.0), snapshot(0, &[], ""));
        assert_eq!(rig(&site, &[], &snapshot, snapshot.at + LATE).len(), 0);
        snapshot.unavailable.insert("heat".into(), "it has no proof".into());
        let kinds: Vec<_> = rig(&site, &[], &snapshot, snapshot.at + LATE * 2).iter().map(|it| it.kind).collect();
        assert_eq!(kinds, [Kind::Locked, Kind::Guard]);
    }

    #[test]
    fn a_prompt_is_quoted_unless_its_task_is_secret_and_an_operators_own_pause_can_wait() {
        let view = |class: &str| {
            let view = json!({
                "session_id": uuid::Uuid::nil(), "state": "PAUSED", "waiting_for": "operator", "activity": "Add the seed.",
                "caller": "alpha", "capability": "c", "data_class": class, "intent": "i", "plan": [], "held_s": 0.0,
            });
            serde_json::from_value::<View>(view).unwrap()
        };
        let (site, mut held) = (example::site(1.0), view("T2"));
        let [plain, secret] = ["T2", "T3"].map(|class| session(&site, &view(class)).unwrap());
        assert_eq!(plain.message, "task 00000000 from alpha needs an operator: Add the seed");
        assert_eq!(secret.message, "task 00000000 from alpha needs an operator");
        (held.pace.is_held, held.pace.phase_number) = (true, 1);
        let held = session(&site, &held).unwrap();
        assert_eq!((plain.grace, held.grace), (Duration::ZERO, HELD_GRACE));
        assert_ne!(plain.subject, held.subject);
    }

    #[test]
    fn a_disk_that_goes_from_low_to_spent_is_graver() {
        let (site, mut view) = (example::site(1.0), Desk::default());
        let gravities = [Room::Ample, Room::Low, Room::Spent].map(|room| {
            view.storage.room = room;
            desk(&site, &view).first().map(|concern| concern.gravity)
        });
        assert_eq!(gravities, [None, Some(0), Some(1)]);
    }
}
