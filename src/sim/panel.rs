//! What every device sees of the world outside its rig: real time, forced readings and the write log.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

pub struct Panel {
    /// Real time since the start, for timers that `speed` doesn't scale.
    pub now: Duration,
    speed: f64,
    forced: BTreeMap<String, f64>,
    log: Vec<Entry>,
}

/// Why a channel appears in the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Write,
    KeepAlive,
    Watchdog,
    Forced,
    Refused,
}

pub struct Entry {
    time: SystemTime,
    channel: String,
    /// `None` releases a forced reading.
    value: Option<f64>,
    cause: Cause,
}

#[cfg(test)]
impl Default for Panel {
    fn default() -> Self {
        Self::new(1.0)
    }
}

impl Panel {
    pub fn new(speed: f64) -> Self {
        Self { now: Duration::ZERO, speed, forced: BTreeMap::new(), log: Vec::new() }
    }

    /// How long this many process seconds take.
    pub fn real_time(&self, process_s: f64) -> Duration {
        Duration::from_secs_f64(process_s / self.speed)
    }

    /// What an instrument reports for `channel`, having measured `measured`.
    pub fn report(&self, channel: &str, measured: f64) -> f64 {
        self.forced.get(channel).copied().unwrap_or(measured)
    }

    pub fn report_switch(&self, channel: &str, on: bool) -> bool {
        self.report(channel, on.into()) != 0.0
    }

    pub fn force(&mut self, channel: &str, value: Option<f64>) {
        match value {
            Some(value) => self.forced.insert(channel.into(), value),
            None => self.forced.remove(channel),
        };
        self.push(channel, value, Cause::Forced);
    }

    pub fn log(&mut self, channel: &str, value: impl Into<f64>, cause: Cause) {
        self.push(channel, Some(value.into()), cause);
    }

    pub fn take_log(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.log)
    }

    fn push(&mut self, channel: &str, value: Option<f64>, cause: Cause) {
        self.log.push(Entry { time: SystemTime::now(), channel: channel.into(), value, cause });
    }

    #[cfg(test)]
    pub fn logged(&self) -> Vec<(&str, f64, Cause)> {
        self.log.iter().filter_map(|entry| Some((entry.channel.as_str(), entry.value?, entry.cause))).collect()
    }
}

impl Entry {
    pub fn to_json(&self) -> Value {
        let unix_s = self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let value = match self.value {
            Some(value) if value == f64::from(value as i32) => json!(value as i32),
            Some(value) => json!(value),
            None => json!("auto"),
        };
        let mut line = json!({"t": unix_s, "channel": self.channel, "value": value});
        match self.cause {
            Cause::Write => {}
            Cause::KeepAlive => line["keep_alive"] = true.into(),
            Cause::Watchdog => line["watchdog"] = true.into(),
            Cause::Forced => line["forced"] = true.into(),
            Cause::Refused => line["refused"] = true.into(),
        }
        line
    }
}
