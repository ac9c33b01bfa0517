//! Checks a draft back against the request. Each error is a refusal, worded for the caller.

use super::draft::{Draft, Step};
use super::mention;
use super::menu::{Menu, Offer, Slot};
use super::outline::{Outline, pattern};
use super::request::{Request, mark, sources};

struct Review<'a> {
    draft: &'a Draft<'a>,
    menu: &'a Menu,
    request: &'a Request,
    outline: &'a Outline,
}

pub fn review(draft: &Draft, menu: &Menu, request: &Request, outline: &Outline) -> Result<(), String> {
    let review = Review { draft, menu, request, outline };
    review.skills_match_their_words()?;
    review.no_value_is_missing()?;
    review.no_default_overrides_a_number()?;
    review.no_reading_is_dropped()?;
    review.no_action_is_dropped()?;
    review.no_order_hangs_on_nothing()?;
    review.no_list_is_half_set_aside()?;
    review.no_description_is_acted_on()?;
    review.nothing_is_set_twice_running()?;
    review.no_time_is_vague()?;
    review.no_range_is_split()?;
    review.all_is_accounted_for()
}

impl Review<'_> {
    fn skills_match_their_words(&self) -> Result<(), String> {
        let Self { draft, menu, request, outline } = *self;
        for step in &draft.steps {
            let words = request.show(&outline.clauses[step.clause].text);
            let is_taken_too =
                |other: &&Offer| draft.steps.iter().any(|it| it.clause == step.clause && it.skill.name == other.name);
            if let Some(other) = menu.named_instead(step.skill, &words).filter(|other| !is_taken_too(other)) {
                return Err(format!(
                    "it isn't clear whether \"{words}\" means {} or {}; reword it",
                    step.skill.name, other.name
                ));
            }
        }
        Ok(())
    }

    fn no_value_is_missing(&self) -> Result<(), String> {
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
    fn no_default_overrides_a_number(&self) -> Result<(), String> {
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

    fn no_reading_is_dropped(&self) -> Result<(), String> {
        let Self { draft, request, outline, .. } = *self;
        let asks_for_a_reading = pattern!(r"\b(read(ing)?|measur\w+|log(ged)?|record(ed)?)\b|meas\b");
        for (index, clause) in
            outline.clauses.iter().enumerate().filter(|(_, it)| asks_for_a_reading.is_match(&it.text))
        {
            let near = |step: &&Step| outline.clauses[step.clause].sentence == clause.sentence && step.clause >= index;
            if self.menu.skills.iter().any(|skill| skill.reads)
                && !draft.steps.iter().filter(near).any(|step| step.skill.reads)
            {
                return Err(format!(
                    "no step was found for the reading in \"{}\"; say what to read",
                    request.show(&clause.text)
                ));
            }
        }
        Ok(())
    }

    /// "Warm the plate for 5 min" is more than a wait, and "onto the tared balance" more than a dose.
    fn no_action_is_dropped(&self) -> Result<(), String> {
        let Self { draft, menu, request, outline } = *self;
        let is_taken = |skill: &Offer| draft.steps.iter().any(|step| step.skill.name == skill.name);
        let only_waits = pattern!(
            r"\b(wait|hold|held|leav|left|let|sit|soak|rest|stand|paus|delay|dwell|keep|kept|after|giv|allow|settl)"
        );
        for own in draft.steps.chunk_by(|a, b| a.clause == b.clause) {
            let words = request.show(&outline.clauses[own[0].clause].text);
            let hinted = || menu.skills.iter().filter(|it| !it.is_a_pause() && it.is_hinted_at(&words));
            let is_more_than_a_wait = own.iter().all(|step| step.skill.is_a_pause())
                && !only_waits.is_match(&words)
                && !hinted().any(is_taken);
            let is_dropped = |skill: &&Offer| match skill.params.is_empty() {
                true => skill.is_spelled_out_in(&words) && !is_taken(skill),
                false => is_more_than_a_wait,
            };
            if let Some(skill) = hinted().filter(is_dropped).max_by_key(|skill| skill.hints_in(&words)) {
                return Err(format!(
                    "\"{words}\" may also call for {}; ask for that as a step of its own, with any value, or leave it out",
                    skill.name
                ));
            }
        }
        Ok(())
    }

    fn no_order_hangs_on_nothing(&self) -> Result<(), String> {
        let Self { draft, request, outline, .. } = *self;
        let anchors: Vec<_> = pattern!(r"\b(before|after|prior to|ahead of) ").find_iter(&request.intent).collect();
        for (index, clause) in outline.clauses.iter().enumerate().filter(|(_, it)| !it.text.is_empty()) {
            let anchor = anchors.iter().find(|anchor| request.intent[anchor.end()..].starts_with(&clause.text));
            let is_idle =
                draft.steps.iter().all(|step| step.clause != index) && self.menu.is_about_a_skill(&clause.text);
            let drops_a_value = sources(&clause.text).any(|source| draft.set_aside.contains(&source));
            if let Some(anchor) = anchor.filter(|_| is_idle || drops_a_value) {
                let words = request.show(&format!("{}{}", anchor.as_str(), clause.text));
                return Err(format!("no step was found for \"{words}\"; give the steps in their order"));
            }
        }
        Ok(())
    }

    /// In "the log says 3 mbar and 510 °C", both are background or neither is.
    fn no_list_is_half_set_aside(&self) -> Result<(), String> {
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

    fn no_description_is_acted_on(&self) -> Result<(), String> {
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

    fn nothing_is_set_twice_running(&self) -> Result<(), String> {
        let Self { draft, request, .. } = *self;
        // Setting one thing twice running is the mark of a second thought, or of a value that was only background.
        let is_redone = |pair: &&[Step]| {
            pair[0].skill.name == pair[1].skill.name
                && matches!((&pair[0].arguments[..], &pair[1].arguments[..]), ([a], [b]) if a.source != b.source)
        };
        if let Some(pair) = draft.steps.windows(2).find(is_redone) {
            let [first, second] = [0, 1].map(|index| pair[index].arguments[0].source);
            let between = request.intent.split(mark(first)).nth(1).and_then(|rest| rest.split(mark(second)).next());
            if !pattern!(r"\b(then|next|after\w*|followed|another|further|and|finally)\b|[;>)→\n]|\s[0-9]\.")
                .is_match(between.unwrap_or_default())
            {
                let [first, second] = [first, second].map(|source| &request.quantities[source].words);
                return Err(format!(
                    "it isn't clear whether both {first} and {second} are meant; give one, or put \"then\" between them"
                ));
            }
        }
        Ok(())
    }

    fn no_time_is_vague(&self) -> Result<(), String> {
        let Self { draft, outline, .. } = *self;
        let for_a_while = pattern!(
            r"\b(for|after|wait|waiting|leave it|give it|sit|stand|rest|settle)( for)? (an? (\w+ )?(while|bit|moment|time|spell|period)|long enough|",
            r"(a few|several|some|a couple of) (sec|min|hour|day|time)\w*)\b|\b(overnight|briefly|a (bit|little) later)\b"
        );
        if let Some(words) = outline
            .clauses
            .iter()
            .filter(|it| sources(&it.text).all(|source| draft.owner(source).is_none_or(|skill| !skill.is_a_pause())))
            .find_map(|it| for_a_while.find(&it.text))
        {
            return Err(format!("\"{}\" isn't a definite time; state one with a unit such as min", words.as_str()));
        }
        Ok(())
    }

    fn no_range_is_split(&self) -> Result<(), String> {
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

    fn all_is_accounted_for(&self) -> Result<(), String> {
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
