//! What a run keeps so that it can be interrupted, and how it goes on afterwards.

use std::collections::BTreeSet;

use super::cursor::Cursor;
use super::tally::{Account, Count};
use super::{Bench, Op, Program, Run};
use crate::site::Site;

impl Run {
    /// Holds a write that has a tally back until its counter has been read.
    pub(super) fn count_before(&mut self, lane: usize, (output, value): (&str, f64), program: &Program, bench: Bench) {
        let limits = &bench.site.profile.outputs[output];
        let Some(tally) = limits.tally.as_ref().filter(|_| value != limits.off() && !self.lanes()[lane].is_asking)
        else {
            return;
        };
        let before = self.lanes_mut()[lane].await_reading(&tally.counter, bench);
        let amount = self.standing(program, bench.site).outputs().find(|(name, _)| *name == tally.amount);
        self.counts.remove(output);
        self.counts.extend(before.zip(amount).map(|(before, (_, amount))| (output.into(), Count { before, amount })));
    }

    /// The outputs with a write that can't be repeated, and that an interruption now may have lost or cut short.
    pub fn in_doubt<'p>(&self, program: &'p Program, site: &Site) -> BTreeSet<&'p str> {
        let under_way = self.lanes().iter().filter(|_| self.restoring.is_none());
        let under_way = under_way.filter_map(|cursor| asked_once(cursor, program, site));
        // Unlike a dose, a tare is over at once, and so has no hazard and is never switched off.
        let lasts = |output: &&str| {
            let limits = &site.profile.outputs[*output];
            !site.rig.channels[*output].spec.repeatable
                && (limits.hazard.is_some() || program.writes().any(|write| write == (*output, limits.off())))
        };
        let standing = self.standing(program, site);
        under_way.chain(standing.outputs().map(|(output, _)| output).filter(lasts)).collect()
    }

    /// What an output's counter says of its last write, or `None` until that has been read with the output off.
    pub fn account(&self, output: &str, bench: Bench, off_since: Option<std::time::Instant>) -> Option<Account> {
        match bench.site.profile.outputs[output].tally.as_ref().zip(self.counts.get(output)) {
            Some((tally, count)) => Some(count.account(tally, bench.value_since(&tally.counter, off_since?)?)),
            None => Some(Account::Unknown),
        }
    }

    /// The rig has been made safe under it, so it must set its outputs again, in the order in which they came on.
    /// What can't be repeated is taken as done.
    pub fn interrupt(&mut self, program: &Program, site: &Site) {
        if self.restoring.is_none() {
            let asked = self.lanes_mut().iter_mut().filter(|cursor| asked_once(cursor, program, site).is_some());
            asked.for_each(Cursor::complete);
        }
        self.branches.iter_mut().chain([&mut self.trunk]).for_each(Cursor::begin_again);
        let standing = self.standing(program, site);
        let repeatable = standing.outputs().filter(|(output, _)| site.rig.channels[*output].spec.repeatable);
        self.restoring = Some(repeatable.map(|(output, value)| (output.to_owned(), value)).collect());
    }

    pub fn to_restore(&self) -> impl Iterator<Item = &str> {
        self.restoring.iter().flatten().map(|(channel, _)| channel.as_str())
    }
}

/// The output to which the cursor has an unanswered write that can't be repeated.
fn asked_once<'p>(cursor: &Cursor, program: &'p Program, site: &Site) -> Option<&'p str> {
    let (output, value) = cursor.op(program).and_then(Op::write).filter(|_| cursor.is_asking)?;
    (!site.rig.channels[output].spec.repeatable && value != site.profile.outputs[output].off()).then_some(output)
}
