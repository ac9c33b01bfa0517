//! Interlocks and permissives behind one face: each looks at the readings and gives a verdict.

use super::interlock::InterlockWatch;
use super::permissive::{self, PermissiveWatch};
use super::{Doubt, Evidence, Senses};
use crate::site::profile::Profile;

#[derive(Clone, Debug)]
pub enum Verdict {
    Clear,
    /// Past the limit for less than the debounce time, or not yet back through the hysteresis.
    Near(Evidence),
    /// Keeps the hazards from being switched on.
    Wait(String),
    /// A permissive's need fails. Trips if a hazard may be live, and else keeps it off.
    Unmet(Evidence),
    /// A reading can't be believed. Trips if a hazard may be live, and else keeps it off.
    Blind(Evidence),
    /// Always trips.
    Violated(Evidence),
}

impl Verdict {
    /// Why the hazards must not be switched on now, if they must not.
    pub fn objection(&self) -> Option<&str> {
        match self {
            Self::Clear | Self::Near(_) => None,
            Self::Wait(reason) => Some(reason),
            Self::Unmet(evidence) | Self::Blind(evidence) | Self::Violated(evidence) => Some(&evidence.message),
        }
    }
}

impl From<Doubt> for Verdict {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::Awaited(reason) => Self::Wait(reason),
            Doubt::Blind(evidence) => Self::Blind(evidence),
        }
    }
}

#[derive(Debug)]
pub struct Watch {
    pub name: String,
    pub hazards: Vec<String>,
    pub sequence: String,
    pub verdict: Verdict,
    memory: Memory,
}

#[derive(Debug)]
enum Memory {
    Interlock(InterlockWatch),
    Permissive(PermissiveWatch),
}

impl Watch {
    /// One for each of the profile's interlocks and permissives.
    pub fn all(profile: &Profile) -> Vec<Self> {
        let watch = |name: &String, hazards, sequence: &String, memory| {
            let verdict = Verdict::Wait("the guard is starting".into());
            Self { name: name.clone(), hazards, sequence: sequence.clone(), verdict, memory }
        };
        let interlocks = profile.interlocks.iter().map(|(name, rule)| {
            watch(name, rule.protects.clone(), &rule.sequence, Memory::Interlock(InterlockWatch::default()))
        });
        let permissives = profile.permissives.iter().map(|(name, rule)| {
            watch(name, vec![rule.allows.clone()], &rule.sequence, Memory::Permissive(PermissiveWatch::default()))
        });
        interlocks.chain(permissives).collect()
    }

    pub fn look(&mut self, senses: &Senses) {
        let profile = &senses.site.profile;
        self.verdict = match &mut self.memory {
            Memory::Interlock(watch) => watch.judge(&profile.interlocks[&self.name], senses),
            Memory::Permissive(watch) => watch.judge(&profile.permissives[&self.name], senses),
        };
    }

    /// What is left of the cause, once this has tripped and the hazards are off.
    pub fn remaining_cause(&self, senses: &Senses) -> Option<String> {
        match (&self.memory, &self.verdict) {
            (_, Verdict::Near(evidence) | Verdict::Blind(evidence)) => Some(evidence.message.clone()),
            (Memory::Interlock(_), verdict) => verdict.objection().map(Into::into),
            (Memory::Permissive(_), _) => {
                permissive::unmet_at_rest(&senses.site.profile.permissives[&self.name], senses)
                    .map(|unmet| unmet.message)
            }
        }
    }
}
