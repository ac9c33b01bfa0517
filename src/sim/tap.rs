//! A line analyser at the host's end of every cable: recent frames, with their times.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

/// Beyond this many frames, the oldest are dropped.
const CAPACITY: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub bytes: Vec<u8>,
    pub first: Duration,
    pub last: Duration,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    Host,
    Device,
}

pub struct Record {
    pub line: &'static str,
    pub from: Sender,
    pub frame: Frame,
}

#[derive(Default)]
pub struct Tap {
    pub on: bool,
    records: VecDeque<Record>,
}

impl Tap {
    pub fn record(&mut self, line: &'static str, from: Sender, frame: &Frame) {
        if self.on {
            if self.records.len() == CAPACITY {
                self.records.pop_front();
            }
            self.records.push_back(Record { line, from, frame: frame.clone() });
        }
    }

    pub fn drain(&mut self) -> VecDeque<Record> {
        std::mem::take(&mut self.records)
    }
}

impl Record {
    pub fn to_json(&self) -> Value {
        json!({
            "line": self.line,
            "from": self.from,
            "first_ns": nanoseconds(self.frame.first),
            "last_ns": nanoseconds(self.frame.last),
            "hex": hex::encode(&self.frame.bytes),
        })
    }
}

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
