//! The grammar of a plan, and the model's walk through it.
//!
//! Code writes each clause as a comment, and the model follows it with calls. The model never writes: at each point code
//! lists what may come next and the model picks, so it can neither name another skill nor make up a number.

use super::PlanError;
use super::draft::{Argument, Draft, IGNORE, Step};
use super::guess::Guesser;
use super::menu::{Menu, Offer};
use super::outline::Outline;
use super::pattern::pattern;
use super::prompt::{self, comment};
use super::request::{Request, sources};
use crate::model::{Choice, Question, Turn};

/// The clause asks for nothing, or for something that no skill does.
pub const PASS: &str = "pass";
pub const REFUSE: &str = "unavailable()";
pub const MISSING: &str = "?";

const MAX_CLAUSES: usize = 40;
const MAX_LINES_PER_CLAUSE: usize = 8;
/// Below these, the model would rather have said something else, and its pick counts as a guess. It must be surer of
/// what the words give no sign of, and needn't be of adding no step, which it can say in several ways.
const MIN_CONFIDENCE: f32 = 0.4;
const MIN_UNSUPPORTED_CONFIDENCE: f32 = 0.6;
/// A clause that calls for two steps divides the model between them, so less is needed where a quantity has one use.
const MIN_EVIDENT_CONFIDENCE: f32 = 0.25;
const MIN_IDLE_CONFIDENCE: f32 = 0.15;

/// Puts a question to the model.
pub type Ask<'a> = dyn FnMut(&Question) -> Result<Choice, PlanError> + 'a;

/// Has the model say what each clause asks for. A step may still lack a value, as where a clause only mentions it.
pub fn decode<'m>(menu: &'m Menu, request: &Request, outline: &Outline, ask: &mut Ask) -> Result<Draft<'m>, PlanError> {
    if outline.clauses.len() > MAX_CLAUSES {
        return Err(PlanError::Unsupported(format!(
            "the request has over {MAX_CLAUSES} parts; split it, or send explicit steps"
        )));
    }
    let draft = Draft { steps: Vec::new(), set_aside: outline.set_aside.clone() };
    let (chat, seen) = (prompt::chat(menu)?, sources(&request.inputs).collect());
    let mut decoder = Decoder { menu, request, chat, ask, draft, reply: String::new(), seen, words: String::new() };
    let mut inputs = request.inputs.as_str();
    for (index, clause) in outline.clauses.iter().enumerate().filter(|(_, clause)| !clause.text.is_empty()) {
        decoder.words = request.show(&clause.text);
        decoder.seen.extend(sources(&clause.text));
        decoder.reply += &comment(&(decoder.words.clone() + &request.show(std::mem::take(&mut inputs))));
        decoder.follow(index)?;
        // One reminder of what a clause has left out, unless it may be a detail of a step to come.
        let is_left =
            |it: &Argument| sources(&clause.text).any(|own| own == it.source) && menu.can_lead(&it.quantity.unit);
        for left in decoder.draft.unused(request).into_iter().filter(is_left) {
            if decoder.draft.unused(request).contains(&left) {
                decoder.reply += &comment(&prompt::reminder(&left.quantity));
                let before = decoder.draft.steps.len();
                decoder.follow(index)?;
                // What was overlooked is a condition for the rest, as in "read the current at 5 V".
                let own = decoder.draft.steps.iter().position(|step| step.clause == index).unwrap_or(before);
                let conditions = decoder.draft.steps[before..].iter().all(|step| !step.skill.is_a_pause());
                let added = decoder.draft.steps.len() - before;
                decoder.draft.steps[own..].rotate_right(if conditions { added } else { 0 });
            }
        }
    }
    Ok(decoder.draft)
}

struct Decoder<'m, 'a, 'b> {
    menu: &'m Menu,
    request: &'a Request,
    chat: Vec<Turn>,
    ask: &'a mut Ask<'b>,
    draft: Draft<'m>,
    reply: String,
    /// The quantities that the model has read so far.
    seen: Vec<usize>,
    /// The present clause.
    words: String,
}

enum Line<'m> {
    Step(&'m Offer),
    Ignore(Argument),
    Pass,
    End,
}

impl<'m> Decoder<'m, '_, '_> {
    /// Takes the lines that follow a comment.
    fn follow(&mut self, clause: usize) -> Result<(), PlanError> {
        for count in 0..MAX_LINES_PER_CLAUSE {
            let line = match self.next_line(count == 0)? {
                Line::Step(skill) => self.fill(Step::new(skill, clause))?,
                Line::Ignore(Argument { source, quantity, .. }) => {
                    self.draft.set_aside.push(source);
                    format!("{IGNORE}{quantity})")
                }
                Line::Pass => {
                    self.reply += &format!("{PASS}\n");
                    return Ok(());
                }
                Line::End => return Ok(()),
            };
            self.reply += &(line + "\n");
        }
        Err(self.unavailable())
    }

    /// Every skill is offered, even one that lacks a quantity: hiding it would turn a refusal into a plan
    /// with a step left out.
    fn next_line(&mut self, is_first: bool) -> Result<Line<'m>, PlanError> {
        let opening = |skill: &Offer| format!("{}{}", skill.name, if skill.params.is_empty() { "()\n" } else { "(" });
        let mut options: Vec<_> = self.menu.skills.iter().map(|it| (opening(it), Some(Line::Step(it)))).collect();
        let unused = self.draft.unused(self.request).into_iter().filter(|it| self.seen.contains(&it.source));
        options.extend(unused.map(|it| (format!("{IGNORE}{})\n", it.quantity), Some(Line::Ignore(it)))));
        options.push((format!("{REFUSE}\n"), None));
        options.push(if is_first { (format!("{PASS}\n"), Some(Line::Pass)) } else { ("#".into(), Some(Line::End)) });
        let (line, confidence) = self.pick("", options, self.guesser().next_line(is_first))?;
        let is_a_statement = || {
            pattern!(r"\b(is|was|has|had|holds|contains|shows?|saw|weighs|rated|would|could|up to)\b")
                .is_match(&self.words)
        };
        let needed = match &line {
            Some(Line::Step(skill)) if skill.params.is_empty() && !skill.is_hinted_at(&self.words) => {
                MIN_UNSUPPORTED_CONFIDENCE
            }
            Some(Line::Step(skill)) if self.is_the_only_use(skill) => MIN_EVIDENT_CONFIDENCE,
            Some(Line::Step(_)) => MIN_CONFIDENCE,
            Some(Line::Ignore(_)) if !(is_first && is_a_statement()) => MIN_UNSUPPORTED_CONFIDENCE,
            _ => MIN_IDLE_CONFIDENCE,
        };
        line.filter(|_| confidence >= needed).ok_or_else(|| self.unavailable())
    }

    /// Whether an unused quantity is enough for this skill, and for no other.
    fn is_the_only_use(&self, skill: &Offer) -> bool {
        self.draft.unused(self.request).iter().filter(|it| self.seen.contains(&it.source)).any(|unused| {
            let mut takers = self.menu.skills.iter().filter(|it| it.needs_only(&unused.quantity.unit));
            takers.next().is_some_and(|it| it.name == skill.name) && takers.next().is_none()
        })
    }

    /// Gives the step its arguments, as far as the request has them, and then gives its line.
    fn fill(&mut self, mut step: Step<'m>) -> Result<String, PlanError> {
        while let Some((_, next)) = step.unfilled().next() {
            let comma = step.comma();
            let candidates = self.draft.candidates(&step, self.request).into_iter();
            let candidates = candidates.filter(|it| self.seen.contains(&it.source));
            let mut options: Vec<_> = candidates.map(|it| (format!("{comma}{}", it.quantity), Some(it))).collect();
            if options.is_empty() {
                break;
            }
            // If the model is after a number that it can't have, it must be able to show it, or it would
            // settle for the nearest one that it can.
            let strays = self.request.strays.iter().filter(|stray| self.words.contains(&stray.to_string()));
            options.extend(strays.map(|stray| (format!("{comma}{stray} {}", next.unit), None)));
            options.push((if step.missing().is_some() { format!("{comma}{MISSING})\n") } else { ")\n".into() }, None));
            match self.pick(&step.opening(), options, self.guesser().rest_of(step.clone()))? {
                (Some(argument), confidence) if confidence >= MIN_CONFIDENCE => step.arguments.push(argument),
                _ => break,
            }
        }
        let line =
            step.opening() + &step.missing().map(|_| format!("{}{MISSING}", step.comma())).unwrap_or_default() + ")";
        self.draft.steps.push(step);
        Ok(line)
    }

    /// Gives the chosen option's meaning, and how sure the model was. Of options that read the same, the first stands.
    fn pick<T>(
        &mut self,
        line: &str,
        options: Vec<(String, Option<T>)>,
        guess: String,
    ) -> Result<(Option<T>, f32), PlanError> {
        let mut moves = indexmap::IndexMap::new();
        for (text, meaning) in options {
            moves.entry(text).or_insert(meaning);
        }
        let question = Question {
            chat: self.chat.clone(),
            reply: self.reply.clone() + line,
            options: moves.keys().cloned().collect(),
            guess,
        };
        let choice = (self.ask)(&question)?;
        Ok((moves.swap_remove_index(choice.index).and_then(|(_, it)| it), choice.confidence))
    }

    fn guesser(&self) -> Guesser<'m, '_> {
        Guesser { menu: self.menu, request: self.request, draft: &self.draft, words: &self.words, sources: &self.seen }
    }

    fn unavailable(&self) -> PlanError {
        let skills: Vec<_> = self.menu.skills.iter().map(|skill| skill.name.as_str()).collect();
        PlanError::Unsupported(format!(
            "can't match \"{}\" to this capability's skills ({}); reword it, or send explicit steps",
            self.words,
            skills.join(", ")
        ))
    }
}
