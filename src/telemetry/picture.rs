//! The box's state as outsiders may see it. Scripts depend on its fields: add, but don't change.

use std::collections::BTreeMap;
use std::time::Instant;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::alarms::Alarm;
use super::hearsay::Hearsay;
use crate::console::Desk;
use crate::guard::{Activity, Doubt, Snapshot};
use crate::hcp::{Mode, PeerId, State, WaitingFor};
use crate::session::{Room, View};
use crate::site::Site;

#[derive(Serialize)]
pub struct Picture {
    pub callee: PeerId,
    pub simulated: bool,
    pub at: Timestamp,
    pub guard: Activity,
    pub guard_age_s: f64,
    pub latched: Vec<String>,
    /// Since the daemon started.
    pub trips: u64,
    pub live: Vec<String>,
    pub readings_withheld: bool,
    pub readings: IndexMap<String, Reading>,
    pub alarms: Vec<Alarm>,
    /// Left out while the store doesn't answer.
    #[serde(flatten)]
    pub office: Option<Office>,
}

#[derive(Serialize)]
pub struct Reading {
    /// `None` if it is stale or withheld.
    pub value: Option<f64>,
    pub unit: Option<String>,
    pub stale: bool,
    /// Since its instrument last gave it.
    pub age_s: Option<f64>,
}

#[derive(Serialize)]
pub struct Office {
    pub mode: Mode,
    /// `None` if the site has no broker.
    pub broker_connected: Option<bool>,
    pub sessions: Vec<Session>,
    pub undelivered: BTreeMap<PeerId, u64>,
    pub free_bytes: u64,
    pub room: Room,
}

#[derive(Serialize)]
pub struct Session {
    pub session_id: Uuid,
    pub state: State,
    pub waiting_for: Option<WaitingFor>,
}

impl Picture {
    pub fn new(site: &Site, snapshot: &Snapshot, hearsay: &Hearsay, alarms: Vec<Alarm>) -> Self {
        let now = Instant::now();
        let age_s = |at| now.saturating_duration_since(at).as_millis() as f64 / 1000.0;
        let public = hearsay.public_snapshot(now).map(|public| public.readings.at(site, public.at));
        let reading = |name: &str| {
            let sample = snapshot.readings.at(site, now).sample(name);
            let reading = Reading {
                value: public.filter(|_| sample.is_ok()).and_then(|senses| senses.value(name)),
                unit: site.rig.channels[name].unit.as_ref().map(ToString::to_string),
                stale: sample.is_err(),
                age_s: match sample {
                    Ok(sample) => Some(age_s(sample.at)),
                    Err(Doubt::Blind(evidence)) => evidence.age_ms.map(|ms| ms as f64 / 1000.0),
                    Err(Doubt::Awaited(_)) => None,
                },
            };
            (name.into(), reading)
        };
        Self {
            callee: site.config.callee.clone(),
            simulated: site.is_simulated(),
            at: Timestamp::now(),
            guard: snapshot.activity,
            guard_age_s: age_s(snapshot.at),
            latched: snapshot.latched.iter().map(|trip| trip.name.clone()).collect(),
            trips: snapshot.era,
            live: snapshot.live.clone(),
            readings_withheld: public.is_none(),
            readings: site.polled().into_iter().map(reading).collect(),
            alarms,
            office: hearsay.present_desk(now).map(Office::new),
        }
    }
}

impl Office {
    fn new(desk: &Desk) -> Self {
        let session =
            |view: &View| Session { session_id: view.session_id, state: view.state, waiting_for: view.waiting_for };
        Self {
            mode: desk.mode,
            broker_connected: desk.broker_connected,
            sessions: desk.sessions.iter().map(session).collect(),
            undelivered: desk.undelivered.clone(),
            free_bytes: desk.storage.free_bytes,
            room: desk.storage.room,
        }
    }
}
