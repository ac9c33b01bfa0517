//! A `seek` step's goal as it is written: what is varied, what is observed, and what the search may spend.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Action, Operand, Step};
use crate::site::Site;
use crate::site::expr::Expr;
use crate::site::units::{Quantity, Time};

const MAX_ROUNDS: usize = 100;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seek {
    pub method: Method,
    /// The name by which a round's steps know its value, which is in the unit of `resolution`.
    pub vary: String,
    pub from: Operand,
    pub to: Operand,
    pub resolution: Quantity,
    /// For an approach: the most that all rounds together may add.
    pub total: Option<Operand>,
    /// For an approach: the strongest effect that an amount could have.
    pub max_gain: Option<Gain>,
    /// A reading's name, or a field of an analysis.
    pub observe: String,
    pub target: Operand,
    pub tolerance: Quantity,
    #[serde(default)]
    pub falls: bool,
    pub absent: Option<Miss>,
    /// A condition on the round's results, which success needs as well.
    pub require: Option<Expr>,
    /// What a person confirms before each round but the first.
    pub fresh_sample: Option<String>,
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Bracket,
    Approach,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gain {
    pub change: Quantity,
    pub per: Quantity,
}

/// How a value misses the one that is sought.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Miss {
    TooLow,
    TooHigh,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub rounds: usize,
    /// Process time that the rounds may take.
    #[serde(serialize_with = "in_seconds")]
    pub time: Time,
    /// That the model may compute. With none it is never asked.
    pub tokens: usize,
}

/// A time's usual text is rounded, and a stored plan must equal its recompiled self.
fn in_seconds<S: serde::Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{} s", time.0.as_secs_f64()))
}

impl Seek {
    /// Checks what needs no parameter's value.
    pub(super) fn check(&self) -> Result<(), String> {
        let gain = self.max_gain.iter().flat_map(|gain| [("max_gain", &gain.change), ("max_gain", &gain.per)]);
        let mut sizes = [("resolution", &self.resolution), ("tolerance", &self.tolerance)].into_iter().chain(gain);
        if let Some((key, size)) = sizes.find(|(_, size)| size.value <= 0.0) {
            return Err(format!("`{key}` can't be {size}; give an amount above zero"));
        }
        if !(1..=MAX_ROUNDS).contains(&self.budget.rounds) {
            return Err(format!("a goal can't have {} rounds; give it from 1 to {MAX_ROUNDS}", self.budget.rounds));
        }
        match (self.method, &self.total, &self.max_gain) {
            (Method::Bracket, None, None) => Ok(()),
            (Method::Bracket, ..) => Err("`total` and `max_gain` belong to an approach; remove them".into()),
            (Method::Approach, ..) if self.fresh_sample.is_some() || self.absent.is_some() => {
                Err("`fresh_sample` and `absent` belong to a bracket; remove them".into())
            }
            (Method::Approach, Some(_), Some(_)) => Ok(()),
            (Method::Approach, ..) => Err("an approach can't be undone; bound it with `total` and `max_gain`".into()),
        }
    }
}

/// What these steps may do, through any calls.
pub fn actions_in<'a>(site: &'a Site, steps: &'a [Step]) -> Vec<&'a Action> {
    let (mut ahead, mut called, mut found) = (Vec::from_iter(steps), BTreeSet::new(), Vec::new());
    while let Some(Step { action, .. }) = ahead.pop() {
        ahead.extend(action.bodies().iter().flatten());
        if let Action::Call { skill, .. } = action
            && called.insert(skill)
        {
            ahead.extend(&site.skills[skill].steps);
        }
        found.push(action);
    }
    found
}
