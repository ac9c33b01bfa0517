//! What a command or a written register does to the variables. It does all of it, or else nothing.

use std::time::Duration;

use indexmap::IndexMap;

use super::formula::{Formula, SENT, Written};
use super::variables::Variables;
use crate::sim::panel::{Cause, Panel};
use crate::sim::rig::Measure;
use crate::site::units::Unit;
use crate::site::{Error, Place};

const LONGEST_TIMER_S: f64 = 86_400.0;

/// The keys that commands and registers share. Each declares them itself, as serde can't flatten and refuse unknown keys.
pub struct WrittenEffect {
    pub set: IndexMap<String, Written>,
    pub pulses: Option<String>,
    pub feeds: Vec<String>,
    pub lasting: Option<Written>,
}

pub struct Effect {
    set: Vec<(usize, Formula)>,
    pulses: Option<usize>,
    feeds: Vec<usize>,
    lasting_s: Formula,
}

/// An effect that the instrument has found to be in range.
pub struct Accepted<'a> {
    effect: &'a Effect,
    writes: Vec<(usize, f64)>,
    lasting: Duration,
}

impl Effect {
    pub fn new(written: WrittenEffect, has_sent: bool, variables: &Variables, place: &Place) -> Result<Self, Error> {
        let writable = |key, name: &String| place.key(key).check(variables.writable(name));
        let setting = |(name, value)| {
            let index = writable("set", name)?;
            Ok((index, place.key("set").key(name).check(variables.formula(value, variables.measure(index), has_sent))?))
        };
        let set = written.set.iter().map(setting).collect::<Result<_, Error>>()?;
        let feeds: Vec<_> = written.feeds.iter().map(|name| writable("feeds", name)).collect::<Result<_, _>>()?;
        let pulses = written.pulses.as_ref().map(|name| writable("pulses", name)).transpose()?;
        let is_switch = pulses.is_none_or(|index| *variables.measure(index) == Measure::Switch);
        place.key("pulses").require(is_switch, "only a switch can be pulsed; give it `start = \"off\"`")?;
        let lasting = match (written.lasting, pulses.is_some() || !feeds.is_empty()) {
            (Some(lasting), true) => lasting,
            (None, true) if has_sent => Written(SENT.into()),
            (None, true) => return Err(place.error("say how long it lasts, with `for` or a `{value}` in seconds")),
            (Some(_), false) => return Err(place.key("for").error("`for` goes with `pulses` or `feeds`")),
            (None, false) => Written("0".into()),
        };
        let lasting_s = variables.formula(&lasting, &Measure::Quantity(Unit::second()), has_sent);
        Ok(Self { set, pulses, feeds, lasting_s: place.key("for").check(lasting_s)? })
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.pulses.is_none() && self.feeds.is_empty()
    }

    /// Adds its own settings to `writes`. `None` if any value is out of range, and each such value is logged.
    pub fn accept(
        &self,
        mut writes: Vec<(usize, f64)>,
        sent: Option<f64>,
        variables: &Variables,
        panel: &mut Panel,
    ) -> Option<Accepted<'_>> {
        writes.extend(self.set.iter().map(|(index, formula)| (*index, variables.evaluate(formula, sent))));
        let lasting_s = variables.evaluate(&self.lasting_s, sent);
        let refused: Vec<_> = writes.iter().filter(|(index, value)| !variables.accepts(*index, *value)).collect();
        refused.iter().for_each(|(index, value)| variables.log(*index, *value, Cause::Refused, panel));
        let is_in_range = refused.is_empty() && (0.0..=LONGEST_TIMER_S).contains(&lasting_s);
        is_in_range.then(|| Accepted { effect: self, writes, lasting: Duration::from_secs_f64(lasting_s) })
    }
}

impl Accepted<'_> {
    pub fn apply(self, variables: &mut Variables, panel: &mut Panel) {
        self.writes.into_iter().for_each(|(index, value)| variables.write(index, value, None, panel));
        self.effect.pulses.into_iter().for_each(|index| variables.write(index, 1.0, Some(self.lasting), panel));
        self.effect.feeds.iter().for_each(|index| variables.feed(*index, self.lasting, panel));
    }
}
