//! What happened during a scenario, from every side, in order of time.

use std::fmt;
use std::time::SystemTime;

use serde::Serialize;

use super::written::word;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// What the scenario did.
    Scenario,
    /// An expectation that was met.
    Met,
    Write,
    Watchdog,
    Trip,
    Caller,
    Failure,
}

#[derive(Serialize)]
pub struct Entry {
    /// In real time, from when the daemon was first ready.
    seconds: f64,
    source: Source,
    text: String,
}

#[derive(Default)]
pub struct Timeline(Vec<(SystemTime, Source, String)>);

impl Timeline {
    pub fn add(&mut self, at: SystemTime, source: Source, text: String) {
        self.0.push((at, source, text));
    }

    pub fn note(&mut self, source: Source, text: String) {
        self.add(SystemTime::now(), source, text);
    }

    pub fn entries(mut self, zero: SystemTime) -> Vec<Entry> {
        self.0.sort_by_key(|(at, ..)| *at);
        let entry = |(at, source, text): (SystemTime, _, _)| {
            let seconds =
                at.duration_since(zero).map_or_else(|early| -early.duration().as_secs_f64(), |it| it.as_secs_f64());
            Entry { seconds: (seconds * 1000.0).round() / 1000.0, source, text }
        };
        self.0.into_iter().map(entry).collect()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:9.3} s  {:8}  {}", self.seconds, word(self.source), self.text.replace('\n', "\\n"))
    }
}
