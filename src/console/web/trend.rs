//! The last half hour of readings and trips, so that a page that has just opened has something to plot.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::console::Status;
use crate::site::Site;

const EVERY_S: f64 = 2.0;
const MAX_ROWS: usize = 900;
const MAX_TRIPS: usize = 100;

#[derive(Clone)]
pub struct Trend {
    channels: Vec<String>,
    rows: VecDeque<Row>,
    trips: VecDeque<Mark>,
}

#[derive(Clone)]
struct Row {
    at: f64,
    is_secret: bool,
    /// NaN where there was no sound reading, which JSON has as null.
    values: Box<[f32]>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Mark {
    at: f64,
    name: String,
}

/// The same shape as a task's plot.
#[derive(Serialize)]
pub struct Plot<'a> {
    time: Vec<f64>,
    channels: BTreeMap<&'a str, Vec<f32>>,
    trips: &'a VecDeque<Mark>,
}

impl Trend {
    pub fn of(site: &Site) -> Self {
        Self { channels: site.polled().into_iter().map(Into::into).collect(), rows: [].into(), trips: [].into() }
    }

    /// `at` is in Unix seconds.
    pub fn add(&mut self, at: f64, status: &Status, is_secret: bool) {
        for trip in &status.trips {
            let mark = Mark { at: trip.at.as_millisecond() as f64 / 1000.0, name: trip.name.clone() };
            if !self.trips.contains(&mark) {
                self.trips.push_back(mark);
            }
        }
        self.trips.drain(..self.trips.len().saturating_sub(MAX_TRIPS));
        // The clock may have been set back, and a plot's times must rise.
        self.rows.retain(|row| row.at <= at);
        if self.rows.back().is_none_or(|last| at - last.at >= EVERY_S) {
            let value = |name| status.readings.get(name).and_then(|it| it.value).map_or(f32::NAN, |it| it as f32);
            self.rows.push_back(Row { at, is_secret, values: self.channels.iter().map(value).collect() });
            self.rows.drain(..self.rows.len().saturating_sub(MAX_ROWS));
        }
    }

    pub fn plot(&self, with_secrets: bool) -> Plot<'_> {
        let value =
            |row: &Row, column: usize| if row.is_secret && !with_secrets { f32::NAN } else { row.values[column] };
        let column = |column| self.rows.iter().map(|row| value(row, column)).collect();
        Plot {
            time: self.rows.iter().map(|row| row.at).collect(),
            channels: self.channels.iter().enumerate().map(|(index, name)| (name.as_str(), column(index))).collect(),
            trips: &self.trips,
        }
    }
}
