//! Takes in submissions and aborts.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::effects::Audit;
use super::load::Admission;
use super::record::{Brief, Outcome, Phase, Progress, Receipt, Session};
use super::{Mail, Turn, stream};
use crate::gate::{self, Origin};
use crate::hcp::{Abort, Body, Constraints, ReasonCode, Rejection, State, Submission, Task};
use crate::procedure::{Call, Run};

/// A submission, with what the store knows of it.
pub struct Arrival {
    pub submission: Submission,
    pub origin: Origin,
    pub wants_notices: bool,
    /// What is stored for this caller and message id.
    pub earlier: Option<Box<Receipt>>,
    /// A submission sent at or before this time may have been run, even if it has no receipt.
    pub horizon: Timestamp,
}

pub fn submit(live: &mut IndexMap<Uuid, Session>, arrival: Arrival, turn: &mut Turn) {
    let Arrival { submission, origin, wants_notices, earlier, horizon } = arrival;
    let (site, caller, now) = (turn.site, &submission.caller, turn.world.moment.at);
    let reply = |rejection, turn: &mut Turn| {
        stream::message(caller, None, &Body::Rejected(rejection), &[("in_reply_to", &submission.message_id)], turn)
    };
    let believed = match gate::identify(site, caller, &origin) {
        Ok(believed) => believed,
        Err(rejection) => {
            let (by, details) = (origin.to_string(), json!({"claimed": caller, "message_id": submission.message_id}));
            let entry = Audit { event: "unauthorized", by, session: None, details, is_secret: false };
            turn.effects.audit.extend(turn.rates.heeds_stranger(turn.world).then_some(entry));
            let message = reply(rejection, turn);
            return turn.effects.strangers_mail.push(message);
        }
    };
    let overload = match turn.rates.admit(caller, &site.config.limits, turn.world) {
        Admission::Take => None,
        Admission::Refuse(rejection) => Some(rejection),
        Admission::Drop(cause) => return turn.effects.dropped = Some(cause),
    };
    let (fingerprint, read) = (submission.fingerprint(), submission.task());
    if let Some(receipt) = earlier {
        let answer = if receipt.fingerprint == fingerprint {
            receipt.answer
        } else {
            let reused = Rejection::new(ReasonCode::InvalidInput, "this message_id was already used for another task");
            Some(reply(reused.suggesting("give each task a new message_id"), turn))
        };
        let is_secret = read.is_ok_and(|(task, _)| task.constraints.data_classification.is_secret())
            && site.config.secrecy_gap(caller).is_none();
        return turn.effects.mail.extend(answer.map(|message| Mail { message, is_secret }));
    }

    let pending = live.values().filter(|session| session.progress.state == State::Pending).count();
    let screened = read.as_ref().map_err(Clone::clone).and_then(|(task, sent)| {
        overload.map_or(Ok(()), Err)?;
        let calls = gate::screen(site, caller, task, now.duration_since(*sent).try_into().unwrap_or_default())?;
        if *sent <= horizon {
            let cause = format!("the box can't tell whether it has run a submission sent by {horizon:.0}");
            return Err(Rejection::new(ReasonCode::Expired, cause)
                .suggesting("check your clock, and submit it again with a new message_id if it is still wanted"));
        }
        if pending >= site.config.limits.queue_depth {
            let full = Rejection::new(
                ReasonCode::ResourceUnavailable,
                format!("{pending} tasks are waiting, which is the limit"),
            );
            return Err(full.suggesting("submit it again later, with a new message_id"));
        }
        Ok(calls)
    });
    let (mut task, sent) = read.unwrap_or((Task::default(), now));
    if screened.is_err() {
        // Nothing more of it is needed, and what can't be protected isn't kept.
        let is_protected = site.config.secrecy_gap(caller).is_none();
        let constraints = if is_protected { task.constraints } else { Constraints::default() };
        task = Task { capability: format!("{:.80}", task.capability), constraints, ..Task::default() };
    }
    let brief = Brief {
        id: turn.new_id(),
        caller: caller.clone(),
        message_id: submission.message_id.clone(),
        fingerprint,
        sent,
        order: live.last().map_or(0, |(_, newest)| newest.brief.order + 1),
        wants_notices,
        believed,
        task,
        calls: Vec::new(),
        assessment: None,
        needs_approval: false,
        approved_by: None,
        granted: None,
        earlier_readings: Vec::new(),
        pursuits: Vec::new(),
        children: Vec::new(),
        dossier: Default::default(),
    };
    let session = live.entry(brief.id).or_insert(Session::new(brief, new_progress(turn)));
    (session.brief_changed, session.progress_changed) = (true, true);
    // Enough to keep it from running twice if the store is lost, but none of the caller's words.
    let Brief { message_id, fingerprint, task, .. } = &session.brief;
    let details = json!({
        "caller": caller, "capability": format!("{:.80}", task.capability), "class": task.constraints.data_classification,
        "message_id": message_id, "sent": sent, "fingerprint": fingerprint,
    });
    session.note_act("submitted", &origin, turn);
    session.audit("submitted", origin, details, turn);
    session.file_receipt(None, turn);
    match screened {
        Ok(None) => session.notify(turn),
        Ok(Some(calls)) => session.planned(Ok(calls), None, turn),
        // Refusals that wait their turn take up room too, so past this point order gives way.
        Err(rejection) if pending >= 2 * site.config.limits.queue_depth => session.reject(rejection, turn),
        Err(rejection) => session.enter(Phase::Refused(rejection)),
    }
}

fn new_progress(turn: &Turn) -> Progress {
    Progress {
        state: State::Pending,
        phase: Phase::Planning,
        waited: Duration::ZERO,
        elapsed: Duration::ZERO,
        stored: turn.world.moment.clone(),
        recovery: None,
        restarts: Default::default(),
        sequence: 0,
        run: Run::default(),
        recent_readings: Vec::new(),
        relayed: Default::default(),
        checkpoints: 0,
        warnings: Vec::new(),
        risk_events: Vec::new(),
        interruptions: Vec::new(),
    }
}

impl Session {
    pub fn planned(&mut self, plan: Result<Vec<Call>, Rejection>, trace: Option<String>, turn: &mut Turn) {
        if !matches!(self.progress.phase, Phase::Planning) {
            return;
        }
        if let Some(trace) = trace {
            self.note_model(turn);
            self.file("planning.json".into(), trace, turn);
        }
        let checked = plan.and_then(|calls| {
            self.brief.calls = calls;
            self.assess(turn)
        });
        match checked {
            Ok(()) => {
                self.enter(Phase::Queued);
                self.notify(turn);
            }
            Err(rejection) => self.enter(Phase::Refused(rejection)),
        }
    }

    /// Runs the gate on its plan. An approval doesn't carry over to other terms.
    pub fn assess(&mut self, turn: &Turn) -> Result<(), Rejection> {
        let Brief { caller, believed, task, calls, .. } = &self.brief;
        let assessment = Some(gate::assess(turn.site, caller, *believed, task, calls, Some(turn.world.moment.at))?);
        if assessment != self.brief.assessment {
            (self.brief.assessment, self.brief.approved_by, self.brief_changed) = (assessment, None, true);
        }
        Ok(())
    }

    pub fn reject(&mut self, rejection: Rejection, turn: &mut Turn) {
        self.audit("rejected", "gate", json!({"reason_code": rejection.reason_code}), turn);
        let answer = self.send(&Body::Rejected(rejection), turn);
        self.file_receipt(Some(answer), turn);
        self.note_end(turn);
        self.progress.state = State::Rejected;
        self.enter(Phase::Gone);
    }

    pub fn asked_to_abort(&mut self, abort: &Abort, origin: &Origin, turn: &mut Turn) {
        let has_token = abort
            .token
            .as_ref()
            .zip(self.brief.granted.as_ref())
            .is_some_and(|(token, (grant, _))| turn.key.signed(grant, token));
        if has_token || gate::identify(turn.site, &self.brief.caller, origin).is_ok() {
            self.abort(&origin.to_string(), abort.reason.as_deref().unwrap_or("aborted by the caller"), turn);
        } else if turn.rates.heeds_stranger(turn.world) {
            self.audit("abort_refused", origin, json!({}), turn);
        }
    }

    pub fn can_be_aborted(&self) -> bool {
        !matches!(self.progress.phase, Phase::Refused(_) | Phase::Closing(_) | Phase::Unloading(_) | Phase::Gone)
    }

    pub fn abort(&mut self, by: &str, reason: &str, turn: &mut Turn) {
        match self.progress.state {
            _ if !self.can_be_aborted() => return,
            State::Pending => self.enter(Phase::Refused(Rejection::new(
                ReasonCode::Withdrawn,
                format!("withdrawn before it started: {reason}"),
            ))),
            _ => self.end(Outcome::Aborted { reason: reason.into() }, turn),
        }
        self.note_act("aborted", by, turn);
        self.audit("aborted", by, json!({}), turn);
    }
}
