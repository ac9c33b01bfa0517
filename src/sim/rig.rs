//! What a simulated rig supplies: its cables, the devices on them, its faults and its physics.
//!
//! Lines, timing, cable faults, forced readings, the log and the control socket come for free.

use std::fmt;

use super::device::{Channel, Device, Reply};
use super::faults::Faults;
use super::line::Cable;
use super::panel::Panel;
use crate::site::units::{Quantity, Unit};

pub trait Rig: Send {
    fn cables(&self) -> &'static [Cable];

    /// Each device, with the name of the cable that it is on.
    fn devices(&mut self) -> Vec<(&'static str, &mut dyn Device)>;

    /// Hands a request to the devices on `cable`.
    fn answer(&mut self, cable: &Cable, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        let mut devices = self.devices().into_iter().filter(|(name, _)| *name == cable.name);
        devices.find_map(|(_, device)| device.answer(request, panel))
    }

    fn channels(&mut self) -> Vec<Channel> {
        self.devices().into_iter().flat_map(|(_, device)| device.channels()).collect()
    }

    fn declare_faults(&self, faults: &mut Faults);

    /// Carries the devices' outputs through the physics to their inputs. A step of zero process
    /// seconds passes on only what acts at once, such as a contact closing.
    fn step(&mut self, step_s: f64, faults: &mut Faults, panel: &mut Panel);

    /// Quantities as they really are, whatever the instruments believe.
    fn truth(&self) -> Vec<(&str, f64)>;

    /// What the names in the state and the log measure. Channels that are switches may be left out.
    fn measures(&self) -> Vec<(String, Measure)>;

    /// Whether a device's timer may be running, whose end the log should show promptly.
    fn is_timing(&self) -> bool {
        true
    }
}

/// What kind of value a simulated channel has.
#[derive(Clone, Debug, PartialEq)]
pub enum Measure {
    Switch,
    Number,
    Quantity(Unit),
}

impl Measure {
    /// That of a value as it is written.
    pub(super) fn of(text: &str) -> Result<Self, String> {
        let plain = [Self::Number, Self::Switch].into_iter().find(|measure| measure.parse(text).is_ok());
        plain.map_or_else(|| text.parse().map(|Quantity { unit, .. }| Self::Quantity(unit)), Ok)
    }

    /// Reads a value of this kind, and gives it in this unit.
    pub fn parse(&self, text: &str) -> Result<f64, String> {
        let value = match (self, text.trim().to_ascii_lowercase().as_str()) {
            (Self::Quantity(unit), _) => return text.parse::<Quantity>()?.to(unit),
            (Self::Switch, "on" | "true") => Some(1.0),
            (Self::Switch, "off" | "false") => Some(0.0),
            (Self::Switch, _) => None,
            (Self::Number, text) => text.parse().ok().filter(|number: &f64| number.is_finite()),
        };
        value.ok_or_else(|| format!("\"{text}\" isn't {self}"))
    }

    /// For an example rig: each unit, with the names that are in it.
    pub(super) fn table(rows: &[(&str, &[&str])]) -> Vec<(String, Self)> {
        let measure = |unit: &str| unit.parse().map_or(Self::Number, Self::Quantity);
        rows.iter().flat_map(|(unit, names)| names.iter().map(|name| ((*name).into(), measure(unit)))).collect()
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch => f.write_str("`on` or `off`"),
            Self::Number => f.write_str("a plain number"),
            Self::Quantity(unit) => write!(f, "a quantity in {unit}"),
        }
    }
}
