//! How far a run has come, in numbers and in words.

use std::time::Duration;

use super::cursor::Cursor;
use super::{Bench, Condition, Op, OpKind, Program, Run, side_by_side_s};
use crate::site::Site;
use crate::site::units::Time;

impl Run {
    /// It differs once any operation has been completed.
    pub fn position(&self) -> Vec<usize> {
        self.lanes().iter().map(|cursor| cursor.next).collect()
    }

    /// The most process time that any present hold has counted.
    pub fn held_s(&self) -> f64 {
        self.lanes().iter().map(|cursor| cursor.held_s).fold(0.0, f64::max)
    }

    /// An estimate, in process time.
    pub fn remaining_s(&self, program: &Program) -> f64 {
        let branches = self.branches.iter().map(|branch| (&program.ops[branch.ahead(program)], branch.held_s));
        let trunk_s: f64 = program.line(self.trunk.ahead(program)).map(|(_, op)| op.takes_s).sum();
        (side_by_side_s(branches) + trunk_s - self.trunk.held_s).max(0.0)
    }

    /// The index of the call under way, or of the last.
    pub fn step(&self, program: &Program) -> usize {
        self.present(program).or(program.ops.last()).map_or(0, |op| op.step)
    }

    pub fn steps_done(&self, program: &Program) -> usize {
        self.present(program).map_or(program.calls.len(), |op| op.step)
    }

    pub fn percent(&self, program: &Program, site: &Site) -> f64 {
        // Each operation counts as a second more, so that a plan of reads makes progress too.
        let weigh = |op: &Op| if matches!(op.kind, OpKind::Fork { .. }) { 0.0 } else { op.takes_s + 1.0 };
        let partial = |cursor: &Cursor| {
            cursor.op(program).map_or(0.0, |op| match op.kind {
                OpKind::Hold { .. } => cursor.held_s,
                _ => op.takes_s.min(cursor.waited.as_secs_f64() * site.speed()),
            })
        };
        let whole: f64 = program.ops.iter().map(weigh).sum();
        let ahead: f64 = self.ahead(program).flat_map(|range| &program.ops[range]).map(weigh).sum();
        let done = whole - ahead + self.lanes().iter().map(partial).sum::<f64>();
        (1000.0 * done / whole.max(1.0)).floor() / 10.0
    }

    /// What it is waiting for, in words.
    pub fn activity(&self, program: &Program, bench: Bench) -> Option<String> {
        let standing = self.standing(program, bench.site);
        let held_back = |cursor: &Cursor| cursor.held_back.as_ref().map(|(reason, _)| reason.clone());
        if self.restoring.is_some() {
            let miss = standing.lost_band(bench).map(|miss| format!("restoring: {miss}"));
            return held_back(&self.trunk).or(miss).or_else(|| Some("restoring the outputs".into()));
        }
        let seconds = |seconds: f64| Time(Duration::from_secs_f64(seconds.round()));
        let activity = |cursor: &Cursor| match &cursor.op(program)?.kind {
            OpKind::Settle { channel, .. } => standing.out_of_band(channel, bench),
            OpKind::Hold { duration_s } => {
                let stalled = standing.lost_band(bench).map(|miss| format!(", not counting while {miss}"));
                Some(format!(
                    "held for {} of {}{}",
                    seconds(cursor.held_s),
                    seconds(*duration_s),
                    stalled.unwrap_or_default()
                ))
            }
            OpKind::WaitUntil { condition, .. } => {
                Some(format!("waiting until {condition}; now {}", readings(condition, bench)))
            }
            OpKind::Skip { condition, .. } => Some(format!("waiting for a reading to decide {condition}")),
            OpKind::Decide { .. } => Some("deciding on the next round".into()),
            OpKind::Tool(call) => Some(format!("waiting for the tool {}", call.skill)),
            OpKind::Delegate(it) => Some(format!("waiting for the box `{}`", it.callee)),
            _ => held_back(cursor),
        };
        self.lanes().iter().filter_map(activity).reduce(|first, second| format!("{first}; {second}"))
    }
}

fn readings(condition: &Condition, bench: Bench) -> String {
    let shown =
        condition.expr.channels().filter_map(|name| Some(bench.site.rig.channels[name].show(bench.value(name)?)));
    shown.collect::<Vec<_>>().join(", ")
}
