//! Decides which pending tasks are answered, and which get the rig.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::json;
use uuid::Uuid;

use super::record::{Pause, Phase, Session};
use super::{Turn, World};
use crate::gate::{self, Grant};
use crate::hcp::{Accepted, Body, DataClass, Event, Granted, PeerId, ReasonCode, Rejection, Risk, State};
use crate::site::Site;
use crate::site::units::Time;

pub fn serve(live: &mut IndexMap<Uuid, Session>, turn: &mut Turn) {
    // An answer lets the same caller's next task have its turn.
    while serve_once(live, turn) {}
}

/// Whether a task was answered.
fn serve_once(live: &mut IndexMap<Uuid, Session>, turn: &mut Turn) -> bool {
    let site = turn.site;
    let mut plain_callers = BTreeSet::new();
    let pending = live.values().filter(|session| session.progress.state == State::Pending);
    let mut in_turn: Vec<_> =
        pending.filter(|session| session.brief.wants_notices || plain_callers.insert(&session.brief.caller)).collect();
    in_turn.sort_by_key(|session| Reverse(session.brief.task.constraints.priority));
    let in_turn: Vec<_> = in_turn.into_iter().map(|session| session.brief.id).collect();

    let held = live.values().filter(|session| session.holds_the_rig()).flat_map(Session::outputs);
    let mut taken = instruments(site, held.chain(turn.world.busy));
    let mut audiences: BTreeSet<_> =
        live.values().filter(|it| it.holds_the_rig()).filter_map(Session::audience).collect();
    for id in in_turn {
        let wanted = instruments(site, live[&id].outputs());
        let could_start = wanted.is_disjoint(&taken) && has_room(live, &live[&id], site);
        let audience = live[&id].audience().filter(|_| could_start);
        let is_private = audience.iter().all(|own| audiences.iter().all(|other| other == own));
        let is_free = live[&id].holds_the_rig() || could_start && is_private;
        // A task that waits keeps its instruments from those behind it, or a stream of small ones would starve it.
        taken.extend(wanted);
        audiences.extend(audience);
        live[&id].take_turn(is_free, turn);
        if live[&id].progress.state != State::Pending {
            return true;
        }
    }
    false
}

fn instruments<'s, 'o>(site: &'s Site, outputs: impl Iterator<Item = &'o String>) -> BTreeSet<&'s str> {
    outputs.filter_map(|output| site.rig.channels.get(output)).map(|channel| channel.instrument.as_str()).collect()
}

fn has_room(live: &IndexMap<Uuid, Session>, session: &Session, site: &Site) -> bool {
    let name = &session.brief.task.capability;
    let counts =
        |other: &&Session| other.holds_the_rig() && other.brief.task.capability == *name && !other.is_dry_run();
    let limit = site.capabilities.get(name).and_then(|capability| capability.concurrent_limit);
    session.is_dry_run() || limit.is_none_or(|limit| live.values().filter(counts).count() < limit.get())
}

/// Who may see a task's data. Each task samples the whole bench, so only tasks with the same audience run together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Audience {
    Open,
    Only(PeerId, DataClass),
}

impl Session {
    /// None while it neither uses the bench nor waits for it.
    fn audience(&self) -> Option<Audience> {
        let is_at_the_bench = matches!(
            self.progress.phase,
            Phase::Queued | Phase::AwaitingApproval | Phase::Working | Phase::Paused(_) | Phase::Closing(_)
        );
        let only = || Audience::Only(self.brief.caller.clone(), self.data_class());
        (is_at_the_bench && !self.is_dry_run()).then(|| if self.is_secret() { only() } else { Audience::Open })
    }

    pub fn is_dry_run(&self) -> bool {
        self.brief.task.constraints.dry_run
    }

    /// The outputs that it may write.
    pub fn outputs(&self) -> impl Iterator<Item = &String> {
        let is_acting = !self.is_dry_run() && !matches!(self.progress.phase, Phase::Refused(_));
        self.brief.assessment.iter().filter(move |_| is_acting).flat_map(|assessment| &assessment.outputs)
    }

    fn holds_the_rig(&self) -> bool {
        !matches!(self.progress.phase, Phase::Planning | Phase::Queued | Phase::Refused(_) | Phase::Gone)
    }

    fn take_turn(&mut self, is_free: bool, turn: &mut Turn) {
        let is_approved = self.brief.approved_by.is_some();
        let outcome = match &self.progress.phase {
            Phase::Refused(rejection) => Err(rejection.clone()),
            _ if self.is_recovering() => Ok(()),
            Phase::Queued | Phase::AwaitingApproval
                if let Some(trip) = turn.world.latched_by.filter(|_| self.outputs().next().is_some()) =>
            {
                Err(unavailable(format!("the rig is locked out by a trip on `{trip}`")))
            }
            Phase::Queued if is_free => self.go_ahead(turn),
            Phase::AwaitingApproval if is_approved && !self.is_cooling(turn.world) => self.go_ahead(turn),
            _ => Ok(()),
        };
        outcome.unwrap_or_else(|rejection| self.reject(rejection, turn));
    }

    pub fn is_cooling(&self, world: &World) -> bool {
        self.outputs().any(|output| world.busy.contains(output))
    }

    /// With its instruments free: runs the gate again, then asks for approval or starts.
    fn go_ahead(&mut self, turn: &mut Turn) -> Result<(), Rejection> {
        self.check_deadline(turn)?;
        self.assess(turn)?;
        let Some(assessment) = self.brief.assessment.as_ref().filter(|_| !self.is_dry_run()) else {
            self.accept(turn);
            return Ok(());
        };
        if let Some((hazard, reason)) =
            turn.world.unavailable.iter().find(|(hazard, _)| assessment.hazards.contains(*hazard))
        {
            return Err(unavailable(format!("{hazard} can't be used: {reason}")));
        }
        if (assessment.needs_approval || self.brief.needs_approval) && self.brief.approved_by.is_none() {
            self.enter(Phase::AwaitingApproval);
            self.notify(turn);
        } else {
            self.accept(turn);
        }
        Ok(())
    }

    /// For a task that another box has delegated: the process time until that box's deadline.
    fn time_to_deadline(&self, turn: &Turn) -> Option<Duration> {
        Some(self.brief.task.lineage()?.time_left(turn.world.moment.at).mul_f64(turn.site.speed()))
    }

    pub fn check_deadline(&self, turn: &Turn) -> Result<(), Rejection> {
        match self.time_to_deadline(turn) {
            Some(Duration::ZERO) => {
                Err(Rejection::new(ReasonCode::Expired, "its parent's deadline passed before it could start")
                    .suggesting("allow the step more time, or check that the two boxes' clocks agree"))
            }
            _ => Ok(()),
        }
    }

    fn accept(&mut self, turn: &mut Turn) {
        let (site, Some(assessment)) = (turn.site, &self.brief.assessment) else { return };
        let risk = if self.is_dry_run() { Risk::R1 } else { assessment.risk };
        let max_duration = assessment.max_duration.min(self.time_to_deadline(turn).unwrap_or(Duration::MAX));
        let takes_s = assessment.program.takes_s();
        let grant = Grant {
            session: self.brief.id,
            risk,
            data_class: self.data_class(),
            max_duration,
            outputs: self.outputs().cloned().collect(),
        };
        let token = turn.key.sign(&grant);
        (self.brief.granted, self.brief_changed) = (Some((grant, token.clone())), true);
        (self.progress.state, self.working.era) = (State::Running, turn.world.era);
        self.note_start(turn);

        let constraints = Granted { max_duration, abort_timeout: site.config.limits.abort_timeout.0 };
        let accepted = Accepted {
            risk_level: risk,
            data_classification: self.data_class(),
            safety_envelope: gate::envelope(site),
            constraints,
        };
        let answer = self.send(&Body::Accepted(accepted), turn);
        self.file_receipt(Some(answer), turn);
        self.emit(Event::SessionCreated { state: State::Running, risk_level: risk, session_token: token }, turn);
        self.audit("started", "gate", json!({"risk": risk, "steps": self.brief.calls}), turn);
        self.log(format!("plan: {}", self.plan(site).join(", ")), json!({"steps": self.brief.calls}), turn);
        self.enter(Phase::Working);
        if self.is_dry_run() {
            return self.preview(turn);
        }
        if takes_s > max_duration.as_secs_f64() {
            self.warn(
                "may_time_out",
                format!("the plan is likely to take longer than its max_duration of {}", Time(max_duration)),
                turn,
            );
        }
        match self.prompt(|capability| &capability.confirm_loading, turn) {
            Some(prompt) => self.pause(Pause::Loading(prompt), turn),
            None => self.work(Duration::ZERO, turn),
        }
    }
}

fn unavailable(cause: String) -> Rejection {
    Rejection::new(ReasonCode::ResourceUnavailable, cause)
        .suggesting("ask the lab's staff to put it right, then submit it again with a new message_id")
}
