//! How often a loop goes round, and with which values.

use serde::{Deserialize, Deserializer, de};

use super::{Operand, Scope};
use crate::site::expr::Expr;
use crate::site::units::Unit;

const MAX_ROUNDS: f64 = 1000.0;
/// A sweep lands on its end if it misses by less than this share of a step.
const ROUNDING: f64 = 1e-6;
/// The significant digits of a sweep's larger end that its levels keep.
const DIGITS: f64 = 13.0;

/// The rounds of a `repeat`.
#[derive(Debug)]
pub struct Count(pub(super) Expr);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(count) => count.to_string().parse(),
            toml::Value::String(text) => text.parse(),
            other => Err(format!("{other} isn't a count; write a whole number, or an expression in quotes")),
        }
        .map(Self)
        .map_err(de::Error::custom)
    }
}

impl Count {
    pub fn rounds(&self, scope: &Scope) -> Result<usize, String> {
        match self.0.number(|name| scope.value(name))? {
            count if count.fract() == 0.0 && (0.0..=MAX_ROUNDS).contains(&count) => Ok(count as usize),
            count => Err(format!("a loop can't go round {count} times; give a whole number from 0 to {MAX_ROUNDS}")),
        }
    }
}

/// The values of a `for`.
#[derive(Debug)]
pub struct Sweep {
    pub name: String,
    pub from: Operand,
    pub to: Operand,
    pub step: Operand,
}

impl Sweep {
    pub fn unit<'a>(&'a self, scope: &'a Scope) -> Result<&'a Unit, String> {
        self.from.unit(scope).ok_or_else(|| {
            format!("`from` gives `{}` its unit; write a quantity, or use parameters of one unit", self.name)
        })
    }

    /// In its unit, from the first to the last.
    pub fn levels(&self, scope: &Scope) -> Result<Vec<f64>, String> {
        let unit = self.unit(scope)?;
        let (from, to) = (self.from.value(Some(unit), scope)?, self.to.value(Some(unit), scope)?);
        let step = self.step.quantity(unit, scope)?.difference_in(unit)?.abs();
        if !step.is_normal() {
            return Err(format!("`{}` can't move in steps of {step} {unit}; give another step", self.name));
        }
        levels(from, to, step).ok_or_else(|| {
            format!(
                "from {from} to {to} {unit} in steps of {step} {unit} is over {MAX_ROUNDS} rounds; take larger steps"
            )
        })
    }
}

/// `None` if there are too many.
fn levels(from: f64, to: f64, step: f64) -> Option<Vec<f64>> {
    let steps = (to - from).abs() / step;
    let last = Some((steps + ROUNDING).floor()).filter(|last| *last < MAX_ROUNDS)?;
    // Rounding each level by its own size would leave 5e-17 where -0.3 + 3 × 0.1 should be zero.
    let decimals = (DIGITS - from.abs().max(to.abs()).max(f64::MIN_POSITIVE).log10().ceil()) as usize;
    let level = |index: f64| {
        let level = from + index * step.copysign(to - from);
        let rounded = format!("{level:.decimals$}").parse().unwrap_or(level);
        // Adding zero turns -0 into 0.
        if index > 0.0 && steps - index < ROUNDING { to } else { rounded.clamp(from.min(to), from.max(to)) + 0.0 }
    };
    Some((0..=last as u32).map(f64::from).map(level).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_lands_on_its_end_despite_rounding_and_never_passes_it() {
        assert_eq!(levels(0.0, 0.3, 0.1).unwrap(), [0.0, 0.1, 0.2, 0.3]);
        assert_eq!(levels(0.3, -0.1, 0.1).unwrap(), [0.3, 0.2, 0.1, 0.0, -0.1]);
        assert_eq!(levels(0.0, 1.0, 0.35).unwrap(), [0.0, 0.35, 0.7]);
        assert_eq!(levels(1e-9, 3e-9, 1e-9).unwrap(), [1e-9, 2e-9, 3e-9]);
        assert_eq!(levels(0.0, 1.0, 1e9).unwrap(), [0.0]);
        assert_eq!(levels(0.0, 0.0, 1.0).unwrap(), [0.0]);
    }

    #[test]
    fn a_sweep_has_at_most_a_thousand_levels() {
        assert_eq!(levels(-10.0, -0.01, 0.01).unwrap()[998..], [-0.02, -0.01]);
        assert_eq!(levels(0.0, 10.0, 0.01), None);
        assert_eq!(levels(-1e308, 1e308, 1e-300), None);
    }
}
