//! Checks the goals in a plan: over their whole range before it starts, and again once each round has its value.

use std::collections::BTreeSet;

use super::outside::Terms;
use super::{Assessment, rehearsal, wear};
use crate::procedure::{self, Course, Program, Pursuit};
use crate::rules::risk;
use crate::site::Site;

/// The other ways in which a program may go, if it has goals.
pub(super) fn variants(site: &Site, program: &Program) -> Result<Vec<Program>, String> {
    let courses = Course::across_the_range().filter(|_| !program.goals.is_empty());
    courses.map(|course| procedure::compile_along(site, &program.calls, course)).collect()
}

/// The program that follows from the decisions so far, if that keeps within the terms that were approved.
pub fn steer(site: &Site, terms: &Assessment, pursuits: &[Pursuit]) -> Result<Program, String> {
    let program = procedure::compile_along(site, &terms.program.calls, Course::after(pursuits))?;
    rehearsal::rehearse(site, &program).and_then(|()| wear::check(site, &program))?;
    let is_covered = |(channel, value): &(&str, f64)| {
        terms.outputs.contains(*channel)
            && risk::of_write(&site.profile, channel, *value) <= terms.risk
            && site.profile.hazard_fed_by(channel, *value).is_none_or(|hazard| terms.hazards.contains(hazard))
    };
    if let Some((channel, _)) = program.writes().find(|write| !is_covered(write)) {
        return Err(format!("it would write {channel} in a way that the task's terms don't cover"));
    }
    check_outside(site, &program).map(|()| program)
}

/// A tool or a delegation under a condition on the round's value may lie between the values that the plan was checked at.
fn check_outside(site: &Site, steered: &Program) -> Result<(), String> {
    let skills_of = |program: &Program| -> BTreeSet<String> {
        program.ops.iter().filter_map(|op| Terms::of(op, site)).map(|terms| terms.skill.into()).collect()
    };
    let mut unchecked = skills_of(steered);
    if !unchecked.is_empty() {
        let first = procedure::compile(site, &steered.calls)?;
        for checked in variants(site, &first)?.iter().chain([&first]) {
            unchecked = &unchecked - &skills_of(checked);
        }
    }
    unchecked.first().map_or(Ok(()), |skill| Err(format!("it would call {skill}, which the task's terms don't cover")))
}
