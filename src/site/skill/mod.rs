//! Skills: what a plan is made of, written as data.

mod check;
mod operand;
mod rounds;
mod seek;
mod step;
#[cfg(test)]
pub mod trial;

use indexmap::IndexMap;
use serde::Deserialize;

pub use self::operand::{Operand, Scope, json_number};
pub use self::seek::{Budget, Miss, Seek, actions_in};
pub use self::step::{Action, Step};
use super::Place;
use super::expr::Expr;
use super::units::{Quantity, Unit};

/// In a `settle` step, the output's value before the plan last set it.
pub const PREVIOUS: &str = "previous";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Skill {
    /// One line, for people and for the model.
    pub description: String,
    #[serde(default)]
    pub params: IndexMap<String, Param>,
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Param {
    pub unit: Unit,
    pub default: Option<Quantity>,
    /// Once a plan has given it, that value takes the default's place for the rest of the plan.
    #[serde(default)]
    pub sticky: bool,
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
}

impl Param {
    /// The value to use, in the parameter's unit: the one given if it is within bounds, else the default.
    pub fn admit(&self, given: Option<f64>) -> Result<f64, String> {
        let convert =
            |quantity: &Option<Quantity>| quantity.as_ref().map(|quantity| quantity.to(&self.unit)).transpose();
        let value = given.or(convert(&self.default)?).ok_or_else(|| format!("is missing; give it in {}", self.unit))?;
        match (convert(&self.min)?, convert(&self.max)?) {
            (Some(min), _) if value < min => Err(format!("must be at least {min} {}", self.unit)),
            (_, Some(max)) if value > max => Err(format!("must be at most {max} {}", self.unit)),
            _ => Ok(value),
        }
    }
}

impl Skill {
    /// For a step that can't be written in a skill file, but is declared at `place`.
    pub(super) fn of_one_step(
        description: &str,
        params: &IndexMap<String, Param>,
        action: Action,
        place: &Place,
    ) -> Self {
        let steps = vec![Step { only_if: None, action }];
        Self { description: description.into(), params: params.clone(), steps, place: place.clone() }
    }

    /// Its steps and those within them, but not those of the skills that it calls.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let mut ahead: Vec<_> = self.steps.iter().rev().collect();
        std::iter::from_fn(move || {
            let step = ahead.pop()?;
            ahead.extend(step.action.bodies().iter().flatten().rev());
            Some(step)
        })
    }

    /// The same steps, each with where it is written.
    pub fn placed_steps(&self) -> Vec<(Place, &Step)> {
        fn gather<'a>(steps: &'a [Step], list: &Place, found: &mut Vec<(Place, &'a Step)>) {
            for (index, step) in steps.iter().enumerate() {
                let place = list.key(index);
                found.push((place.clone(), step));
                step.action.placed_bodies(&place).for_each(|(list, steps)| gather(steps, &list, found));
            }
        }
        let mut found = Vec::new();
        gather(&self.steps, &self.place.key("steps"), &mut found);
        found
    }

    pub(super) fn watched_channels(&self) -> impl Iterator<Item = &str> {
        self.all_steps().flat_map(Step::conditions).flat_map(Expr::channels)
    }
}
