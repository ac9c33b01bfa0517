//! Finds the numbers in a text, each with the unit that follows it.

use std::ops::Range;

use super::number::{self, opens_with};
use super::pattern::pattern;
use crate::site::units::{Quantity, Unit, tidy};

/// Longer than any unit, such as "degrees fahrenheit per minute".
const MAX_UNIT_CHARS: usize = 32;

#[derive(Debug)]
pub struct Mention {
    pub span: Range<usize>,
    pub reading: Reading,
    /// It is one end of a range, such as "0 to 5 V".
    pub is_an_end: bool,
}

impl Mention {
    fn new(span: Range<usize>, reading: Reading) -> Self {
        Self { span, reading, is_an_end: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    Quantity(Quantity),
    /// A number with no unit.
    Bare(f64),
    /// A number with no unit, whose value would be a guess.
    Vague,
    /// Something that measures the same as this unit, but whose value would be a guess.
    Unclear(Unit),
}

/// `own_units` are recognised as well as those of the unit table.
pub fn find(text: &str, own_units: &[&Unit]) -> Vec<Mention> {
    let (mut mentions, mut at) = (Vec::new(), 0);
    while at < text.len() {
        match mention_at(text, at, own_units) {
            Some(mention) => {
                at = mention.span.end;
                push(&mut mentions, mention, text);
            }
            None => at += skip(&text[at..]),
        }
    }
    mentions
}

/// The length of the next word or sign. A word keeps its digits, so `H2` and `v1.5` hold no number.
fn skip(text: &str) -> usize {
    if !text.starts_with(char::is_alphabetic) {
        return text.chars().next().map_or(1, char::len_utf8);
    }
    let is_inside = |&(at, c): &(usize, char)| {
        c.is_alphanumeric()
            || c == '.' && text[..at].ends_with(char::is_numeric) && text[at + 1..].starts_with(char::is_numeric)
    };
    text.char_indices().find(|next| !is_inside(next)).map_or(text.len(), |(at, _)| at)
}

fn mention_at(text: &str, start: usize, own_units: &[&Unit]) -> Option<Mention> {
    let (before, rest) = text.split_at(start);
    // Straight after a word or bracket, a dash or a stop is punctuation and not part of a number.
    if before.ends_with(|c: char| c.is_alphanumeric() || c == ')') && !rest.starts_with(char::is_alphanumeric) {
        return None;
    }
    if before.ends_with('.') && rest.starts_with('.') {
        return None;
    }
    // "Sample 3C" is a name.
    let is_labelled =
        || pattern!(r"\b(sample|batch|lot|run|room|fig\.?|figure|rev|well|slot|position)\s$").is_match(before);
    if pattern!(r"^[0-9]{1,2}(?-i:[A-L])\b").is_match(rest) && is_labelled() {
        return None;
    }
    let number = number::read(rest)?;
    let mut end = start + number.length;
    let Some((unit, length, is_clear)) = unit_at(&text[end..], own_units) else {
        let value = number.value.filter(|_| !is_cut_off(before, rest));
        return Some(Mention::new(start..end, value.map_or(Reading::Vague, Reading::Bare)));
    };
    end += length;
    let mut value = number.value;
    if let Some((fraction, length)) = number::added_fraction(&text[end..]) {
        (value, end) = (value.map(|value| value + fraction), end + length);
    }
    // Electronics writes 3.3 V as 3V3.
    if let Some(digits) = pattern!(r"^[-−–+]?[0-9]+(?-i:V)([0-9]{1,2})\b").captures(rest) {
        (value, end) = (number::read(&digits[0].replace('V', ".")).and_then(|it| it.value), start + digits[0].len());
    }
    let reading = match value {
        Some(value) if is_clear && !is_cut_off(before, rest) => Reading::Quantity(Quantity { value, unit }),
        _ => Reading::Unclear(unit),
    };
    Some(Mention::new(start..end, reading))
}

/// Whether the number that opens `rest` is a tolerance, or has a sign or a point that wasn't read with it.
fn is_cut_off(before: &str, rest: &str) -> bool {
    let before = before.trim_end();
    pattern!(r"(±|\+/-?|\+-|−|\bminus|\bnegative|(\b(from|to|at|of|between|and|set|apply) |= ?)[-–])$").is_match(before)
        || before.ends_with('+') && rest.starts_with('-')
        || pattern!(r"\bpoint$").is_match(before) && rest.starts_with(char::is_alphabetic)
}

/// The longest unit that `text` starts with, the length of its spelling, and whether it is beyond doubt.
fn unit_at(text: &str, own_units: &[&Unit]) -> Option<(Unit, usize, bool)> {
    // A hyphen joins them in "a 30-minute hold".
    let start =
        text.len() - text.strip_prefix('-').unwrap_or(text.trim_start_matches([' ', '\u{a0}', '\u{202f}'])).len();
    let ends = text[start..].char_indices().take(MAX_UNIT_CHARS).map(|(at, c)| start + at + c.len_utf8());
    let ends: Vec<_> = ends.filter(|&end| is_boundary(&text[..end], &text[end..])).collect();
    let spelled = ends.iter().rev().find_map(|&end| Some((spelling(&text[start..end], own_units)?, end)));
    if let Some((unit, end)) = spelled {
        // In "5 °C/mn", the part that is known is not the unit.
        let goes_on = text[end..].strip_prefix('/').is_some_and(|per| per.starts_with(char::is_alphabetic));
        return Some((unit, end, !goes_on));
    }
    let degrees = ["degrees", "degree", "deg", "°"].into_iter().find(|word| opens_with(&text[start..], word))?;
    Some((Unit::known("°C")?, start + degrees.len(), false))
}

/// A unit can't end in a space, within a word, or within a number as "min-1" would in "min-10".
fn is_boundary(before: &str, after: &str) -> bool {
    let splits = |is_part: fn(char) -> bool| before.ends_with(is_part) && after.starts_with(is_part);
    !(before.ends_with(char::is_whitespace) || splits(char::is_alphabetic) || splits(char::is_numeric))
}

fn spelling(text: &str, own_units: &[&Unit]) -> Option<Unit> {
    let own = own_units.iter().find(|unit| unit.to_string() == text).map(|&unit| unit.clone());
    let usual = [" a ", " an ", " each ", " every "]
        .iter()
        .fold(text.replace("° ", "°"), |text, per| text.replace(per, " per "));
    own.or_else(|| Unit::known(&usual)).or_else(|| Unit::known(&capitalised(&usual)?))
}

/// These are often typed in lower case, and then still can't be anything else.
fn capitalised(spelling: &str) -> Option<String> {
    let (amount, per) = spelling.split_at(spelling.find(['/', ' ']).unwrap_or(spelling.len()));
    let alone = ["V", "mV", "mA", "uA", "µA", "°C", "°F"].into_iter();
    let mut symbols = alone.chain(["C", "K"].into_iter().filter(|_| !per.is_empty()));
    symbols.find(|symbol| symbol.to_lowercase() == amount).map(|symbol| format!("{symbol}{per}"))
}

/// Appends a mention, first letting it and the one before change each other's meaning.
fn push(mentions: &mut Vec<Mention>, mut next: Mention, text: &str) {
    let Some(last) = mentions.last_mut() else { return mentions.push(next) };
    let link = text[last.span.end..next.span.start].trim_matches(' ').to_lowercase();
    let merged = match (&last.reading, link.as_str(), &next.reading) {
        // "1 h 20 min"
        (Reading::Quantity(large), "" | "and", Reading::Quantity(small))
            if large.unit.is_time() && is_finer(small, large) =>
        {
            let total =
                large.to(&small.unit).map(|value| Quantity { value: tidy(value + small.value), ..small.clone() });
            total.ok().map(Reading::Quantity)
        }
        // "1h30"
        (Reading::Quantity(time), "", &Reading::Bare(minutes)) if time.unit.is_time() => {
            Some(match time.unit.to_string().as_str() {
                "h" if minutes < 60.0 && last.span.end == next.span.start => Reading::Quantity(Quantity {
                    value: tidy(time.value * 60.0 + minutes),
                    unit: Unit::known("min").unwrap_or(Unit::second()),
                }),
                _ if last.span.end == next.span.start => Reading::Unclear(time.unit.clone()),
                // The number may be a count, or begin the next item of a list.
                _ if pattern!(r"^([).]\s|\s?(x|×|times|more|rounds|cycles))").is_match(&text[next.span.end..]) => {
                    return mentions.push(next);
                }
                _ => Reading::Unclear(time.unit.clone()),
            })
        }
        // Both ends must then go to one step, as "0 to 5 V" can and "10 to 15 min" can't.
        (
            &Reading::Bare(value),
            "to" | "and" | "-" | "–" | ".." | "->" | "→",
            Reading::Quantity(Quantity { unit, .. }),
        ) => {
            let opener = text[..last.span.start].to_lowercase();
            let is_a_name = pattern!(
                r"\b(sample|batch|lot|run|vial|tube|beaker|flask|channel|ch|zone|plate|bath|no\.?|number|#)\s?$"
            )
            .is_match(&opener);
            if !is_a_name && (link != "and" || opener.ends_with("between ")) {
                last.reading = Reading::Quantity(Quantity { value, unit: unit.clone() });
                (last.is_an_end, next.is_an_end) = (true, true);
            }
            (link == "and" && !is_a_name && !last.is_an_end).then(|| Reading::Unclear(unit.clone()))
        }
        (Reading::Bare(_) | Reading::Vague, "or", Reading::Quantity(Quantity { unit, .. }))
        | (Reading::Vague, "to" | "and" | "-" | "–" | ".." | "->" | "→", Reading::Quantity(Quantity { unit, .. })) => {
            Some(Reading::Unclear(unit.clone()))
        }
        (Reading::Quantity(time), "", Reading::Vague) if time.unit.is_time() => {
            Some(Reading::Unclear(time.unit.clone()))
        }
        _ => None,
    };
    match merged {
        Some(reading) => *last = Mention::new(last.span.start..next.span.end, reading),
        None => mentions.push(next),
    }
}

fn is_finer(a: &Quantity, b: &Quantity) -> bool {
    Quantity { value: 1.0, unit: a.unit.clone() }.to(&b.unit).is_ok_and(|size| size < 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> String {
        let show = |mention: &Mention| match &mention.reading {
            Reading::Quantity(quantity) => quantity.to_string(),
            Reading::Bare(value) => value.to_string(),
            Reading::Vague | Reading::Unclear(_) => format!("?{}", &text[mention.span.clone()]),
        };
        find(text, &[&"pH".parse().unwrap()]).iter().map(show).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn finds_quantities_as_people_write_them() {
        for (text, expected) in [
            ("750C/30min, 1e-2 mbar", "750 °C; 30 min; 0.01 mbar"),
            ("at 2,5 °C min−1 to 410 ° C.", "2.5 °C/min; 410 °C"),
            ("5 °C a minute, 3 K per hour", "5 °C/min; 3 K/h"),
            ("1 h 20 min, then 2h and 30s", "80 min; 7230 s"),
            ("5 min 5 min", "5 min; 5 min"),
            ("a twenty-minute hold", "20 min"),
            ("half an hour, or an hour and a half", "0.5 h; 1.5 h"),
            ("sweep from -1 to +5 V", "-1 V; 5 V"),
            ("Ar-50 sccm, then (Ar),20 sccm", "50 sccm; 20 sccm"),
            ("1h30 at 3V3, 0-6V", "90 min; 3.3 V; 0 V; 6 V"),
            ("1..7V", "1 V; 7 V"),
            ("-3V3 at 1e–3 A", "-3.3 V; 0.001 A"),
            ("5v, 10 ma, 5 c/min, 40 °c", "5 V; 10 mA; 5 °C/min; 40 °C"),
            ("- 5 V\n- 6 V", "5 V; 6 V"),
            ("down to 6.5 pH", "6.5 pH"),
        ] {
            assert_eq!(found(text), expected, "{text}");
        }
    }

    #[test]
    fn names_and_labels_are_not_quantities() {
        assert_eq!(found("MoS2 in H2 100 sccm, recipe v1.5 h"), "100 sccm");
        assert_eq!(found("Step 2: load 3 samples, then a second one."), "2; 3; 1");
    }

    #[test]
    fn a_doubtful_quantity_is_marked_and_never_half_read() {
        for text in
            ["1,000 °C", "1 h 30", "10 or 15 min", "10 and 15 min", "1/3 h", "600 degrees", "quarters of an hour"]
        {
            assert_eq!(found(text), format!("?{text}"));
        }
        assert_eq!(found("600 °C ± 5 K, +/-2 K, minus 3 °C"), "600 °C; ?5 K; ?-2 K; ?3 °C");
        assert_eq!(found("5 °C/mn"), "?5 °C");
        assert_eq!(found("minus 2 to 3 V, 1/2 to 3 V, 1,500-3000 mV"), "?2 to 3 V; ?1/2 to 3 V; ?1,500-3000 mV");
        assert_eq!(found("to - 5 V, then point five volts"), "?5 V; ?five volts");
    }

    #[test]
    fn no_text_causes_a_panic() {
        #[rustfmt::skip]
        let pieces = [
            "1", "0", " ", "-", "−", ".", ",", "e", "°", "C", "h", "/", "a", "İ", "K", "ten", " and a half", "½", "\n",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            found(&(0..10).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>());
        }
    }
}
