//! A step that another box carries out. The run learns only that it is over, so its results can decide nothing.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Op, OpKind, Program, Run};
use crate::hcp::{PeerId, Risk};
use crate::site::Site;
use crate::site::skill::Scope;

/// What each reports is kept with the task, and goes into its result.
const MAX_DELEGATIONS: usize = 100;

/// It holds all that staff declared, so a change to that makes another plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    pub skill: String,
    pub callee: PeerId,
    pub capability: String,
    pub version: Option<String>,
    pub intent: String,
    pub inputs: Json,
    pub risk: Risk,
    pub within_s: f64,
    /// Those of the child's that come back.
    pub outputs: Vec<String>,
}

impl Delegation {
    /// The one that follows the operations `earlier`, with the skill's parameters in `scope`, and its estimate.
    pub(super) fn new(
        site: &Site,
        (callee, skill): (&PeerId, &str),
        scope: &Scope,
        earlier: &[Op],
    ) -> Result<(Self, f64), String> {
        if earlier.iter().filter_map(Op::delegation).count() >= MAX_DELEGATIONS {
            return Err(format!("the plan may delegate over {MAX_DELEGATIONS} times; split it"));
        }
        let commission = &site.config.delegates[callee].skills[skill];
        let (intent, inputs) = commission.fill(&|name| scope.values[name])?;
        let delegation = Self {
            skill: skill.into(),
            callee: callee.clone(),
            capability: commission.capability.clone(),
            version: commission.version.clone(),
            intent,
            inputs,
            risk: commission.risk,
            within_s: commission.within.0.as_secs_f64(),
            outputs: commission.outputs.clone(),
        };
        Ok((delegation, commission.takes.unwrap_or(commission.within).0.as_secs_f64()))
    }
}

impl Op {
    pub fn delegation(&self) -> Option<&Delegation> {
        match &self.kind {
            OpKind::Delegate(delegation) => Some(delegation),
            _ => None,
        }
    }
}

impl Program {
    /// Every one that it may make, with its operation.
    pub fn delegations(&self) -> impl Iterator<Item = (&Op, &Delegation)> {
        self.ops.iter().filter_map(|op| Some((op, op.delegation()?)))
    }
}

impl Run {
    /// Goes on from each delegation that it has asked for and that `is_done`, by its index in the program.
    pub fn pass_delegations(&mut self, is_done: impl Fn(usize) -> bool) {
        // While it restores its outputs, what it has asked for is a write.
        if self.restoring.is_none() {
            let done = self.lanes_mut().iter_mut().filter(|cursor| cursor.is_asking && is_done(cursor.next));
            done.for_each(|cursor| cursor.complete());
        }
    }
}
