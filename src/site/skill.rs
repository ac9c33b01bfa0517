//! Skills: what a plan is made of, written as data.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, de};

use super::driver::Kind;
use super::expr::Expr;
use super::units::{Quantity, Unit};
use super::{Error, Place, Site, lookup};

/// In a `settle` step, the output's value before the plan last set it.
pub const PREVIOUS: &str = "previous";
const MAX_CALL_DEPTH: usize = 8;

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

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Param {
    pub unit: Unit,
    pub default: Option<Quantity>,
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

/// A value in a step.
#[derive(Debug)]
pub enum Operand {
    Switch(bool),
    Quantity(Quantity),
    /// A lone parameter is converted to the unit that is needed. Any other result is taken to be in it.
    Expr(Expr),
}

impl<'de> Deserialize<'de> for Operand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_unit =
            |unit: &Unit| Unit::known(&unit.to_string()).is_some() || unit.to_string().chars().all(char::is_alphabetic);
        let bare =
            |number: &dyn std::fmt::Display| format!("{number} has no unit; write a quantity such as \"50 sccm\"");
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(on) => Ok(Self::Switch(on)),
            toml::Value::String(text) if text == "on" || text == "off" => Ok(Self::Switch(text == "on")),
            toml::Value::String(text) if text.trim().parse::<f64>().is_ok() => Err(bare(&text)),
            toml::Value::String(text) => match text.parse::<Quantity>() {
                Ok(quantity) if is_unit(&quantity.unit) => Ok(Self::Quantity(quantity)),
                _ => text.parse().map(Self::Expr),
            },
            other => Err(bare(&other)),
        }
        .map_err(de::Error::custom)
    }
}

impl Operand {
    /// Its value in `unit`, or as a switch if there is none.
    pub fn value(
        &self,
        unit: Option<&Unit>,
        skill: &Skill,
        value_of: impl Fn(&str) -> Option<f64>,
    ) -> Result<f64, String> {
        match (self, unit) {
            (Self::Switch(on), None) => Ok((*on).into()),
            (Self::Switch(_), Some(unit)) => Err(format!("this needs a quantity in {unit}")),
            (Self::Quantity(_), None) => Err("this is a switch; write \"on\" or \"off\"".into()),
            (Self::Quantity(quantity), Some(unit)) => quantity.to(unit),
            (Self::Expr(expr), None) => expr.holds(value_of).map(f64::from),
            (Self::Expr(expr), Some(unit)) => {
                let own = expr.as_name().and_then(|name| skill.params.get(name)).map_or(unit, |param| &param.unit);
                Quantity { value: expr.number(value_of)?, unit: own.clone() }.to(unit)
            }
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "WrittenStep")]
pub struct Step {
    /// Over parameters alone, so that the whole plan is known before it starts.
    pub only_if: Option<Expr>,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Set {
        channel: String,
        to: Operand,
    },
    /// Waits until an output's reading is in its band. `takes` is an estimate, and `within` a limit.
    Settle {
        channel: String,
        within: Operand,
        takes: Option<Operand>,
    },
    WaitUntil {
        condition: Expr,
        within: Operand,
        takes: Option<Operand>,
    },
    /// Counts only the time in which the task's outputs are in their bands.
    Hold {
        duration: Operand,
    },
    Read {
        channel: String,
        name: String,
        analyse: Option<serde_json::Value>,
    },
    Ask {
        prompt: String,
    },
    Call {
        skill: String,
        with: IndexMap<String, Operand>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    #[serde(rename = "if")]
    only_if: Option<Expr>,
    set: Option<String>,
    to: Option<Operand>,
    settle: Option<String>,
    takes: Option<Operand>,
    wait_until: Option<Expr>,
    within: Option<Operand>,
    hold: Option<Operand>,
    read: Option<String>,
    #[serde(rename = "as")]
    name: Option<String>,
    analyse: Option<serde_json::Value>,
    ask: Option<String>,
    call: Option<String>,
    with: Option<IndexMap<String, Operand>>,
}

impl TryFrom<WrittenStep> for Step {
    type Error = String;

    fn try_from(mut step: WrittenStep) -> Result<Self, String> {
        const UNBOUNDED: &str = "every wait is bounded; add `within`";
        let action = if let Some(channel) = step.set.take() {
            Action::Set { channel, to: step.to.take().ok_or("`set` needs `to`")? }
        } else if let Some(channel) = step.settle.take() {
            Action::Settle { channel, within: step.within.take().ok_or(UNBOUNDED)?, takes: step.takes.take() }
        } else if let Some(condition) = step.wait_until.take() {
            Action::WaitUntil { condition, within: step.within.take().ok_or(UNBOUNDED)?, takes: step.takes.take() }
        } else if let Some(duration) = step.hold.take() {
            Action::Hold { duration }
        } else if let Some(channel) = step.read.take() {
            Action::Read {
                channel,
                name: step.name.take().ok_or("`read` needs `as`, the output's name")?,
                analyse: step.analyse.take(),
            }
        } else if let Some(prompt) = step.ask.take() {
            Action::Ask { prompt }
        } else if let Some(skill) = step.call.take() {
            Action::Call { skill, with: step.with.take().unwrap_or_default() }
        } else {
            return Err("a step needs one of `set`, `settle`, `wait_until`, `hold`, `read`, `ask` and `call`".into());
        };
        let unused = [
            ("to", step.to.is_some()),
            ("settle", step.settle.is_some()),
            ("takes", step.takes.is_some()),
            ("wait_until", step.wait_until.is_some()),
            ("within", step.within.is_some()),
            ("hold", step.hold.is_some()),
            ("read", step.read.is_some()),
            ("as", step.name.is_some()),
            ("analyse", step.analyse.is_some()),
            ("ask", step.ask.is_some()),
            ("call", step.call.is_some()),
            ("with", step.with.is_some()),
        ];
        match unused.iter().find(|(_, present)| *present) {
            Some((key, _)) => {
                Err(format!("`{key}` doesn't belong in this kind of step; remove it, or give it a step of its own"))
            }
            None => Ok(Self { only_if: step.only_if, action }),
        }
    }
}

impl Skill {
    pub(super) fn watched_channels(&self) -> impl Iterator<Item = &str> {
        let conditions = self.steps.iter().filter_map(|step| match &step.action {
            Action::WaitUntil { condition, .. } => Some(condition),
            _ => None,
        });
        conditions.flat_map(Expr::names).filter(|name| name.contains('.'))
    }

    pub(super) fn check(&self, name: &str, site: &Site) -> Result<(), Error> {
        self.place.identifier(name)?;
        for (name, param) in &self.params {
            let place = self.place.key("params").key(name);
            place.identifier(name)?;
            place.require(name != PREVIOUS, format_args!("`{PREVIOUS}` is a reserved name; choose another"))?;
            [&param.min, &param.max]
                .into_iter()
                .flatten()
                .try_for_each(|bound| place.check(bound.to(&param.unit).map(drop)))?;
            if param.default.is_some() {
                place.key("default").check(param.admit(None).map_err(|fault| format!("the default {fault}")))?;
            }
        }
        self.place.key("steps").require(!self.steps.is_empty(), "a skill needs at least one step")?;
        for (index, step) in self.steps.iter().enumerate() {
            let place = self.place.key("steps").key(index);
            place.check(self.check_step(step, site))?;
            if let Action::Read { name, .. } = &step.action {
                place.identifier(name)?;
            }
        }
        let mut called = vec![self];
        for _ in 0..MAX_CALL_DEPTH {
            called = site
                .skills
                .iter()
                .filter(|(name, _)| called.iter().any(|skill| skill.calls(name)))
                .map(|(_, skill)| skill)
                .collect();
        }
        self.place.require(
            called.is_empty(),
            format_args!("calls from here go in a circle or over {MAX_CALL_DEPTH} deep; flatten them"),
        )
    }

    fn calls(&self, name: &str) -> bool {
        self.steps.iter().any(|step| matches!(&step.action, Action::Call { skill, .. } if skill == name))
    }

    /// Checks names, and then types by evaluating each expression on trial values.
    fn check_step(&self, step: &Step, site: &Site) -> Result<(), String> {
        // Distinct and irrational, so that no sound expression divides by zero.
        let trial = |name: &str| Some(((self.params.get_index_of(name).unwrap_or(97) + 2) as f64).ln());
        let known = |expr: &Expr, also: &dyn Fn(&str) -> bool| {
            expr.names()
                .filter(|name| !also(name))
                .try_for_each(|name| lookup("parameter", &self.params, name).map(drop))
        };
        let operand = |operand: &Operand, unit: Option<&Unit>, has_previous: bool| {
            if let Operand::Expr(expr) = operand {
                known(expr, &|name| has_previous && name == PREVIOUS)?;
            }
            operand.value(unit, self, trial).map(drop)
        };
        let time = |time: &Operand, has_previous| operand(time, Some(&Unit::second()), has_previous);
        if let Some(condition) = &step.only_if {
            known(condition, &|_| false).and_then(|()| condition.holds(trial))?;
        }
        match &step.action {
            Action::Set { channel, to } => {
                lookup("output", &site.profile.outputs, channel)?;
                operand(to, site.rig.channels[channel].unit.as_ref(), false)
            }
            Action::Settle { channel, within, takes } => {
                if lookup("output", &site.profile.outputs, channel)?.measured_by.is_none() {
                    return Err(format!(
                        "{channel} can't settle; give it `measured_by` and `band` in the safety profile"
                    ));
                }
                std::iter::once(within).chain(takes).try_for_each(|limit| time(limit, true))
            }
            Action::WaitUntil { condition, within, takes } => {
                for name in condition.names().filter(|name| name.contains('.')) {
                    if !lookup("channel", &site.rig.channels, name)?.spec.can_be_polled() {
                        return Err(format!("{name} can't be polled; wait on another channel"));
                    }
                }
                known(condition, &|name| name.contains('.')).and_then(|()| condition.holds(trial))?;
                std::iter::once(within).chain(takes).try_for_each(|limit| time(limit, false))
            }
            Action::Hold { duration } => time(duration, false),
            Action::Read { channel, analyse, .. } => match &lookup("channel", &site.rig.channels, channel)?.spec {
                spec if spec.read.is_none() => Err(format!("{channel} can't be read; name another channel")),
                spec if analyse.is_some() && spec.kind != Kind::Series => Err("only a series can be analysed".into()),
                _ => Ok(()),
            },
            Action::Ask { .. } => Ok(()),
            Action::Call { skill, with } => {
                let params = &lookup("skill", &site.skills, skill)?.params;
                if let Some((name, _)) =
                    params.iter().find(|(name, param)| param.default.is_none() && !with.contains_key(*name))
                {
                    return Err(format!("{skill} needs `{name}`; add it to `with`"));
                }
                with.iter()
                    .try_for_each(|(name, value)| operand(value, Some(&lookup("parameter", params, name)?.unit), false))
            }
        }
    }
}
