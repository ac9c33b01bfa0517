//! What a bus knows of one instrument on it: its round of polls, whether it answers, and what it has been sent.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::Error;
use super::query::{self, Answer, Query};
use crate::site::Site;
use crate::site::rig::{Channel, Instrument};

pub const MAX_TRIES: u32 = 3;
/// A unit that has stopped answering is asked less and less often, so that it doesn't starve the others.
const BACK_OFF_STEP: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// One query of a round, and the channels whose values are complete once it is answered.
pub struct Poll<'a> {
    pub query: Query,
    pub completes: Vec<&'a Channel>,
}

pub fn round_of<'a>(site: &'a Site, polled: &BTreeSet<&str>, instrument: &Instrument) -> Vec<Poll<'a>> {
    let channels: Vec<_> = polled
        .iter()
        .map(|name| &site.rig.channels[*name])
        .filter(|channel| channel.instrument == instrument.name)
        .collect();
    let queries = Query::plan(instrument, channels.iter().flat_map(|channel| query::accesses(channel)));
    let mut round: Vec<_> = queries.into_iter().map(|query| Poll { query, completes: Vec::new() }).collect();
    for channel in channels {
        let last = round.iter_mut().rfind(|poll| query::accesses(channel).any(|access| poll.query.gives(access)));
        last.into_iter().for_each(|poll| poll.completes.push(channel));
    }
    round
}

pub struct Unit<'a> {
    pub instrument: &'a Instrument,
    pub round: Vec<Poll<'a>>,
    /// What the present round has brought so far, and when it began.
    pub answers: Vec<Answer>,
    pub began: Instant,
    pub next_poll: usize,
    /// When it next needs the bus: for a poll, a greeting or its watchdog.
    pub due: Instant,
    pub watchdog_due: Instant,
    /// Whether it was found to be what its driver expects. `None` until asked, and after losing contact.
    pub identity: Option<Result<(), Error>>,
    /// Its last answer about its identity was wrong.
    pub is_doubted: bool,
    pub is_lost: bool,
    failures: u32,
    /// For each channel with a budget: its last value, and when it was changed in the last day.
    changes: HashMap<&'a str, (f64, VecDeque<Instant>)>,
}

impl<'a> Unit<'a> {
    pub fn new(instrument: &'a Instrument, round: Vec<Poll<'a>>, now: Instant) -> Self {
        let (answers, changes) = (Vec::new(), HashMap::new());
        Self {
            instrument,
            round,
            answers,
            began: now,
            next_poll: 0,
            due: now,
            watchdog_due: now,
            identity: None,
            is_doubted: false,
            is_lost: false,
            failures: 0,
            changes,
        }
    }

    /// Whether it is spoken to even when nobody gives an order.
    pub fn is_attended(&self) -> bool {
        !self.round.is_empty() || self.instrument.driver.watchdog.is_some()
    }

    /// Whether it had been lost.
    pub fn answered(&mut self) -> bool {
        self.failures = 0;
        std::mem::take(&mut self.is_lost)
    }

    /// Whether this failure is the one with which it counts as lost.
    pub fn failed(&mut self, fault: &Error, has_neighbours: bool, now: Instant) -> bool {
        self.failures = self.failures.saturating_add(1);
        // What the round has brought so far ages while it is retried, so it begins again.
        (self.next_poll, self.due) = (0, now);
        if self.failures < MAX_TRIES && fault.is_transient() && !matches!(fault, Error::Port(_)) {
            return false;
        }
        let timeout = self.instrument.driver.line.timeout.0;
        let back_off = BACK_OFF_STEP.saturating_mul(self.failures).min(LONGEST_BACK_OFF.max(timeout * 8));
        // A try costs the bus two time-outs, one of them still to come, and the others get at least as long again.
        let is_in_the_way = has_neighbours && matches!(fault, Error::Silent(_) | Error::Garbled(_));
        self.due += if is_in_the_way { back_off.max(timeout * 3) } else { back_off };
        self.identity = self.identity.take().filter(Result::is_err);
        !std::mem::replace(&mut self.is_lost, true)
    }

    /// Counts a write against its channel's budget, unless it changes nothing.
    pub fn spend(&mut self, channel: &'a Channel, value: f64, now: Instant) -> Result<(), Error> {
        let Some(budget) = channel.spec.writes_per_day else { return Ok(()) };
        let (last, times) = self.changes.entry(&channel.name).or_insert((f64::NAN, VecDeque::new()));
        while times.pop_front_if(|time| *time + DAY <= now).is_some() {}
        if *last != value && value != 0.0 {
            if times.len() >= budget as usize {
                return Err(Error::Refused(format!("its driver allows {budget} changes a day, to spare its EEPROM")));
            }
            times.push_back(now);
        }
        *last = value;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::example;

    #[test]
    fn an_eeprom_budget_counts_changes_for_a_day_and_never_blocks_off() {
        let site =
            example::edited("instruments/eurotherm-3200.toml", "writes_per_day = 200", "writes_per_day = 2").unwrap();
        let (channel, now) = (&site.rig.channels["furnace.setpoint"], Instant::now());
        let mut unit = Unit::new(site.rig.instrument_of("furnace.setpoint"), Vec::new(), now);
        let allowed = [100.0, 100.0, 200.0, 300.0, 0.0].map(|value| unit.spend(channel, value, now).is_ok());
        assert_eq!(allowed, [true, true, true, false, true]);
        assert_eq!(unit.spend(channel, 300.0, now + DAY), Ok(()));
    }
}
