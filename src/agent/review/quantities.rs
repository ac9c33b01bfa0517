//! Checks that each step has its values, and that each quantity is used or rightly set aside.

use super::Review;
use crate::agent::draft::Step;
use crate::agent::mention;
use crate::agent::menu::Slot;
use crate::agent::pattern::pattern;
use crate::agent::request::sources;

impl Review<'_> {
    pub(super) fn no_value_is_missing(&self) -> Result<(), String> {
        let Self { draft, request, outline, .. } = *self;
        for step in &draft.steps {
            let Some(slot) = step.missing() else { continue };
            let (words, name, unit) = (request.show(&outline.clauses[step.clause].text), &slot.name, &slot.unit);
            // "Pump check: dispense 1 mL" mentions a step and then gives it, but "heat it some more" is a step of its own.
            let is_given = |other: &Step| other.skill.name == step.skill.name && other.missing().is_none();
            if step.skill.is_a_pause() || is_vague(&words) || !draft.steps.iter().any(is_given) {
                return Err(format!(
                    "\"{words}\" seems to call for {}, but gives no clear {name} for it; state one with a unit such as {unit}",
                    step.skill.name
                ));
            }
        }
        Ok(())
    }

    /// "A limit of 10" has no unit, and mustn't leave the limit at its default.
    pub(super) fn no_default_overrides_a_number(&self) -> Result<(), String> {
        let Self { draft, request, outline, .. } = *self;
        let parts = outline.clauses.iter().map(|clause| clause.text.as_str()).chain(request.inputs.split(';'));
        for part in parts.filter(|part| !mention::find(part, &[]).is_empty()) {
            let mut unfilled = draft.steps.iter().flat_map(Step::unfilled);
            if let Some((_, Slot { name, unit, .. })) = unfilled.find(|(_, slot)| slot.is_named_in(part)) {
                let words = request.show(part.trim());
                return Err(format!("\"{words}\" gives no clear {name}; state one with a unit such as {unit}"));
            }
        }
        Ok(())
    }

    /// In "the log says 3 mbar and 510 °C", both are background or neither is.
    pub(super) fn no_list_is_half_set_aside(&self) -> Result<(), String> {
        let Self { draft, request, outline, .. } = *self;
        let is_ignored = |source: &usize| draft.set_aside.contains(source);
        for list in pattern!(r"§((,|,? and) §)+").find_iter(&request.intent) {
            let listed: Vec<_> = sources(list.as_str()).filter(|it| !outline.set_aside.contains(it)).collect();
            if listed.iter().any(is_ignored) && !listed.iter().all(is_ignored) {
                let words = request.show(list.as_str());
                return Err(format!("it isn't clear which of \"{words}\" to use; leave out what is only background"));
            }
        }
        Ok(())
    }

    pub(super) fn no_description_is_acted_on(&self) -> Result<(), String> {
        let Self { draft, request, outline, .. } = *self;
        let description = pattern!(
            r"\b((is|are|['’]s) (\w+ )?(loaded|filled|charged|rated|marked|labell?ed|good|limited)|contains?|holds|weighs|shows|reads|has|",
            r"capacity|(currently|already|still|now) (is )?at|is (currently|already|still|now))\b( (with|to|for|at|of|about|around|up to|an?))* §"
        );
        // "Until the balance reads 5 g" describes what is wanted.
        let stated =
            outline.clauses.iter().filter_map(|it| pattern!(r"\b(until|till|so that)\b").split(&it.text).next());
        let mut descriptions = stated.flat_map(|text| description.find_iter(text));
        match descriptions.find(|words| sources(words.as_str()).any(|source| draft.owner(source).is_some())) {
            Some(words) => Err(format!(
                "\"{}\" may be a description or an order; leave it out, or say what to do with it",
                request.show(words.as_str())
            )),
            None => Ok(()),
        }
    }

    pub(super) fn no_range_is_split(&self) -> Result<(), String> {
        let Self { request, outline, .. } = *self;
        for (source, stated) in request.quantities.iter().enumerate().filter(|(_, stated)| stated.is_an_end) {
            let is_other_end = |other: usize| other.abs_diff(source) == 1 && request.quantities[other].is_an_end;
            let has_both = |step: &&Step| step.arguments.iter().any(|it| is_other_end(it.source));
            let was_corrected = outline.set_aside.iter().any(|other| is_other_end(*other));
            if self.draft.steps.iter().filter(|step| step.takes(source)).any(|step| !has_both(&step)) && !was_corrected
            {
                return Err(format!("{} is one end of a range, where one value is needed; choose one", stated.words));
            }
        }
        Ok(())
    }

    pub(super) fn all_is_accounted_for(&self) -> Result<(), String> {
        let Self { draft, request, .. } = *self;
        let unused: Vec<_> =
            draft.unused(request).iter().map(|it| request.quantities[it.source].words.as_str()).collect();
        if !unused.is_empty() {
            let unused = unused.join(" or ");
            return Err(format!(
                "no step was found for {unused}; say what it is for, or leave it out if it is only background"
            ));
        }
        if draft.steps.is_empty() {
            return Err(format!("\"{:.200}\" doesn't ask for any step; say what to do", request.show(&request.intent)));
        }
        Ok(())
    }
}

fn is_vague(words: &str) -> bool {
    pattern!(r"\b(some|a (bit|little|touch|few|\w+ of)|more|further|again|another|\w+er|slightly|fairly|back|down|up|usual|same|(to|at|for) [0-9]+)\b").is_match(words)
}
