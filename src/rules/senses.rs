//! The latest readings, and whether each can be believed.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::site::units::Time;
use crate::site::{Site, Test};

/// Laid out for the guard, which consults it hundreds of times in a cycle and copies it for each snapshot.
#[derive(Clone, Debug)]
pub struct Readings {
    since: Instant,
    channels: Arc<IndexMap<String, Grace, RandomState>>,
    /// In the order of `channels`.
    latest: Vec<Option<(Result<f64, String>, Instant)>>,
}

#[derive(Debug)]
struct Grace {
    warm_up: Duration,
    stale_after: Duration,
}

impl Readings {
    /// No readings yet. Warm-up, and the wait for a first reading, count from `since`.
    pub fn new(site: &Site, since: Instant) -> Self {
        let grace = |channel: &String| {
            let warm_up = site.profile.sensors.get(channel).map_or(Duration::ZERO, |sensor| sensor.warm_up.0);
            (channel.clone(), Grace { warm_up, stale_after: site.profile.stale_after(channel) })
        };
        let channels: IndexMap<_, _, _> = site.rig.channels.keys().map(grace).collect();
        Self { since, latest: vec![None; channels.len()], channels: channels.into() }
    }

    pub fn record(&mut self, channel: &str, value: Result<f64, String>, at: Instant) {
        if let Some(index) = self.channels.get_index_of(channel) {
            self.latest[index] = Some((value, at));
        }
    }

    pub fn at<'a>(&'a self, site: &'a Site, now: Instant) -> Senses<'a> {
        Senses { site, readings: self, now }
    }
}

/// The readings as they stand at one moment.
#[derive(Clone, Copy)]
pub struct Senses<'a> {
    pub site: &'a Site,
    pub now: Instant,
    readings: &'a Readings,
}

/// A reading that can be believed.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub value: f64,
    pub at: Instant,
}

#[derive(Clone, Debug)]
pub enum Doubt {
    /// The sensor is within its grace after start-up.
    Awaited(String),
    Blind(Evidence),
}

/// Why a protection objects, as a trip records it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub message: String,
    pub channel: Option<String>,
    pub reading: Option<f64>,
    pub age_ms: Option<u64>,
    pub limit: Option<String>,
}

impl From<String> for Evidence {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}

impl Senses<'_> {
    pub fn sample(&self, channel: &str) -> Result<Sample, Doubt> {
        let Some((index, _, &Grace { warm_up, stale_after })) = self.readings.channels.get_full(channel) else {
            return Err(Doubt::Blind(format!("there is no channel {channel}").into()));
        };
        let running = self.now.saturating_duration_since(self.readings.since);
        let blind = |state: String, reading, age: Duration| {
            let (message, limit) =
                (format!("{channel} {state}"), format!("a sound reading every {}", Time(stale_after)));
            let age_ms = Some(age.as_millis() as u64);
            Err(Doubt::Blind(Evidence { message, channel: Some(channel.into()), reading, age_ms, limit: Some(limit) }))
        };
        match &self.readings.latest[index] {
            _ if running < warm_up => Err(Doubt::Awaited(format!("{channel} is warming up"))),
            None if running <= stale_after => Err(Doubt::Awaited(format!("{channel} hasn't been read yet"))),
            None => blind("has never answered".into(), None, running),
            Some((value, at)) => match (value, self.now.saturating_duration_since(*at)) {
                (_, age) if age > stale_after => {
                    blind(format!("is stale: no reading for {}", Time(age)), value.clone().ok(), age)
                }
                (Err(fault), age) => blind(format!("is faulty: {fault}"), None, age),
                (Ok(value), age) if !value.is_finite() => blind("isn't a finite number".into(), None, age),
                (Ok(value), _) => Ok(Sample { value: *value, at: *at }),
            },
        }
    }

    pub fn value(&self, channel: &str) -> Option<f64> {
        self.sample(channel).ok().map(|sample| sample.value)
    }

    /// The worst doubt about any of these channels.
    pub fn doubt<'c>(&self, channels: impl Iterator<Item = &'c str>) -> Option<Doubt> {
        channels.filter_map(|channel| self.sample(channel).err()).min_by_key(|doubt| matches!(doubt, Doubt::Awaited(_)))
    }

    /// Whether every test passes on a reading that can be believed.
    pub fn confirm(&self, tests: &[Test]) -> bool {
        tests.iter().all(|test| self.value(&test.channel).is_some_and(|value| test.passes(value)))
    }

    /// The first test that fails on a reading that can be believed.
    pub fn refute<'t>(&self, tests: impl IntoIterator<Item = &'t Test>) -> Option<Evidence> {
        let fails = |test: &&Test| self.value(&test.channel).is_some_and(|value| !test.passes(value));
        tests.into_iter().find(fails).map(|test| self.evidence(&test.channel, format_args!("needs {test}")))
    }

    /// A channel's reading, held against a limit.
    pub fn evidence(&self, channel: &str, limit: impl fmt::Display) -> Evidence {
        let sample = self.sample(channel).ok();
        let shown =
            sample.map_or_else(|| "nothing".into(), |sample| self.site.rig.channels[channel].show(sample.value));
        Evidence {
            message: format!("{channel} reads {shown} ({limit})"),
            channel: Some(channel.into()),
            reading: sample.map(|sample| sample.value),
            age_ms: sample.map(|sample| self.now.saturating_duration_since(sample.at).as_millis() as u64),
            limit: Some(limit.to_string()),
        }
    }
}
