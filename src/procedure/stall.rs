//! Tells a run that is taking its time from one that is getting nowhere.

use std::time::Duration;

use super::cursor::Cursor;
use super::{Bench, OpKind, Program, Run};
use crate::site::Site;

/// In bands. A smaller gain may be noise.
const LEAST_GAIN: f64 = 0.1;
/// Cooling slows as it goes, so the next gain may take this share of the time so far.
const SLOWING: f64 = 0.1;

impl Run {
    /// Real time for which it has gone without the progress that it should be making.
    pub fn stalled_for(&self, program: &Program, site: &Site) -> Duration {
        let real = |seconds: f64| site.real(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        if self.restoring.is_some() {
            return self.trunk.waited.saturating_sub(real(self.standing(program, site).settling_s / 2.0));
        }
        let stalled_for = |cursor: &Cursor| {
            let op = cursor.op(program)?;
            let allowed = match op.kind {
                // It waits only while it is out of band.
                OpKind::Hold { .. } => Duration::ZERO,
                OpKind::Settle { .. } => {
                    real(op.takes_s).max(cursor.nearest.map_or(Duration::ZERO, |(_, at)| at.mul_f64(1.0 + SLOWING)))
                }
                OpKind::WaitUntil { within_s, .. } => real(op.takes_s.midpoint(within_s)),
                OpKind::Delegate(ref it) => real(op.takes_s.midpoint(it.within_s)),
                // These fail within a short limit of their own, or wait for a person.
                _ => return None,
            };
            Some(cursor.waited.saturating_sub(allowed))
        };
        self.lanes().iter().filter_map(stalled_for).max().unwrap_or_default()
    }

    /// Notes whether an output that is settling has come nearer to its target.
    pub(super) fn note_approach(&mut self, lane: usize, output: &str, program: &Program, bench: Bench) {
        let (spec, standing) = (&bench.site.profile.outputs[output], self.standing(program, bench.site));
        let target = standing.outputs().find(|(name, _)| *name == output).map_or(spec.off(), |(_, value)| value);
        let reading = spec.measured_by.as_ref().and_then(|channel| bench.value(channel));
        let Some((reading, band)) = reading.zip(spec.band.as_ref()) else { return };
        let (gap, cursor) = ((reading - target).abs(), &mut self.lanes_mut()[lane]);
        if cursor.nearest.is_none_or(|(nearest, _)| gap < nearest - LEAST_GAIN * band.value) {
            cursor.nearest = Some((gap, cursor.waited));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::procedure::{Need, Op, Sample};
    use crate::site::example;

    const MINUTE: Duration = Duration::from_secs(60);

    /// Goes to 500 °C, which should take 30 min, and holds for 10 h. Gives the stall after each minute, in minutes.
    fn stalls(minutes: u32, temperature: impl Fn(f64) -> f64) -> Vec<u64> {
        let (site, channel) = (example::site(1.0), || "furnace.setpoint".to_owned());
        let ops = [
            (0.0, OpKind::Set { channel: channel(), value: 500.0 }),
            (1800.0, OpKind::Settle { channel: channel(), within_s: 86_400.0 }),
            (36_000.0, OpKind::Hold { duration_s: 36_000.0 }),
        ];
        let ops = ops.map(|(takes_s, kind)| Op { step: 0, takes_s, kind }).into();
        let (program, mut run, now) = (Program { ops, ..Program::default() }, Run::default(), Instant::now());
        assert!(matches!(run.take_need(&program), Need::Write { .. }));
        run.written(&program, &channel());
        let after = |minute| {
            let reading = |_: &str| Some(Sample { value: temperature(f64::from(minute)), at: now });
            run.advance(&program, Bench { site: &site, reading: &reading, now }, MINUTE).unwrap();
            run.stalled_for(&program, &site).as_secs() / 60
        };
        (1..=minutes).map(after).collect()
    }

    #[test]
    fn a_ramp_and_a_long_hold_are_no_stall() {
        assert_eq!(stalls(600, |minute| (20.0 + 16.0 * minute).min(500.0)), [0; 600]);
    }

    #[test]
    fn cooling_for_far_longer_than_the_estimate_is_no_stall_even_in_whole_degrees() {
        assert_eq!(stalls(600, |minute| (495.0 + 500.0 * (-minute / 120.0).exp()).round()), [0; 600]);
    }

    #[test]
    fn a_ramp_that_stops_short_stalls_once_its_time_is_up_whatever_the_noise() {
        let stalls = stalls(50, |minute| (20.0 + 16.0 * minute).min(300.0 + 0.2 * minute.sin()));
        assert_eq!((stalls[29], stalls[49]), (0, 20));
    }

    #[test]
    fn a_hold_is_stalled_for_as_long_as_it_is_out_of_band() {
        let dipping = |minute| if (3.0..6.0).contains(&minute) { 480.0 } else { 500.0 };
        assert_eq!(stalls(7, dipping), [0, 0, 1, 2, 3, 0, 0]);
    }
}
