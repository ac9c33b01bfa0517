//! What a run record needs and the result doesn't hold: who did what and when, what tripped, and what the rig was.
//!
//! It is gathered as things happen, stored with the brief and then the archive, and never sent to the caller.
//! These shapes are part of the store's format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Turn;
use super::record::{Phase, Session};
use crate::hcp::Risk;

/// The most entries in each list. The audit log has any further ones.
const MAX_LISTED: usize = 200;
const MAX_SETUPS: usize = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Dossier {
    pub acts: Vec<Act>,
    pub started_at: Option<Timestamp>,
    pub trips: Vec<Tripped>,
    /// More than one if a file or an instrument was changed under the task.
    pub setups: Vec<Setup>,
    pub models: Vec<Model>,
    pub closing: Option<Closing>,
}

/// Something that a person or a caller did to the task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Act {
    pub event: String,
    pub by: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tripped {
    pub name: String,
    pub at: Timestamp,
    /// Process time since the task was accepted.
    pub elapsed_s: f64,
    pub message: String,
    pub channel: Option<String>,
    pub reading: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub since: Timestamp,
    pub callee: String,
    pub version: String,
    /// Only on a simulated site.
    pub speed: Option<f64>,
    /// The SHA-256 of each of the site's files.
    pub files: BTreeMap<String, String>,
    pub instruments: Vec<Instrument>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instrument {
    pub name: String,
    /// As its driver has it.
    pub model: String,
    pub port: String,
    pub address: String,
    pub has_identity_query: bool,
    /// Its own answer to that query.
    pub answer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    pub source: String,
    /// The SHA-256 of each of its files.
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closing {
    /// With units.
    pub plan: Vec<String>,
    pub risk: Option<Risk>,
    pub reason: String,
    /// The outputs and summary of an aborted task, whose result has neither.
    pub unsent: Option<Value>,
}

impl Setup {
    fn now(turn: &Turn) -> Self {
        let site = turn.site;
        let instruments = site.rig.instruments.values().map(|it| Instrument {
            name: it.name.clone(),
            model: it.driver.model.clone(),
            port: site.rig.buses[&it.bus].endpoint.to_string(),
            address: it.address.0.clone(),
            has_identity_query: it.driver.identity.is_some(),
            answer: (turn.world.identity)(&it.name),
        });
        Self {
            since: turn.world.moment.at,
            callee: site.config.callee.to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            speed: site.is_simulated().then(|| site.speed()),
            files: site.files.checksums().clone(),
            instruments: instruments.collect(),
        }
    }

    /// An instrument that hasn't been asked yet contradicts nothing.
    fn agrees_with(&self, other: &Self) -> bool {
        let agree =
            |(a, b): (&Instrument, &Instrument)| a.answer.is_none() || b.answer.is_none() || a.answer == b.answer;
        (&self.files, &self.version) == (&other.files, &other.version)
            && self.instruments.iter().zip(&other.instruments).all(agree)
    }
}

fn add<T>(list: &mut Vec<T>, entry: T) {
    list.extend((list.len() < MAX_LISTED).then_some(entry));
}

impl Session {
    pub fn note_act(&mut self, event: &str, by: impl ToString, turn: &Turn) {
        add(&mut self.brief.dossier.acts, Act { event: event.into(), by: by.to_string(), at: turn.world.moment.at });
        self.brief_changed = true;
    }

    pub fn note_start(&mut self, turn: &Turn) {
        self.brief.dossier.started_at = Some(turn.world.moment.at);
        self.note_setup(turn);
    }

    /// Notes any trip or identity that is new, and after a restart what the rig now is. An instrument that isn't
    /// polled is first asked who it is when it is first used.
    pub fn note_surroundings(&mut self, turn: &Turn) {
        if !matches!(self.progress.phase, Phase::Working | Phase::Paused(_) | Phase::Closing(_)) {
            return;
        }
        let instruments = self.brief.dossier.setups.last().into_iter().flat_map(|setup| &setup.instruments);
        let has_news = instruments.filter(|it| it.answer.is_none()).any(|it| (turn.world.identity)(&it.name).is_some());
        if has_news || !self.working.has_noted_setup {
            self.note_setup(turn);
        }
        let (elapsed_s, dossier) = (self.process_s(turn), &mut self.brief.dossier);
        for trip in turn.world.trips.iter().filter(|trip| Some(trip.at) >= dossier.started_at) {
            let is_new = dossier.trips.iter().all(|noted| (&noted.name, noted.at) != (&trip.name, trip.at));
            if is_new && dossier.trips.len() < MAX_LISTED {
                dossier.trips.push(Tripped { elapsed_s, ..trip.clone() });
                self.brief_changed = true;
            }
        }
    }

    pub fn note_setup(&mut self, turn: &Turn) {
        let (now, setups) = (Setup::now(turn), &mut self.brief.dossier.setups);
        match setups.last_mut().filter(|last| last.agrees_with(&now)) {
            Some(last) => {
                for (then, now) in last.instruments.iter_mut().zip(now.instruments) {
                    then.answer = then.answer.take().or(now.answer);
                }
            }
            None => {
                // The newest must be the last, or its identities would be news for ever.
                setups.truncate(MAX_SETUPS - 1);
                setups.push(now);
            }
        }
        (self.working.has_noted_setup, self.brief_changed) = (true, true);
    }

    /// The model has just planned or decided.
    pub fn note_model(&mut self, turn: &Turn) {
        if let Some(model) = (turn.world.model)().filter(|model| !self.brief.dossier.models.contains(model)) {
            add(&mut self.brief.dossier.models, model);
            self.brief_changed = true;
        }
    }

    pub fn note_closing(&mut self, reason: &str, unsent: Option<Value>, turn: &Turn) {
        let (plan, risk) = (self.plan(turn.site), self.brief.granted.as_ref().map(|(grant, _)| grant.risk));
        self.brief.dossier.closing = Some(Closing { plan, risk, reason: reason.into(), unsent });
    }
}
