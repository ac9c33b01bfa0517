//! A request as the model sees it: one bounded text, and the quantities that a plan may draw from it.
//!
//! In the text each quantity is one private character, its mark, which can't be cut in two or misread. It is shown
//! in the spelling that a plan uses, so the model only has to copy it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::mention::{self, Reading};
use crate::site::units::{Quantity, Unit, tidy};

/// For the intent and the inputs together.
const MAX_CHARS: usize = 1500;
const MAX_NUMBERS: usize = 48;
const FIRST_MARK: u32 = 0xe000;
const PRIVATE: std::ops::RangeInclusive<char> = '\u{e000}'..='\u{f8ff}';

pub fn mark(source: usize) -> char {
    char::from_u32(FIRST_MARK + source.min(0xff) as u32).unwrap_or_default()
}

/// The place among the request's quantities of each that is marked in `text`.
pub fn sources(text: &str) -> impl Iterator<Item = usize> {
    text.chars().filter_map(|c| u32::from(c).checked_sub(FIRST_MARK).filter(|it| *it <= 0xff).map(|it| it as usize))
}

/// A caller's text without the characters that marks are made of, and with one kind of hyphen.
fn plain(text: &str) -> String {
    text.replace(|c| PRIVATE.contains(&c), " ")
        .replace(['\u{2010}', '\u{2011}', '\u{2012}', '\u{fe63}', '\u{ff0d}'], "-")
}

/// A quantity that some skill could take.
#[derive(Debug)]
pub struct Stated {
    pub quantity: Quantity,
    /// How the caller put it, for messages.
    pub words: String,
    /// It is one end of a range, and so means nothing without the other.
    pub is_an_end: bool,
}

#[derive(Debug, Default)]
pub struct Request {
    pub intent: String,
    /// As `; name: value`, one after another.
    pub inputs: String,
    pub quantities: Vec<Stated>,
    /// Numbers with no unit, or with one that no skill takes.
    pub strays: Vec<f64>,
}

impl Request {
    /// `units` are those that the skills take. The error is a refusal, worded for the caller.
    pub fn read(intent: &str, inputs: &Value, units: &[&Unit]) -> Result<Self, String> {
        if intent.trim().is_empty() {
            return Err("the intent is empty; say what to do, or send explicit steps".into());
        }
        let inputs_chars = if inputs.is_null() { 0 } else { inputs.to_string().chars().count() };
        if intent.chars().count() + inputs_chars > MAX_CHARS {
            return Err(format!(
                "the intent and inputs exceed {MAX_CHARS} characters; shorten them, or send explicit steps"
            ));
        }
        let mut reader = Reader { units, request: Self::default(), text: String::new(), in_intent: 0 };
        reader.text(intent.trim(), None)?;
        reader.request.intent = std::mem::take(&mut reader.text);
        reader.in_intent = reader.request.quantities.len();
        match inputs {
            Value::Null => {}
            Value::Object(fields) => reader.fields("", fields)?,
            _ => return Err("the inputs must be an object, such as {\"temperature\": \"725 °C\"}".into()),
        }
        if reader.request.quantities.len() + reader.request.strays.len() > MAX_NUMBERS {
            return Err(format!("the request has more than {MAX_NUMBERS} numbers; split it, or send explicit steps"));
        }
        Ok(Self { inputs: reader.text, ..reader.request })
    }

    pub fn unit(&self, source: usize) -> &Unit {
        &self.quantities[source].quantity.unit
    }

    /// Some of its text on one line, with the quantities written out.
    pub fn show(&self, text: &str) -> String {
        let show = |c: char| match sources(c.encode_utf8(&mut [0; 4])).next() {
            Some(source) => self.quantities[source].quantity.to_string(),
            None => if c.is_whitespace() || c.is_control() { ' ' } else { c }.into(),
        };
        text.chars().map(show).collect()
    }
}

struct Reader<'a> {
    units: &'a [&'a Unit],
    request: Request,
    /// What has been read of the intent, and then of the inputs.
    text: String,
    /// How many of the quantities came from the intent.
    in_intent: usize,
}

impl Reader<'_> {
    fn is_taken(&self, unit: &Unit) -> bool {
        self.units.iter().any(|taken| taken.measures_same_as(unit))
    }

    /// Reads the intent, or the text of the named `input`.
    fn text(&mut self, text: &str, input: Option<&str>) -> Result<(), String> {
        let (text, mut copied) = (&plain(text), 0);
        for mention in mention::find(text, self.units) {
            let words = &text[mention.span.clone()];
            match mention.reading {
                Reading::Quantity(quantity) if self.is_taken(&quantity.unit) => {
                    self.text += &text[copied..mention.span.start];
                    copied = mention.span.end;
                    match input {
                        None => self.state(quantity, format!("\"{words}\""), mention.is_an_end),
                        Some(name) => self.range(name, [&quantity; 2], mention.is_an_end)?,
                    }
                }
                Reading::Quantity(Quantity { value, .. }) | Reading::Bare(value) => self.request.strays.push(value),
                Reading::Unclear(unit) if self.is_taken(&unit) => {
                    return Err(format!(
                        "\"{words}\" can't be read as one definite value; write a plain number and a unit such as {unit}"
                    ));
                }
                Reading::Vague | Reading::Unclear(_) => {}
            }
        }
        self.text += &text[copied..];
        Ok(())
    }

    fn state(&mut self, quantity: Quantity, words: String, is_an_end: bool) {
        self.text.push(mark(self.request.quantities.len()));
        self.request.quantities.push(Stated { quantity, words, is_an_end });
    }

    /// Reads in order of name, so that a plan doesn't depend on how the caller's JSON library orders keys.
    fn fields(&mut self, parent: &str, fields: &Map<String, Value>) -> Result<(), String> {
        let sorted: BTreeMap<_, _> = fields.iter().collect();
        sorted.into_iter().try_for_each(|(key, value)| self.input(&plain(&format!("{parent}{key}")), value))
    }

    fn input(&mut self, name: &str, value: &Value) -> Result<(), String> {
        match value {
            Value::Null => return Ok(()),
            Value::Array(items) => return items.iter().try_for_each(|item| self.input(name, item)),
            Value::Object(fields) if !fields.contains_key("unit") => return self.fields(&format!("{name}."), fields),
            _ => self.text += &format!("; {name}: "),
        }
        match value {
            Value::String(text) => self.text(text, Some(name)),
            Value::Object(fields) => self.measure(name, fields),
            other => self.text(&other.to_string(), Some(name)),
        }
    }

    /// Reads `{value, unit}` or `{min, max, unit}`.
    fn measure(&mut self, name: &str, fields: &Map<String, Value>) -> Result<(), String> {
        let number = |key| fields.get(key).and_then(Value::as_f64);
        let unit = fields.get("unit").and_then(Value::as_str).and_then(|unit| plain(unit).parse::<Unit>().ok());
        let is_all_read = fields.keys().all(|key| ["value", "min", "max", "unit"].contains(&key.as_str()));
        let (min, max, unit) = match (number("value"), number("min"), number("max"), unit.filter(|_| is_all_read)) {
            (Some(value), None, None, Some(unit)) => (value, value, unit),
            (None, Some(min), Some(max), Some(unit)) if min <= max => (min, max, unit),
            _ => {
                return Err(format!("inputs.{name} must be {{value, unit}}, or {{min, max, unit}} with min up to max"));
            }
        };
        if self.is_taken(&unit) {
            return self.range(name, [min, max].map(|value| Quantity { value, unit: unit.clone() }).each_ref(), false);
        }
        self.text += &if min == max { format!("{min} {unit}") } else { format!("{min} to {max} {unit}") };
        Ok(())
    }

    /// Offers the midpoint, unless the intent has already picked a value. A single value is a range of no width.
    fn range(&mut self, name: &str, [min, max]: [&Quantity; 2], is_an_end: bool) -> Result<(), String> {
        let in_intent = self.request.quantities[..self.in_intent].iter();
        let rivals: Vec<_> =
            in_intent.filter_map(|stated| Some((stated, stated.quantity.to(&min.unit).ok()?))).collect();
        if let Some((stated, _)) = rivals.iter().find(|(_, value)| (min.value..=max.value).contains(value)) {
            self.text += &stated.quantity.to_string();
        } else if let Some((stated, _)) = rivals.first() {
            return Err(format!("{} in the intent disagrees with inputs.{name}; state it in one place", stated.words));
        } else {
            let midpoint = Quantity { value: tidy(min.value / 2.0 + max.value / 2.0), unit: min.unit.clone() };
            self.state(midpoint, format!("inputs.{name}"), is_an_end);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(intent: &str, inputs: Value) -> Result<Request, String> {
        Request::read(intent, &inputs, &[&"°C".parse().unwrap(), &Unit::second()])
    }

    fn offered(intent: &str, inputs: Value) -> Vec<String> {
        read(intent, inputs).unwrap().quantities.iter().map(|stated| stated.quantity.to_string()).collect()
    }

    #[test]
    fn only_quantities_that_a_skill_takes_are_respelled_and_offered() {
        let request = read("Bake the 2 films (30nm) at 1023K for ten minutes", json!({ "film": "ZnO" })).unwrap();
        assert_eq!(
            request.show(&request.intent) + &request.inputs,
            "Bake the 2 films (30nm) at 1023 K for 10 min; film: ZnO"
        );
        assert_eq!(request.quantities.len(), 2);
        assert_eq!(request.strays, [2.0, 30.0]);
    }

    #[test]
    fn inputs_give_quantities_in_three_forms() {
        assert_eq!(offered("Bake", json!({ "at": "725 °C" })), ["725 °C"]);
        assert_eq!(offered("Bake", json!({ "hold": [{ "for": { "value": 2, "unit": "h" } }] })), ["2 h"]);
        assert_eq!(offered("Bake", json!({ "at": { "min": 700, "max": 750, "unit": "celsius" } })), ["725 °C"]);
    }

    #[test]
    fn odd_characters_forge_no_mark_and_lose_no_sign() {
        let request = read("Cool to \u{2011}5 °C", json!({ "\u{e005}": { "value": 1, "unit": "x\u{e006}" } })).unwrap();
        assert_eq!(request.show(&(request.intent.clone() + &request.inputs)), "Cool to -5 °C;  : 1 x");
    }

    #[test]
    fn a_range_in_an_inputs_text_stays_a_range() {
        assert!(read("Bake", json!({ "at": "650-800 °C" })).unwrap().quantities.iter().all(|it| it.is_an_end));
    }

    #[test]
    fn the_order_of_the_inputs_changes_nothing() {
        let text = |inputs| read("Bake", inputs).map(|it| it.show(&it.inputs)).unwrap();
        assert_eq!(text(json!({ "for": "2 h", "at": "90 C" })), text(json!({ "at": "90 C", "for": "2 h" })));
    }

    #[test]
    fn a_value_in_the_intent_replaces_the_midpoint_of_its_range() {
        assert_eq!(offered("Bake at 983 K", json!({ "at": { "min": 700, "max": 750, "unit": "C" } })), ["983 K"]);
        assert_eq!(offered("Bake for 1 h", json!({ "for": "60 min" })), ["1 h"]);
    }

    #[test]
    fn a_request_that_needs_a_guess_is_refused_with_its_words() {
        for (intent, inputs, cause) in [
            (" ", Value::Null, "empty"),
            (&"x".repeat(2000), Value::Null, "characters"),
            ("Bake", json!({ "note": "x".repeat(2000) }), "characters"),
            (&"1 s, ".repeat(60), Value::Null, "numbers"),
            ("Bake", json!([1]), "an object"),
            ("Bake", json!({ "at": { "value": 9, "unit": "C", "hold": "5 min" } }), "inputs.at"),
            ("Bake at 1,000 °C", Value::Null, "\"1,000 °C\""),
            ("Bake", json!({ "at": { "min": 9, "max": 1, "unit": "C" } }), "inputs.at"),
            (
                "Bake at 800C",
                json!({ "at": { "min": 700, "max": 750, "unit": "C" } }),
                "\"800C\" in the intent disagrees",
            ),
        ] {
            assert!(read(intent, inputs).unwrap_err().contains(cause), "{cause}");
        }
    }
}
