//! Cuts a request into sentences, and those into pieces that each ask for one thing or a few.

use super::repeat::{COUNT, END};
use crate::agent::menu::Menu;
use crate::agent::pattern::pattern;
use crate::agent::request::{Request, sources};

/// The words between a piece and the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Then,
    Comma,
    And,
    /// It happens first, or goes on meanwhile.
    After,
    Before,
}

#[derive(Clone, Debug)]
pub struct Piece {
    pub text: String,
    pub link: Link,
    /// For `After` and `Before`: what else stands between it and the piece before, if anything.
    pub also: Option<Link>,
}

/// Turns the marks of a list, and arrows, into semicolons.
pub fn mark_items(text: &str) -> String {
    let items = pattern!(
        r"(^|\s)(\(?([0-9]{1,2}|[a-h]|[ivx]{1,4})\)|#[0-9]{1,2}[:.]?|(step|seq|cmd|op)[ _]?[0-9]+\s?[:.)=-]?|\[([ x]|[0-9]{1,2})?\]|[0-9]{1,2} [-–]|[•·*▪→☐□✓‣–]|/|\|)\s",
        r"|(^|[.:;]\s)([0-9]{1,2}|[a-h]|[ivx]{1,4})\.\s|\s[0-9]\.\s|\s[-=]*>\s|\n"
    );
    let dashed =
        if text.matches(" - ").count() > 1 && !text.contains("2 - ") { text.replace(" - ", "; ") } else { text.into() };
    let text = items.replace_all(&dashed, "; ");
    // A list's title names the whole, and is no step of it.
    pattern!(r"^(\w+ ){0,3}\w+\s?[:.-]?\s*; ")
        .replace(&text, |found: &regex::Captures| {
            let is_a_title = found[0].trim_end_matches([';', ' ']).ends_with([':', '-'])
                && !pattern!(r"[0-9]\s?x|x\s?[0-9]|twice|times|cycles|rounds|repeat").is_match(&found[0]);
            if is_a_title { String::new() } else { found[0].to_owned() }
        })
        .into_owned()
}

pub fn pieces(text: &str, request: &Request, menu: &Menu) -> Vec<Vec<Piece>> {
    let text = pattern!(r"\b(fig|no|approx|incub|temp|ca|e\.g|i\.e|vs|meas|conc)\.\s").replace_all(text, "$1 ");
    let text = pattern!(r"\b(before|prior to) ((you|we) )?(\w+ ){1,2}(anything|everything)( else)?\b")
        .replace_all(&text, "before anything");
    let text = pattern!(r"\bbefore ((you|we) do|doing)( so| that| this| it)?\b(, though)?(?<end>[,.;]|$)")
        .replace_all(&text, "before that$end");
    let text = pattern!(r", (after )?having (first|already) ").replace_all(&text, ", but first ");
    // A purpose asks for nothing.
    let text = pattern!(r",? so( that)? (i|we) (can|could|know)\b[^.;!?,\u{e000}-\u{e0ff}]*([.;!?]|$)")
        .replace_all(&text, "$4");
    let sentences = pattern!(r"[.!]+(\s+|$)").split(&text).flat_map(|text| text.split_inclusive("? "));
    sentences.map(|sentence| join_fragments(cut(sentence), request, menu)).filter(|it| !it.is_empty()).collect()
}

fn cut(sentence: &str) -> Vec<Piece> {
    let links = pattern!(
        r"(?<then>;|\b(then|afterwards|subsequently|thereafter|whereupon|followed by|(after|following) (that|this|which))\b|, (so|next)\b)",
        r"|(?<plain>\b(an? (\w+ )?while|at once|once more|the following|(before|prior to|ahead of) (that|this|doing so|anything|everything|all)|before you (start|begin)\b,|in between)\b|between § and §|both [^,;]* and)",
        r"|(?<after>\b(only )?(after|once|when|while|whilst|following|having|upon|as soon as|at the end of|((was|were|is|are|be) )?preceded by)\b\s)",
        r"|(?<before>\b(before|prior to|ahead of)\b)|(?<and>\b(and|but|though)\b)|,"
    );
    let (mut pieces, mut start) = (vec![Piece { text: String::new(), link: Link::Then, also: None }], 0);
    let is_blank = |text: &str| !text.chars().any(|c| c.is_alphanumeric() || c >= '\u{e000}');
    for found in links.captures_iter(sentence).filter(|found| found.name("plain").is_none()) {
        let span = found.get_match().range();
        let kinds = [("then", Link::Then), ("after", Link::After), ("before", Link::Before), ("and", Link::And)];
        let link = kinds.into_iter().find(|(name, _)| found.name(name).is_some()).map_or(Link::Comma, |(_, it)| it);
        // "The tube was then heated" goes on, and so does a bracket.
        let is_within = pattern!(r"^(then|subsequently|thereafter|afterwards)$").is_match(&found[0])
            && pattern!(r"\b(was|were|is|are|be)\s$|(^|[,;]\s|\sand\s)(the|it) ?(\w+ ){0,3}$")
                .is_match(&sentence[..span.start])
            || found.name("then").is_some()
                && pattern!(r"^\s*\w+ $").is_match(&sentence[start..span.start])
                && pattern!(r"^ (the|an?) ").is_match(&sentence[span.end..]);
        if is_within || sentence[..span.start].matches('(').count() > sentence[..span.start].matches(')').count() {
            continue;
        }
        let Some(last) = pieces.last_mut() else { continue };
        let text = &sentence[std::mem::replace(&mut start, span.end)..span.start];
        match (is_blank(text), last.link, link) {
            (false, ..) => {
                last.text = text.trim().into();
                pieces.push(Piece { text: String::new(), link, also: None });
            }
            (true, earlier, Link::After | Link::Before) => {
                let is_but = pattern!(r"\b(but|though)\s*$").is_match(&sentence[..span.start]);
                (last.link, last.also) = (link, Some(earlier).filter(|_| !is_but));
            }
            (true, Link::Comma | Link::And, Link::Then | Link::And) => last.link = link,
            _ => {}
        }
    }
    pieces.last_mut().into_iter().for_each(|last| last.text = sentence[start..].trim().into());
    pieces.retain(|piece| !is_blank(&piece.text));
    pieces
}

/// Undoes each cut at a comma or an "and" that would leave either side unable to stand alone.
fn join_fragments(pieces: Vec<Piece>, request: &Request, menu: &Menu) -> Vec<Piece> {
    let has_quantity = |text: &str| sources(text).next().is_some();
    let leads_a_step = |text: &str| sources(text).any(|source| menu.can_lead(request.unit(source)));
    let stands = |text: &str| leads_a_step(text) || !has_quantity(text) && menu.is_about_a_skill(text);
    let words = |text: &str| text.split_whitespace().count();
    let mut joined: Vec<Piece> = Vec::new();
    for piece in pieces {
        let Some(last) = joined.last_mut().filter(|_| matches!(piece.link, Link::Comma | Link::And)) else {
            joined.push(piece);
            continue;
        };
        let (left, right) = (last.text.as_str(), piece.text.as_str());
        let (so_far, more): (Vec<_>, Vec<_>) = (sources(left).collect(), sources(right).collect());
        let is_a_last_value = matches!(more[..], [only] if !so_far.is_empty() && menu.names_a_later_parameter(right)
            || so_far.len() > 1
                && so_far.iter().all(|it| request.unit(*it).measures_same_as(request.unit(only)))
                && menu.needs_more(request.unit(only), so_far.len()));
        let completes = is_a_last_value || !more.is_empty() && !leads_a_step(right);
        let is_needed = super::order::is_placed(right)
            || left.contains([COUNT, END]) && !completes && stands(right)
            || matches!(last.link, Link::After | Link::Before) && piece.link == Link::Comma && !completes;
        let is_fragment = completes
            || right.starts_with(':')
            || pattern!(r"^(with|under|using|in|at|for|to|up to|down to|from|by|@)\b").is_match(right)
                && piece.link == Link::Comma
                && !right.contains(COUNT)
            || !stands(left)
            || !has_quantity(left)
                && (words(left) < 3 && piece.link == Link::And
                    || sources(right.split(' ').next().unwrap_or_default()).next().is_some())
            || !stands(right) && (piece.link == Link::Comma || words(right) < 3);
        if is_fragment && !is_needed {
            last.text = format!("{left}{}{right}", if piece.link == Link::And { " and " } else { ", " });
        } else {
            joined.push(piece);
        }
    }
    joined
}
