//! A channel's value as staff write it, and a comparison with one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::rig::Channel;
use super::units::Quantity;

/// A quantity, or a switch's position. Once the site is loaded, `value` is in its channel's unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Level {
    pub value: f64,
    /// `None` for a switch, whose value is 1 or 0.
    #[serde(skip)]
    written: Option<Quantity>,
}

impl Level {
    /// Converts it to the channel's unit.
    pub fn resolve(&mut self, channel: &Channel) -> Result<(), String> {
        self.value = match (&self.written, &channel.unit) {
            (Some(quantity), Some(unit)) => quantity.to(unit)?,
            (None, None) => self.value,
            (Some(_), None) => return Err(format!("{} is a switch; write on or off", channel.name)),
            (None, Some(unit)) => return Err(format!("{} isn't a switch; write a quantity in {unit}", channel.name)),
        };
        Ok(())
    }

    /// Resolves a distance between two values, which must be positive.
    pub(super) fn resolve_difference(&mut self, unit: Option<&super::units::Unit>) -> Result<(), String> {
        let (quantity, unit) =
            self.written.as_ref().zip(unit).ok_or("this needs a quantity, on a channel with a unit")?;
        self.value = quantity.difference_in(unit)?;
        if self.value > 0.0 { Ok(()) } else { Err(format!("{quantity} must be more than zero")) }
    }

    pub(super) fn quantity(&self) -> Option<&Quantity> {
        self.written.as_ref()
    }
}

impl From<bool> for Level {
    fn from(on: bool) -> Self {
        Self { value: on.into(), written: None }
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "on" | "true" => true.into(),
            "off" | "false" => false.into(),
            _ => Self { value: f64::NAN, written: Some(text.parse()?) },
        })
    }
}

impl<'de> Deserialize<'de> for Level {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(on) => Ok(on.into()),
            toml::Value::String(text) => text.parse(),
            other => Err(format!("{other} has no unit; write a quantity such as \"50 sccm\", or \"on\" or \"off\"")),
        }
        .map_err(de::Error::custom)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.written {
            Some(quantity) => quantity.fmt(f),
            None => f.write_str(if self.value == 0.0 { "off" } else { "on" }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Relation {
    Above,
    Below,
    Is,
}

/// One comparison, written `"tube.temperature above 1050 °C"` or `"estop.released is off"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Test {
    pub channel: String,
    pub relation: Relation,
    pub level: Level,
}

impl Test {
    /// Whether `value` passes, or comes within `margin` of passing.
    pub fn passes_within(&self, value: f64, margin: f64) -> bool {
        match self.relation {
            Relation::Above => value > self.level.value - margin,
            Relation::Below => value < self.level.value + margin,
            Relation::Is => value == self.level.value,
        }
    }

    pub fn passes(&self, value: f64) -> bool {
        self.passes_within(value, 0.0)
    }
}

impl TryFrom<String> for Test {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let malformed =
            || format!("\"{text}\" isn't a test; write \"CHANNEL above 5 °C\", \"… below …\" or \"CHANNEL is on\"");
        let (channel, rest) = text.trim().split_once(char::is_whitespace).ok_or_else(malformed)?;
        let (relation, level) = rest.trim().split_once(char::is_whitespace).ok_or_else(malformed)?;
        let level: Level = level.parse()?;
        let relation = match (relation, level.written.is_some()) {
            ("above" | ">", true) => Relation::Above,
            ("below" | "<", true) => Relation::Below,
            ("is", false) => Relation::Is,
            _ => return Err(malformed()),
        };
        Ok(Self { channel: channel.into(), relation, level })
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let relation = match self.relation {
            Relation::Above => "above",
            Relation::Below => "below",
            Relation::Is => "is",
        };
        write!(f, "{} {relation} {}", self.channel, self.level)
    }
}
