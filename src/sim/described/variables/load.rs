//! Checks a description's variables and faults, and gives each its unit and its first value.

use fastrand::Rng;
use serde::Deserialize;

use super::{Motion, Variable, Variables};
use crate::sim::described::Placed;
use crate::sim::described::formula::{Formula, Names, SENT, Written};
use crate::sim::faults::Severity;
use crate::sim::rig::Measure;
use crate::site::units::{Quantity, Time, Unit};
use crate::site::{Error, Place};

const MAX_VARIABLES: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenVariable {
    start: Option<Written>,
    unit: Option<Unit>,
    equals: Option<Written>,
    follows: Option<Written>,
    lag: Option<Time>,
    rate: Option<Written>,
    per: Option<Unit>,
    min: Option<Written>,
    max: Option<Written>,
    noise: Option<Written>,
    watchdog: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenFault {
    default: Option<f64>,
    max: Option<f64>,
    #[serde(default)]
    resets: Vec<String>,
}

impl Variables {
    pub fn new(written: &Placed<WrittenVariable>, faults: &Placed<WrittenFault>, noise: Rng) -> Result<Self, Error> {
        let (names, values, all) = Default::default();
        let mut this = Self { names, values, all, owed_s: 0.0, is_settled: true, noise };
        // Those with a start come first, so that an `equals` may name any of them.
        let (computed, started): (Vec<_>, Vec<_>) = written.iter().partition(|(_, (it, _))| it.equals.is_some());
        started.iter().try_for_each(|(name, (variable, place))| this.add(name, variable, written, place))?;
        faults.iter().try_for_each(|(name, (fault, place))| this.add_fault(name, fault, place))?;
        computed.iter().try_for_each(|(name, (variable, place))| this.add(name, variable, written, place))?;
        for (index, (_, (variable, place))) in started.iter().enumerate() {
            this.all[index].motion = variable.dynamics(&this.names[index], &this.names, place)?;
        }
        Ok(this)
    }

    fn add(
        &mut self,
        name: &str,
        written: &WrittenVariable,
        all: &Placed<WrittenVariable>,
        place: &Place,
    ) -> Result<(), Error> {
        let parts: Vec<_> = name.splitn(2, '.').collect();
        parts.iter().try_for_each(|part| place.identifier(part))?;
        let is_free = !["fault", "true", "false", "null", "in", "on", "off", SENT].contains(&parts[0]);
        place.require(is_free, format_args!("`{}` has a meaning of its own here; choose another name", parts[0]))?;
        let (measure, motion, start) = match (&written.start, &written.equals) {
            (Some(Written(text)), None) => {
                place.key("unit").require(written.unit.is_none(), "the unit goes in `start`, as in \"22 °C\"")?;
                let measure = place.key("start").check(Measure::of(text))?;
                let start = place.key("start").check(measure.parse(text))?;
                (measure, Motion::Held, start)
            }
            (None, Some(equals)) => {
                let (measure, formula) = place.key("equals").check(self.equation(written, equals, all))?;
                let start = self.evaluate(&formula, None);
                place.key("equals").require(start.is_finite(), "at the start this isn't a finite number")?;
                (measure, Motion::Equals(formula), start)
            }
            _ => return Err(place.error("give a variable either `start` or `equals`")),
        };
        let limit = |key, limit: &Option<Written>, default| {
            limit.as_ref().map_or(Ok(default), |Written(text)| place.key(key).check(measure.parse(text)))
        };
        let limits = [limit("min", &written.min, f64::MIN)?, limit("max", &written.max, f64::MAX)?];
        let is_within = written.equals.is_some() || (limits[0]..=limits[1]).contains(&start);
        place.require(limits[0] <= limits[1] && is_within, "`min`, `start` and `max` must be in that order")?;
        let sigma = match (&written.noise, &measure) {
            (None, _) => Ok(0.0),
            (Some(_), Measure::Switch) => Err("a switch has no noise".into()),
            (Some(Written(text)), Measure::Quantity(unit)) => {
                text.parse().and_then(|it: Quantity| it.difference_in(unit))
            }
            (Some(Written(text)), Measure::Number) => measure.parse(text),
        };
        let (sigma, watchdog) = (place.key("noise").check(sigma)?, written.watchdog.map(|time| time.0));
        let start = start.clamp(limits[0], limits[1]);
        self.push(name.into(), measure, Variable { motion, start, limits, sigma, watchdog, timer: None }, place)
    }

    fn equation(
        &self,
        written: &WrittenVariable,
        equals: &Written,
        all: &Placed<WrittenVariable>,
    ) -> Result<(Measure, Formula), String> {
        let WrittenVariable { follows: None, lag: None, rate: None, per: None, watchdog: None, unit, .. } = written
        else {
            return Err("a variable with `equals` has no `follows`, `lag`, `rate`, `per` or `watchdog`".into());
        };
        let mut words = equals.0.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c));
        if let Some(later) = words.find(|word| all.contains_key(*word) && !self.names.contains_key(*word)) {
            return Err(format!("`{later}` isn't worked out yet; move it above this one, or give it a `lag`"));
        }
        let stated = unit.clone().map(Measure::Quantity).or_else(|| self.names.get(&equals.0).cloned());
        let measure = stated.unwrap_or(Measure::Number);
        let formula = self.formula(equals, &measure, false)?;
        let is_switch = matches!(formula, Formula::Condition(_)) && unit.is_none();
        Ok((if is_switch { Measure::Switch } else { measure }, formula))
    }

    fn add_fault(&mut self, name: &str, fault: &WrittenFault, place: &Place) -> Result<(), Error> {
        place.identifier(name)?;
        let severity = match (fault.default, fault.max) {
            (None, None) => Severity::OnOrOff,
            (Some(default), Some(max)) if (0.0..=max).contains(&default) => Severity::Level { default, max },
            _ => return Err(place.error("a fault with a value needs a `max`, and a `default` from 0 to that")),
        };
        let resets = fault.resets.iter().map(|name| place.key("resets").check(self.writable(name)));
        let motion = Motion::Fault { name: name.into(), severity, resets: resets.collect::<Result<_, _>>()? };
        let variable =
            Variable { motion, start: 0.0, limits: [0.0, f64::MAX], sigma: 0.0, watchdog: None, timer: None };
        self.push(format!("fault.{name}"), Measure::Number, variable, place)
    }

    fn push(&mut self, name: String, measure: Measure, variable: Variable, place: &Place) -> Result<(), Error> {
        let has_room = self.all.len() < MAX_VARIABLES;
        place.require(has_room, format_args!("a site may simulate {MAX_VARIABLES} variables and faults"))?;
        self.values.push(variable.start);
        self.all.push(variable);
        place.define(&mut self.names, name, measure)
    }
}

impl WrittenVariable {
    fn dynamics(&self, measure: &Measure, names: &Names, place: &Place) -> Result<Motion, Error> {
        let formula = |key, written, needed| place.key(key).check(Formula::new(written, needed, names, false));
        match (&self.follows, self.lag, &self.rate, &self.per) {
            (None, None, None, None) => Ok(Motion::Held),
            _ if *measure == Measure::Switch => Err(place.error("a switch has no `follows` or `rate`; use `equals`")),
            (Some(target), Some(Time(lag)), None, None) if !lag.is_zero() => {
                Ok(Motion::Follows { target: formula("follows", target, measure)?, lag_s: lag.as_secs_f64() })
            }
            (None, None, Some(rate), per) => {
                let per = per.clone().unwrap_or_else(Unit::second);
                let per_s = place.key("per").check(Quantity { value: 1.0, unit: per.clone() }.to(&Unit::second()))?;
                let needed = match measure {
                    Measure::Quantity(unit) => Measure::Quantity(unit.per(&per)),
                    other => other.clone(),
                };
                Ok(Motion::Rate { rate: formula("rate", rate, &needed)?, per_s })
            }
            _ => Err(place.error("give either `follows` with a `lag` above zero, or `rate` with or without `per`")),
        }
    }
}
