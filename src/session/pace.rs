//! Whether a session is getting on, for the alarms.

use std::time::Duration;

use super::record::{Pause, Phase, Session};
use crate::site::Site;

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// Differs from one wait to the next, even if their words don't.
    pub phase_number: u64,
    /// An operator paused it, and so knows that it waits.
    pub is_held: bool,
    /// In real time.
    pub stalled_for: Duration,
}

impl Session {
    pub fn pace(&self, site: &Site) -> Pace {
        let stalled_for = match (&self.progress.phase, &self.brief.assessment) {
            _ if self.is_recovering() => self.working.recovering_for,
            (Phase::Working, Some(assessment)) => self.progress.run.stalled_for(&assessment.program, site),
            _ => Duration::ZERO,
        };
        let is_held = matches!(self.progress.phase, Phase::Paused(Pause::Operator { .. }));
        Pace { phase_number: self.working.phase_number, is_held, stalled_for }
    }
}
