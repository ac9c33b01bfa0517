//! Turns a draft that has passed its review into a plan: each step once and in its place, and then the repeats.

use super::draft::{Argument, Draft, Step};
use super::menu::Menu;
use super::outline::{Outline, Repeat, Scope};
use super::pattern::pattern;
use super::request::{Request, mark};

pub fn arrange<'m>(
    draft: Draft<'m>,
    menu: &'m Menu,
    request: &Request,
    outline: &Outline,
) -> Result<Vec<Step<'m>>, String> {
    let (given, mentioned): (Vec<_>, Vec<_>) = draft.steps.into_iter().partition(|step| step.missing().is_none());
    let mut steps = merge_restatements(given, outline);
    steps
        .chunk_by_mut(|a, b| a.clause == b.clause)
        .for_each(|own| put_conditions_first(own, &outline.clauses[own[0].clause].text));
    // "The gas must be on before the ramp" only orders steps that are given elsewhere.
    for pair in mentioned
        .windows(2)
        .filter(|it| outline.clauses[it[0].clause].sentence == outline.clauses[it[1].clause].sentence)
    {
        let place = |mention: &Step| steps.iter().position(|step| step.skill.name == mention.skill.name);
        if let Some((first, second)) =
            place(&pair[0]).zip(place(&pair[1])).filter(|(a, b)| a > b && pair[0].clause != pair[1].clause)
        {
            steps[second..=first].rotate_right(1);
        }
    }
    outline.repeat.iter().try_fold(steps, |steps, repeat| unroll(steps, repeat, menu, request, outline))
}

/// A step that takes a quantity again only adds to the first, unless its clause says "again" or the like.
fn merge_restatements<'m>(steps: Vec<Step<'m>>, outline: &Outline) -> Vec<Step<'m>> {
    let mut merged: Vec<Step> = Vec::new();
    for step in steps {
        let is_again =
            pattern!(r"\b(again|repeat\w*|same|another|back|once more|second|return\w*|re-?(run|do|apply))\b")
                .is_match(&outline.clauses[step.clause].text);
        let is_within = |earlier: &Step| {
            earlier.arguments.iter().all(|it| step.takes(it.source))
                || step.arguments.iter().all(|it| earlier.takes(it.source))
        };
        let last = merged.len().wrapping_sub(1);
        let earlier = merged.iter_mut().enumerate().rev().find(|(index, earlier)| {
            earlier.skill.name == step.skill.name
                && if step.arguments.is_empty() { *index == last } else { is_within(earlier) }
        });
        match earlier.filter(|_| !is_again) {
            Some((_, earlier)) if step.arguments.len() > earlier.arguments.len() => earlier.arguments = step.arguments,
            Some(_) => {}
            None => merged.push(step),
        }
    }
    merged
}

/// Within one clause, "for 1 h at 500 °C under argon" sets the argon and the temperature before the hour begins.
fn put_conditions_first(steps: &mut [Step], text: &str) {
    let place = |step: &Step| step.arguments.first().and_then(|it| text.find(mark(it.source)));
    let is_a_delay = |step: &Step| {
        place(step).filter(|_| step.skill.is_a_pause()).is_some_and(|at| {
            pattern!(r"^§ (later|on,)").is_match(&text[at..]) || pattern!(r"^after $").is_match(&text[..at])
        })
    };
    steps.sort_by_key(|step| !is_a_delay(step));
    for index in 0..steps.len() {
        let Some(at) = place(&steps[index]).filter(|_| !steps[index].skill.is_a_pause()) else { continue };
        let goes_on_during = |pause: &Step| {
            let Some(pause_at) = place(pause).filter(|_| pause.skill.is_a_pause()) else { return false };
            let (lead, between) = (&text[..pause_at], &text[pause_at.min(at)..pause_at.max(at)]);
            let is_joined =
                pattern!(r"\b(at|with|under|in|of|on|using)\b|@").is_match(between) && !between.contains(" and ");
            at < pause_at || is_joined && !pattern!(r"\bafter\s$").is_match(lead) && !is_a_delay(pause)
        };
        let is_a_condition = pattern!(r"\b(under|with)\b[^\u{e000}-\u{e0ff}]*$").is_match(&text[..at]);
        let is_read_at = |other: &Step| {
            other.skill.reads && other.arguments.is_empty() && pattern!(r"\bat\s$").is_match(&text[..at])
        };
        // It never passes an earlier use of its own skill.
        let from = steps[..index].iter().rposition(|other| other.skill.name == steps[index].skill.name);
        let yields =
            |other: &Step| goes_on_during(other) || is_a_condition && place(other).is_some() || is_read_at(other);
        let earlier = steps[..index].iter().position(yields).filter(|_| from.is_none());
        earlier.into_iter().for_each(|earlier| steps[earlier..=index].rotate_right(1));
    }
}

fn unroll<'m>(
    mut steps: Vec<Step<'m>>,
    repeat: &Repeat,
    menu: &'m Menu,
    request: &Request,
    outline: &Outline,
) -> Result<Vec<Step<'m>>, String> {
    let unclear = || "it isn't clear what is to be repeated; write the steps out".to_owned();
    let clauses = &outline.clauses;
    let counted = clauses.iter().position(|clause| clause.has_count).ok_or_else(unclear)?;
    let sentence_of = |step: &Step| clauses[step.clause].sentence;
    let covers = match repeat.scope {
        Scope::Own => counted..counted + 1,
        Scope::Following => {
            let sentence = steps.iter().find(|step| step.clause >= counted).map(sentence_of);
            let is_past = |index: &usize| {
                Some(clauses[*index].sentence) > sentence
                    || clauses[index - 1].ends_repeat
                    || pattern!(r"\b(finally|at the (very )?end|lastly|to finish)\b").is_match(&clauses[*index].text)
            };
            counted..(counted + 1..clauses.len()).find(is_past).unwrap_or(clauses.len())
        }
        Scope::Preceding => {
            let sentence = steps.iter().rfind(|step| step.clause < counted).map(sentence_of);
            clauses.iter().position(|clause| Some(clause.sentence) == sentence).ok_or_else(unclear)?..counted
        }
    };
    let start = steps.iter().position(|step| covers.contains(&step.clause)).ok_or_else(unclear)?;
    let end = start + steps[start..].iter().take_while(|step| covers.contains(&step.clause)).count();
    let gap = repeat.gap.map(|source| {
        let argument = Argument { slot: 0, source, quantity: request.quantities[source].quantity.clone() };
        menu.pause().map(|skill| Step { skill, arguments: vec![argument], clause: counted }).ok_or_else(unclear)
    });
    let round: Vec<_> = gap.transpose()?.into_iter().chain(steps[start..end].iter().cloned()).collect();
    steps.splice(end..end, (1..repeat.times).flat_map(|_| round.clone()));
    Ok(steps)
}
