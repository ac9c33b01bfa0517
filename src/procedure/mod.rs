//! Plans: calls on skills, compiled to a flat program and stepped by an interpreter that can be stored. No I/O.

mod call;
mod compile;
mod run;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::call::{Call, calls_in};
pub use self::compile::{check_skills, compile};
pub use self::run::{Need, Reading, Run};
use crate::analysis::Analysis;
use crate::site::expr::Expr;

/// A plan with every skill expanded and every value known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub calls: Vec<Call>,
    pub ops: Vec<Op>,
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
    Set { channel: String, value: f64 },
    Settle { channel: String, target: f64, within_s: f64 },
    WaitUntil { condition: Expr, params: IndexMap<String, f64>, within_s: f64 },
    Hold { duration_s: f64 },
    Read { channel: String, name: String, analysis: Option<Analysis> },
    Ask { prompt: String },
}

impl Program {
    pub fn takes_s(&self) -> f64 {
        self.ops.iter().map(|op| op.takes_s).sum()
    }

    pub fn writes(&self) -> impl Iterator<Item = (&str, f64)> {
        self.ops.iter().filter_map(|op| match &op.kind {
            OpKind::Set { channel, value } => Some((channel.as_str(), *value)),
            _ => None,
        })
    }
}
