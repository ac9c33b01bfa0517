//! Plans: calls on skills, compiled to a flat program and stepped by an interpreter that can be stored. No I/O.
//!
//! A program only ever moves forwards, since loops are unrolled, so no operation in it runs twice.

mod bench;
mod call;
mod compile;
mod cursor;
mod delegation;
mod finding;
mod goal;
mod interruption;
mod prospect;
mod run;
mod stall;
mod standing;
mod status;
mod tally;
#[cfg(test)]
mod tests;
mod tool;

use std::fmt;
use std::ops::Range;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::bench::{Bench, Reading, Sample};
pub use self::call::{Call, MAX_STEPS, calls_in};
pub use self::compile::{Course, check_skills, compile, compile_along};
pub use self::delegation::Delegation;
pub use self::finding::Measurement;
pub use self::goal::{Advice, Chooser, Dilemma, Goal, Pursuit};
pub use self::prospect::Prospect;
pub use self::run::{Need, Run};
pub use self::tally::Account;
pub use self::tool::ToolCall;
use crate::analysis::Analysis;
pub use crate::analysis::search::Move;
use crate::site::expr::Expr;

/// A plan with every skill expanded and every value known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub calls: Vec<Call>,
    pub ops: Vec<Op>,
    /// In the order in which they come.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub goals: Vec<Goal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Op {
    /// The index of the call that it is part of.
    pub step: usize,
    /// An estimate. Like every time in a program, it is in seconds of process time.
    pub takes_s: f64,
    pub kind: OpKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OpKind {
    Set {
        channel: String,
        value: f64,
    },
    /// Waits for the value that the run last set.
    Settle {
        channel: String,
        within_s: f64,
    },
    WaitUntil {
        #[serde(flatten)]
        condition: Condition,
        within_s: f64,
    },
    Hold {
        duration_s: f64,
    },
    Read {
        channel: String,
        name: String,
        analysis: Option<Analysis>,
    },
    Ask {
        prompt: String,
    },
    Tool(Box<ToolCall>),
    Delegate(Box<Delegation>),
    /// Goes on at the operation `to` if the condition comes out as `when`.
    Skip {
        condition: Condition,
        when: bool,
        to: usize,
    },
    Fail {
        message: String,
    },
    /// The branches lie end to end, from the next operation up to `join`. Its estimate covers them all.
    Fork {
        branches: Vec<Range<usize>>,
        join: usize,
    },
    /// Waits until it is settled what the goal with this index does next.
    Decide {
        goal: usize,
    },
}

/// A condition on readings, with the values of the other names in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    #[serde(rename = "condition")]
    expr: Expr,
    params: IndexMap<String, f64>,
}

impl Condition {
    fn holds(&self, reading: impl Fn(&str) -> Option<f64>) -> Result<bool, String> {
        self.expr.holds(|name| self.params.get(name).copied().or_else(|| reading(name)))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expr.fmt(f)
    }
}

impl Program {
    /// An estimate, as if nothing were skipped.
    pub fn takes_s(&self) -> f64 {
        self.line(0..self.ops.len()).map(|(_, op)| op.takes_s).sum()
    }

    /// The operations in `range` that follow one another, with their indices. A fork stands for its branches.
    pub fn line(&self, mut range: Range<usize>) -> impl Iterator<Item = (usize, &Op)> {
        std::iter::from_fn(move || {
            let index = range.next()?;
            if let OpKind::Fork { join, .. } = self.ops[index].kind {
                range.start = join;
            }
            Some((index, &self.ops[index]))
        })
    }

    /// Every write that it may make.
    pub fn writes(&self) -> impl Iterator<Item = (&str, f64)> {
        self.ops.iter().filter_map(Op::write)
    }
}

impl Op {
    pub fn write(&self) -> Option<(&str, f64)> {
        match &self.kind {
            OpKind::Set { channel, value } => Some((channel, *value)),
            _ => None,
        }
    }
}

/// An estimate for branches that run side by side, each with the time that it has already held.
///
/// A branch that waits on a reading may be waiting for another branch, so its time counts on top of theirs.
fn side_by_side_s<'a>(branches: impl Iterator<Item = (&'a [Op], f64)>) -> f64 {
    let (mut longest_s, mut waiting_s) = (0.0_f64, 0.0);
    for (ops, held_s) in branches {
        let takes_s = ops.iter().map(|op| op.takes_s).sum::<f64>() - held_s;
        if ops.iter().any(|op| matches!(op.kind, OpKind::WaitUntil { .. })) {
            waiting_s += takes_s;
        } else {
            longest_s = longest_s.max(takes_s);
        }
    }
    longest_s + waiting_s
}
