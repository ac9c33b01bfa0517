//! All that has been seen of a running scenario: the simulators' state and writes, the status, and the caller's mail.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::comparison::{self, Measures};
use super::stream::{self, Stream};
use super::timeline::{Source, Timeline};
use crate::console::Status;
use crate::hcp::Envelope;

#[derive(Default)]
pub struct Seen {
    pub state: HashMap<String, f64>,
    /// As it was at the look before.
    pub earlier_state: HashMap<String, f64>,
    pub writes: Vec<Write>,
    earlier_writes: usize,
    /// `None` while no daemon answers.
    pub status: Option<Status>,
    /// The message id of the latest submission, whose task the conditions are about.
    pub submission: Option<String>,
    /// The daemon has been killed during this task, which can lose a message: this caller has no broker to keep it.
    pub has_lost_mail: bool,
    pub timeline: Timeline,
    messages: Vec<Envelope>,
    trips: Vec<(String, Timestamp)>,
    measures: Measures,
}

pub struct Write {
    pub channel: String,
    pub value: f64,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Write,
    KeepAlive,
    Watchdog,
    /// Sent, but out of the instrument's range.
    Refused,
}

/// A moment, as how much had been seen by then.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub writes: usize,
    messages: usize,
}

/// A line of the simulators' log.
#[derive(Deserialize)]
pub struct Logged {
    t: f64,
    channel: String,
    value: Value,
    #[serde(default)]
    keep_alive: bool,
    #[serde(default)]
    watchdog: bool,
    #[serde(default)]
    forced: bool,
    #[serde(default)]
    refused: bool,
}

impl Seen {
    pub fn new(measures: Measures) -> Self {
        Self { measures, ..Self::default() }
    }

    pub fn mark(&self) -> Mark {
        Mark { writes: self.writes.len(), messages: self.messages.len() }
    }

    pub fn begin_look(&mut self) {
        (self.earlier_state, self.earlier_writes) = (std::mem::take(&mut self.state), self.writes.len());
    }

    /// Those that the latest look found.
    pub fn new_writes(&self) -> &[Write] {
        &self.writes[self.earlier_writes..]
    }

    pub fn show(&self, channel: &str, value: f64) -> String {
        comparison::show(&self.measures, channel, value)
    }

    pub fn session(&self) -> Option<Uuid> {
        self.messages.iter().filter(|message| self.is_reply(message)).find_map(|message| message.session_id)
    }

    pub fn stream(&self, since: Mark) -> Stream<'_> {
        let session = self.session();
        let is_own = |message: &&Envelope| self.is_reply(message) || session.is_some() && message.session_id == session;
        Stream(self.messages[since.messages..].iter().filter(is_own).collect())
    }

    fn is_reply(&self, message: &Envelope) -> bool {
        self.submission.as_ref().is_some_and(|id| message.payload["in_reply_to"] == *id)
    }

    pub fn add_write(&mut self, Logged { t, channel, value, keep_alive, watchdog, forced, refused }: Logged) {
        // The scenario has noted its own forcing.
        let Some(value) = value.as_f64().filter(|_| !forced) else { return };
        let at = SystemTime::UNIX_EPOCH + Duration::try_from_secs_f64(t).unwrap_or_default();
        let text = format!("{channel} = {}", self.show(&channel, value));
        let cause = if keep_alive {
            Cause::KeepAlive
        } else if refused {
            self.timeline.add(at, Source::Write, format!("{text}, refused"));
            Cause::Refused
        } else if watchdog {
            self.timeline.add(at, Source::Watchdog, text);
            Cause::Watchdog
        } else {
            self.timeline.add(at, Source::Write, text);
            Cause::Write
        };
        self.writes.push(Write { channel, value, cause });
    }

    pub fn add_message(&mut self, at: SystemTime, message: Envelope) {
        let stage = |message: &Envelope| stream::contents(message).1["stage"].as_str().map(String::from);
        let is_more_of_the_same = stage(&message).is_some() && self.messages.last().and_then(stage) == stage(&message);
        if !is_more_of_the_same {
            self.timeline.add(at, Source::Caller, stream::describe(&message));
        }
        self.messages.push(message);
    }

    pub fn set_status(&mut self, status: Option<Status>) {
        for trip in status.iter().flat_map(|status| &status.trips) {
            if !self.trips.contains(&(trip.name.clone(), trip.at)) {
                self.trips.push((trip.name.clone(), trip.at));
                let at = SystemTime::UNIX_EPOCH + Duration::from_micros(trip.at.as_microsecond().unsigned_abs());
                self.timeline.add(at, Source::Trip, trip.to_string());
            }
        }
        self.status = status;
    }
}
