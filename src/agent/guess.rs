//! Code's guess at the lines that the model will give a clause. The model checks a right guess in one run, where it
//! would otherwise need one for each choice. A wrong guess costs a little time and changes nothing.

use super::draft::{Argument, Draft, Step};
use super::menu::{Menu, Offer};
use super::request::Request;

pub struct Guesser<'m, 'a> {
    pub menu: &'m Menu,
    pub request: &'a Request,
    pub draft: &'a Draft<'m>,
    /// The clause, and the quantities that the model has read.
    pub words: &'a str,
    pub sources: &'a [usize],
}

impl<'m> Guesser<'m, '_> {
    /// The rest of a step's line.
    pub fn rest_of(&self, step: Step<'m>) -> String {
        let written = step.opening().len();
        self.complete(step).split_off(written)
    }

    /// The next line, if there is a sign of one. Only a clause's first may be a step that takes nothing.
    pub fn next_line(&self, is_first: bool) -> String {
        let takes_a_quantity = |skill: &&Offer| self.next_argument(&Step::new(skill, 0)).is_some();
        let earliest = |skill: &Offer| self.next_argument(&Step::new(skill, 0)).map(|it| std::cmp::Reverse(it.source));
        let skills = self.menu.skills.iter().rev();
        let plain = |skill: &&Offer| is_first && skill.params.is_empty() && skill.hints_in(self.words) > 0;
        let best = (skills.clone().filter(takes_a_quantity).max_by_key(|it| (earliest(it), it.hints_in(self.words))))
            .or_else(|| skills.filter(plain).max_by_key(|skill| skill.hints_in(self.words)));
        best.map(|skill| self.complete(Step::new(skill, 0))).unwrap_or_default()
    }

    fn complete(&self, mut step: Step<'m>) -> String {
        while let Some(argument) = self.next_argument(&step) {
            step.arguments.push(argument);
        }
        step.opening() + ")\n"
    }

    fn next_argument(&self, step: &Step) -> Option<Argument> {
        let is_open = |it: &Argument| self.sources.contains(&it.source) && self.draft.owner(it.source).is_none();
        self.draft.candidates(step, self.request).into_iter().find(is_open)
    }
}

#[cfg(test)]
mod tests {
    use super::super::menu::tests::oven;
    use super::*;

    #[test]
    fn a_guess_follows_the_clauses_quantities_and_words() {
        for (words, line) in [
            ("Go to 90 °C at 2 K/min for 3 s", "heat(90 °C, 2 K/min)\n"),
            ("5 sccm of oxygen", "oxygen(5 sccm)\n"),
            ("Probe it", "probe()\n"),
            ("Hello", ""),
        ] {
            let menu = &oven();
            let request = &menu.read(words, &serde_json::Value::Null).unwrap();
            let guesser = Guesser { menu, request, draft: &Draft::default(), words, sources: &[0, 1, 2] };
            assert_eq!(guesser.next_line(true), line);
        }
    }
}
