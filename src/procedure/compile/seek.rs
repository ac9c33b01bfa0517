//! Expands a goal into its rounds: those that have been decided on, and then stand-ins up to its budget.

use super::Compiler;
use crate::analysis::search::{Method, Move};
use crate::procedure::goal::Goal;
use crate::procedure::{Op, OpKind, Pursuit};
use crate::site::skill::{Scope, Seek, Step};
use crate::site::units::tidy;

/// How a program's goals go.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    /// Of the goals that have been reached or begun.
    pursuits: &'a [Pursuit],
    /// Where the value of each further round lies between its bounds, from 0 to 1. They take these in turn.
    stand_ins: [f64; 2],
}

impl<'a> Course<'a> {
    pub fn after(pursuits: &'a [Pursuit]) -> Self {
        Self { pursuits, stand_ins: [1.0; 2] }
    }

    /// The courses by which a plan's goals are checked: through the whole range, and from one end to the other.
    pub fn across_the_range() -> impl Iterator<Item = Self> {
        const PARTS: u8 = 8;
        let steady = (0..PARTS).map(|part| [f64::from(part) / f64::from(PARTS); 2]);
        steady.chain([[0.0, 1.0], [1.0, 0.0]]).map(|stand_ins| Self { pursuits: &[], stand_ins })
    }
}

impl Compiler<'_> {
    pub(super) fn seek(&mut self, seek: &Seek, [steps, measure]: &[Vec<Step>; 2], scope: &Scope) -> Result<(), String> {
        let (goal, index) = (Goal::of(self.site, seek, measure, scope, self.step)?, self.goals.len());
        let (search, unit, course) = (&goal.search, &goal.unit, self.course);
        let mut decided = course.pursuits.get(index).into_iter().flat_map(Pursuit::course);
        let is_automatic = self.site.config.simulation.as_ref().is_some_and(|simulation| simulation.confirms_loading);
        let fresh_sample = seek.fresh_sample.as_ref().filter(|_| !is_automatic);
        if seek.fresh_sample.is_some() {
            self.check_nothing_was_live()?;
        }
        self.goals.push(goal.clone());
        if search.method != Method::Bracket {
            self.steps(measure, scope)?;
        }
        self.push(0.0, OpKind::Decide { goal: index });
        let mut used = 0.0;
        for round in 0..goal.budget.rounds {
            let (least, most) = (search.bounds[0], search.ceiling(used));
            let value = match decided.next() {
                Some(Move::Accept | Move::GiveUp { .. }) => break,
                Some(Move::MeasureAgain) => None,
                Some(Move::Try { value, .. }) if (least..=most).contains(&value) => Some(value),
                Some(Move::Try { value, .. }) => {
                    return Err(format!("{value} {unit} is outside the {least} to {most} {unit} that the goal allows"));
                }
                None => Some(tidy(least + course.stand_ins[round % 2] * (most - least).max(0.0))),
            };
            if let Some(value) = value {
                if seek.fresh_sample.is_some() {
                    self.check_nothing_is_live()?;
                }
                if let Some(prompt) = fresh_sample.filter(|_| round > 0) {
                    self.push(0.0, OpKind::Ask { prompt: prompt.clone() });
                }
                self.steps(steps, &scope.clone().with(&goal.vary, value, Some(unit)))?;
                used += value;
            }
            self.steps(measure, scope)?;
            self.push(0.0, OpKind::Decide { goal: index });
        }
        if self.goals.len() > index + 1 {
            return Err("a goal can't hold another; put them one after the other".into());
        }
        Ok(())
    }

    /// The first sample would have been used, and the rig might be hot or unpurged when a person opens it for the next.
    fn check_nothing_was_live(&self) -> Result<(), String> {
        let mut writes = self.ops.iter().filter_map(Op::write);
        writes.find_map(|(output, value)| self.site.profile.hazard_fed_by(output, value)).map_or(Ok(()), |hazard| {
            Err(format!("its samples must be fresh, so it can't follow {hazard}; send it as a task of its own"))
        })
    }

    fn check_nothing_is_live(&self) -> Result<(), String> {
        let profile = &self.site.profile;
        let may_be_on = |hazard: &&String| {
            profile.switches_of(hazard).any(|(name, output)| self.present.of(name) != [output.off(); 2])
        };
        profile.hazards.keys().find(may_be_on).map_or(Ok(()), |hazard| {
            Err(format!("a person would change the sample with {hazard} still on; end each round by switching it off"))
        })
    }
}

/// A decision changes the operations after it, so no skip or branch may reach across one.
pub fn check_placement(ops: &[Op]) -> Result<(), String> {
    let mut sure_from = 0;
    for (index, op) in ops.iter().enumerate() {
        match op.kind {
            OpKind::Skip { to: end, .. } | OpKind::Fork { join: end, .. } => sure_from = sure_from.max(end),
            OpKind::Decide { .. } if index < sure_from => {
                let fault = "a goal can't be within `parallel` or a condition on readings; move it out";
                return Err(format!("step {}: {fault}", op.step + 1));
            }
            _ => {}
        }
    }
    Ok(())
}
