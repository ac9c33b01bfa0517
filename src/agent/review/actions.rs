//! Checks that the steps are the actions that the words ask for, with none dropped.

use super::Review;
use crate::agent::draft::Step;
use crate::agent::menu::Offer;
use crate::agent::pattern::pattern;
use crate::agent::request::{mark, sources};

impl Review<'_> {
    pub(super) fn skills_match_their_words(&self) -> Result<(), String> {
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

    pub(super) fn no_reading_is_dropped(&self) -> Result<(), String> {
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
    pub(super) fn no_action_is_dropped(&self) -> Result<(), String> {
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

    pub(super) fn no_order_hangs_on_nothing(&self) -> Result<(), String> {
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

    pub(super) fn nothing_is_set_twice_running(&self) -> Result<(), String> {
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

    pub(super) fn no_time_is_vague(&self) -> Result<(), String> {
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
}
