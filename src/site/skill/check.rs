//! Checks a skill when its site is loaded: names first, and then types, by evaluating on trial values.

use std::collections::BTreeSet;

use super::rounds::Sweep;
use super::{Action, Operand, PREVIOUS, Scope, Seek, Skill, Step};
use crate::site::driver::Kind;
use crate::site::expr::Expr;
use crate::site::units::Unit;
use crate::site::{Error, Place, Site, lookup};

const MAX_CALL_DEPTH: usize = 8;
const MAX_NESTING: usize = 8;

impl Skill {
    pub(in crate::site) fn check(&self, name: &str, site: &Site) -> Result<(), Error> {
        self.place.identifier(name)?;
        let mut scope = Scope::default();
        for (name, param) in &self.params {
            let place = self.place.key("params").key(name);
            scope = declare(scope, name, &param.unit, &place)?;
            [&param.min, &param.max]
                .into_iter()
                .flatten()
                .try_for_each(|bound| place.check(bound.to(&param.unit).map(drop)))?;
            if param.default.is_some() {
                place.key("default").check(param.admit(None).map_err(|fault| format!("the default {fault}")))?;
            }
        }
        Checker { site, scope, depth: 0 }.steps(&self.steps, &self.place.key("steps"))?;
        let mut called = vec![self];
        for _ in 0..MAX_CALL_DEPTH {
            let names: BTreeSet<_> = called.into_iter().flat_map(Self::calls).collect();
            called = names.into_iter().filter_map(|name| site.skills.get(name)).collect();
        }
        self.place.require(
            called.is_empty(),
            format_args!("calls from here go in a circle or over {MAX_CALL_DEPTH} deep; flatten them"),
        )
    }

    fn calls(&self) -> impl Iterator<Item = &str> {
        self.all_steps().filter_map(|step| match &step.action {
            Action::Call { skill, .. } => Some(skill.as_str()),
            _ => None,
        })
    }
}

/// Distinct and irrational, so that no sound expression divides by zero.
fn trial_value(index: usize) -> f64 {
    ((index + 2) as f64).ln()
}

fn declare(scope: Scope, name: &str, unit: &Unit, place: &Place) -> Result<Scope, Error> {
    place.identifier(name)?;
    place.require(name != PREVIOUS, format_args!("`{PREVIOUS}` is a reserved name; choose another"))?;
    place
        .require(scope.value(name).is_none(), format_args!("`{name}` already has a value here; choose another name"))?;
    let value = trial_value(scope.values.len());
    Ok(scope.with(name, value, Some(unit)))
}

struct Checker<'a> {
    site: &'a Site,
    scope: Scope,
    /// How many blocks, loops and branches are around the steps.
    depth: usize,
}

impl Checker<'_> {
    fn steps(&self, steps: &[Step], list: &Place) -> Result<(), Error> {
        list.require(!steps.is_empty(), "this list of steps is empty; give it at least one")?;
        list.require(
            self.depth <= MAX_NESTING,
            format_args!("steps are nested over {MAX_NESTING} deep here; move some to a skill of their own"),
        )?;
        for (index, step) in steps.iter().enumerate() {
            let place = list.key(index);
            place.check(step.conditions().try_for_each(|condition| self.condition(condition)))?;
            place.check(self.action(&step.action))?;
            if let Action::Read { name, .. } = &step.action {
                place.identifier(name)?;
            }
            let mut inner = Checker { site: self.site, scope: self.scope.clone(), depth: self.depth + 1 };
            if let Action::For { sweep, .. } = &step.action {
                inner.scope = declare(inner.scope, &sweep.name, place.check(sweep.unit(&self.scope))?, &place)?;
            }
            if let Action::Seek { seek, bodies: [steps, measure] } = &step.action {
                inner.steps(measure, &place.key("measure"))?;
                inner.scope = declare(inner.scope, &seek.vary, &seek.resolution.unit, &place)?;
                inner.steps(steps, &place.key("steps"))?;
                continue;
            }
            step.action.placed_bodies(&place).try_for_each(|(list, steps)| inner.steps(steps, &list))?;
        }
        Ok(())
    }

    fn condition(&self, condition: &Expr) -> Result<(), String> {
        let mut scope = self.scope.clone();
        for name in condition.channels() {
            if !lookup("channel", &self.site.rig.channels, name)?.spec.can_be_polled() {
                return Err(format!("{name} can't be polled; name another channel"));
            }
            let value = trial_value(scope.values.len());
            scope = scope.with(name, value, None);
        }
        knows(&scope, condition)?;
        condition.holds(|name| scope.value(name)).map(drop)
    }

    fn action(&self, action: &Action) -> Result<(), String> {
        let (site, scope) = (self.site, &self.scope);
        let time = |time: &Operand, scope: &Scope| fits(scope, time, Some(&Unit::second()));
        match action {
            Action::Set { channel, to } => {
                lookup("output", &site.profile.outputs, channel)?;
                fits(scope, to, site.rig.channels[channel].unit.as_ref())
            }
            Action::Settle { channel, within, takes } => {
                if lookup("output", &site.profile.outputs, channel)?.measured_by.is_none() {
                    return Err(format!(
                        "{channel} can't settle; give it `measured_by` and `band` in the safety profile"
                    ));
                }
                let scope = scope.clone().with(PREVIOUS, trial_value(scope.values.len()), None);
                std::iter::once(within).chain(takes).try_for_each(|limit| time(limit, &scope))
            }
            Action::WaitUntil { within, takes, .. } => {
                std::iter::once(within).chain(takes).try_for_each(|limit| time(limit, scope))
            }
            Action::Hold { duration } => time(duration, scope),
            Action::Read { channel, analyse, .. } => match &lookup("channel", &site.rig.channels, channel)?.spec {
                spec if spec.read.is_none() => Err(format!("{channel} can't be read; name another channel")),
                spec if analyse.is_some() && spec.kind != Kind::Series => Err("only a series can be analysed".into()),
                _ => Ok(()),
            },
            Action::Call { skill, with } => {
                let params = &lookup("skill", &site.skills, skill)?.params;
                if let Some((name, _)) =
                    params.iter().find(|(name, param)| param.default.is_none() && !with.contains_key(*name))
                {
                    return Err(format!("{skill} needs `{name}`; add it to `with`"));
                }
                with.iter()
                    .try_for_each(|(name, value)| fits(scope, value, Some(&lookup("parameter", params, name)?.unit)))
            }
            Action::Repeat { count, .. } if count.0.names().next().is_none() => count.rounds(scope).map(drop),
            Action::Repeat { count, .. } => {
                knows(scope, &count.0).and_then(|()| count.0.number(|name| scope.value(name))).map(drop)
            }
            Action::For { sweep, .. } => self.sweep(sweep),
            Action::Seek { seek, .. } => self.seek(seek),
            Action::Parallel { branches } if branches.len() < 2 => {
                Err("`parallel` needs at least two lists of steps, as in [[…], […]]".into())
            }
            Action::Ask { .. }
            | Action::Tool { .. }
            | Action::Delegate { .. }
            | Action::Block { .. }
            | Action::Parallel { .. } => Ok(()),
        }
    }

    fn seek(&self, seek: &Seek) -> Result<(), String> {
        let (varied, observed) = (&seek.resolution.unit, &seek.tolerance.unit);
        let mut amounts = [&seek.from, &seek.to].into_iter().chain(&seek.total);
        amounts.try_for_each(|amount| fits(&self.scope, amount, Some(varied)))?;
        if let Some(gain) = &seek.max_gain {
            gain.change.difference_in(observed).and(gain.per.difference_in(varied))?;
        }
        fits(&self.scope, &seek.target, Some(observed)).and_then(|()| seek.check())
    }

    fn sweep(&self, sweep: &Sweep) -> Result<(), String> {
        if let Operand::Expr(from) = &sweep.from {
            knows(&self.scope, from)?;
        }
        let (unit, operands) = (sweep.unit(&self.scope)?, [&sweep.from, &sweep.to, &sweep.step]);
        operands.iter().try_for_each(|operand| fits(&self.scope, operand, Some(unit)))?;
        let is_fixed = operands.iter().all(|operand| matches!(operand, Operand::Quantity(_)));
        if is_fixed { sweep.levels(&self.scope).map(drop) } else { Ok(()) }
    }
}

fn knows(scope: &Scope, expr: &Expr) -> Result<(), String> {
    match expr.channels().find(|channel| scope.value(channel).is_none()) {
        Some(channel) => Err(format!("{channel} is a reading; use it in `if`, `until` or `wait_until`")),
        None => expr.names().try_for_each(|name| lookup("parameter", &scope.values, name).map(drop)),
    }
}

fn fits(scope: &Scope, operand: &Operand, unit: Option<&Unit>) -> Result<(), String> {
    if let Operand::Expr(expr) = operand {
        knows(scope, expr)?;
    }
    operand.value(unit, scope).map(drop)
}

#[cfg(test)]
mod tests {
    use crate::site::skill::trial;

    #[test]
    fn a_fault_within_a_block_is_given_its_own_line_and_a_remedy() {
        let sweep = |head: &str| format!("{{ {head}, steps = [{{ hold = '1 s' }}] }}");
        let deep = format!("{}{{ hold = '1 s' }}{}", "{ steps = [".repeat(7), "] }".repeat(7));
        for (step, remedy) in [
            (sweep("repeat = 1001"), "from 0 to 1000"),
            (sweep("repaet = 2"), "did you mean `repeat`"),
            (sweep("repeat = '2.5'"), "a whole number"),
            (sweep("repeat = 'gauge.pressure'"), "is a reading"),
            (sweep("until = 'gauge.pressure < 1'"), "add `repeat`"),
            (sweep("if = 'gauge.presure < 1'"), "did you mean `gauge.pressure`"),
            (sweep("if = 'spectrometer.spectrum < 1'"), "can't be polled"),
            (sweep("for = 'x', from = '0 V', to = '1 V'"), "needs `from`, `to` and `step`"),
            (sweep("for = 'x', from = '0 V', to = '1 s', step = '1 V'"), "unit of voltage"),
            (sweep("for = 'x', from = '0 V', to = '1 V', step = '0 V'"), "another step"),
            (sweep("for = 'x', from = '0 V', to = '1 V', step = '1 mV'"), "larger steps"),
            (sweep("for = 'x', from = 'flow * count', to = 'flow', step = 'flow'"), "of one unit"),
            (sweep("for = 'flow', from = '0 V', to = '1 V', step = '1 V'"), "another name"),
            ("{ repeat = 2, steps = [] }".into(), "at least one"),
            ("{ parallel = [[{ hold = '1 s' }]] }".into(), "at least two"),
            ("{ for = 'level', from = '0 s', to = '1 s', step = '1 s', steps = [{ hold = 'level' }] }, { hold = 'level' }".into(), "no parameter `level`"),
            (deep, "nested over 8 deep"),
        ] {
            let steps = format!("{{ parallel = [[{{ hold = '1 s' }}], [{{ repeat = 2, steps = [\n{step}\n] }}]] }}");
            let fault = trial::load(&steps, &[]).unwrap_err();
            assert!(fault.message.contains(remedy) && fault.line == Some(trial::LINE + 1), "{step}: {fault}");
        }
    }

    #[test]
    fn a_call_in_a_circle_is_found_within_a_loop() {
        let fault = trial::load("{ repeat = 2, steps = [{ call = 'trial' }] }", &[]).unwrap_err();
        assert!(fault.message.contains("in a circle"), "{fault}");
    }

    #[test]
    fn the_channels_of_every_condition_are_polled() {
        let steps =
            "{ repeat = 2, until = 'relays.input_5 == 1', steps = [{ if = 'relays.input_6 == 1', hold = '1 s' }] }";
        let site = trial::load(steps, &[]).unwrap();
        let is_polled = [5, 6, 7].map(|input| site.polled().contains(format!("relays.input_{input}").as_str()));
        assert_eq!(is_polled, [true, true, false]);
    }
}
