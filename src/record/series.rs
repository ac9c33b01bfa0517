//! Thins a task's samples to what a plot can show, in one pass and in bounded memory.
//!
//! Consecutive rows share a bucket, which keeps each channel's lowest and highest value in the order that they came.
//! When the buckets run out, neighbours merge and each holds twice as many rows.

use std::sync::LazyLock;

use indexmap::IndexMap;
use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value, json};

/// Samples come each second, so a longer silence is an outage, which a plot mustn't draw a line across.
const GAP_S: f64 = 5.0;

pub struct Channel {
    pub name: String,
    /// `None` for a switch.
    pub unit: Option<String>,
}

#[derive(Clone, Copy)]
pub struct When {
    pub unix_s: f64,
    /// Process time since the task was accepted.
    pub elapsed_s: f64,
}

/// A value that is missing is NaN.
struct Bucket {
    rows: usize,
    ends: [When; 2],
    values: Vec<[f64; 2]>,
}

pub struct Series {
    pub channels: Vec<Channel>,
    /// How many rows of samples it was made from.
    pub samples: usize,
    buckets: Vec<Bucket>,
    max_buckets: usize,
    rows_per_bucket: usize,
    row: Vec<f64>,
}

impl Series {
    pub fn of_at_most(rows: usize) -> Self {
        let (channels, buckets, row) = Default::default();
        Self { channels, samples: 0, buckets, max_buckets: rows / 4 * 2, rows_per_bucket: 2, row }
    }

    /// Takes the next whole lines of `samples.csv`. One that makes no sense is passed over.
    pub fn read(&mut self, lines: &str) {
        let mut row = std::mem::take(&mut self.row);
        for line in lines.lines() {
            if let Some(headings) = line.strip_prefix("time,elapsed (s),") {
                (self.channels, self.buckets) = (channels(headings), Vec::new());
            } else if let Some(mut when) = parse(line, &mut row) {
                // The site was changed under the task, so the headings no longer say what these are.
                if row.len() != self.channels.len() {
                    row = vec![f64::NAN; self.channels.len()];
                }
                if let Some(last) = self.buckets.last().map(|bucket| bucket.ends[1]) {
                    // A clock may be set back, but an axis can't run backwards.
                    when.unix_s = when.unix_s.max(last.unix_s + 0.001);
                    when.elapsed_s = when.elapsed_s.max(last.elapsed_s);
                    if when.unix_s > last.unix_s + GAP_S {
                        self.push(When { unix_s: last.unix_s + 1.0, ..last }, &vec![f64::NAN; row.len()]);
                    }
                }
                self.push(when, &row);
                self.samples += 1;
            }
        }
        self.row = row;
    }

    fn push(&mut self, when: When, row: &[f64]) {
        if let Some(bucket) = self.buckets.last_mut().filter(|bucket| bucket.rows < self.rows_per_bucket) {
            let pairs = bucket.values.iter_mut().zip(row);
            match bucket.rows {
                1 => pairs.for_each(|(pair, value)| pair[1] = *value),
                _ => pairs.for_each(|(pair, value)| widen(pair, *value)),
            }
            (bucket.rows, bucket.ends[1]) = (bucket.rows + 1, when);
            return;
        }
        if self.buckets.len() >= self.max_buckets {
            self.halve();
        }
        self.buckets.push(Bucket { rows: 1, ends: [when; 2], values: row.iter().map(|value| [*value; 2]).collect() });
    }

    fn halve(&mut self) {
        let mut old = std::mem::take(&mut self.buckets).into_iter();
        while let (Some(mut first), Some(second)) = (old.next(), old.next()) {
            for (pair, later) in first.values.iter_mut().zip(second.values) {
                later.into_iter().for_each(|value| widen(pair, value));
            }
            (first.rows, first.ends[1]) = (first.rows + second.rows, second.ends[1]);
            self.buckets.push(first);
        }
        self.rows_per_bucket *= 2;
    }

    pub fn is_thinned(&self) -> bool {
        self.rows_per_bucket > 2
    }

    fn rows(&self) -> impl Iterator<Item = (&Bucket, usize)> + Clone {
        self.buckets.iter().flat_map(|bucket| (0..bucket.rows.min(2)).map(move |end| (bucket, end)))
    }

    pub fn times(&self) -> impl Iterator<Item = When> + Clone {
        self.rows().map(|(bucket, end)| bucket.ends[end])
    }

    /// One for each of [`Self::times`], of the channel with this index.
    pub fn values(&self, channel: usize) -> impl Iterator<Item = Option<f64>> + Clone {
        self.rows().map(move |(bucket, end)| Some(bucket.values[channel][end]).filter(|value| value.is_finite()))
    }

    pub fn to_json(&self) -> Value {
        let named = self.channels.iter().enumerate();
        let channels = named.map(|(index, it)| (it.name.clone(), Value::from_iter(self.values(index))));
        let units: IndexMap<_, _> = self.channels.iter().map(|it| (&it.name, &it.unit)).collect();
        let mut plot = json!({"time": Value::from_iter(self.times().map(|when| when.unix_s)), "units": units});
        plot["channels"] = channels.collect();
        plot
    }
}

/// Keeps the two extremes of a pair and a later value, in order.
fn widen(pair: &mut [f64; 2], value: f64) {
    let (low, high) = (pair[0].min(pair[1]), pair[0].max(pair[1]));
    if value > high || high.is_nan() {
        *pair = [low, value];
    } else if value < low {
        *pair = [high, value];
    }
}

fn parse(line: &str, row: &mut Vec<f64>) -> Option<When> {
    let mut cells = line.split(',');
    let (time, elapsed_s): (Timestamp, f64) = (cells.next()?.parse().ok()?, cells.next()?.parse().ok()?);
    row.clear();
    row.extend(cells.map(|cell| match cell.as_bytes() {
        // Most cells are switches and idle setpoints.
        [digit @ b'0'..=b'9'] => f64::from(digit - b'0'),
        _ => cell.parse().unwrap_or(f64::NAN),
    }));
    elapsed_s.is_finite().then(|| When { unix_s: time.as_millisecond() as f64 / 1000.0, elapsed_s })
}

/// Undoes `units::heading`, for each cell of a line.
pub fn channels(headings: &str) -> Vec<Channel> {
    static HEADING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""([^ ]+) \(((?:[^"]|"")*)\)"|([^,]+)"#).expect("the pattern is valid"));
    let channel = |found: regex::Captures| Channel {
        name: found.get(1).or(found.get(3)).map_or("", |name| name.as_str()).into(),
        unit: found.get(2).map(|unit| unit.as_str().replace("\"\"", "\"")),
    };
    HEADING.captures_iter(headings).map(channel).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(max_rows: usize, rows: impl IntoIterator<Item = (i64, String)>) -> Series {
        let mut series = Series::of_at_most(max_rows);
        series.read("time,elapsed (s),\"tube.level (a,\"\"b)\",valve.open\n");
        for (second, cells) in rows {
            series.read(&format!("{:.3},{second}.0,{cells}\n", Timestamp::from_second(second).unwrap()));
        }
        series
    }

    #[test]
    fn a_short_run_is_given_whole_with_its_missing_readings_and_outages() {
        let rows = [(1, "20.5,0"), (2, ",1"), (3, "-3e-2,1"), (60, "7,0"), (61, "1,2,3")];
        assert_eq!(
            series(2000, rows.map(|(second, cells)| (second, cells.into()))).to_json(),
            json!({
                "time": [1.0, 2.0, 3.0, 4.0, 60.0, 61.0],
                "units": {"tube.level": "a,\"b", "valve.open": null},
                "channels": {
                    "tube.level": [20.5, null, -0.03, null, 7.0, null],
                    "valve.open": [0.0, 1.0, 1.0, null, 0.0, null],
                },
            })
        );
    }

    #[test]
    fn a_single_spike_and_a_single_dip_survive_in_order_wherever_they_fall() {
        for spike in 0..300 {
            let level = |second| match second - spike {
                0 => "900",
                1 => "",
                2 => "-900",
                _ => ["20", "21", "22"][second as usize % 3],
            };
            let series = series(20, (0..303).map(|second| (second, format!("{},0", level(second)))));
            let extremes: Vec<_> = series.values(0).flatten().filter(|value| value.abs() > 100.0).collect();
            assert_eq!(extremes, [900.0, -900.0], "at {spike}");
            let times: Vec<_> = series.times().map(|when| when.unix_s).collect();
            assert!(times.len() <= 20 && times.is_sorted() && times.last() == Some(&302.0), "{times:?}");
        }
    }

    #[test]
    fn time_goes_forward_when_the_clock_is_set_back() {
        let series = series(20, [100, 101, 50].map(|second| (second, "1,1".into())));
        assert!(series.times().map(|when| when.unix_s).is_sorted_by(|a, b| a < b));
    }
}
