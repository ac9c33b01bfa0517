//! The values in a step, and the names that they may use.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, de};

use crate::site::expr::Expr;
use crate::site::units::{Quantity, Unit};

/// A skill's parameters, and the variables of the loops around a step.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub values: IndexMap<String, f64>,
    units: IndexMap<String, Unit>,
}

impl Scope {
    /// A name without a unit is taken to be in whichever is needed.
    pub fn with(mut self, name: &str, value: f64, unit: Option<&Unit>) -> Self {
        self.values.insert(name.into(), value);
        self.units.extend(unit.map(|unit| (name.into(), unit.clone())));
        self
    }

    pub fn value(&self, name: &str) -> Option<f64> {
        self.values.get(name).copied()
    }
}

/// A parameter's value for another program, which may refuse 3.0 where it wants an integer.
pub fn json_number(value: f64) -> serde_json::Value {
    if value as i32 as f64 == value { (value as i32).into() } else { value.into() }
}

/// A value in a step.
#[derive(Debug)]
pub enum Operand {
    Switch(bool),
    Quantity(Quantity),
    /// A lone parameter is converted to the unit that is needed. Any other result is taken to be in it.
    Expr(Expr),
}

impl<'de> Deserialize<'de> for Operand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_unit = |unit: &Unit| {
            Unit::known(&unit.to_string()).is_some()
                || unit.to_string().trim_start_matches(['%', '°']).chars().all(char::is_alphabetic)
        };
        let bare =
            |number: &dyn std::fmt::Display| format!("{number} has no unit; write a quantity such as \"50 sccm\"");
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(on) => Ok(Self::Switch(on)),
            toml::Value::String(text) if text == "on" || text == "off" => Ok(Self::Switch(text == "on")),
            toml::Value::String(text) if text.trim().parse::<f64>().is_ok() => Err(bare(&text)),
            toml::Value::String(text) => match text.parse::<Quantity>() {
                Ok(quantity) if is_unit(&quantity.unit) => Ok(Self::Quantity(quantity)),
                _ => text.parse().map(Self::Expr),
            },
            other => Err(bare(&other)),
        }
        .map_err(de::Error::custom)
    }
}

impl Operand {
    /// Its value in `unit`, or as a switch if there is none.
    pub fn value(&self, unit: Option<&Unit>, scope: &Scope) -> Result<f64, String> {
        match (self, unit) {
            (_, Some(unit)) => self.quantity(unit, scope)?.to(unit),
            (Self::Switch(on), None) => Ok((*on).into()),
            (Self::Quantity(_), None) => Err("this is a switch; write \"on\" or \"off\"".into()),
            (Self::Expr(expr), None) => expr.holds(|name| scope.value(name)).map(f64::from),
        }
    }

    /// Its value in its own unit, or in `needed` if it has none.
    pub(super) fn quantity(&self, needed: &Unit, scope: &Scope) -> Result<Quantity, String> {
        match self {
            Self::Switch(_) => Err(format!("this needs a quantity in {needed}")),
            Self::Quantity(quantity) => Ok(quantity.clone()),
            Self::Expr(expr) => {
                let own = expr.as_name().and_then(|name| scope.units.get(name)).unwrap_or(needed);
                Ok(Quantity { value: expr.number(|name| scope.value(name))?, unit: own.clone() })
            }
        }
    }

    /// The unit that it is written in, or that all of its names share.
    pub(super) fn unit<'a>(&'a self, scope: &'a Scope) -> Option<&'a Unit> {
        match self {
            Self::Switch(_) => None,
            Self::Quantity(quantity) => Some(&quantity.unit),
            Self::Expr(expr) => {
                let mut units = expr.names().map(|name| scope.units.get(name));
                units.next()?.filter(|first| units.all(|unit| unit == Some(first)))
            }
        }
    }
}
