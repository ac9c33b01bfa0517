//! A plan as the model writes it: steps whose arguments are the request's own quantities, and those that it sets aside.

use super::Call;
use super::menu::{Offer, Slot};
use super::request::{Request, Stated};
use crate::site::units::Quantity;

pub const IGNORE: &str = "ignore(";

#[derive(Clone, Debug, Default)]
pub struct Draft<'m> {
    pub steps: Vec<Step<'m>>,
    /// Places among the request's quantities.
    pub set_aside: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Step<'m> {
    pub skill: &'m Offer,
    pub arguments: Vec<Argument>,
    /// The clause that asks for it.
    pub clause: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// Its place among the skill's parameters.
    pub slot: usize,
    /// Its place among the request's quantities.
    pub source: usize,
    pub quantity: Quantity,
}

impl<'m> Draft<'m> {
    /// What a step could take next, with quantities that are still unused first.
    ///
    /// A quantity may be repeated, but only by the skill that first took it. Otherwise "argon at 80 sccm,
    /// then some hydrogen" would give the hydrogen a flow that nobody asked for.
    pub fn candidates(&self, step: &Step, request: &Request) -> Vec<Argument> {
        let mut candidates = Vec::new();
        for (slot, parameter) in step.unfilled() {
            for (source, Stated { quantity, .. }) in request.quantities.iter().enumerate() {
                let is_free = self.owner(source).is_none_or(|owner| owner.name == step.skill.name)
                    && !self.set_aside.contains(&source)
                    && !step.takes(source);
                if is_free && quantity.unit.measures_same_as(&parameter.unit) {
                    candidates.push(Argument { slot, source, quantity: quantity.clone() });
                }
            }
            if parameter.required {
                break;
            }
        }
        candidates.sort_by_key(|argument| self.owner(argument.source).is_some());
        candidates
    }

    /// The quantities that it neither uses nor sets aside.
    pub fn unused(&self, request: &Request) -> Vec<Argument> {
        let all = request.quantities.iter().enumerate();
        let unused = all.filter(|(source, _)| self.owner(*source).is_none() && !self.set_aside.contains(source));
        unused.map(|(source, stated)| Argument { slot: 0, source, quantity: stated.quantity.clone() }).collect()
    }

    pub fn owner(&self, source: usize) -> Option<&'m Offer> {
        self.steps.iter().find(|step| step.takes(source)).map(|step| step.skill)
    }
}

impl<'m> Step<'m> {
    pub fn new(skill: &'m Offer, clause: usize) -> Self {
        Self { skill, arguments: Vec::new(), clause }
    }

    pub fn takes(&self, source: usize) -> bool {
        self.arguments.iter().any(|argument| argument.source == source)
    }

    pub fn unfilled(&self) -> impl Iterator<Item = (usize, &'m Slot)> + use<'m> {
        self.skill.params.iter().enumerate().skip(self.arguments.last().map_or(0, |last| last.slot + 1))
    }

    /// The first required parameter that it lacks.
    pub fn missing(&self) -> Option<&'m Slot> {
        self.unfilled().map(|(_, slot)| slot).find(|slot| slot.required)
    }

    /// Its line, short of the closing bracket.
    pub fn opening(&self) -> String {
        let arguments: Vec<_> = self.arguments.iter().map(|argument| argument.quantity.to_string()).collect();
        format!("{}({}", self.skill.name, arguments.join(", "))
    }

    /// What comes before its next argument.
    pub fn comma(&self) -> &'static str {
        if self.arguments.is_empty() { "" } else { ", " }
    }

    /// With each argument in its parameter's unit.
    pub fn call(&self) -> Result<Call, String> {
        let convert = |Argument { slot, quantity, .. }: &Argument| {
            let Slot { name, unit, .. } = &self.skill.params[*slot];
            match quantity.to(unit)? {
                value if value.is_finite() => Ok((name.clone(), value)),
                _ => Err(format!("the {name} for {} is too large to express in {unit}", self.skill.name)),
            }
        };
        Ok(Call { skill: self.skill.name.clone(), args: self.arguments.iter().map(convert).collect::<Result<_, _>>()? })
    }
}
