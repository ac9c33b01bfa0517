//! A run's place in one line of operations, and the limits on how long it may wait there.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::standing::Standing;
use super::{Bench, Condition, Op, Program};
use crate::site::Site;
use crate::site::units::Time;

/// Real time that every wait is allowed, since polling doesn't speed up with a simulation.
const MIN_PATIENCE: Duration = Duration::from_secs(15);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The index of the operation under way.
    pub next: usize,
    /// Where its line ends, if that is a branch.
    end: Option<usize>,
    /// Process time that the present hold has spent in band.
    pub held_s: f64,
    /// Real time for which the present operation has been waiting without progress.
    pub waited: Duration,
    /// Its write or read has been asked for, and not yet answered.
    #[serde(default)]
    pub is_asking: bool,
    /// Why the guard is holding its write back, and the value of `waited` at which to ask again.
    #[serde(skip)]
    pub held_back: Option<(String, Duration)>,
    /// The nearest that a settling output has come to its target, and the value of `waited` then.
    #[serde(skip)]
    pub nearest: Option<(f64, Duration)>,
    /// When the present condition was reached. An older reading may be from before the last write.
    #[serde(skip)]
    reached: Option<Instant>,
    #[serde(skip)]
    is_awaiting_reading: bool,
}

impl Cursor {
    pub fn on(branch: &Range<usize>) -> Self {
        Self { next: branch.start, end: Some(branch.end), ..Self::default() }
    }

    pub fn ahead(&self, program: &Program) -> Range<usize> {
        self.next..self.end.unwrap_or(program.ops.len())
    }

    pub fn op<'p>(&self, program: &'p Program) -> Option<&'p Op> {
        program.ops[self.ahead(program)].first()
    }

    pub fn go_to(&mut self, next: usize) {
        *self = Self { next, end: self.end, ..Self::default() };
    }

    pub fn complete(&mut self) {
        self.go_to(self.next + 1);
    }

    /// Starts the present operation's wait afresh. A hold keeps what it has counted.
    pub fn begin_again(&mut self) {
        *self = Self { next: self.next, end: self.end, held_s: self.held_s, ..Self::default() };
    }

    pub fn may_ask(&self) -> bool {
        !self.is_asking
            && !self.is_awaiting_reading
            && self.held_back.as_ref().is_none_or(|(_, until)| self.waited >= *until)
    }

    /// A reading taken since the present operation was reached. It asks for nothing while one may still come.
    pub fn await_reading(&mut self, channel: &str, bench: Bench) -> Option<f64> {
        self.is_awaiting_reading = self.expects_reading(channel, bench);
        bench.value_since(channel, *self.reached.get_or_insert(bench.now))
    }

    /// Whether the first reading since the present operation was reached has yet to come, and isn't overdue.
    fn expects_reading(&mut self, channel: &str, bench: Bench) -> bool {
        let reached = *self.reached.get_or_insert(bench.now);
        bench.value_since(channel, reached).is_none() && self.waited < bench.site.profile.stale_after(channel)
    }

    /// Fails once the guard has held it back for longer than any purge or warm-up.
    pub fn hold_back(&mut self, reason: String, site: &Site) -> Result<(), String> {
        let purge = site.profile.permissives.values().map(|rule| site.real(rule.held_for.0)).max();
        if self.waited > purge.unwrap_or_default() + longest_warm_up(site) + MIN_PATIENCE {
            return Err(format!("after {}, {reason}", Time(self.waited)));
        }
        (self.is_asking, self.held_back) = (false, Some((reason, self.waited + ASK_AGAIN_AFTER)));
        Ok(())
    }

    /// Whether nothing is missing any more. Fails once the wait has run out.
    pub fn has_come(&self, missing: Option<String>, site: &Site, within_s: f64) -> Result<bool, String> {
        let within = Duration::from_secs_f64(within_s);
        match missing {
            Some(missing) if self.waited > site.real(within).max(MIN_PATIENCE) => {
                Err(format!("after {}, {missing}", Time(within)))
            }
            missing => Ok(missing.is_none()),
        }
    }

    /// Whether the outputs that have settled are still in their bands. They may take as long to return as they had to arrive.
    pub fn keeps_bands(&mut self, standing: &Standing, bench: Bench) -> Result<bool, String> {
        let is_in_band = self.has_come(standing.lost_band(bench), bench.site, standing.settling_s)?;
        if is_in_band {
            self.waited = Duration::ZERO;
        }
        Ok(is_in_band)
    }

    /// Whether an output is in its band, on a reading taken since the present operation was reached.
    pub fn settles(&mut self, output: &str, standing: &Standing, bench: Bench, within_s: f64) -> Result<bool, String> {
        let reached = *self.reached.get_or_insert(bench.now);
        let reading = &|channel: &str| (bench.reading)(channel).filter(|sample| sample.at >= reached);
        let miss = standing.out_of_band(output, Bench { reading, ..bench });
        let sensor = bench.site.profile.outputs[output].measured_by.as_deref();
        if miss.is_some() && sensor.is_some_and(|channel| self.expects_reading(channel, bench)) {
            return Ok(false);
        }
        self.has_come(miss, bench.site, within_s)
    }

    /// Whether the condition has come to hold. However short the wait, each channel has its turn to be polled.
    pub fn awaits(&mut self, condition: &Condition, bench: Bench, within_s: f64) -> Result<bool, String> {
        let miss = (self.sees(condition, bench) != Ok(true)).then(|| format!("`{condition}` doesn't hold"));
        if miss.is_some() && condition.expr.channels().any(|channel| self.expects_reading(channel, bench)) {
            return Ok(false);
        }
        self.has_come(miss, bench.site, within_s)
    }

    /// Whether the condition holds on readings taken since it was reached.
    fn sees(&mut self, condition: &Condition, bench: Bench) -> Result<bool, String> {
        let reached = *self.reached.get_or_insert(bench.now);
        condition.holds(|channel| bench.value_since(channel, reached))
    }

    /// As [`Self::sees`], but it waits for those readings, and fails if they don't come.
    pub fn decide(&mut self, condition: &Condition, bench: Bench) -> Result<Option<bool>, String> {
        let (site, reached) = (bench.site, *self.reached.get_or_insert(bench.now));
        match condition.expr.channels().find(|channel| bench.value_since(channel, reached).is_none()) {
            None => self.sees(condition, bench).map(Some),
            Some(channel) if self.waited > site.profile.stale_after(channel) + longest_warm_up(site) + MIN_PATIENCE => {
                Err(format!("`{condition}` can't be decided: {channel} gave no sound reading in {}", Time(self.waited)))
            }
            Some(_) => Ok(None),
        }
    }
}

fn longest_warm_up(site: &Site) -> Duration {
    site.profile.sensors.values().map(|sensor| sensor.warm_up.0).max().unwrap_or_default()
}
