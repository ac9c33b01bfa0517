//! Brings a new, restored or replaced store up to date with the audit log, which has outlived it.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use uuid::Uuid;

use super::custody::StateFolder;
use super::premises::Lab;
use super::registry::Registry;
use crate::hcp::{PeerId, State};
use crate::session::{Input, Receipt, Trace, receipt_key};
use crate::store::{Batch, Disk, Error, Sealer, audit};

/// A store without this record may lack submissions that the audit log knows of.
pub const SALVAGED: &str = "salvaged";
const TRACES_PER_BATCH: usize = 100;

/// The details of a `submitted` entry.
#[derive(Deserialize)]
struct Submitted {
    caller: PeerId,
    message_id: String,
    fingerprint: String,
    sent: Timestamp,
}

/// What the audit log says of submissions.
struct History {
    /// Those that are open or could still be let in again, by the key of their receipt.
    traces: HashMap<String, Trace>,
    open: HashMap<Uuid, String>,
    /// Covers all the others.
    horizon: Timestamp,
    expired_by: Timestamp,
    now: Timestamp,
}

impl History {
    fn note(&mut self, entry: audit::Entry) {
        let Some(session) = entry.session else { return };
        let state = match entry.event.as_str() {
            "submitted" => return self.note_submission(session, entry),
            "started" => State::Running,
            "rejected" => State::Rejected,
            "closed" => State::Completed,
            _ => return,
        };
        let Some(key) = self.open.get(&session).cloned() else { return };
        let Some(trace) = self.traces.get_mut(&key).filter(|trace| trace.session == session) else { return };
        trace.state = state;
        if state != State::Running {
            self.open.remove(&session);
            if trace.sent < self.expired_by {
                self.horizon = self.horizon.max(trace.sent);
                self.traces.remove(&key);
            }
        }
    }

    /// A crash may have undone an earlier entry for the same message, so the last one counts.
    fn note_submission(&mut self, session: Uuid, entry: audit::Entry) {
        let Ok(Submitted { caller, message_id, fingerprint, sent }) = Submitted::deserialize(&entry.details) else {
            return self.horizon = self.horizon.max(entry.at.min(self.now));
        };
        let key = receipt_key(&caller, &message_id);
        self.open.insert(session, key.clone());
        let trace = Trace { session, caller, message_id, fingerprint, sent, state: State::Pending, has_receipt: false };
        self.traces.insert(key, trace);
    }
}

/// `was_lost` says that there was a store before this one, even if no audit log shows it.
pub fn salvage(
    registry: &mut Registry<Disk, Lab>,
    (state, sealer): (&StateFolder, &Sealer),
    max_age: Duration,
    was_lost: bool,
) -> Result<(), Error> {
    if registry.store.get::<bool>(SALVAGED)?.is_some() {
        return Ok(());
    }
    let now = Timestamp::now();
    let expired_by = now.checked_sub(max_age).unwrap_or(Timestamp::MIN);
    let mut history =
        History { traces: HashMap::new(), open: HashMap::new(), horizon: Timestamp::MIN, expired_by, now };
    let mut first = None;
    audit::glean(&state.audit_log(), |mut entry| {
        first.get_or_insert((entry.number, entry.at));
        let _stays_sealed = entry.unseal(sealer);
        history.note(entry);
    });
    let unknown_until = match (audit::verify(&state.audit_log(), drop), first) {
        (Ok(_), Some((1, _))) => Timestamp::MIN,
        (Ok(_), Some((_, trimmed_until))) => trimmed_until.min(now),
        (Ok(_), None) if !was_lost => Timestamp::MIN,
        _ => now,
    };

    let mut traces = Vec::new();
    for (key, trace) in history.traces.into_iter().filter(|(_, trace)| !registry.sessions.is_live(trace.session)) {
        let has_receipt = registry.store.get::<Receipt>(&key).is_ok_and(|it| it.is_some_and(|it| it.answer.is_some()));
        traces.push(Trace { has_receipt, ..trace });
    }
    traces.sort_by_key(|trace| trace.sent);
    traces.chunks(TRACES_PER_BATCH).try_for_each(|some| registry.handle(Input::Salvage(some.into())))?;
    let mut batch = Batch::default();
    registry.retention.raise_horizon(&registry.store, &mut batch, history.horizon.max(unknown_until))?;
    registry.store.put(&mut batch, SALVAGED.into(), &true, false)?;
    registry.store.commit(batch)
}
