//! Brings a new, restored or replaced store up to date with the audit log, which has outlived it.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::custody::StateFolder;
use super::premises::Lab;
use super::registry::Registry;
use crate::files;
use crate::hcp::{PeerId, State};
use crate::session::{Ended, Input, Receipt, Trace, archive_key, receipt_key};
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
    /// For each caller, the sessions that have ended since its mail was last all delivered.
    untold: HashMap<PeerId, Vec<Uuid>>,
    /// Covers all the others.
    horizon: Timestamp,
    expired_by: Timestamp,
    now: Timestamp,
}

impl History {
    fn note(&mut self, entry: audit::Entry) {
        match (entry.event.as_str(), entry.session) {
            ("submitted", Some(session)) => self.note_submission(session, entry),
            ("started", Some(session)) => self.trace(session).into_iter().for_each(|it| it.state = State::Running),
            ("rejected" | "closed", Some(session)) => match self.trace(session).map(|trace| trace.caller.clone()) {
                Some(caller) if caller != PeerId::local() => self.untold.entry(caller).or_default().push(session),
                _ => self.end(session),
            },
            ("delivered", _) => {
                let told = PeerId::deserialize(&entry.details["caller"]).ok().and_then(|it| self.untold.remove(&it));
                told.into_iter().flatten().for_each(|session| self.end(session));
            }
            _ => {}
        }
    }

    fn trace(&mut self, session: Uuid) -> Option<&mut Trace> {
        self.traces.get_mut(self.open.get(&session)?).filter(|trace| trace.session == session)
    }

    fn end(&mut self, session: Uuid) {
        let Some(trace) = self.trace(session) else { return };
        trace.state = if trace.state == State::Running { State::Completed } else { State::Rejected };
        let sent = trace.sent;
        if let Some(key) = self.open.remove(&session).filter(|_| sent < self.expired_by) {
            self.horizon = self.horizon.max(sent);
            self.traces.remove(&key);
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
    let mut history = History {
        traces: HashMap::new(),
        open: HashMap::new(),
        untold: HashMap::new(),
        horizon: Timestamp::MIN,
        expired_by,
        now,
    };
    let mut first = None;
    let is_whole = audit::glean(&state.audit_log(), |mut entry| {
        first.get_or_insert((entry.number, entry.at));
        let _stays_sealed = entry.unseal(sealer);
        history.note(entry);
    });
    let (is_blind, trimmed_until) = match first.filter(|_| is_whole) {
        Some((number, at)) => (false, if number > 1 { at.min(now) } else { Timestamp::MIN }),
        None => (was_lost || !is_whole, Timestamp::MIN),
    };

    let mut traces = Vec::new();
    for (key, trace) in history.traces.into_iter().filter(|(_, trace)| !registry.sessions.is_live(trace.session)) {
        let has_receipt = registry.store.get::<Receipt>(&key).is_ok_and(|it| it.is_some_and(|it| it.answer.is_some()));
        let state = if has_result(registry, trace.session) { State::Completed } else { trace.state };
        traces.push(Trace { has_receipt, state, ..trace });
    }
    traces.sort_by_key(|trace| trace.sent);
    traces.chunks(TRACES_PER_BATCH).try_for_each(|some| registry.handle(Input::Salvage(some.into())))?;
    let mut batch = Batch::default();
    registry.retention.raise_horizon(&registry.store, &mut batch, history.horizon.max(trimmed_until))?;
    if is_blind {
        let now = registry.now();
        registry.retention.go_blind(&registry.store, &mut batch, now)?;
    }
    // Files whose session the store doesn't know would otherwise be kept for ever.
    let folders = files::list(&state.sessions()).unwrap_or_default();
    for session in folders.iter().filter_map(|folder| folder.file_name()?.to_str()?.parse().ok()) {
        if !registry.sessions.is_live(session) && !has_result(registry, session) {
            let ended = Ended { session, receipt: String::new(), may_have_data: true };
            registry.retention.schedule(&registry.store, &mut batch, &ended)?;
        }
    }
    registry.store.put(&mut batch, SALVAGED.into(), &true, false)?;
    registry.store.commit(batch)
}

fn has_result(registry: &Registry<Disk, Lab>, session: Uuid) -> bool {
    !matches!(registry.store.get::<IgnoredAny>(&archive_key(session)), Ok(None))
}
