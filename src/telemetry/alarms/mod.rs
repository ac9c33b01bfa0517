//! Each alarm's life. It does no I/O, and is told the time and what is amiss.
//!
//! ```text
//! amiss ──past its grace──► raised ──► repeated … ──► acknowledged ──no longer amiss──► cleared
//!                             ▲                            │
//!                             └───────── worsened ─────────┘
//! ```
//!
//! Most alarms clear with their cause. A trip's stays until it has been acknowledged too.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Alarms whose causes have gone, and that nobody has acknowledged. Past this, the oldest clears.
const MAX_UNSEEN: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Trip,
    Approval,
    Operator,
    Stalled,
    Guard,
    Store,
    Broker,
    Instrument,
    Locked,
    Disk,
    DamagedStore,
    Monitoring,
    Restart,
    Test,
}

impl Kind {
    fn must_be_seen(self) -> bool {
        matches!(self, Self::Trip | Self::Restart | Self::Test)
    }

    /// Whether the box is unfit for work while this is amiss.
    fn is_fault(self) -> bool {
        matches!(self, Self::Trip | Self::Guard | Self::Store | Self::Broker | Self::Instrument | Self::Disk)
    }
}

/// Something that is amiss now.
#[derive(Debug)]
pub struct Concern {
    pub kind: Kind,
    /// Tells it from others of its kind.
    pub subject: String,
    /// It goes to outside services and to any local user, so it holds no reading and no caller's words.
    pub message: String,
    /// When this grows, an acknowledgement no longer covers it.
    pub gravity: usize,
    /// How long it must last to raise an alarm.
    pub grace: Duration,
    /// When it began, if that is known.
    pub since: Option<Timestamp>,
}

impl Concern {
    pub fn new(kind: Kind, subject: impl ToString, message: impl Into<String>) -> Self {
        let (subject, message) = (subject.to_string(), message.into());
        Self { kind, subject, message, gravity: 0, grace: Duration::ZERO, since: None }
    }

    pub fn after(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }
}

/// Scripts depend on its fields: add, but don't change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alarm {
    pub id: u64,
    pub kind: Kind,
    pub message: String,
    pub since: Timestamp,
    pub acknowledged_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Raised,
    Worsened,
    Repeated,
    Acknowledged,
    Cleared,
}

pub type News = (Change, Alarm);
type Key = (Kind, String);

struct Open {
    alarm: Alarm,
    gravity: usize,
    announced: Instant,
    is_over: bool,
}

pub struct Alarms {
    repeat_every: Duration,
    next_id: u64,
    /// Concerns within their grace, and when each was first seen.
    brewing: HashMap<Key, (Instant, Timestamp)>,
    /// Oldest first.
    open: IndexMap<Key, Open>,
}

impl Alarms {
    pub fn new(repeat_every: Duration, first_id: u64) -> Self {
        Self { repeat_every, next_id: first_id, brewing: HashMap::new(), open: IndexMap::new() }
    }

    /// `concerns` are all that is amiss. `now` paces the alarms, and `at` only dates them.
    pub fn update(&mut self, concerns: Vec<Concern>, now: Instant, at: Timestamp) -> Vec<News> {
        let concerns: IndexMap<_, _> = concerns.into_iter().map(|it| ((it.kind, it.subject.clone()), it)).collect();
        self.brewing.retain(|key, _| concerns.contains_key(key));
        let mut news = self.clear(|key| !concerns.contains_key(key));
        news.extend(concerns.into_iter().filter_map(|(key, concern)| self.note(key, concern, now, at)));
        for open in self.open.values_mut().filter(|open| open.alarm.acknowledged_by.is_none()) {
            if now >= open.announced + self.repeat_every {
                open.announced = now;
                news.push((Change::Repeated, open.alarm.clone()));
            }
        }
        news
    }

    fn clear(&mut self, is_gone: impl Fn(&Key) -> bool) -> Vec<News> {
        for (_, open) in self.open.iter_mut().filter(|(key, open)| !open.is_over && is_gone(key)) {
            open.is_over = true;
            if open.alarm.kind == Kind::Trip {
                open.alarm.message += "; it has been reset";
            }
        }
        let is_unseen =
            |open: &Open| open.is_over && open.alarm.kind.must_be_seen() && open.alarm.acknowledged_by.is_none();
        let unseen: Vec<_> = self.open.values().filter(|open| is_unseen(open)).map(|open| open.alarm.id).collect();
        let kept = &unseen[unseen.len().saturating_sub(MAX_UNSEEN)..];
        let cleared = self.open.extract_if(.., |_, open| open.is_over && !kept.contains(&open.alarm.id));
        cleared.map(|(_, open)| (Change::Cleared, open.alarm)).collect()
    }

    fn note(&mut self, key: Key, concern: Concern, now: Instant, at: Timestamp) -> Option<News> {
        let Concern { kind, message, gravity, grace, since, .. } = concern;
        if let Some(open) = self.open.get_mut(&key) {
            (open.alarm.message, open.is_over) = (message, false);
            if gravity <= open.gravity {
                return None;
            }
            (open.gravity, open.announced, open.alarm.acknowledged_by) = (gravity, now, None);
            return Some((Change::Worsened, open.alarm.clone()));
        }
        let (began, began_at) = *self.brewing.entry(key.clone()).or_insert((now, at));
        if now < began + grace {
            return None;
        }
        let alarm = Alarm { id: self.next_id, kind, message, since: since.unwrap_or(began_at), acknowledged_by: None };
        self.next_id += 1;
        self.brewing.remove(&key);
        self.open.insert(key, Open { alarm: alarm.clone(), gravity, announced: now, is_over: false });
        Some((Change::Raised, alarm))
    }

    /// Acknowledges one alarm, or else all. Gives those that nobody had acknowledged before.
    pub fn acknowledge(&mut self, id: Option<u64>, by: &str) -> Result<Vec<Alarm>, String> {
        if let Some(id) = id.filter(|id| self.open.values().all(|open| open.alarm.id != *id)) {
            return Err(format!("there is no alarm {id}; it may have cleared, so see `labharness status`"));
        }
        let chosen =
            self.open.values_mut().map(|open| &mut open.alarm).filter(|alarm| id.is_none_or(|id| id == alarm.id));
        let sign = |alarm: &mut Alarm| {
            alarm.acknowledged_by = Some(by.into());
            alarm.clone()
        };
        Ok(chosen.filter(|alarm| alarm.acknowledged_by.is_none()).map(sign).collect())
    }

    pub fn list(&self) -> Vec<Alarm> {
        self.open.values().map(|open| open.alarm.clone()).collect()
    }

    /// Why the box is unfit for work, whether or not anyone has acknowledged that.
    pub fn faults(&self) -> Vec<String> {
        let faults = self.open.values().filter(|open| !open.is_over && open.alarm.kind.is_fault());
        faults.map(|open| open.alarm.message.clone()).collect()
    }
}
