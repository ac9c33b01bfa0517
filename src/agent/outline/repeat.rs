//! Finds a count, such as "three times", and the pause between its rounds. Code does the counting.

use crate::agent::menu::Menu;
use crate::agent::number;
use crate::agent::pattern::pattern;
use crate::agent::request::{Request, sources};

/// Stand in the text where the count was, and where what it leads ends.
pub const COUNT: char = '\u{f000}';
pub const END: char = '\u{f001}';
const MAX_TIMES: f64 = 100.0;
const NUMBER: &str = r"(?<n>[0-9]+|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|fifteen|twenty)";

#[derive(Debug)]
pub struct Repeat {
    pub times: usize,
    pub scope: Scope,
    /// The quantity that gives the pause between rounds.
    pub gap: Option<usize>,
}

/// What is repeated, seen from the clause with the count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Own,
    Following,
    Preceding,
}

pub fn extract(text: &str, request: &Request, menu: &Menu) -> Result<(String, Option<Repeat>), String> {
    let counts = counts(text, menu);
    let (span, times) = match &counts[..] {
        [] => return Ok((text.into(), None)),
        [(span, times)] if (1.0..=MAX_TIMES).contains(times) => (span.clone(), *times as usize),
        _ => {
            return Err(format!(
                "only one count, of up to {MAX_TIMES}, can be followed; write the steps out, or send explicit steps"
            ));
        }
    };
    let text = format!("{}{COUNT}{}", &text[..span.start], &text[span.end..]);
    let mut text = pattern!(r",? (back[ -]to[ -]back|in a row|in succession)\b").replace(&text, "").into_owned();
    let gap = take_gap(&mut text, request)?;
    let (scope, text) = mark_scope(&text);
    Ok((text, Some(Repeat { times, scope, gap })))
}

/// Takes the words for the pause between rounds out of the text, and gives their quantity.
fn take_gap(text: &mut String, request: &Request) -> Result<Option<usize>, String> {
    let gap = pattern!(
        r"[,(]?\s*(\b(and|with|waiting|wait|pausing|pause|leaving|leave|resting|allowing|spaced|separated by|at|for|an?|gaps? of|pauses? of)\s+)*",
        r"(§\s(\w+ ){0,2}?(in )?(between[^,.;:)]*|apart|intervals?)|(once |one )?(every|intervals of|separated by|spaced( by)?) §)\)?"
    );
    let is_time = |source: &usize| request.unit(*source).is_time();
    let found = gap.find(text).and_then(|it| Some((it.range(), sources(it.as_str()).next().filter(is_time)?)));
    let gap = found.map(|(words, source)| {
        text.replace_range(words, "");
        source
    });
    if pattern!(r"\b(between|apart|every)\b").is_match(text) && gap.is_none() && sources(text).any(|it| is_time(&it)) {
        return Err("it isn't clear what goes between the repeats; write the steps out".into());
    }
    Ok(gap)
}

/// Settles what the count repeats, and rewrites the text so that its clauses show that.
fn mark_scope(text: &str) -> (Scope, String) {
    let quoted = pattern!(r#"(^|\s)(do |run |repeat )?['"‘“(\[{]([^'"’”)\]}]+)['"’”)\]}]\s*\u{f000}"#);
    let text = quoted.replace(text, format!(" {COUNT}: $3{END}"));
    let (before, after) = text.split_once(COUNT).unwrap_or_default();
    let start = pattern!(r"[,;:.!?]\s|\b(and|then)\s").find_iter(before).last().map_or(0, |it| it.end());
    let (head, own) = before.split_at(start);
    let leads = pattern!(
        r"^[^\u{e000}-\u{e0ff}.;:{]{0,40}?(:|\{|\(|\s[-–—]\s|\b(each time|(where |with )?(an?|each|one|every) (cycle|round|pass)( is| being| consisting of)?)\b[,:]?)",
        r"|^\s*of\s"
    );
    let points_back = pattern!(
        r"\b(repeat\w*|(do|run|go through) (all |the whole )?(that|this|it|thing|the same)|the (same|whole thing))\b|^\s*(for |a total of )*$"
    );
    let rest_of_clause = pattern!(r"[,;.!?]|\b(and|then)\s|$").find(after).map_or(0, |it| it.start());
    let is_bare = sources(own).chain(sources(&after[..rest_of_clause])).next().is_none();
    let opens = head.trim().is_empty() || pattern!(r"(\bthen,?|[;.:])\s*$").is_match(head);
    match leads.find(after).filter(|_| sources(own).next().is_none()) {
        Some(lead) => (
            Scope::Following,
            format!(
                "{head}; {COUNT}; {}",
                after[lead.end()..].replacen(
                    ['}', ')'],
                    &END.to_string(),
                    usize::from(lead.as_str().ends_with(['{', '(']))
                )
            ),
        ),
        None if own.trim().is_empty() && (opens || rest_of_clause > 12) => {
            (if is_bare && rest_of_clause < 8 { Scope::Following } else { Scope::Own }, text.to_string())
        }
        None if is_bare && points_back.is_match(own) => {
            (Scope::Preceding, format!("{head}; {COUNT}; {}", &after[rest_of_clause..]))
        }
        None if pattern!(r"\b(sequence|cycle|procedure|routine)\b").is_match(before) => {
            let start = before.rfind(". ").map_or(0, |at| at + 2);
            (Scope::Following, format!("{}{COUNT}; {}{END}{after}", &before[..start], &before[start..]))
        }
        None => (Scope::Own, text.to_string()),
    }
}

/// Each count's words, and how many times it means in all.
fn counts(text: &str, menu: &Menu) -> Vec<(std::ops::Range<usize>, f64)> {
    let value = |found: &regex::Captures| found.name("n").and_then(|it| number::read(it.as_str())?.value);
    let plain = [
        pattern!(
            r"\b(?<more>another |a further )?",
            NUMBER,
            r"\s?((?<also>more |further )?(times|rounds|cycles|repeats|repetitions|iterations|loops|passes)\b|x\b|×)(?<again> more| again)?( over| in a row| in total| altogether)?"
        ),
        pattern!(r"(\bx|×)\s?", NUMBER, r"\b"),
        pattern!(
            r"\b((?<two>twice|in duplicate)|(?<three>thrice|in triplicate))\b(?<again> more| again)?( over| in a row)?|\b(?<one>once more|one more time|over again)\b"
        ),
    ];
    let mut counts = Vec::new();
    for found in plain.into_iter().flat_map(|pattern| pattern.captures_iter(text)) {
        let span = found.get_match().range();
        let named =
            [("one", 2.0), ("two", 2.0), ("three", 3.0)].into_iter().find(|(name, _)| found.name(name).is_some());
        let is_extra = ["more", "also", "again"].into_iter().any(|name| found.name(name).is_some());
        // "Weigh it once more" is one step, and "10 x 10 mm" a size.
        let is_no_count = found.name("one").is_some()
            && !pattern!(r"\b(repeat|do|the same|whole thing)\b[^,.;]*$").is_match(&text[..span.start])
            || text[span.end..].trim_start().starts_with(|c: char| c.is_ascii_digit())
            || text[..span.start].trim_end().ends_with(|c: char| c.is_ascii_digit());
        let times = value(&found).or(named.map(|(_, times)| times)).filter(|_| !is_no_count);
        counts.extend(times.map(|times| (span, times + f64::from(is_extra))));
    }
    // "Two spectra" counts a step, but "two samples" doesn't.
    let things = pattern!(
        r"\b",
        NUMBER,
        r" (?:(?:separate|successive|consecutive|identical|equal|quick|repeat|§) ){0,3}(?<kind>\w+ )??(?<noun>[a-z]+(s|tra))\b"
    );
    let is_an_act = |noun: &str| {
        pattern!(r"^(readings|measurements|shots|doses|aliquots|portions|additions|pulses|bursts|scans)$")
            .is_match(noun)
            || menu.names_a_skill(noun)
    };
    for found in things.captures_iter(text).filter(|found| is_an_act(&found["noun"])) {
        counts.extend(found.name("n").map(|it| it.range()).zip(value(&found)));
    }
    counts.dedup_by_key(|(span, _)| span.start);
    counts
}
