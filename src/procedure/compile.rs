//! Expands calls on skills into a flat program, so that the whole of a plan can be checked before it starts.

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Call, Op, OpKind, Program};
use crate::analysis::Analysis;
use crate::site::skill::{Action, Operand, PREVIOUS, Skill};
use crate::site::units::Unit;
use crate::site::{Error, Site, lookup};

/// Steps of skills, counting those that are skipped and those that call others.
const MAX_EXPANSION: usize = 20_000;
const MAX_TIME_S: f64 = 366.0 * 86_400.0;

pub fn compile(site: &Site, calls: &[Call]) -> Result<Program, String> {
    let mut compiler = Compiler { site, ops: Vec::new(), step: 0, expanded: 0, settings: IndexMap::new() };
    for (step, call) in calls.iter().enumerate() {
        compiler.step = step;
        compiler
            .expand(&call.skill, &call.args)
            .map_err(|fault| format!("step {}, {}: {fault}", step + 1, call.skill))?;
    }
    Ok(Program { calls: calls.into(), ops: compiler.ops })
}

/// Checks what loading a site can't: the analyses that its skills name.
pub fn check_skills(site: &Site) -> Result<(), Error> {
    for skill in site.skills.values() {
        for (index, step) in skill.steps.iter().enumerate() {
            if let Action::Read { analyse: Some(written), .. } = &step.action {
                skill.place.key("steps").key(index).key("analyse").check(analysis(written))?;
            }
        }
    }
    Ok(())
}

fn analysis(written: &serde_json::Value) -> Result<Analysis, String> {
    let analysis = Analysis::deserialize(written).map_err(|fault| fault.to_string())?;
    analysis.check().map(|()| analysis)
}

struct Compiler<'a> {
    site: &'a Site,
    ops: Vec<Op>,
    step: usize,
    expanded: usize,
    /// Each output's value before and after the plan last set it.
    settings: IndexMap<&'a str, [f64; 2]>,
}

impl<'a> Compiler<'a> {
    fn expand(&mut self, name: &str, args: &IndexMap<String, f64>) -> Result<(), String> {
        let skill = lookup("skill", &self.site.skills, name)?;
        args.keys().try_for_each(|name| lookup("parameter", &skill.params, name).map(drop))?;
        let mut params = IndexMap::new();
        for (name, param) in &skill.params {
            params.insert(
                name.clone(),
                param.admit(args.get(name).copied()).map_err(|fault| format!("`{name}` {fault}"))?,
            );
        }
        for step in &skill.steps {
            self.expanded += 1;
            if self.expanded > MAX_EXPANSION {
                return Err(format!("the plan expands to over {MAX_EXPANSION} operations; split it"));
            }
            if step.only_if.as_ref().map_or(Ok(true), |condition| condition.holds(|name| params.get(name).copied()))? {
                self.add(&step.action, skill, &params)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, action: &'a Action, skill: &Skill, params: &IndexMap<String, f64>) -> Result<(), String> {
        let site = self.site;
        let value = |operand: &Operand, unit: Option<&Unit>, previous: Option<f64>| {
            operand.value(unit, skill, |name| if name == PREVIOUS { previous } else { params.get(name).copied() })
        };
        let time = |operand: &Operand, previous| match value(operand, Some(&Unit::second()), previous)? {
            seconds if (0.0..=MAX_TIME_S).contains(&seconds) => Ok(seconds),
            seconds => Err(format!("a time of {seconds} s is out of range; give one from zero to a year")),
        };
        let estimate =
            |takes: &Option<Operand>, previous| takes.as_ref().map_or(Ok(0.0), |takes| time(takes, previous));
        let setting =
            |channel: &str| self.settings.get(channel).copied().unwrap_or([site.profile.outputs[channel].off(); 2]);

        let (takes_s, kind) = match action {
            Action::Set { channel, to } => {
                let value = value(to, site.rig.channels[channel].unit.as_ref(), None)?;
                self.settings.insert(channel, [setting(channel)[1], value]);
                (0.0, OpKind::Set { channel: channel.clone(), value })
            }
            Action::Settle { channel, within, takes } => {
                let [previous, target] = setting(channel);
                (
                    estimate(takes, Some(previous))?,
                    OpKind::Settle { channel: channel.clone(), target, within_s: time(within, Some(previous))? },
                )
            }
            Action::WaitUntil { condition, within, takes } => (
                estimate(takes, None)?,
                OpKind::WaitUntil {
                    condition: condition.clone(),
                    params: params.clone(),
                    within_s: time(within, None)?,
                },
            ),
            Action::Hold { duration } => {
                time(duration, None).map(|duration_s| (duration_s, OpKind::Hold { duration_s }))?
            }
            Action::Read { channel, name, analyse } => (
                0.0,
                OpKind::Read {
                    channel: channel.clone(),
                    name: name.clone(),
                    analysis: analyse.as_ref().map(analysis).transpose()?,
                },
            ),
            Action::Ask { prompt } => (0.0, OpKind::Ask { prompt: prompt.clone() }),
            Action::Call { skill: called, with } => {
                let unit = |name: &str| Some(&site.skills[called].params[name].unit);
                let args = with.iter().map(|(name, operand)| Ok((name.clone(), value(operand, unit(name), None)?)));
                return self.expand(called, &args.collect::<Result<_, String>>()?);
            }
        };
        self.ops.push(Op { step: self.step, takes_s, kind });
        Ok(())
    }
}
