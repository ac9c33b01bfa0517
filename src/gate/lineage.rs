//! Holds a delegated task to what its parent counted on, and keeps a chain of boxes short and free of loops.
//!
//! A box that is in the chain holds its rig until the chain returns, so a task that came back to it would wait for ever.

use crate::hcp::{PeerId, ReasonCode, Rejection, Risk, Task};
use crate::procedure::Program;
use crate::site::Site;

/// How many times over a piece of work may be delegated.
const MAX_DEPTH: usize = 3;

/// Whether the task may have come here.
pub fn screen(site: &Site, task: &Task) -> Result<(), Rejection> {
    task.lineage().map_or(Ok(()), |lineage| check_chain(&lineage.via, &site.config.callee).map_err(forbid))
}

/// Whether it may go on to each box that the program names.
pub fn admit(site: &Site, task: &Task, program: &Program) -> Result<(), Rejection> {
    let via = via_here(site, task);
    program.delegations().try_for_each(|(op, delegation)| {
        check_chain(&via, &delegation.callee).map_err(|fault| forbid(super::blame(program, op, fault)))
    })
}

pub fn check_risk(task: &Task, risk: Risk) -> Result<(), Rejection> {
    let Some(limit) = task.lineage().map(|lineage| lineage.max_risk).filter(|limit| risk > *limit) else {
        return Ok(());
    };
    let cause = format!("the task is {risk}, and the box that delegated it counted on {limit}");
    Err(Rejection::new(ReasonCode::RiskTooHigh, cause)
        .at(risk)
        .suggesting("ask that box's staff to raise the `risk` of its skill"))
}

/// The boxes that a child of this task comes through.
pub fn via_here(site: &Site, task: &Task) -> Vec<PeerId> {
    task.lineage().into_iter().flat_map(|lineage| lineage.via).chain([site.config.callee.clone()]).collect()
}

fn check_chain(via: &[PeerId], next: &PeerId) -> Result<(), String> {
    let shown = via.iter().take(MAX_DEPTH + 1).chain([next]).map(PeerId::as_str).collect::<Vec<_>>().join(" → ");
    if via.contains(next) {
        Err(format!("the delegation goes in a loop: {shown}"))
    } else if via.len() > MAX_DEPTH {
        Err(format!("the delegation goes over {MAX_DEPTH} deep: {shown}"))
    } else {
        Ok(())
    }
}

fn forbid(cause: String) -> Rejection {
    Rejection::new(ReasonCode::Forbidden, cause).suggesting("have one box ask each of the others in turn")
}
