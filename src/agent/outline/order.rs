//! Puts pieces in the order in which they are to happen, by words such as "after", "first" and "at the end".

use super::Clause;
use super::repeat::{COUNT, END};
use super::split::{Link, Piece};
use crate::agent::pattern::pattern;
use crate::agent::request::{Request, mark, sources};

/// Where a piece says that it belongs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Start,
    /// Of its sentence, or else of the request.
    First,
    BeforeThat,
    Middle,
    End,
}

fn place(text: &str) -> Option<Place> {
    let text = pattern!(
        r"\b(the|a|my|our|at|then) (first|last)\b( thing| step| job| of all)?|\blast (week|time|run|night|month|year)\b"
    )
    .replace_all(
        text,
        |found: &regex::Captures| if found.get(3).is_some() { found[2].to_owned() } else { String::new() },
    );
    let places = [
        (
            Place::Start,
            pattern!(
                r"\b((before|prior to|ahead of) (anything|everything|all|any of)|first of all|(begin|start|kick off|open)(ning|ing)? (by|with)|to (begin|start|kick off)( with)?(,|$)|the first (step |thing )?is|at the (very )?(start|beginning|outset)|opening \w+ is|initially|up front)\b"
            ),
        ),
        (Place::BeforeThat, pattern!(r"\b((before|prior to|ahead of) (that|this|doing so)|beforehand|in advance)\b")),
        (Place::First, pattern!(r"\bfirst(ly)?\b")),
        (
            Place::End,
            pattern!(
                r"\b(last(ly)?|finally|final step|at the (very )?end|(finish|end|conclude|close|wrap up)(ing)?( off| up)? (by|with)|to finish)\b"
            ),
        ),
        (Place::Middle, pattern!(r"\bin between\b")),
    ];
    places.into_iter().find(|(_, pattern)| pattern.is_match(&text)).map(|(place, _)| place)
}

/// One step back in time can be followed. With two, or one in the past's own past, it is unclear what each covers.
pub fn is_intricate(text: &str) -> bool {
    let steps_back = pattern!(r"\b(before|prior to|ahead of|preceded|but first)\b").find_iter(text).count();
    let folded = pattern!(
        r"\bbefore (and|or) (\w+ )?after\b|\b(that|which) (had|has|have) [^.;]*\b(before|prior|earlier|first)"
    );
    steps_back > 1 || folded.is_match(text)
}

pub fn is_placed(text: &str) -> bool {
    place(text).is_some()
}

/// Pieces that stay together, and in this order.
struct Run {
    /// Runs are sorted by it, and otherwise stay as they are.
    rank: i8,
    sentence: usize,
    texts: Vec<String>,
}

pub fn sort(sentences: Vec<Vec<Piece>>, request: &Request) -> Vec<Clause> {
    let mut runs: Vec<Run> = Vec::new();
    for (sentence, pieces) in sentences.into_iter().enumerate() {
        let first = runs.len();
        for (placed, texts) in subordinate(pieces, request) {
            let before = runs.last().filter(|_| runs.len() > first || placed == Some(Place::BeforeThat));
            let inherited = before.map_or(0, |run| run.rank);
            let (rank, at) = match placed {
                Some(Place::First) if runs.len() > first => (runs[first].rank, first),
                Some(Place::Start | Place::First) => (-1, runs.len()),
                Some(Place::BeforeThat) => (inherited, runs.len().saturating_sub(1)),
                Some(Place::End) => (1, runs.len()),
                Some(Place::Middle) => (0, runs.len()),
                None => (inherited, runs.len()),
            };
            match runs.last_mut() {
                Some(last) if placed.is_none() && last.sentence == sentence => last.texts.extend(texts),
                _ => runs.insert(at, Run { rank, sentence, texts }),
            }
        }
    }
    runs.sort_by_key(|run| run.rank);
    let clause = |(sentence, text): (usize, String)| Clause {
        has_count: text.contains(COUNT),
        ends_repeat: text.contains(END),
        text: text.replace([COUNT, END], "").split_whitespace().collect::<Vec<_>>().join(" "),
        sentence,
    };
    runs.into_iter().flat_map(|run| run.texts.into_iter().map(move |text| (run.sentence, text))).map(clause).collect()
}

/// Settles each "after" and "before" within a sentence. What is left to settle is each group's own place.
fn subordinate(pieces: Vec<Piece>, request: &Request) -> Vec<(Option<Place>, Vec<String>)> {
    let is_time = |source: &usize| request.unit(*source).is_time();
    let mut groups: Vec<(Option<Place>, Vec<String>)> = Vec::new();
    // What a leading "before" puts off, and how many texts the last group had at its last "then".
    let (mut put_off, mut run_start) = (Vec::new(), 0);
    let mut pieces = pieces.into_iter().peekable();
    while let Some(Piece { text, link, also }) = pieces.next() {
        let is_subordinate = matches!(link, Link::After | Link::Before);
        let delay = sources(&text).next().filter(is_time).filter(|_| link == Link::After);
        let delay = delay.filter(|_| pattern!(r"^(an? |about |another |a further )*§").is_match(&text));
        let is_bare_delay = delay.is_some()
            && pattern!(r"§\W*$|§ (have|has|or so|please)").is_match(&text)
            && sources(&text).count() == 1;
        let mut texts = vec![if is_bare_delay {
            format!("wait {text}")
        } else if delay.is_some() && !pattern!(r"^(an? |§ (of|at|in|on|under|with)\b)").is_match(&text) {
            format!("after {text}")
        } else {
            text
        }];
        while let Some(more) =
            pieces.next_if(|next| is_subordinate && !is_bare_delay && next.link == Link::And && !is_placed(&next.text))
        {
            texts.push(more.text);
        }
        let goes_on = pieces.peek().is_some_and(|next| next.link == Link::Comma);
        let leads = groups.is_empty()
            || matches!(also, Some(Link::Then | Link::And))
            || also == Some(Link::Comma) && (goes_on || texts[0].starts_with("after "));
        let placed = place(&texts[0]);
        match (link, groups.last_mut()) {
            (Link::Before, _) if leads => put_off = texts,
            (Link::After, Some((_, main))) if !leads => {
                // "Read it 40 s after setting 11 V"
                let ends_in_time = |last: &&mut String| {
                    last.chars().next_back().is_some_and(|c| sources(&c.to_string()).any(|it| is_time(&it)))
                        && !pattern!(r"\b(for|wait|hold) §$").is_match(last)
                };
                let lag = main
                    .last_mut()
                    .filter(ends_in_time)
                    .and_then(String::pop)
                    .and_then(|it| sources(&it.to_string()).next());
                texts.extend(lag.map(|source| format!("wait {}", mark(source))));
                let only_the_last = is_bare_delay || main.last().is_some_and(|last| sources(last).next().is_none());
                let at = if only_the_last { main.len() - 1 } else { run_start.min(main.len()) };
                main.splice(at..at, texts);
            }
            (_, Some((_, main))) if placed.is_none() => {
                if link == Link::Then {
                    main.append(&mut put_off);
                    run_start = main.len();
                }
                main.extend(texts);
            }
            _ => {
                run_start = 0;
                groups.push((placed, texts));
            }
        }
    }
    match groups.last_mut() {
        Some((_, main)) => main.append(&mut put_off),
        None => groups.push((None, put_off)),
    }
    groups
}
