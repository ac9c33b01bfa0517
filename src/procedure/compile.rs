//! Expands calls on skills into a flat program, so that the whole of a plan can be checked before it starts.

mod seek;

use indexmap::IndexMap;
use serde::Deserialize;

pub use self::seek::Course;
use super::{Call, Condition, Delegation, Goal, Op, OpKind, Program, Prospect, ToolCall, goal, side_by_side_s};
use crate::analysis::Analysis;
use crate::site::expr::Expr;
use crate::site::skill::{Action, Operand, PREVIOUS, Scope, Step};
use crate::site::units::Unit;
use crate::site::{Error, Site, lookup};

/// Steps of skills, counting each round of a loop, those that are skipped and those that hold others.
const MAX_EXPANSION: usize = 20_000;
const MAX_TIME_S: f64 = 366.0 * 86_400.0;

pub fn compile(site: &Site, calls: &[Call]) -> Result<Program, String> {
    compile_along(site, calls, Course::after(&[]))
}

pub fn compile_along(site: &Site, calls: &[Call], course: Course) -> Result<Program, String> {
    let (present, previous) = (Prospect::all_off(site), Prospect::all_off(site));
    let mut compiler = Compiler {
        site,
        ops: Vec::new(),
        step: 0,
        expanded: 0,
        stuck: IndexMap::new(),
        present,
        previous,
        course,
        goals: Vec::new(),
    };
    for (step, call) in calls.iter().enumerate() {
        compiler.step = step;
        compiler
            .call(&call.skill, &call.args)
            .map_err(|fault| format!("step {}, {}: {fault}", step + 1, call.skill))?;
    }
    seek::check_placement(&compiler.ops)?;
    Ok(Program { calls: calls.into(), ops: compiler.ops, goals: compiler.goals })
}

/// Checks what loading a site can't: the analyses that its skills name, and the results that its goals do.
pub fn check_skills(site: &Site) -> Result<(), Error> {
    for (place, step) in site.skills.values().flat_map(|skill| skill.placed_steps()) {
        if let Action::Read { analyse: Some(written), .. } = &step.action {
            place.key("analyse").check(analysis(written))?;
        }
    }
    for (place, step) in site.skills.values().flat_map(|skill| skill.placed_steps()) {
        if let Action::Seek { seek, bodies: [_, measure] } = &step.action {
            place.key("seek").check(goal::observed_unit(site, seek, measure))?;
        }
    }
    Ok(())
}

pub(super) fn analysis(written: &serde_json::Value) -> Result<Analysis, String> {
    let analysis = Analysis::deserialize(written).map_err(|fault| fault.to_string())?;
    analysis.check().map(|()| analysis)
}

struct Compiler<'a> {
    site: &'a Site,
    ops: Vec<Op>,
    step: usize,
    expanded: usize,
    /// The last value of each sticky parameter, by skill and name.
    stuck: IndexMap<(String, String), f64>,
    /// The outputs' values after the plan last set each, and before.
    present: Prospect<'a>,
    previous: Prospect<'a>,
    course: Course<'a>,
    goals: Vec<Goal>,
}

/// A skip that doesn't know yet where it lands, and the outputs as it leaves them.
struct OpenSkip<'a> {
    index: usize,
    present: Prospect<'a>,
    previous: Prospect<'a>,
}

impl<'a> Compiler<'a> {
    fn call(&mut self, called: &str, args: &IndexMap<String, f64>) -> Result<(), String> {
        let skill = lookup("skill", &self.site.skills, called)?;
        args.keys().try_for_each(|name| lookup("parameter", &skill.params, name).map(drop))?;
        let mut scope = Scope::default();
        for (name, param) in &skill.params {
            let key = (called.to_owned(), name.clone());
            let value = param
                .admit(args.get(name).or(self.stuck.get(&key)).copied())
                .map_err(|fault| format!("`{name}` {fault}"))?;
            self.stuck.extend(param.sticky.then_some((key, value)));
            scope = scope.with(name, value, Some(&param.unit));
        }
        self.steps(&skill.steps, &scope)
    }

    fn steps(&mut self, steps: &[Step], scope: &Scope) -> Result<(), String> {
        for Step { only_if, action } in steps {
            self.expanded += 1;
            if self.expanded > MAX_EXPANSION {
                return Err(format!("the plan expands to over {MAX_EXPANSION} operations; split it"));
            }
            match only_if {
                Some(condition) if condition.channels().next().is_some() => {
                    let skip = self.skip(condition, false, scope);
                    self.action(action, scope)?;
                    self.land(skip);
                }
                Some(condition) if !condition.holds(|name| scope.value(name))? => {}
                _ => self.action(action, scope)?,
            }
        }
        Ok(())
    }

    fn action(&mut self, action: &Action, scope: &Scope) -> Result<(), String> {
        let site = self.site;
        match action {
            Action::Set { channel, to } => {
                let value = to.value(site.rig.channels[channel].unit.as_ref(), scope)?;
                self.previous.set(channel, self.present.of(channel));
                self.present.set(channel, [value; 2]);
                self.push(0.0, OpKind::Set { channel: channel.clone(), value });
            }
            Action::Settle { channel, within, takes } => {
                let [low, high] = self.previous.of(channel).map(|value| scope.clone().with(PREVIOUS, value, None));
                let longest = |limit: &Operand| Ok::<_, String>(time(limit, &low)?.max(time(limit, &high)?));
                let (takes_s, within_s) = (takes.as_ref().map_or(Ok(0.0), longest)?, longest(within)?);
                self.push(takes_s, OpKind::Settle { channel: channel.clone(), within_s });
            }
            Action::WaitUntil { condition, within, takes } => {
                let takes_s = takes.as_ref().map_or(Ok(0.0), |takes| time(takes, scope))?;
                self.push(
                    takes_s,
                    OpKind::WaitUntil { condition: bind(condition, scope), within_s: time(within, scope)? },
                );
            }
            Action::Hold { duration } => {
                let duration_s = time(duration, scope)?;
                self.push(duration_s, OpKind::Hold { duration_s });
            }
            Action::Read { channel, name, analyse } => {
                let analysis = analyse.as_ref().map(analysis).transpose()?;
                self.push(0.0, OpKind::Read { channel: channel.clone(), name: name.clone(), analysis });
            }
            Action::Ask { prompt } => self.push(0.0, OpKind::Ask { prompt: prompt.clone() }),
            Action::Tool { server, skill } => {
                let call = ToolCall::new(site, server, skill, scope, &self.ops)?;
                self.push(call.terms(site).timeout.0.as_secs_f64(), OpKind::Tool(call.into()));
            }
            Action::Delegate { callee, skill } => {
                let (delegation, takes_s) = Delegation::new(site, (callee, skill), scope, &self.ops)?;
                self.push(takes_s, OpKind::Delegate(delegation.into()));
            }
            Action::Call { skill, with } => {
                let unit = |name: &str| Some(&site.skills[skill].params[name].unit);
                let args = with.iter().map(|(name, operand)| Ok((name.clone(), operand.value(unit(name), scope)?)));
                self.call(skill, &args.collect::<Result<_, String>>()?)?;
            }
            Action::Block { steps } => self.steps(steps, scope)?,
            Action::Repeat { count, until: None, steps } => {
                (0..count.rounds(scope)?).try_for_each(|_| self.steps(steps, scope))?;
            }
            Action::Repeat { count, until: Some(goal), steps } => {
                self.until(goal, count.rounds(scope)?, steps, scope)?
            }
            Action::For { sweep, steps } => {
                let unit = sweep.unit(scope)?;
                for level in sweep.levels(scope)? {
                    self.steps(steps, &scope.clone().with(&sweep.name, level, Some(unit)))?;
                }
            }
            Action::Parallel { branches } => self.fork(branches, scope)?,
            Action::Seek { seek, bodies } => self.seek(seek, bodies, scope)?,
        }
        Ok(())
    }

    /// The goal is checked before each round, and once more after the last.
    fn until(&mut self, goal: &Expr, rounds: usize, steps: &[Step], scope: &Scope) -> Result<(), String> {
        let mut exits = vec![self.skip(goal, true, scope)];
        for _ in 0..rounds {
            self.steps(steps, scope)?;
            exits.push(self.skip(goal, true, scope));
        }
        self.push(
            0.0,
            OpKind::Fail { message: format!("`{goal}` still doesn't hold after the {rounds} rounds allowed") },
        );
        exits.into_iter().for_each(|exit| self.land(exit));
        Ok(())
    }

    fn fork(&mut self, bodies: &[Vec<Step>], scope: &Scope) -> Result<(), String> {
        let fork = self.ops.len();
        self.push(0.0, OpKind::Fork { branches: Vec::new(), join: fork });
        let mut branches = Vec::new();
        for steps in bodies {
            let start = self.ops.len();
            self.steps(steps, scope)?;
            branches.push(start..self.ops.len());
        }
        let lines = branches.iter().map(|branch| &self.ops[branch.clone()]);
        check_branches(lines.clone())?;
        let takes_s = side_by_side_s(lines.map(|ops| (ops, 0.0)));
        self.ops[fork] = Op { step: self.step, takes_s, kind: OpKind::Fork { branches, join: self.ops.len() } };
        Ok(())
    }

    fn skip(&mut self, condition: &Expr, when: bool, scope: &Scope) -> OpenSkip<'a> {
        let index = self.ops.len();
        self.push(0.0, OpKind::Skip { condition: bind(condition, scope), when, to: index });
        OpenSkip { index, present: self.present.clone(), previous: self.previous.clone() }
    }

    /// Makes the skip land on whatever comes next.
    fn land(&mut self, skip: OpenSkip<'a>) {
        let here = self.ops.len();
        if let OpKind::Skip { to, .. } = &mut self.ops[skip.index].kind {
            *to = here;
        }
        self.present.merge(&skip.present);
        self.previous.merge(&skip.previous);
    }

    fn push(&mut self, takes_s: f64, kind: OpKind) {
        self.ops.push(Op { step: self.step, takes_s, kind });
    }
}

fn bind(condition: &Expr, scope: &Scope) -> Condition {
    Condition { expr: condition.clone(), params: scope.values.clone() }
}

fn time(operand: &Operand, scope: &Scope) -> Result<f64, String> {
    match operand.value(Some(&Unit::second()), scope)? {
        seconds if (0.0..=MAX_TIME_S).contains(&seconds) => Ok(seconds),
        seconds => Err(format!("a time of {seconds} s is out of range; give one from zero to a year")),
    }
}

/// Refuses branches that would get in each other's way.
fn check_branches<'o>(branches: impl Iterator<Item = &'o [Op]>) -> Result<(), String> {
    let mut writers = IndexMap::new();
    for (branch, ops) in branches.enumerate() {
        for op in ops {
            match &op.kind {
                OpKind::Set { channel, .. } if *writers.entry(channel).or_insert(branch) != branch => {
                    return Err(format!("two parallel branches write {channel}; leave it to one of them"));
                }
                OpKind::Fork { .. } => {
                    return Err("a parallel branch can't hold another `parallel`; list all the branches in one".into());
                }
                OpKind::Ask { .. } => {
                    return Err("`ask` would pause every branch; put it before or after the `parallel`".into());
                }
                _ => {}
            }
        }
    }
    Ok(())
}
