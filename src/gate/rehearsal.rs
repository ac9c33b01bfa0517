//! Walks through a program on paper, to refuse what the guard would refuse or trip on halfway.
//!
//! It takes each reading to equal the output behind it. Other readings are left to the guard.
//! Where a condition or the pace of parallel branches leaves an output's value open, it assumes the worst.

use std::collections::BTreeMap;
use std::ops::Range;

use super::blame;
use crate::procedure::{Op, OpKind, Program, Prospect};
use crate::rules::envelope;
use crate::site::profile::Condition;
use crate::site::{Site, Test};

pub fn rehearse(site: &Site, program: &Program) -> Result<(), String> {
    let accrued = vec![0.0; site.profile.interlocks.len()];
    PaperRig { site, program, outputs: Prospect::all_off(site), accrued }.walk(0..program.ops.len())
}

#[derive(Clone)]
struct PaperRig<'a> {
    site: &'a Site,
    program: &'a Program,
    outputs: Prospect<'a>,
    /// The most that each interlock's run time or total may be.
    accrued: Vec<f64>,
}

impl PaperRig<'_> {
    fn walk(&mut self, range: Range<usize>) -> Result<(), String> {
        let program = self.program;
        // The rig as skips leave it, by where they land.
        let mut landings = BTreeMap::<usize, Self>::new();
        for (index, op) in program.line(range) {
            if let Some(skipped) = landings.remove(&index) {
                self.merge(&skipped);
            }
            let blame = |fault| blame(program, op, fault);
            match &op.kind {
                OpKind::Set { channel, value } => {
                    self.set(channel, *value).and_then(|()| self.pass(0.0)).map_err(blame)?
                }
                OpKind::Skip { to, .. } => landings.entry(*to).or_insert_with(|| self.clone()).merge(self),
                OpKind::Fork { branches, .. } => self.fork(op, branches)?,
                _ => self.pass(op.takes_s).map_err(blame)?,
            }
        }
        landings.values().for_each(|skipped| self.merge(skipped));
        Ok(())
    }

    /// A branch can't know how far the others have come, so it must be sound at every value that they write.
    fn fork(&mut self, fork: &Op, branches: &[Range<usize>]) -> Result<(), String> {
        let program = self.program;
        let writes = |branch: &Range<usize>| program.ops[branch.clone()].iter().filter_map(Op::write);
        let mut meanwhile = self.clone();
        for (output, value) in branches.iter().flat_map(writes) {
            meanwhile.outputs.allow(output, self.site.rig.channels[output].spec.round(value));
        }
        for branch in branches {
            let mut own = meanwhile.clone();
            writes(branch).for_each(|(output, _)| own.outputs.set(output, self.outputs.of(output)));
            own.walk(branch.clone())?;
            writes(branch).for_each(|(output, _)| self.outputs.set(output, own.outputs.of(output)));
        }
        meanwhile.pass(fork.takes_s).map_err(|fault| blame(program, fork, fault))?;
        self.accrued = meanwhile.accrued;
        self.pass(0.0)
    }

    fn set(&mut self, channel: &str, value: f64) -> Result<(), String> {
        let profile = &self.site.profile;
        self.outputs.set(channel, [envelope::admit(self.site, channel, value)?; 2]);
        for rule in profile.permissives.values() {
            let is_fed = profile.hazard_fed_by(channel, value) == Some(&rule.allows);
            let may_be_live =
                profile.switches_of(&rule.allows).any(|(name, output)| self.outputs.of(name) != [output.off(); 2]);
            let is_moved =
                |need: &Test| profile.output_behind(&need.channel).is_some_and(|(output, _)| output == channel);
            let mut at_stake = rule.needs.iter().filter(|need| is_fed || may_be_live && is_moved(need));
            if let Some(need) = at_stake.find(|need| self.may_come_out(need, false)) {
                return Err(format!("{} needs {need}, from before it starts until after it stops", rule.allows));
            }
        }
        Ok(())
    }

    fn pass(&mut self, seconds: f64) -> Result<(), String> {
        for (index, (name, rule)) in self.site.profile.interlocks.iter().enumerate() {
            let (rate, limit) = match &rule.trips_on {
                Condition::RunTime(limit) => (1.0, limit.0.as_secs_f64()),
                Condition::Total { channel, above } => {
                    (self.reading(channel).map_or(0.0, |[_, high]| high), above.value)
                }
                _ => continue,
            };
            let may_be_armed = rule.armed_while.iter().all(|test| self.may_come_out(test, true));
            self.accrued[index] = if may_be_armed { self.accrued[index] + rate * seconds } else { 0.0 };
            if self.accrued[index] >= limit {
                return Err(format!("it would trip `{name}`: {}", rule.condition()));
            }
        }
        Ok(())
    }

    fn merge(&mut self, other: &Self) {
        self.outputs.merge(&other.outputs);
        self.accrued.iter_mut().zip(&other.accrued).for_each(|(own, other)| *own = own.max(*other));
    }

    /// Its lowest and its highest.
    fn reading(&self, channel: &str) -> Option<[f64; 2]> {
        self.site.profile.output_behind(channel).map(|(output, _)| self.outputs.of(output))
    }

    fn may_come_out(&self, test: &Test, outcome: bool) -> bool {
        self.reading(&test.channel).is_some_and(|[low, high]| {
            [low, test.level.value.clamp(low, high), high].into_iter().any(|value| test.passes(value) == outcome)
        })
    }
}
