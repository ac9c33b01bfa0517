//! A value in a description: a quantity, `on` or `off`, a variable, or an expression over variables.
//!
//! As in skills, a lone name is converted to the unit that is needed. In any other expression each name is in its
//! own unit, and the result is taken to be in the one needed.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, de};

use crate::sim::rig::Measure;
use crate::site::expr::Expr;
use crate::site::lookup;
use crate::site::units::{Quantity, Unit};

/// In a command or a register, the number that the host sent.
pub const SENT: &str = "value";

/// Every variable, in the order of their values.
pub type Names = IndexMap<String, Measure>;

/// Text, a number or a boolean, as text.
pub struct Written(pub String);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text.trim().into())),
            value @ (toml::Value::Integer(_) | toml::Value::Float(_) | toml::Value::Boolean(_)) => {
                Ok(Self(value.to_string()))
            }
            _ => Err(de::Error::custom("write a number, or a quantity or an expression in quotes")),
        }
    }
}

pub enum Formula {
    Constant(f64),
    Copy { index: usize, gain: f64, shift: f64 },
    Number(Expr),
    Condition(Expr),
}

impl Formula {
    /// With `has_sent`, it may name [`SENT`].
    pub fn new(Written(text): &Written, needed: &Measure, names: &Names, has_sent: bool) -> Result<Self, String> {
        if let Some((index, _, measure)) = names.get_full(text) {
            let convert = |value| match (measure, needed) {
                (Measure::Quantity(from), Measure::Quantity(to)) => Quantity { value, unit: from.clone() }.to(to),
                _ => Ok(value),
            };
            let [zero, one] = [0.0, 1.0].map(convert).map(|it| it.map_err(|_| format!("`{text}` isn't {needed}")));
            return zero.and_then(|shift| Ok(Self::Copy { index, gain: one? - shift, shift }));
        }
        if let Some(number) = text.parse().ok().filter(|number: &f64| number.is_finite()) {
            return Ok(Self::Constant(number));
        }
        let mismatch = match needed.parse(text) {
            Ok(value) => return Ok(Self::Constant(value)),
            Err(mismatch) => mismatch,
        };
        let is_quantity = text.parse::<Quantity>().is_ok_and(|it| Unit::known(&it.unit.to_string()).is_some());
        if is_quantity || ["on", "off"].contains(&text.as_str()) {
            return Err(mismatch);
        }
        let expr: Expr = text.parse()?;
        let mut variables = expr.names().filter(|name| !(has_sent && *name == SENT));
        variables.try_for_each(|name| lookup("variable", names, name).map(drop))?;
        drop(variables);
        // Values that are unlikely to divide by zero, so that only a fault of form fails.
        let sample = |name: &str| Some(1.37 + names.get_index_of(name).map_or(0.0, |index| 0.61 * (1 + index) as f64));
        match expr.holds(sample) {
            Ok(_) => Ok(Self::Condition(expr)),
            Err(_) => match expr.number(sample) {
                Ok(_) => Ok(Self::Number(expr)),
                Err(fault) => Err(format!("{fault}. A switch or a fault is a number, so test it with `== 1`")),
            },
        }
    }

    /// Not a number, if it can't be worked out.
    pub fn value(&self, names: &Names, values: &[f64], sent: Option<f64>) -> f64 {
        let value_of = |name: &str| names.get_index_of(name).map(|index| values[index]).or(sent);
        match self {
            Self::Constant(value) => *value,
            Self::Copy { index, gain, shift } => gain * values[*index] + shift,
            Self::Number(expr) => expr.number(value_of).unwrap_or(f64::NAN),
            Self::Condition(expr) => expr.holds(value_of).map_or(f64::NAN, f64::from),
        }
    }
}
