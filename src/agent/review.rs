//! Checks a draft back against the request. Each error is a refusal, worded for the caller.

use super::draft::{Draft, Step};
use super::menu::{Menu, Offer};
use super::outline::{Outline, pattern};
use super::request::{Request, sources};

pub fn review(draft: &Draft, menu: &Menu, request: &Request, outline: &Outline) -> Result<(), String> {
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
    let for_a_while = pattern!(
        r"\b(for|after|wait|waiting|leave it|give it|sit|stand|rest|settle)( for)? (an? (little |short |good |long )?(while|bit|moment|time|spell)|",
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
    for (source, stated) in request.quantities.iter().enumerate().filter(|(_, stated)| stated.is_an_end) {
        let is_other_end = |other: usize| other.abs_diff(source) == 1 && request.quantities[other].is_an_end;
        let has_both = |step: &&Step| step.arguments.iter().any(|it| is_other_end(it.source));
        let was_corrected = outline.set_aside.iter().any(|other| is_other_end(*other));
        if draft.steps.iter().filter(|step| step.takes(source)).any(|step| !has_both(&step)) && !was_corrected {
            return Err(format!("{} is one end of a range, where one value is needed; choose one", stated.words));
        }
    }
    let unused: Vec<_> = draft.unused(request).iter().map(|it| request.quantities[it.source].words.as_str()).collect();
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

fn is_vague(words: &str) -> bool {
    pattern!(r"\b(some|a (bit|little|touch|few|\w+ of)|more|further|again|another|\w+er|slightly|fairly|back|down|up|usual|same|(to|at|for) [0-9]+)\b").is_match(words)
}
