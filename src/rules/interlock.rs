//! Judges one interlock's condition, remembering as much of the past as it needs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::senses::Sample;
use super::{Doubt, Evidence, Senses, Verdict};
use crate::site::Site;
use crate::site::profile::{Condition, Interlock};
use crate::site::units::Time;

/// However fast a simulation runs, a window must span several polls.
const MIN_WINDOW: Duration = Duration::from_secs(1);

/// How long a condition's window of process time really is.
pub fn window(site: &Site, process: Time) -> Duration {
    site.real(process.0).max(MIN_WINDOW)
}

#[derive(Debug, Default)]
pub struct InterlockWatch {
    armed_since: Option<Instant>,
    exceeded_since: Option<Instant>,
    /// Samples since it was armed, as far as the condition needs them.
    past: VecDeque<Sample>,
    total: f64,
}

/// How a condition stands against its limit.
#[derive(PartialEq)]
enum Standing {
    Within,
    InHysteresis,
    Exceeded,
}

impl InterlockWatch {
    pub fn judge(&mut self, rule: &Interlock, senses: &Senses) -> Verdict {
        if let Some(doubt) = senses.doubt(rule.channels()) {
            return doubt.into();
        }
        if !senses.confirm(&rule.armed_while) {
            *self = Self::default();
            return Verdict::Clear;
        }
        match self.measure(rule, senses) {
            Err(doubt) => return doubt.into(),
            Ok(Standing::Within) => {
                self.exceeded_since = None;
                return Verdict::Clear;
            }
            Ok(Standing::InHysteresis) => {}
            Ok(Standing::Exceeded) => _ = self.exceeded_since.get_or_insert(senses.now),
        }
        let has_lasted = self.exceeded_since.is_some_and(|since| senses.now >= since + rule.debounce.0);
        if has_lasted { Verdict::Violated(evidence(rule, senses)) } else { Verdict::Near(evidence(rule, senses)) }
    }

    fn measure(&mut self, rule: &Interlock, senses: &Senses) -> Result<Standing, Doubt> {
        let (site, armed_since) = (senses.site, *self.armed_since.get_or_insert(senses.now));
        let margin = rule.hysteresis.as_ref().map_or(0.0, |gap| gap.value);
        let process_s =
            |from: Sample, to: Sample| to.at.saturating_duration_since(from.at).as_secs_f64() * site.speed();
        let newest = self.past.back().map_or(armed_since, |sample| sample.at);
        let new_sample =
            |channel| senses.sample(channel).map(|sample| Some(sample).filter(|sample| sample.at > newest));

        let (exceeded, near) = match &rule.trips_on {
            Condition::Limit(test) => {
                let value = senses.sample(&test.channel)?.value;
                (test.passes(value), test.passes_within(value, margin))
            }
            Condition::Disagreement { between: [a, b], above } => {
                let gap = (senses.sample(a)?.value - senses.sample(b)?.value).abs();
                (gap > above.value, gap > above.value - margin)
            }
            Condition::RunTime(limit) => (senses.now >= armed_since + window(site, *limit), false),
            Condition::Rate { channel, above, over } => {
                self.past.extend(new_sample(channel)?);
                let spans = |past: &VecDeque<Sample>, index| {
                    let ends = past.get(index).zip(past.back()).map(|(from, to): (&Sample, _)| (*from, *to));
                    ends.filter(|(from, to)| to.at >= from.at + window(site, *over))
                };
                while spans(&self.past, 1).is_some() {
                    self.past.pop_front();
                }
                (
                    spans(&self.past, 0)
                        .is_some_and(|(from, to)| to.value - from.value > above.value * process_s(from, to)),
                    false,
                )
            }
            // Keeps the last sample that showed a rise, and the newest.
            Condition::NoEffect { channel, rises_by, within } => {
                if let Some(sample) = new_sample(channel)? {
                    let has_risen = self.past.front().is_some_and(|base| sample.value >= base.value + rises_by.value);
                    self.past.truncate(usize::from(!has_risen));
                    self.past.push_back(sample);
                }
                let ends = self.past.front().zip(self.past.back());
                (ends.is_some_and(|(base, newest)| newest.at >= base.at + window(site, *within)), false)
            }
            Condition::Total { channel, above } => {
                if let Some(sample) = new_sample(channel)? {
                    self.total +=
                        self.past.pop_back().map_or(0.0, |last| last.value.max(0.0) * process_s(last, sample));
                    self.past.push_back(sample);
                }
                (self.total > above.value, false)
            }
        };
        Ok(match (exceeded, near) {
            (true, _) => Standing::Exceeded,
            (false, true) => Standing::InHysteresis,
            (false, false) => Standing::Within,
        })
    }
}

fn evidence(rule: &Interlock, senses: &Senses) -> Evidence {
    let limit = format!("trips on {}", rule.condition());
    rule.channels().next().map_or_else(|| limit.clone().into(), |channel| senses.evidence(channel, &limit))
}

#[cfg(test)]
mod tests {
    use crate::rules::{Readings, Verdict, Watch};
    use crate::site::example;

    use super::*;

    /// Feeds one interlock of the example rig a reading of each channel every 100 ms.
    struct Trial {
        site: Site,
        watch: Watch,
        readings: Readings,
        now: Instant,
    }

    impl Trial {
        fn of(name: &str) -> Self {
            let (site, now) = (example::site(1.0), Instant::now());
            let watch = Watch::all(&site.profile).into_iter().find(|watch| watch.name == name).unwrap();
            Self { readings: Readings::new(&site, now), site, watch, now }
        }

        /// The seconds until it is violated, if it is within `seconds`.
        fn run(&mut self, seconds: f64, values: impl Fn(f64) -> Vec<(&'static str, f64)>) -> Option<f64> {
            (1..=(seconds * 10.0) as u32).map(|tick| f64::from(tick) / 10.0).find(|time| {
                self.now += Duration::from_millis(100);
                for (channel, value) in values(*time) {
                    self.readings.record(channel, Ok(value), self.now);
                }
                self.watch.look(&self.readings.at(&self.site, self.now));
                matches!(self.watch.verdict, Verdict::Violated(_))
            })
        }

        fn is_cleared(&self) -> bool {
            self.watch.remaining_cause(&self.readings.at(&self.site, self.now)).is_none()
        }
    }

    #[test]
    fn a_limit_trips_at_once_and_clears_only_past_its_hysteresis() {
        let mut trial = Trial::of("tube_too_hot");
        assert_eq!(trial.run(1.0, |_| vec![("tube.temperature", 1050.0)]), None);
        assert_eq!(trial.run(1.0, |_| vec![("tube.temperature", 1050.1)]), Some(0.1));
        trial.run(1.0, |_| vec![("tube.temperature", 1001.0)]);
        assert!(!trial.is_cleared());
        trial.run(1.0, |_| vec![("tube.temperature", 999.0)]);
        assert!(trial.is_cleared());
    }

    #[test]
    fn a_silent_or_non_finite_sensor_is_blind() {
        let mut trial = Trial::of("tube_too_hot");
        trial.run(1.0, |_| vec![("tube.temperature", f64::NAN)]);
        assert!(matches!(&trial.watch.verdict, Verdict::Blind(why) if why.message.contains("finite")));
        trial.run(1.0, |_| vec![("tube.temperature", 20.0)]);
        trial.run(2.0, |_| vec![]);
        assert!(matches!(trial.watch.verdict, Verdict::Clear));
        trial.run(0.1, |_| vec![]);
        assert!(matches!(&trial.watch.verdict, Verdict::Blind(why) if why.age_ms == Some(2100)));
    }

    #[test]
    fn a_disagreement_must_outlast_its_debounce() {
        let apart = |gap: f64| vec![("furnace.temperature", 500.0), ("tube.temperature", 500.0 + gap)];
        let mut trial = Trial::of("thermocouples_disagree");
        assert_eq!(trial.run(10.0, |time| apart(if time % 2.0 < 0.8 { 90.0 } else { 0.0 })), None);
        trial.run(0.1, |_| apart(0.0));
        assert_eq!(trial.run(5.0, |_| apart(-90.0)), Some(1.1));
    }

    #[test]
    fn a_rate_counts_only_while_armed_and_over_its_whole_window() {
        let rising = |per_min: f64, output: f64| {
            move |time: f64| vec![("tube.temperature", time * per_min / 60.0), ("furnace.output", output)]
        };
        assert_eq!(Trial::of("heats_unbidden").run(600.0, rising(40.0, 80.0)), None);
        assert_eq!(Trial::of("heats_unbidden").run(600.0, rising(7.0, 0.0)), None);
        assert_eq!(Trial::of("heats_unbidden").run(600.0, rising(9.0, 0.0)), Some(121.2));
    }

    #[test]
    fn full_power_without_a_rise_has_no_effect() {
        let rising = |per_min: f64| {
            move |time: f64| {
                vec![("tube.temperature", time * per_min / 60.0), ("furnace.output", 100.0), ("heater.contactor", 1.0)]
            }
        };
        assert_eq!(Trial::of("heater_has_no_effect").run(1000.0, rising(2.0)), None);
        assert_eq!(Trial::of("heater_has_no_effect").run(1000.0, rising(1.0)), Some(180.2));
    }

    #[test]
    fn run_time_and_total_count_from_when_the_valve_opened() {
        let flowing = |sccm: f64, open: f64| move |_| vec![("hydrogen.flow", sccm), ("hydrogen_valve.open", open)];
        let mut total = Trial::of("hydrogen_total");
        assert_eq!(total.run(3600.0, flowing(100.0, 1.0)), None);
        total.run(1.0, flowing(0.0, 0.0));
        let minutes = total.run(24.0 * 3600.0, flowing(100.0, 1.0)).unwrap() / 60.0;
        assert_eq!(minutes.round(), 300.0, "30 L at 100 sccm");
        let hours = Trial::of("hydrogen_run_time").run(24.0 * 3600.0, flowing(1.0, 1.0)).unwrap() / 3600.0;
        assert_eq!((hours * 100.0).round(), 1600.0);
    }

    #[test]
    fn hydrogen_waits_for_an_unbroken_purge() {
        let argon = |sccm: f64| move |_| vec![("argon.flow", sccm), ("exhaust.speed", 5.0)];
        let mut trial = Trial::of("purged_for_hydrogen");
        trial.run(500.0, argon(50.0));
        trial.run(3.0, argon(0.0));
        assert!(matches!(trial.watch.verdict, Verdict::Unmet(_)));
        trial.run(599.0, argon(50.0));
        assert!(matches!(trial.watch.verdict, Verdict::Wait(_)));
        trial.run(2.0, argon(50.0));
        assert!(matches!(trial.watch.verdict, Verdict::Clear));
        trial.run(0.2, argon(0.0));
        trial.run(599.0, argon(50.0));
        assert!(matches!(trial.watch.verdict, Verdict::Wait(_)), "a gap within the debounce breaks it too");
    }
}
