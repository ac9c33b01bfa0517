//! The faults that can be injected, by name, and which of them are on.

use std::collections::BTreeMap;

use super::error::Refusal;

#[derive(Clone, Copy)]
pub enum Severity {
    OnOrOff,
    /// The fault takes a value from 0 to `max`.
    Level {
        default: f64,
        max: f64,
    },
}

#[derive(Default)]
pub struct Faults {
    known: BTreeMap<String, Severity>,
    active: BTreeMap<String, f64>,
}

impl Faults {
    pub fn declare(&mut self, name: impl Into<String>, severity: Severity) {
        self.known.insert(name.into(), severity);
    }

    pub fn set(&mut self, name: &str, on: bool, value: Option<f64>) -> Result<(), Refusal> {
        let Some(&severity) = self.known.get(name) else {
            let known = self.known.keys().cloned().collect();
            return Err(Refusal::Unknown { kind: "fault", name: name.into(), known });
        };
        let refuse = |expected| Err(Refusal::Value { name: name.into(), expected });
        match (severity, value) {
            _ if !on => self.active.remove(name),
            (Severity::OnOrOff, None) => self.active.insert(name.into(), 1.0),
            (Severity::OnOrOff, Some(_)) => return refuse("no value".into()),
            (Severity::Level { max, .. }, Some(value)) if !(0.0..=max).contains(&value) => {
                return refuse(format!("a value from 0 to {max}"));
            }
            (Severity::Level { default, .. }, _) => self.active.insert(name.into(), value.unwrap_or(default)),
        };
        Ok(())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.active.contains_key(name)
    }

    /// The fault's value, or 0 when it is off.
    pub fn level(&self, name: &str) -> f64 {
        self.active.get(name).copied().unwrap_or(0.0)
    }

    /// For a fault that strikes once: whether it was on, which it no longer is.
    pub fn take(&mut self, name: &str) -> bool {
        self.active.remove(name).is_some()
    }
}
