//! The templates of a text or binary protocol: `"{address}S{value:.2}"` to send, `"{status},{value}"` to receive.
//!
//! Each character stands for one byte, as in Latin-1.

use indexmap::IndexMap;
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::packing::Packing;

const MAX_TEMPLATE_CHARS: usize = 400;

/// Bytes written as text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Bytes(pub Vec<u8>);

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let byte = |c: char| {
            u8::try_from(c).map_err(|_| format!("`{c}` isn't one byte; write each byte as \\u0000 to \\u00FF"))
        };
        text.chars().map(byte).collect::<Result<_, _>>().map(Self)
    }
}

enum Part<'a> {
    Literal(Vec<u8>),
    Slot { name: &'a str, format: &'a str },
}

/// Splits a template at its slots. `{{` and `}}` stand for braces.
fn parts(template: &str) -> Result<Vec<Part<'_>>, String> {
    if template.chars().count() > MAX_TEMPLATE_CHARS {
        return Err(format!("a template may have {MAX_TEMPLATE_CHARS} characters; shorten a reply with {{rest:text}}"));
    }
    let literal = |text: &str| Bytes::try_from(text.to_owned()).map(|bytes| Part::Literal(bytes.0));
    let (mut parts, mut rest) = (Vec::new(), template);
    while let Some(brace) = rest.find(['{', '}']) {
        let (before, from_brace) = rest.split_at(brace);
        parts.push(literal(before)?);
        if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
            parts.push(literal(&from_brace[..1])?);
            rest = &from_brace[2..];
        } else {
            let slot = from_brace.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let (slot, after) =
                slot.ok_or_else(|| format!("{template:?} has an unmatched brace; double it to mean a brace"))?;
            let (name, format) = slot.split_once(':').unwrap_or((slot, ""));
            parts.push(Part::Slot { name, format });
            rest = after;
        }
    }
    parts.push(literal(rest)?);
    Ok(parts)
}

/// A request, in which `{address}` and `{value}` are filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Request(Vec<Piece>);

const VALUE_MARK: char = '§';

#[derive(Clone, Debug, PartialEq, Serialize)]
enum Piece {
    Literal(Vec<u8>),
    Address,
    Value(Notation),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Notation {
    Shortest,
    Decimals(usize),
    /// At most this many digits in all.
    Digits(usize),
    Packed(Packing),
}

impl Notation {
    fn named(format: &str) -> Option<Self> {
        let count = |digits: &str| digits.parse().ok().filter(|count| *count <= 12);
        match (format.strip_prefix('.'), format.strip_suffix('d')) {
            _ if format.is_empty() => Some(Self::Shortest),
            (Some(decimals), _) => count(decimals).map(Self::Decimals),
            (_, Some(digits)) => count(digits).map(Self::Digits),
            _ => Packing::named(format).map(Self::Packed),
        }
    }

    fn write(self, number: f64) -> Option<Vec<u8>> {
        // Adding zero turns a negative zero into a plain one.
        let shortest = (number + 0.0).to_string();
        match self {
            _ if !number.is_finite() => None,
            Self::Shortest => Some(shortest.into()),
            Self::Decimals(decimals) => Some(format!("{:.decimals$}", number + 0.0).into()),
            Self::Digits(most) => {
                (shortest.bytes().filter(u8::is_ascii_digit).count() <= most).then(|| shortest.into())
            }
            Self::Packed(packing) => packing.pack(number),
        }
    }
}

impl Request {
    /// Whether `other` is this request, perhaps with a number or one of the `words` in place of its value.
    pub(super) fn may_give<'a>(&self, other: &Self, mut words: impl Iterator<Item = &'a String>) -> bool {
        let (own, other) = (self.outline(), other.outline());
        let value = own.split_once(VALUE_MARK).and_then(|(start, end)| other.strip_prefix(start)?.strip_suffix(end));
        own == other
            || value.is_some_and(|it| it.parse::<f64>().is_ok() || words.any(|word| word.eq_ignore_ascii_case(it)))
    }

    /// Its text without spaces or the address, in one case, with a mark for the value.
    fn outline(&self) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Literal(bytes) => bytes.escape_ascii().to_string().to_uppercase().replace(' ', ""),
            Piece::Address => String::new(),
            Piece::Value(_) => VALUE_MARK.into(),
        };
        self.0.iter().map(text).collect()
    }

    pub fn takes_value(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Value(_)))
    }

    pub fn takes_address(&self) -> bool {
        self.0.contains(&Piece::Address)
    }

    pub fn render(&self, address: &str, value: Option<&Field>) -> Result<Vec<u8>, String> {
        let piece = |piece: &Piece| match (piece, value) {
            (Piece::Literal(bytes), _) => Ok(bytes.clone()),
            (Piece::Address, _) => Ok(address.into()),
            (Piece::Value(_), Some(Field::Text(word))) => Bytes::try_from(word.clone()).map(|bytes| bytes.0),
            (Piece::Value(notation), Some(Field::Number(number))) => notation
                .write(*number)
                .ok_or_else(|| format!("{number} doesn't fit the request; use a value with fewer digits")),
            (Piece::Value(_), _) => Err("the request needs a value".into()),
        };
        Ok(self.0.iter().map(piece).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

impl TryFrom<String> for Request {
    type Error = String;

    fn try_from(template: String) -> Result<Self, String> {
        let piece = |part| match part {
            Part::Literal(bytes) => Some(Piece::Literal(bytes)),
            Part::Slot { name: "address", format: "" } => Some(Piece::Address),
            Part::Slot { name: "value", format } => Notation::named(format).map(Piece::Value),
            Part::Slot { .. } => None,
        };
        let pieces: Option<_> = parts(&template)?.into_iter().map(piece).collect();
        let remedy = "use {address}, {value}, {value:.2}, {value:4d} or a binary form such as {value:u16be}";
        pieces.map(Self).ok_or_else(|| format!("{template:?} has an unknown slot; {remedy}"))
    }
}

/// What a slot of a reply held, or what goes into a request's.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Number(f64),
    Text(String),
    Numbers(Vec<f64>),
}

/// The shape of a reply, with `{name}` for each field. A line that differs from it in any byte yields nothing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Reply {
    template: String,
    pattern: Regex,
    slots: Vec<(String, SlotKind)>,
    /// For a reply with raw bytes in it, which may look like its end.
    fixed_length: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum SlotKind {
    Address,
    Number,
    Text,
    Numbers,
    Packed(Packing),
}

impl SlotKind {
    /// With its pattern, and its length if that is fixed.
    fn named(name: &str, format: &str) -> Option<(Self, String, Option<usize>)> {
        let loose = |kind, pattern: &str| Some((kind, pattern.into(), None));
        let fixed = |kind, class: &str, length: usize| Some((kind, format!("{class}{{{length}}}"), Some(length)));
        match (name, format) {
            ("address", "") => loose(Self::Address, "[-_0-9A-Za-z]+?"),
            ("address", width) => {
                fixed(Self::Address, "[0-9A-Za-z]", width.parse().ok().filter(|width| (1..10).contains(width))?)
            }
            (_, "") => loose(Self::Number, r" *[+-]?(?:\d+\.?\d*|\.\d+)(?:[Ee][+-]?\d+)?"),
            (_, "char") => fixed(Self::Text, "[!-~]", 1),
            (_, "word") => loose(Self::Text, "[!-~]+"),
            (_, "text") => loose(Self::Text, "[ -~]*?"),
            (_, "numbers") => loose(Self::Numbers, "[-+0-9.Ee, ]+"),
            _ => Packing::named(format).and_then(|packing| fixed(Self::Packed(packing), "(?s:.)", packing.length())),
        }
    }
}

impl Reply {
    pub fn has(&self, field: &str) -> bool {
        self.slots.iter().any(|(name, _)| name == field)
    }

    pub fn holds_a_series(&self) -> bool {
        self.slots.iter().any(|(_, kind)| matches!(kind, SlotKind::Numbers))
    }

    pub fn fixed_length(&self) -> Option<usize> {
        self.fixed_length
    }

    /// About how many bytes such a reply has.
    pub fn typical_length(&self) -> usize {
        self.fixed_length.unwrap_or(self.template.len())
    }

    /// The line's fields, if it has this shape and comes from the unit at `address`.
    pub fn parse(&self, line: &[u8], address: &str) -> Option<IndexMap<String, Field>> {
        let captures = self.pattern.captures(line)?;
        let mut fields = IndexMap::new();
        for ((name, kind), capture) in self.slots.iter().zip(captures.iter().skip(1)) {
            let bytes = capture?.as_bytes();
            let text = || std::str::from_utf8(bytes).ok().map(str::trim);
            let field = match kind {
                SlotKind::Address
                    if text()?.trim_start_matches('0').eq_ignore_ascii_case(address.trim_start_matches('0')) =>
                {
                    continue;
                }
                SlotKind::Address => return None,
                SlotKind::Number => Field::Number(text()?.parse().ok()?),
                SlotKind::Text => Field::Text(text()?.into()),
                SlotKind::Numbers => {
                    Field::Numbers(text()?.split(',').map(|item| item.trim().parse().ok()).collect::<Option<_>>()?)
                }
                SlotKind::Packed(packing) => Field::Number(packing.unpack(bytes)?),
            };
            fields.insert(name.clone(), field);
        }
        Some(fields)
    }
}

impl TryFrom<String> for Reply {
    type Error = String;

    fn try_from(template: String) -> Result<Self, String> {
        let parts = parts(&template)?;
        let is_raw = |part: &Part| matches!(part, Part::Slot { format, .. } if Packing::named(format).is_some_and(|packing| !packing.is_hex));
        let is_binary = parts.iter().any(is_raw);
        let (mut pattern, mut slots, mut length) = (String::new(), Vec::new(), Some(0));
        for part in parts {
            let own_length = match part {
                Part::Literal(bytes) => {
                    pattern.extend(
                        bytes.iter().map(|byte| {
                            if *byte == b' ' && !is_binary { " +".into() } else { format!(r"\x{byte:02X}") }
                        }),
                    );
                    Some(bytes.len())
                }
                Part::Slot { name, format } => {
                    let (kind, shape, length) = SlotKind::named(name, format).ok_or_else(|| {
                        format!("`{format}` isn't a kind of field; use none for a number, char, word, text, numbers, or a binary form such as u16be")
                    })?;
                    pattern += &format!("({shape})");
                    slots.push((name.into(), kind));
                    length
                }
            };
            length = length.zip(own_length).map(|(before, own)| before + own);
        }
        if is_binary && length.is_none() {
            return Err(format!("{template:?} has raw bytes, so every field in it needs a fixed size"));
        }
        let pattern = if is_binary { format!("^{pattern}$") } else { format!("^ *{pattern} *$") };
        let pattern = RegexBuilder::new(&pattern).unicode(false).size_limit(1 << 18).build();
        let pattern =
            pattern.map_err(|_| format!("{template:.60?} is too long for a reply; shorten it with {{rest:text}}"))?;
        Ok(Self { template, pattern, slots, fixed_length: length.filter(|_| is_binary) })
    }
}

impl PartialEq for Reply {
    fn eq(&self, other: &Self) -> bool {
        self.template == other.template
    }
}

impl Serialize for Reply {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.template.serialize(serializer)
    }
}

impl std::fmt::Display for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.template)
    }
}
