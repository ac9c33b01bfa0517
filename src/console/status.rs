//! What `labharness status` reports. Scripts depend on its fields: add, but don't change.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::web;
use crate::guard::{Activity, Snapshot, Trip};
use crate::hcp::{Mode, PeerId, WaitingFor};
use crate::session::{Room, View};
use crate::site::Site;
use crate::site::driver::Value;
use crate::site::rig::Channel;
use crate::telemetry::Alarm;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub callee: String,
    pub simulated: bool,
    /// `None` on a site without `[web]`.
    pub web: Option<web::Standing>,
    /// The first cause comes first.
    pub latched: Vec<String>,
    pub trips: Vec<Trip>,
    pub guard: Activity,
    /// Hazards that aren't verified to be off.
    pub live: Vec<String>,
    /// Hazards that can't be used now, each with the reason.
    pub unavailable: IndexMap<String, String>,
    pub readings: IndexMap<String, Reading>,
    /// Oldest first.
    #[serde(default)]
    pub alarms: Vec<Alarm>,
    #[serde(flatten)]
    pub desk: Desk,
}

/// The part that needs the store's thread.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Desk {
    pub sessions: Vec<View>,
    pub mode: Mode,
    pub broker: String,
    /// `None` if the site has no broker.
    #[serde(default)]
    pub broker_connected: Option<bool>,
    /// How many messages the broker has yet to take, for each caller that has any.
    pub undelivered: BTreeMap<PeerId, u64>,
    pub storage: Storage,
    pub dead_letters: u64,
    pub last_dead_letter: Option<DeadLetter>,
    /// The bench's readings are a T3 or T4 task's data: it is at work, or has been lately.
    #[serde(default)]
    pub had_secrets: bool,
    /// Why this part is empty, if it shouldn't be.
    pub problem: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Storage {
    pub free_bytes: u64,
    /// Unless it is ample, new tasks are refused.
    pub room: Room,
    pub damaged_stores: Vec<PathBuf>,
}

/// A message that could get no answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    pub number: u64,
    pub at: Timestamp,
    pub from: String,
    pub size_bytes: usize,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reading {
    /// `None` if it is stale or faulty.
    pub value: Option<f64>,
    pub text: String,
}

impl Status {
    pub fn new(site: &Site, snapshot: &Snapshot, desk: Desk) -> Self {
        let senses = snapshot.readings.at(site, Instant::now());
        let reading = |name: &str| {
            let value = senses.value(name);
            (
                name.into(),
                Reading {
                    value,
                    text: value.map_or("no sound reading".into(), |value| site.rig.channels[name].show(value)),
                },
            )
        };
        Self {
            callee: site.config.callee.to_string(),
            simulated: site.is_simulated(),
            web: None,
            latched: snapshot.latched.iter().map(|trip| trip.name.clone()).collect(),
            trips: snapshot.latched.clone(),
            guard: snapshot.activity,
            live: snapshot.live.clone(),
            unavailable: snapshot.unavailable.clone(),
            readings: site.polled().into_iter().map(reading).collect(),
            alarms: Vec::new(),
            desk,
        }
    }

    /// Leaves out what only operators may see: callers' words and plans, and the readings that would reveal them.
    pub fn redact(&mut self) {
        self.readings.clear();
        self.trips.iter_mut().for_each(|trip| trip.evidence = String::from("ask an operator for the details").into());
        for session in &mut self.desk.sessions {
            (session.intent, session.plan, session.question) = Default::default();
        }
        self.redact_secret_tasks();
    }

    /// Of T3 and T4 tasks, it leaves only that they are there and whom they wait for.
    pub fn redact_secret_tasks(&mut self) {
        for session in self.desk.sessions.iter_mut().filter(|session| session.data_class.is_secret()) {
            (session.intent, session.plan, session.question) = Default::default();
            (session.estimated_s, session.step, session.held_s) = Default::default();
            if session.waiting_for == Some(WaitingFor::Operator) {
                session.activity = "waiting for an operator".into();
            }
        }
    }
}

/// One reading, as `labharness read` reports it.
pub fn describe_value(channel: &Channel, value: &Value) -> serde_json::Value {
    let (value, text) = match value {
        Value::Number(number) => (json!(number), channel.show(*number)),
        Value::Series(points) => (json!(points), format!("{} points; add --json to see them", points.len())),
    };
    json!({"channel": channel.name, "value": value, "unit": channel.unit, "text": text, "at": Timestamp::now()})
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whoever_is_no_operator_learns_that_a_secret_task_waits_but_not_its_prompt() {
        let view = |class: &str| {
            json!({
                "session_id": uuid::Uuid::nil(), "state": "PAUSED", "waiting_for": "operator", "activity": "Add the seed.",
                "caller": "alpha", "capability": "c", "data_class": class, "intent": "grow", "plan": ["heat"], "held_s": 9.0,
            })
        };
        let mut status = json!(Desk::default());
        let rest = json!({
            "callee": "box", "simulated": true, "latched": [], "trips": [], "guard": Activity::Watching, "live": [],
            "unavailable": {}, "readings": {"a.b": {"value": 750.0, "text": "750 °C"}}, "sessions": [view("T2"), view("T3")],
        });
        rest.as_object().unwrap().iter().for_each(|(key, value)| status[key] = value.clone());
        let mut status: Status = serde_json::from_value(status).unwrap();
        status.redact();
        let seen = status.desk.sessions.iter().map(|it| (&*it.activity, &*it.intent, it.plan.len(), it.held_s));
        assert_eq!(Vec::from_iter(seen), [("Add the seed.", "", 0, 9.0), ("waiting for an operator", "", 0, 0.0)]);
        assert!(status.readings.is_empty());
    }
}
