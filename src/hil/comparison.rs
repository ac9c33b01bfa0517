//! One test of a number, such as `above 600 °C`, `is off` or `is 12 °C ± 0.5 °C`.

use std::fmt;

use indexmap::IndexMap;

use crate::sim::Measure;
use crate::site::lookup;
use crate::site::units::Quantity;

/// What each name in the simulators' state and log measures.
pub type Measures = IndexMap<String, Measure>;

/// Allows for the last digits of binary arithmetic.
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy)]
pub enum Comparison {
    Above(f64),
    Below(f64),
    Is { value: f64, within: f64 },
}

impl Comparison {
    pub fn parse(text: &str, measure: &Measure) -> Result<Self, String> {
        match (text.trim().split_once(char::is_whitespace), measure) {
            (Some(("is", rest)), _) => Self::equal_to(rest, measure),
            (_, Measure::Switch) => Err("a switch `is on` or `is off`".into()),
            (Some(("above" | ">", rest)), _) => measure.parse(rest).map(Self::Above),
            (Some(("below" | "<", rest)), _) => measure.parse(rest).map(Self::Below),
            _ => Err(format!("\"{text}\" isn't a test; begin it with `above`, `below` or `is`")),
        }
    }

    pub fn equal_to(text: &str, measure: &Measure) -> Result<Self, String> {
        let (value, within) = match (text.split_once('±').or_else(|| text.split_once("+/-")), measure) {
            (None, _) | (_, Measure::Switch) => (text, 0.0),
            (Some((value, band)), Measure::Quantity(unit)) => (value, band.parse::<Quantity>()?.difference_in(unit)?),
            (Some((value, band)), Measure::Number) => (value, measure.parse(band)?),
        };
        Ok(Self::Is { value: measure.parse(value)?, within: within.abs() })
    }

    pub fn passes(self, seen: f64) -> bool {
        match self {
            Self::Above(limit) => seen > limit,
            Self::Below(limit) => seen < limit,
            Self::Is { value, within } => (seen - value).abs() <= within + ROUNDING * value.abs(),
        }
    }
}

/// A comparison on one of the simulators' channels.
pub struct Test {
    pub channel: String,
    pub comparison: Comparison,
    text: String,
}

impl Test {
    pub fn parse(text: &str, measures: &Measures) -> Result<Self, String> {
        let malformed =
            || format!("\"{text}\" isn't a test; write \"CHANNEL above 5 °C\", \"… below …\" or \"… is …\"");
        let (channel, rest) = text.trim().split_once(char::is_whitespace).ok_or_else(malformed)?;
        let comparison = Comparison::parse(rest, lookup("simulated channel", measures, channel)?)?;
        Ok(Self { channel: channel.into(), comparison, text: text.trim().into() })
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A channel's value, to six significant digits.
pub fn show(measures: &Measures, channel: &str, value: f64) -> String {
    let rounded = format!("{value:.5e}").parse().unwrap_or(value);
    match measures.get(channel) {
        Some(Measure::Switch) => if value == 0.0 { "off" } else { "on" }.into(),
        Some(Measure::Quantity(unit)) => format!("{rounded} {unit}"),
        _ => rounded.to_string(),
    }
}
