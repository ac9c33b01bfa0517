//! The state behind described instruments, and how it moves.
//!
//! A variable named in two parts is a channel, which can be forced and whose writes are logged. One with a single
//! name is physics that no instrument need see. Each fault is a variable too, named `fault.NAME`.

mod load;

use std::time::Duration;

use fastrand::Rng;

pub use self::load::{WrittenFault, WrittenVariable};
use super::formula::{Formula, Names, Written};
use crate::sim::device::Channel;
use crate::sim::faults::{Faults, Severity};
use crate::sim::panel::{Cause, Panel};
use crate::sim::rig::Measure;
use crate::sim::signal::{lag, noise};
use crate::site::lookup;

/// However fast the site runs, the expressions are worked out no more often than this.
const SHORTEST_STEP: Duration = Duration::from_millis(5);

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
        self.log(index, value, cause, panel);
    }

    /// Only a channel appears in the log.
    pub fn log(&self, index: usize, value: f64, cause: Cause, panel: &mut Panel) {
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
