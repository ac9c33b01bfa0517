//! Goals: steps that go round until a reading meets a target, with each round's value decided from those before.
//!
//! A program holds all the rounds that a goal may take, with stand-ins for the values that are still open. After each
//! decision it is compiled again, which changes only what lies ahead. `pursuit` keeps the decisions, and `words` tells them.

mod pursuit;
#[cfg(test)]
mod tests;
mod words;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::pursuit::{Advice, Chooser, Pursuit};
pub use self::words::Dilemma;
use super::compile::analysis;
use crate::analysis::search::{Method, Search};
use crate::site::expr::Expr;
use crate::site::skill::{Action, Budget, Scope, Seek, Step, actions_in};
use crate::site::units::Unit;
use crate::site::{Site, lookup};

/// A `seek` step with every bound known. This is what an approval covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    /// The index of the call that it is part of.
    pub step: usize,
    pub vary: String,
    pub unit: Unit,
    pub observe: String,
    pub observed_unit: Unit,
    pub require: Option<Expr>,
    pub search: Search,
    pub budget: Budget,
}

impl Goal {
    pub(super) fn of(site: &Site, seek: &Seek, measure: &[Step], scope: &Scope, step: usize) -> Result<Self, String> {
        let (unit, observed_unit) = (seek.resolution.unit.clone(), observed_unit(site, seek, measure)?);
        let (from, to) = (seek.from.value(Some(&unit), scope)?, seek.to.value(Some(&unit), scope)?);
        let method = match seek.max_gain.as_ref().zip(seek.total.as_ref()) {
            None => Method::Bracket,
            Some((gain, total)) => Method::Approach {
                max_gain: gain.change.difference_in(&observed_unit)? / gain.per.difference_in(&unit)?,
                max_total: total.value(Some(&unit), scope)?,
            },
        };
        let search = Search {
            method,
            bounds: [from.min(to), from.max(to)],
            resolution: seek.resolution.value,
            target: seek.target.value(Some(&observed_unit), scope)?,
            tolerance: seek.tolerance.difference_in(&observed_unit)?,
            falls: seek.falls,
            absent: seek.absent,
        };
        search.check()?;
        let (vary, observe, require) = (seek.vary.clone(), seek.observe.clone(), seek.require.clone());
        Ok(Self { step, vary, unit, observe, observed_unit, require, search, budget: seek.budget })
    }

    /// The results that a round is judged by.
    pub fn judged_by(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.observe.as_str()).chain(self.require.iter().flat_map(Expr::names))
    }
}

/// The unit of what is observed, once the measuring steps are known to give all that the goal names.
pub(super) fn observed_unit(site: &Site, seek: &Seek, measure: &[Step]) -> Result<Unit, String> {
    let mut results = IndexMap::new();
    for action in actions_in(site, measure) {
        match action {
            Action::Read { channel, name, analyse: None } => {
                results.insert(name.clone(), site.rig.channels[channel].unit.as_ref());
            }
            Action::Read { analyse: Some(written), .. } => {
                results.extend(analysis(written)?.fields().map(|field| (field.to_owned(), None)));
            }
            _ => {}
        }
    }
    let result = |name| lookup("result", &results, name).map_err(|fault| format!("in `measure`, {fault}"));
    if let Some(require) = &seek.require {
        require.names().try_for_each(|name| result(name).map(drop))?;
        require.holds(|_| Some(1.0))?;
    }
    let unit = result(&seek.observe)?.unwrap_or(&seek.tolerance.unit);
    seek.tolerance.difference_in(unit).map(|_| unit.clone())
}
