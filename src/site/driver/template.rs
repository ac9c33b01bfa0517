//! The templates of a text protocol: `"{address}S{value:.2}"` to send, `"{status},{value}"` to receive.

use std::fmt::Write;

use indexmap::IndexMap;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

enum Part<'a> {
    Literal(&'a str),
    Slot { name: &'a str, format: &'a str },
}

/// Splits a template at its slots. `{{` and `}}` stand for braces.
fn parts(template: &str) -> Result<Vec<Part<'_>>, String> {
    let (mut parts, mut rest) = (Vec::new(), template);
    while let Some(brace) = rest.find(['{', '}']) {
        let (literal, from_brace) = rest.split_at(brace);
        parts.push(Part::Literal(literal));
        if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
            parts.push(Part::Literal(&from_brace[..1]));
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
    parts.push(Part::Literal(rest));
    Ok(parts)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Request(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize)]
enum Piece {
    Literal(String),
    Address,
    Value { decimals: Option<usize> },
}

impl Request {
    pub fn takes_value(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Value { .. }))
    }

    pub fn takes_address(&self) -> bool {
        self.0.contains(&Piece::Address)
    }

    pub fn render(&self, address: &str, value: Option<&Field>) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            let _infallible = match (piece, value) {
                (Piece::Literal(literal), _) | (Piece::Value { .. }, Some(Field::Text(literal))) => {
                    text.write_str(literal)
                }
                (Piece::Address, _) => text.write_str(address),
                (Piece::Value { decimals: Some(decimals) }, Some(Field::Number(number))) => {
                    write!(text, "{number:.decimals$}")
                }
                (Piece::Value { decimals: None }, Some(Field::Number(number))) => write!(text, "{number}"),
                (Piece::Value { .. }, _) => Ok(()),
            };
        }
        text
    }
}

impl TryFrom<String> for Request {
    type Error = String;

    fn try_from(template: String) -> Result<Self, String> {
        let piece = |part| match part {
            Part::Literal(text) => Some(Piece::Literal(text.into())),
            Part::Slot { name: "address", format: "" } => Some(Piece::Address),
            Part::Slot { name: "value", format: "" } => Some(Piece::Value { decimals: None }),
            Part::Slot { name: "value", format } => {
                let decimals = format.strip_prefix('.')?.parse().ok().filter(|decimals| *decimals <= 12)?;
                Some(Piece::Value { decimals: Some(decimals) })
            }
            Part::Slot { .. } => None,
        };
        let pieces: Option<_> = parts(&template)?.into_iter().map(piece).collect();
        pieces
            .map(Self)
            .ok_or_else(|| format!("{template:?} has an unknown slot; use {{address}}, {{value}} or {{value:.2}}"))
    }
}

/// What a slot of a reply held, or what goes into a request's.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Number(f64),
    Text(String),
    Numbers(Vec<f64>),
}

/// The shape of a reply. A line that differs from it in any byte yields nothing.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Reply {
    template: String,
    pattern: Regex,
    slots: Vec<(String, SlotKind)>,
}

#[derive(Clone, Copy, Debug)]
enum SlotKind {
    Number,
    Text,
    Numbers,
}

impl Reply {
    pub fn has(&self, field: &str) -> bool {
        self.slots.iter().any(|(name, _)| name == field)
    }

    pub fn holds_a_series(&self) -> bool {
        self.slots.iter().any(|(_, kind)| matches!(kind, SlotKind::Numbers))
    }

    /// About how many bytes such a reply has.
    pub fn typical_length(&self) -> usize {
        self.template.len()
    }

    /// The line's fields, if it has this shape and comes from the unit at `address`.
    pub fn parse(&self, line: &[u8], address: &str) -> Option<IndexMap<String, Field>> {
        let captures = self.pattern.captures(line)?;
        let mut fields = IndexMap::new();
        for ((name, kind), capture) in self.slots.iter().zip(captures.iter().skip(1)) {
            let text = std::str::from_utf8(capture?.as_bytes()).ok()?.trim();
            let field = match kind {
                _ if name == "address" && !text.eq_ignore_ascii_case(address) => return None,
                SlotKind::Number => Field::Number(text.parse().ok()?),
                SlotKind::Text => Field::Text(text.into()),
                SlotKind::Numbers => {
                    Field::Numbers(text.split(',').map(|item| item.trim().parse().ok()).collect::<Option<_>>()?)
                }
            };
            fields.insert(name.clone(), field);
        }
        Some(fields)
    }
}

impl TryFrom<String> for Reply {
    type Error = String;

    fn try_from(template: String) -> Result<Self, String> {
        let (mut pattern, mut slots) = (String::from("^ *"), Vec::new());
        for part in parts(&template)? {
            match part {
                Part::Literal(text) => pattern += &regex::escape(text).replace(' ', " +"),
                Part::Slot { name, format } => {
                    let (kind, shape) = match format {
                        "" if name == "address" => (SlotKind::Text, "[0-9A-Za-z]+?"),
                        "" => (SlotKind::Number, r" *[+-]?(?:\d+\.?\d*|\.\d+)(?:[Ee][+-]?\d+)?"),
                        "word" => (SlotKind::Text, "[!-~]+"),
                        "text" => (SlotKind::Text, "[ -~]*?"),
                        "numbers" => (SlotKind::Numbers, "[-+0-9.Ee, ]+"),
                        _ => {
                            return Err(format!(
                                "`{format}` isn't a kind of field; use word, text, numbers, or none for a number"
                            ));
                        }
                    };
                    pattern += &format!("({shape})");
                    slots.push((name.into(), kind));
                }
            }
        }
        let pattern = RegexBuilder::new(&(pattern + " *$")).unicode(false).size_limit(1 << 18).build();
        let pattern =
            pattern.map_err(|_| format!("{template:.60?} is too long for a reply; shorten it with {{rest:text}}"))?;
        Ok(Self { template, pattern, slots })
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
