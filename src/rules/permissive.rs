//! Judges one permissive: whether its needs hold, and whether they have held for long enough.

use std::time::Instant;

use super::{Evidence, Senses, Verdict};
use crate::site::profile::Permissive;

#[derive(Debug, Default)]
pub struct PermissiveWatch {
    held_since: Option<Instant>,
    unmet_since: Option<Instant>,
}

impl PermissiveWatch {
    pub fn judge(&mut self, rule: &Permissive, senses: &Senses) -> Verdict {
        if let Some(doubt) = senses.doubt(rule.channels()) {
            self.held_since = None;
            return doubt.into();
        }
        if let Some(unmet) = senses.refute(&rule.needs) {
            // The debounce puts off a trip, but any gap breaks a purge.
            self.held_since = None;
            let has_lasted = senses.now >= *self.unmet_since.get_or_insert(senses.now) + rule.debounce.0;
            return if has_lasted { Verdict::Unmet(unmet) } else { Verdict::Wait(unmet.message) };
        }
        self.unmet_since = None;
        if senses.now < *self.held_since.get_or_insert(senses.now) + senses.site.real(rule.held_for.0) {
            return Verdict::Wait(format!("first it needs {}", rule.condition()));
        }
        Verdict::Clear
    }
}

/// A need that fails although it doesn't depend on the box's outputs, so that it should hold on an idle rig too.
pub fn unmet_at_rest(rule: &Permissive, senses: &Senses) -> Option<Evidence> {
    senses.refute(rule.needs.iter().filter(|need| senses.site.profile.output_behind(&need.channel).is_none()))
}
