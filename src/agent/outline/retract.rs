//! Takes out of a request what it corrects, forbids or only recalls.

use crate::agent::pattern::pattern;
use crate::agent::request::{Request, mark, sources};

const SECOND_THOUGHTS: &str = concat!(
    r"\b(no,? wait|wait,? no|i meant?|make (that|it)|(scratch|strike|cancel|forget) that|correction|typo|or rather|or better|",
    r"on second thoughts?|change (that|it) to|that should (be|read|have been)"
);
const HISTORY: &str =
    r"yesterday|last (week|time|run|month|night|year|batch)|is rated|are rated|datasheet|data sheet|boils|melts";
/// Where a phrase ends at the latest.
const PHRASE_END: &str = r"[,;:!?()—]|\.(\s|$)|\s-\s|\s(and|but|then|just|only|so|because|until|before)\s|$";

pub fn apply(text: &str, request: &Request) -> Result<String, String> {
    let text = correct(text, request)?;
    let background = pattern!(
        r"(^|[.;!?:]\s)(?:[^.;!?:]|\.[0-9])*(",
        r"\b(previous(ly)?|earlier|usually|normally|supposed to|protocol|paper|manual|says|said|",
        r"(maximum|capacity)( \w+){0,3} (is|was)|(is|has) (an?|the|its) (maximum|capacity)|",
        HISTORY,
        r")\b",
        r"(?:[^.;!?:]|\.[0-9])*?([,;]\s*(so|but|yet|however)\b|[.;]\s+(today|this time|now|but|however)\b)|",
        r"\b(",
        HISTORY,
        r")\b[^.;!?:,]*[.;]\s)"
    );
    // "As we did yesterday" is no mere memory.
    let is_an_order = |words: &str| {
        pattern!(r"\b(like|same|as (in|per|the|we|i|last|yesterday)|per|according|follow(ing)?)\b").is_match(words)
    };
    let text = background.replace_all(&text, |found: &regex::Captures| match &found[0] {
        words if is_an_order(words) || sources(words).next().is_none() => words.to_owned(),
        _ => found[1].to_owned(),
    });
    without_negations(&text, request)
}

/// "300 rpm, no wait, 380 rpm" becomes "380 rpm".
fn correct(text: &str, request: &Request) -> Result<String, String> {
    let cue = pattern!(
        r"[\s,.;:…(—-]*(\b(no|oh|ah|hmm|er)\b[\s,.!]*)*",
        SECOND_THOUGHTS,
        r"|sorry|oops|hang on|hold on,|actually|no,)"
    );
    let (mut text, mut from) = (text.to_owned(), 0);
    while let Some(found) = cue.find_at(&text, from) {
        let (before, after) = (&text[..found.start()], &text[found.end()..]);
        from = found.end();
        let new = pattern!(r"^[^\u{e000}-\u{e0ff}]{0,60}?§( instead\b)?\)?").find(after);
        let new = new.filter(|it| {
            !pattern!(r"\b(then|after|also|before|first|wrong (device|one|\w+er))\b").is_match(it.as_str())
        });
        let is_alike = |old: &usize, new: usize| request.unit(*old).measures_same_as(request.unit(new));
        let rivals: Vec<_> = new
            .iter()
            .flat_map(|it| sources(it.as_str()))
            .flat_map(|new| sources(before).filter(move |old| is_alike(old, new)).map(move |old| (old, new)))
            .collect();
        let word_before = |text: &str, source| {
            text.split(mark(source)).next().and_then(|start| start.split_whitespace().last()).map(str::to_lowercase)
        };
        let mut same_role = rivals.iter().filter(|(old, new)| word_before(before, *old) == word_before(after, *new));
        let meant = match rivals[..] {
            [only] => Some(only),
            _ => (same_role.next().filter(|_| same_role.next().is_none()).copied())
                .or(rivals.last().copied().filter(|(old, _)| before.ends_with(mark(*old)))),
        };
        // With the same value again, it is something else that is being corrected.
        let is_a_change =
            |(old, new): &(usize, usize)| request.quantities[*old].quantity != request.quantities[*new].quantity;
        match meant.filter(is_a_change).zip(new) {
            Some(((old, new), words)) => {
                let before = before.replace(mark(old), &mark(new).to_string());
                (from, text) = (before.len(), before + &after[words.end()..]);
            }
            None if rivals.is_empty()
                && (before.is_empty() || !pattern!(SECOND_THOUGHTS, r")\b").is_match(found.as_str())) => {}
            None if rivals.is_empty() && found.as_str().ends_with("make it") => {}
            None => {
                let words = found.as_str().trim_matches(|c: char| !c.is_alphabetic());
                return Err(format!(
                    "it isn't clear what \"{words}\" takes back; send the request again as you mean it"
                ));
            }
        }
    }
    Ok(text)
}

fn without_negations(text: &str, request: &Request) -> Result<String, String> {
    // These only look like negations.
    let text = pattern!(r"\b(do not|don['’]?t) forget( to)?\b|\bwhy (not|don['’]t (you|we))\b").replace_all(text, "");
    let text = pattern!(r"\b(not|never) (before|until)\b").replace_all(&text, "only after");
    let text =
        pattern!(r"\b(?:do not|don['’]?t|never) ([^,.;]+?) (until|before)\b").replace_all(&text, "$1 only after");
    let ceiling = pattern!(
        r"\b(no|not|never|without|do not|don['’]?t|(must|should|can)( ?not|n['’]t))\s(\w+ ){0,4}?",
        r"((more|higher|faster|greater|larger|bigger) than|exceed\w*|above|over|beyond|past)\s"
    );
    let text = ceiling.replace_all(&text, "limit ");
    let text = pattern!(r"\b(no|not) (less|fewer|shorter) than\s").replace_all(&text, "at least ");
    let left_alone = pattern!(
        r"\b(leav(e|ing)|keep(ing)?) (\w+ ){1,4}(alone|on|off|out|running|going|flowing|untouched|as (it is|is|they are))\s*",
        r"(afterwards|at the end|when \w+ done)?(?<end>[,.;!]|$| and\b| but\b)"
    );
    let mut text = left_alone.replace_all(&text, "$end").into_owned();

    let cue = pattern!(
        r"\b((?<verb>do(es)? not|do(es)?n['’]?t|(must|should|need|wo|is|are)( not|n['’]t)|never( mind)?|no need|skip(ping)?|omit(ting)?|leav(e|ing) out|dropping the|avoid|forget|disregard)|",
        r"(?<other>instead of|rather than|as opposed to|in place of|not)|no|without|w/o|nothing|neither)\b"
    );
    while let Some(found) = cue.captures(&text) {
        let (start, cue_end) = (found.get_match().start(), found.get_match().end());
        let mut end = pattern!(PHRASE_END).find_at(&text, cue_end).map_or(text.len(), |it| it.start());
        let phrase = &text[cue_end..end];
        if pattern!(r"\b((?:\w+er|less|more) than|below|beneath|outside)\s(\w+ )?§").is_match(phrase) {
            let words = request.show(&text[start..end]);
            return Err(format!("\"{words}\" is a bound, and not a value; say which value to use, or leave it out"));
        }
        // Only a verb's negation runs on over what follows: "without argon to 500 °C" still means 500 °C.
        if found.name("verb").is_none() {
            let own = pattern!(r"^ (at |to |for )?(\w+ ){0,3}§").find(phrase).filter(|_| found.name("other").is_some());
            let rest = &phrase[own.map_or(0, |it| it.end())..];
            let next = pattern!(r"\s((up |down )?to|for|at|in|on|under|with|use|set)\s|§").find(rest);
            end = next.filter(|_| sources(rest).next().is_some()).map_or(end, |it| end - rest.len() + it.start());
        }
        // The subject goes too, as in "I don't need it" and "the stirrer isn't needed".
        let opening = pattern!(PHRASE_END).find_iter(&text[..start]).filter(|it| !it.is_empty()).last();
        let opening = opening.map_or(0, |it| it.end());
        let is_whole = found.name("verb").is_some() || found[0].eq_ignore_ascii_case("nothing");
        let start = if is_whole && sources(&text[opening..start]).next().is_none() { opening } else { start };
        text.replace_range(start..end, " ");
    }
    Ok(text)
}
