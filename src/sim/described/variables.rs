//! The state behind described instruments, and how it moves.
//!
//! A variable named in two parts is a channel, which can be forced and whose writes are logged. One with a single
//! name is physics that no instrument need see. Each fault is a variable too, named `fault.NAME`.

use std::time::Duration;

use fastrand::Rng;
use serde::Deserialize;

use super::Placed;
use super::formula::{Formula, Names, SENT, Written};
use crate::sim::device::Channel;
use crate::sim::faults::{Faults, Severity};
use crate::sim::panel::{Cause, Panel};
use crate::sim::rig::Measure;
use crate::sim::signal::{lag, noise};
use crate::site::units::{Quantity, Time, Unit};
use crate::site::{Error, Place, lookup};

const MAX_VARIABLES: usize = 200;
/// However fast the site runs, the expressions are worked out no more often than this.
const SHORTEST_STEP: Duration = Duration::from_millis(5);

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

enum Motion {
    /// It keeps what was last written.
    Held,
    Equals(Formula),
    Follows {
        target: Formula,
        lag_s: f64,
    },
    Rate {
        rate: Formula,
        per_s: f64,
    },
    Fault {
        name: String,
        severity: Severity,
        resets: Vec<usize>,
    },
}

struct Variable {
    motion: Motion,
    start: f64,
    limits: [f64; 2],
    sigma: f64,
    watchdog: Option<Duration>,
    timer: Option<Timer>,
}

/// When it runs out, in real time, its variable goes back to its start.
#[derive(Clone, Copy)]
struct Timer {
    ends: Duration,
    /// A plain write ends a pulse, but not a watchdog that a command of its own feeds.
    is_pulse: bool,
}

pub struct Variables {
    names: Names,
    values: Vec<f64>,
    all: Vec<Variable>,
    /// Process time that the dynamics have yet to be given.
    owed_s: f64,
    is_settled: bool,
    noise: Rng,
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

    pub fn find(&self, name: &str) -> Result<usize, String> {
        self.names.get_index_of(name).map_or_else(|| lookup("variable", &self.names, name).map(|_| 0), Ok)
    }

    pub fn writable(&self, name: &str) -> Result<usize, String> {
        let index = self.find(name)?;
        match self.all[index].motion {
            Motion::Equals(_) | Motion::Fault { .. } => Err(format!("`{name}` can't be set; give it a `start`")),
            _ => Ok(index),
        }
    }

    pub fn measure(&self, index: usize) -> &Measure {
        &self.names[index]
    }

    pub fn formula(&self, written: &Written, needed: &Measure, has_sent: bool) -> Result<Formula, String> {
        Formula::new(written, needed, &self.names, has_sent)
    }

    pub fn evaluate(&self, formula: &Formula, sent: Option<f64>) -> f64 {
        formula.value(&self.names, &self.values, sent)
    }

    /// What an instrument says of it: with noise, unless it is forced.
    pub fn report(&mut self, index: usize, panel: &Panel) -> f64 {
        self.settle();
        let measured = self.values[index] + noise(&mut self.noise, self.all[index].sigma);
        panel.report(self.name(index), measured)
    }

    pub fn accepts(&self, index: usize, value: f64) -> bool {
        let [min, max] = self.all[index].limits;
        (min..=max).contains(&value) && (self.names[index] != Measure::Switch || value == 0.0 || value == 1.0)
    }

    /// With `pulse`, the value lasts only that long.
    pub fn write(&mut self, index: usize, value: f64, pulse: Option<Duration>, panel: &mut Panel) {
        let variable = &mut self.all[index];
        let lasts = pulse.or(variable.watchdog).filter(|_| value != variable.start);
        let before = variable.timer.take_if(|timer| timer.is_pulse);
        variable.timer = lasts.map(|time| Timer { ends: panel.now + time, is_pulse: true }).or(variable.timer);
        let is_repeat = before.is_some() && lasts.is_some() && self.values[index] == value;
        self.put(index, value, if is_repeat { Cause::KeepAlive } else { Cause::Write }, panel);
    }

    /// Starts its timer afresh, and leaves its value alone.
    pub fn feed(&mut self, index: usize, time: Duration, panel: &Panel) {
        self.all[index].timer = (!time.is_zero()).then(|| Timer { ends: panel.now + time, is_pulse: false });
    }

    pub fn step(&mut self, step_s: f64, faults: &mut Faults, panel: &mut Panel) {
        for index in 0..self.all.len() {
            let Variable { start, timer, .. } = &mut self.all[index];
            if timer.take_if(|timer| timer.ends <= panel.now).is_some() && self.values[index] != *start {
                self.put(index, self.all[index].start, Cause::Watchdog, panel);
            }
            self.suffer(index, faults);
        }
        self.settle();
        self.owed_s += step_s;
        if panel.real_time(self.owed_s) >= SHORTEST_STEP {
            let owed_s = std::mem::take(&mut self.owed_s);
            let moved: Vec<_> = (0..self.all.len()).map(|index| self.after(index, owed_s)).collect();
            self.is_settled = moved == self.values;
            self.values = moved;
            self.settle();
        }
    }

    fn suffer(&mut self, index: usize, faults: &mut Faults) {
        let Motion::Fault { name, resets, .. } = &self.all[index].motion else { return };
        if resets.is_empty() {
            self.is_settled &= std::mem::replace(&mut self.values[index], faults.level(name)) == self.values[index];
        } else if faults.take(name) {
            for index in resets.clone() {
                (self.values[index], self.all[index].timer, self.is_settled) = (self.all[index].start, None, false);
            }
        }
    }

    /// Its value once `step_s` has passed.
    fn after(&self, index: usize, step_s: f64) -> f64 {
        let (mut value, Variable { motion, limits: [min, max], .. }) = (self.values[index], &self.all[index]);
        match motion {
            Motion::Follows { target, lag_s } => lag(&mut value, self.evaluate(target, None), *lag_s, step_s),
            Motion::Rate { rate, per_s } => value += self.evaluate(rate, None) * step_s / per_s,
            _ => {}
        }
        value.clamp(*min, *max)
    }

    /// Works out each `equals`, if anything has changed.
    fn settle(&mut self) {
        if !std::mem::replace(&mut self.is_settled, true) {
            for (index, Variable { motion, limits: [min, max], .. }) in self.all.iter().enumerate() {
                if let Motion::Equals(formula) = motion {
                    self.values[index] = formula.value(&self.names, &self.values, None).clamp(*min, *max);
                }
            }
        }
    }

    fn put(&mut self, index: usize, value: f64, cause: Cause, panel: &mut Panel) {
        self.is_settled &= std::mem::replace(&mut self.values[index], value) == value;
        if self.name(index).contains('.') {
            panel.log(self.name(index), value, cause);
        }
    }

    fn name(&self, index: usize) -> &str {
        self.names.get_index(index).map_or("", |(name, _)| name)
    }

    /// All but the faults.
    fn shown(&self) -> impl Iterator<Item = (&str, &Measure, f64)> {
        let all = self.names.iter().zip(&self.values).map(|((name, measure), value)| (name.as_str(), measure, *value));
        all.filter(|(name, ..)| !name.starts_with("fault."))
    }

    pub fn channels(&self) -> impl Iterator<Item = Channel> {
        let channels = self.shown().filter(|(name, ..)| name.contains('.'));
        channels.map(|(name, measure, value)| Channel {
            name: name.into(),
            value,
            is_switch: *measure == Measure::Switch,
        })
    }

    pub fn truth(&self) -> impl Iterator<Item = (&str, f64)> {
        self.shown().filter(|(name, ..)| !name.contains('.')).map(|(name, _, value)| (name, value))
    }

    pub fn measures(&self) -> impl Iterator<Item = (String, Measure)> {
        let in_state = |name: &str| if name.contains('.') { name.into() } else { format!("true.{name}") };
        self.shown().map(move |(name, measure, _)| (in_state(name), measure.clone()))
    }

    pub fn declare_faults(&self, faults: &mut Faults) {
        for variable in &self.all {
            if let Motion::Fault { name, severity, .. } = &variable.motion {
                faults.declare(name, *severity);
            }
        }
    }

    pub fn is_timing(&self) -> bool {
        self.all.iter().any(|variable| variable.timer.is_some())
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
