//! Makes up for submissions that the store has lost, from what the audit log says of them.
//!
//! None may run again, and the caller of one that hadn't ended must hear that it has.

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::effects::{Audit, Change, Ended, Mail};
use super::record::{Archive, Receipt, archive_key, receipt_key};
use super::{Turn, stream};
use crate::hcp::{Body, ErrorCode, Failed, PeerId, ReasonCode, Rejection, State, Task};

const LOST: &str = "the box has lost its record of this task, and won't run it, or any more of it";

/// A submission that the audit log knows of.
#[derive(Clone, Debug)]
pub struct Trace {
    pub session: Uuid,
    pub caller: PeerId,
    pub message_id: String,
    pub fingerprint: String,
    pub sent: Timestamp,
    /// As its caller knows it: pending, running, or any state in which it has ended.
    pub state: State,
    /// The store has the answer that it was given.
    pub has_receipt: bool,
}

pub fn make_up_for(trace: Trace, turn: &mut Turn) {
    let Trace { session, caller, message_id, fingerprint, sent, state, has_receipt } = trace;
    let (receipt, now) = (receipt_key(&caller, &message_id), turn.world.moment.at);
    let note = |event, turn: &mut Turn| {
        let (by, details) = ("daemon".into(), json!({"reason": LOST}));
        turn.effects.audit.push(Audit { event, by, session: Some(session), details, is_secret: false });
    };
    if !has_receipt {
        let rejection = Rejection::new(ReasonCode::Expired, LOST).suggesting(
            "ask the lab's staff how much of it was done, before you submit it again with a new message_id",
        );
        let answer = stream::message(&caller, None, &Body::Rejected(rejection), &[("in_reply_to", &message_id)], turn);
        if state == State::Pending {
            turn.effects.mail.push(Mail { message: answer.clone(), is_secret: false });
            note("rejected", turn);
        }
        let record = Receipt { fingerprint, at: sent, answer: Some(answer) };
        turn.effects.changes.push(Change::put(receipt.clone(), &record, false));
    }
    if state == State::Running {
        // Its sequence numbers are lost, so no event can follow. A result has none.
        let failed = Body::Failed(Failed::bare(ErrorCode::InternalError, LOST));
        let message = stream::message(&caller, Some(session), &failed, &[], turn);
        turn.effects.mail.push(Mail { message, is_secret: false });
        let (task, calls, result, dossier) = (Task::default(), Vec::new(), json!(failed), Default::default());
        let archive = Archive {
            caller,
            task,
            calls,
            approved_by: None,
            closed_at: now,
            final_state: State::Failed,
            result,
            dossier,
        };
        turn.effects.changes.push(Change::put(archive_key(session), &archive, false));
        note("closed", turn);
    }
    if !has_receipt || state == State::Running {
        turn.effects.ended.push(Ended {
            session,
            receipt,
            may_have_data: state != State::Pending && state != State::Rejected,
        });
    }
}
