//! The hours in which nobody is in the lab.

use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unattended {
    from: Time,
    until: Time,
    /// Days that are unattended from midnight to midnight.
    #[serde(default)]
    all_day: Vec<Day>,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    time_zone: TimeZone,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Day {
    Monday,
    Tuesday,
    Wednesday,
    Thursday,
    Friday,
    Saturday,
    Sunday,
}

impl Unattended {
    /// Whether any minute of a run that begins at `start` is unattended.
    pub fn overlaps(&self, start: Timestamp, length: Duration) -> bool {
        const WEEK_MINUTES: u64 = 7 * 24 * 60;
        let minutes = length.as_secs().div_ceil(60).min(WEEK_MINUTES) as i64;
        (0..=minutes)
            .filter_map(|minute| start.checked_add(SignedDuration::from_mins(minute)).ok())
            .any(|at| self.covers(at))
    }

    fn covers(&self, at: Timestamp) -> bool {
        let local = self.time_zone.to_datetime(at);
        let (after_start, before_end) = (local.time() >= self.from, local.time() < self.until);
        let in_hours = if self.from <= self.until { after_start && before_end } else { after_start || before_end };
        in_hours || self.all_day.iter().any(|day| *day as i8 == local.weekday().to_monday_zero_offset())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_reaches_the_night_or_the_weekend_is_unattended() {
        let hours: Unattended =
            toml::from_str("from = '19:00'\nuntil = '07:00'\nall_day = ['sunday']\ntime_zone = '+01:00'").unwrap();
        let overlaps =
            |start: &str, length_h: u64| hours.overlaps(start.parse().unwrap(), Duration::from_secs(length_h * 3600));
        assert!(!overlaps("2030-01-07T09:00:00Z", 8));
        assert!(overlaps("2030-01-07T09:00:00Z", 9));
        assert!(overlaps("2030-01-07T05:00:00Z", 0));
        assert!(overlaps("2030-01-06T12:00:00Z", 0));
    }
}
