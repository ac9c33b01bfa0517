//! The grammar of a plan, and the model's walk through it.
//!
//! A plan is one call per line, then a closing word. The model never writes: at each point code lists
//! what may come next and the model picks, so it can neither name another skill nor make up a number.

use super::menu::{Menu, Offer, Slot};
use super::request::{Request, Stated};
use super::{Call, PlanError};
use crate::model::{Choice, Question, Turn};
use crate::site::units::Quantity;

pub const DONE: &str = "done.";
pub const REFUSE: &str = "impossible.";

const MAX_STEPS: usize = 24;
/// Below this, the model would rather have said something else, and its pick counts as a guess.
const MIN_CONFIDENCE: f32 = 0.3;

/// Puts a question to the model.
pub type Ask<'a> = dyn FnMut(&Question) -> Result<Choice, PlanError> + 'a;

/// A plan, finished or not.
#[derive(Debug, Default)]
pub struct Draft<'m> {
    steps: Vec<Step<'m>>,
}

#[derive(Debug)]
struct Step<'m> {
    skill: &'m Offer,
    arguments: Vec<Argument>,
}

#[derive(Clone, Debug)]
pub struct Argument {
    /// Its place among the skill's parameters.
    slot: usize,
    /// Its place among the request's quantities.
    source: usize,
    pub quantity: Quantity,
}

impl<'m> Draft<'m> {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn begin(&mut self, skill: &'m Offer) {
        self.steps.push(Step { skill, arguments: Vec::new() });
    }

    pub fn fill(&mut self, argument: Argument) {
        if let Some(step) = self.steps.last_mut() {
            step.arguments.push(argument);
        }
    }

    /// What the last step could take next, with quantities that are still unused first.
    ///
    /// A quantity may be repeated, but only by the skill that first took it. Otherwise "argon at 80 sccm,
    /// then some hydrogen" would give the hydrogen a flow that nobody asked for.
    pub fn candidates(&self, request: &Request) -> Vec<Argument> {
        let Some(step) = self.steps.last() else { return Vec::new() };
        let mut candidates = Vec::new();
        for (slot, parameter) in step.unfilled() {
            for (source, Stated { quantity, .. }) in request.quantities.iter().enumerate() {
                let is_free = self.owner(source).is_none_or(|owner| owner.name == step.skill.name);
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

    /// The first required parameter that the last step still lacks.
    pub fn missing(&self) -> Option<&'m Slot> {
        self.steps.last()?.unfilled().map(|(_, slot)| slot).find(|slot| slot.required)
    }

    pub fn unused<'r>(&self, request: &'r Request) -> impl Iterator<Item = &'r Stated> {
        request
            .quantities
            .iter()
            .enumerate()
            .filter(|(source, _)| self.owner(*source).is_none())
            .map(|(_, stated)| stated)
    }

    fn owner(&self, source: usize) -> Option<&'m Offer> {
        self.steps.iter().find(|step| step.arguments.iter().any(|a| a.source == source)).map(|step| step.skill)
    }

    /// The steps, one to a line.
    pub fn lines(&self) -> String {
        self.steps.iter().map(|step| step.opening() + ")\n").collect()
    }

    /// The steps, with each argument in its parameter's unit.
    pub fn calls(&self) -> Result<Vec<Call>, String> {
        self.steps.iter().map(Step::call).collect()
    }
}

impl<'m> Step<'m> {
    fn unfilled(&self) -> impl Iterator<Item = (usize, &'m Slot)> + use<'m> {
        self.skill.params.iter().enumerate().skip(self.arguments.last().map_or(0, |last| last.slot + 1))
    }

    /// The step's line, short of its closing bracket.
    fn opening(&self) -> String {
        let arguments: Vec<_> = self.arguments.iter().map(|argument| argument.quantity.to_string()).collect();
        format!("{}({}", self.skill.name, arguments.join(", "))
    }

    fn call(&self) -> Result<Call, String> {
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

/// Has the model write one plan in reply to `chat`.
pub fn decode<'m>(menu: &'m Menu, request: &Request, chat: &[Turn], ask: &mut Ask) -> Result<Draft<'m>, PlanError> {
    let mut decoder = Decoder { menu, request, chat, ask, draft: Draft::default() };
    while let Some(skill) = decoder.next_skill()? {
        if decoder.draft.steps.len() == MAX_STEPS {
            return Err(PlanError::Unsupported(format!(
                "the plan runs past {MAX_STEPS} steps; split the request, or send explicit steps"
            )));
        }
        let lines = decoder.draft.lines();
        decoder.draft.begin(skill);
        while let Some(argument) = decoder.next_argument(&lines)? {
            decoder.draft.fill(argument);
        }
    }
    Ok(decoder.draft)
}

struct Decoder<'m, 'a, 'b> {
    menu: &'m Menu,
    request: &'a Request,
    chat: &'a [Turn],
    ask: &'a mut Ask<'b>,
    draft: Draft<'m>,
}

/// What an option means.
enum Move<T> {
    Take(T),
    Finish,
    Refuse,
}

impl<'m> Decoder<'m, '_, '_> {
    /// Every skill is offered, even one that lacks a quantity: hiding it would turn a refusal into a plan
    /// with a step left out.
    fn next_skill(&mut self) -> Result<Option<&'m Offer>, PlanError> {
        let opening = |skill: &Offer| format!("{}{}", skill.name, if skill.params.is_empty() { "()" } else { "(" });
        let mut options: Vec<_> = self.menu.skills.iter().map(|skill| (opening(skill), Move::Take(skill))).collect();
        options.push((REFUSE.into(), Move::Refuse));
        if !self.draft.is_empty() {
            options.push((DONE.into(), Move::Finish));
        }
        match self.pick(self.draft.lines(), options)? {
            Move::Take(skill) => Ok(Some(skill)),
            Move::Finish => Ok(None),
            Move::Refuse => Err(self.not_understood()),
        }
    }

    /// `lines` are the steps before the one being filled.
    fn next_argument(&mut self, lines: &str) -> Result<Option<Argument>, PlanError> {
        let Some(step) = self.draft.steps.last() else { return Ok(None) };
        let Some((_, next)) = step.unfilled().next() else { return Ok(None) };
        let (skill, missing) = (step.skill, self.draft.missing());
        let comma = if step.arguments.is_empty() { "" } else { ", " };
        let candidates = self.draft.candidates(self.request).into_iter();
        let mut options: Vec<_> = candidates.map(|a| (format!("{comma}{}", a.quantity), Move::Take(a))).collect();
        // If the model is after a number that it can't have, it must be able to show it, or it would
        // settle for the nearest one that it can.
        options.extend(self.request.strays.iter().map(|stray| (format!("{comma}{stray} {}", next.unit), Move::Refuse)));
        options.push(match missing {
            Some(_) => (format!("{comma}?"), Move::Refuse),
            None => (")".into(), Move::Finish),
        });
        match self.pick(format!("{lines}{}", step.opening()), options)? {
            Move::Take(argument) => Ok(Some(argument)),
            Move::Finish => Ok(None),
            Move::Refuse => {
                let Slot { name, unit, .. } = missing.unwrap_or(next);
                Err(PlanError::Unsupported(format!(
                    "the request seems to call for {}, but gives no clear {name} for it; state one with a unit such as {unit}",
                    skill.name
                )))
            }
        }
    }

    /// Of options that read the same, the first stands. A guess comes back as a refusal.
    fn pick<T>(&mut self, reply: String, options: Vec<(String, Move<T>)>) -> Result<Move<T>, PlanError> {
        let mut moves = indexmap::IndexMap::new();
        for (text, meaning) in options {
            moves.entry(text).or_insert(meaning);
        }
        let choice = match moves.len() {
            1 => Choice { index: 0, confidence: 1.0, tokens: 0 },
            _ => (self.ask)(&Question { chat: self.chat.into(), reply, options: moves.keys().cloned().collect() })?,
        };
        let Some((text, meaning)) = moves.swap_remove_index(choice.index) else { return Ok(Move::Refuse) };
        tracing::debug!(text, choice.confidence, "the model chose");
        Ok(if choice.confidence >= MIN_CONFIDENCE { meaning } else { Move::Refuse })
    }

    fn not_understood(&self) -> PlanError {
        let part = match self.draft.steps.last() {
            Some(step) => format!("what follows {}) in ", step.opening()),
            None => String::new(),
        };
        let intent = self.request.text.lines().next().unwrap_or_default();
        let skills: Vec<_> = self.menu.skills.iter().map(|skill| skill.name.as_str()).collect();
        PlanError::Unsupported(format!(
            "can't match {part}\"{intent}\" to this capability's skills ({}); reword it, or send explicit steps",
            skills.join(", ")
        ))
    }
}
