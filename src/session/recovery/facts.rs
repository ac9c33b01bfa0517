//! Finds out what the table asks about a session.

use std::time::Duration;

use super::Recovery;
use super::table::{Bar, Device, Facts, Found, Outage, Risk, Step};
use crate::gate::{self, Assessment};
use crate::hcp;
use crate::procedure::Account;
use crate::session::Turn;
use crate::session::moment::Span;
use crate::session::record::{Pause, Phase, Session};

/// Restarts in a row, at one place in a task, after which the task is taken to be their cause.
pub const MAX_RESTARTS: u32 = 5;
/// Instruments that lost power too may take longer to start than the box.
const DEVICE_PATIENCE: Duration = Duration::from_secs(30);

impl Session {
    pub(super) fn found(&self) -> Found {
        match self.progress.phase {
            Phase::Planning => Found::Planning,
            Phase::Queued | Phase::AwaitingApproval => Found::Pending,
            Phase::Working => Found::Working,
            Phase::Paused(_) if self.progress.recovery.as_ref().is_some_and(|it| it.was_working) => Found::Working,
            Phase::Paused(_) => Found::Paused,
            Phase::Closing(_) => Found::Ending,
            Phase::Refused(_) | Phase::Withheld(..) | Phase::Unloading(_) | Phase::Gone => Found::Over,
        }
    }

    pub(super) fn facts(&mut self, recovery: &Recovery, turn: &Turn) -> Facts {
        let (found, span) = (self.found(), turn.world.moment.since(&recovery.since));
        let outage = match span {
            Span::Exactly(length) if length <= self.tolerated_outage(turn) => Outage::Tolerated,
            Span::Exactly(_) => Outage::Longer,
            Span::AtLeast(length)
                if length <= self.tolerated_outage(turn)
                    && recovery.since.is_trusted
                    && !turn.world.moment.is_trusted =>
            {
                Outage::Awaited
            }
            Span::AtLeast(_) => Outage::Unknown,
        };
        let writes =
            self.outputs().next().is_some() || self.acts_elsewhere() || found == Found::Planning && !self.is_dry_run();
        let step = if writes { Step::Repeatable } else { Step::Read };
        let mut facts = Facts { found, bar: Bar::None, step, device: Device::Sound, outage, risk: Risk::UpToR4 };
        if self.progress.restarts.count >= MAX_RESTARTS {
            facts.bar = Bar::Crashes;
        } else if matches!(found, Found::Working | Found::Paused) {
            facts.bar = self.bar(span, turn);
            if let (Bar::None, Some(terms)) = (facts.bar, &self.brief.assessment) {
                facts.risk = self.risk_now(terms, turn);
                facts.step = if self.accounts(turn).is_empty() { step } else { Step::Once };
                facts.device = self.device(turn);
            }
        }
        facts
    }

    pub(super) fn tolerated_outage(&self, turn: &Turn) -> Duration {
        turn.site.capabilities.get(&self.brief.task.capability).map_or(Duration::ZERO, |it| it.tolerated_outage.0)
    }

    fn bar(&mut self, outage: Span, turn: &Turn) -> Bar {
        if self.has_tripped(turn) {
            Bar::Latch
        } else if self.progress.elapsed + outage.least() > turn.site.real(self.max_duration()) {
            Bar::Overdue
        } else if self.brief.task.constraints.fail_on_interruption {
            Bar::CallersWish
        } else if self.risk_on_this_site(turn).is_none() {
            Bar::SiteChanged
        } else {
            Bar::None
        }
    }

    /// Its risk by the site's present files, if those still allow the very same plan.
    fn risk_on_this_site(&mut self, turn: &Turn) -> Option<hcp::Risk> {
        let brief = &self.brief;
        if self.working.rechecked_risk.is_none() {
            let now = gate::assess(turn.site, &brief.caller, brief.believed, &brief.task, &brief.calls, None).ok()?;
            let before = brief.assessment.as_ref()?;
            let program = gate::steer(turn.site, &now, &brief.pursuits).ok()?;
            let is_same = (&before.program, &before.outputs, &before.hazards) == (&program, &now.outputs, &now.hazards);
            self.working.rechecked_risk = is_same.then_some(now.risk);
        }
        self.working.rechecked_risk
    }

    fn risk_now(&self, terms: &Assessment, turn: &Turn) -> Risk {
        let (risk, left_s) =
            (self.working.rechecked_risk.unwrap_or(terms.risk), self.progress.run.remaining_s(&terms.program));
        let is_unattended = gate::is_unattended(turn.site, &terms.hazards, turn.world.moment.at, left_s);
        match terms.risk.max(if is_unattended { risk.raised() } else { risk }) {
            hcp::Risk::R5 => Risk::R5,
            _ => Risk::UpToR4,
        }
    }

    /// Each output whose last write is in doubt, with what its instrument says of that, once it has.
    pub(super) fn accounts(&self, turn: &Turn) -> Vec<(&str, Option<Account>)> {
        // The words of a pause from an earlier restart still hold, and a person may have acted on them since.
        let is_known =
            self.found() == Found::Paused && matches!(self.progress.phase, Phase::Paused(Pause::Outage { .. }));
        let (run, terms) = (&self.progress.run, self.brief.assessment.iter().filter(|_| !is_known));
        let in_doubt = terms.flat_map(|terms| run.in_doubt(&terms.program, turn.site));
        in_doubt.map(|output| (output, run.account(output, turn.bench(), self.working.at_rest_since))).collect()
    }

    fn device(&mut self, turn: &Turn) -> Device {
        let (site, read) = (turn.site, turn.world.reading);
        let is_off = |output: &str| read(output).is_some_and(|it| it.value == site.profile.outputs[output].off());
        let counted =
            self.accounts(turn).into_iter().filter(|(output, _)| site.profile.outputs[*output].tally.is_some());
        if counted.map(|(output, _)| output).all(is_off) {
            self.working.at_rest_since.get_or_insert(turn.world.instant);
        }
        let accounts: Option<Vec<_>> = self.accounts(turn).into_iter().map(|(_, account)| account).collect();
        let is_heard = |output: &String| !site.rig.channels[output].spec.can_be_polled() || read(output).is_some();
        match accounts.filter(|_| self.outputs().all(is_heard)) {
            None if self.working.recovering_for < DEVICE_PATIENCE => Device::NotYet,
            None => Device::Silent,
            Some(accounts) if accounts.contains(&Account::Unknown) => Device::Unsure,
            Some(accounts) if accounts.iter().all(|account| *account == Account::Whole) => Device::Sound,
            Some(_) => Device::Short,
        }
    }
}
