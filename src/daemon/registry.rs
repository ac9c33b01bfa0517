//! Gives the sessions each input, and makes what follows durable before anything else comes of it.
//!
//! All that lies outside the store is behind [`Premises`], so the simulation runs this very code.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::mailroom::Mailroom;
use super::retention::{Files, Retention};
use crate::gate::Origin;
use crate::hcp::{Command, Envelope, PeerId};
use crate::session::{self, Action, Arrival, Audit, Brief, Effects, File, Input, Moment, Sessions, Verb, View, World};
use crate::site::Site;
use crate::store::{Batch, Error, Medium, Store};

/// Deliveries of one command that may each end with the daemon's death, before the command is dropped.
const MAX_REDELIVERIES: u32 = 5;
const REDELIVERIES: &str = "redelivered/";

/// The rig, the clocks and the files.
pub trait Premises {
    fn observe<T>(&self, undelivered: &dyn Fn(&PeerId) -> u64, look: impl FnOnce(&World) -> T) -> T;
    /// Answered with `Input::ShutDown`.
    fn shut_down(&mut self, session: Uuid, outputs: BTreeSet<String>);
    fn file(&mut self, file: File) -> Result<(), Error>;
    fn discard(&mut self, session: Uuid, files: Files) -> Result<(), Error>;
    fn audit(&mut self, entries: Vec<Audit>) -> Result<(), Error>;
    /// Gives the answer if it has one at once.
    fn act(&mut self, action: Action) -> Result<Option<Input>, Error>;
}

pub struct Registry<M, P> {
    pub sessions: Sessions,
    pub store: Store<M>,
    pub mailroom: Mailroom,
    pub retention: Retention,
    pub premises: P,
}

/// A command as it arrives.
pub struct Delivery<'a> {
    pub body: &'a [u8],
    pub origin: Origin,
    pub wants_notices: bool,
    pub is_redelivered: bool,
}

impl<M: Medium, P: Premises> Registry<M, P> {
    /// Takes up the stored sessions, which go on with the first tick. `listener` hears all that the caller `local` is told.
    pub fn open(
        site: &Site,
        sessions: Sessions,
        store: Store<M>,
        premises: P,
        listener: Option<mpsc::Sender<Envelope>>,
    ) -> Result<Self, Error> {
        let mut stored = Vec::new();
        for brief in store.scan::<Brief>(session::BRIEFS) {
            let brief = brief?.value;
            let lost = || Error::Damaged("the store".into(), format!("it has lost part of session {}", brief.id));
            let progress = store.get(&session::progress_key(brief.id))?.ok_or_else(lost)?;
            stored.push((brief, progress));
        }
        let link_is_encrypted = site.config.broker.as_ref().is_some_and(|broker| broker.uses_tls());
        let mailroom = Mailroom::open(&store, link_is_encrypted, listener)?;
        let mut registry = Self { sessions, retention: Retention::open(&store)?, store, mailroom, premises };
        let effects = registry.in_world(|sessions, world| sessions.recover(stored, world));
        registry.perform(effects)?;
        let bonds = registry.store.scan(session::BONDS).map(|bond| Ok(bond?.value)).collect::<Result<_, Error>>()?;
        registry.handle(Input::Bonds(bonds)).map(|()| registry)
    }

    /// Once this returns, the command may be acknowledged.
    pub fn command(&mut self, delivery: Delivery) -> Result<(), Error> {
        if !delivery.is_redelivered {
            return self.obey(delivery);
        }
        // Handling it may be what killed the daemon, so each attempt is counted first.
        let key = format!("{REDELIVERIES}{}", hex::encode(Sha256::digest(delivery.body)));
        let (attempts, mut before, mut after) =
            (self.store.get(&key)?.unwrap_or(0), Batch::default(), Batch::default());
        self.store.put(&mut before, key.clone(), &(attempts + 1), false)?;
        after.remove(key);
        self.store.commit(before)?;
        if attempts < MAX_REDELIVERIES {
            self.obey(delivery)?;
        } else {
            self.drop_command(&delivery, format!("the daemon died {attempts} times while handling it"))?;
        }
        self.store.commit(after)
    }

    fn obey(&mut self, delivery: Delivery) -> Result<(), Error> {
        let origin = delivery.origin.clone();
        let input = match Command::parse(delivery.body) {
            Ok(Command::Submit(submission)) => {
                let earlier = self.store.get(&session::receipt_key(&submission.caller, &submission.message_id))?;
                let (wants_notices, now) = (delivery.wants_notices, self.now());
                let horizon = self.retention.horizon(&now);
                Input::Submit(Arrival { submission, origin, wants_notices, earlier, horizon })
            }
            Ok(Command::Abort(abort)) => Input::Abort { abort, origin },
            Err(reason) => return self.drop_command(&delivery, reason.to_string()),
        };
        let mut effects = self.in_world(|sessions, world| sessions.handle(input, world));
        effects.dropped.take().into_iter().try_for_each(|reason| self.drop_command(&delivery, reason))?;
        self.perform(effects)
    }

    fn drop_command(&mut self, delivery: &Delivery, reason: String) -> Result<(), Error> {
        let now = self.now().at;
        self.mailroom.bury(&mut self.store, now, delivery.origin.to_string(), delivery.body.len(), reason)
    }

    /// Takes letters out of the outbox. The audit log hears when a caller has been told how all its tasks ended.
    pub fn delivered(&mut self, keys: Vec<String>) -> Result<(), Error> {
        self.store.delivered(keys)?;
        let told = self.mailroom.owed_an_ending.extract_if(.., |caller| self.store.backlog(caller) == 0);
        let entry = |caller: PeerId| Audit {
            event: "delivered",
            by: "daemon".into(),
            session: None,
            details: json!({"caller": caller}),
            is_secret: false,
        };
        self.premises.audit(told.map(entry).collect())
    }

    pub fn handle(&mut self, input: Input) -> Result<(), Error> {
        let effects = self.in_world(|sessions, world| sessions.handle(input, world));
        self.perform(effects)
    }

    /// The inner result is for the operator.
    pub fn operate(&mut self, verb: Verb, id: &str, by: &str) -> Result<Result<String, String>, Error> {
        let (outcome, effects) = self.in_world(|sessions, world| sessions.operate(verb, id, by, world));
        self.perform(effects).map(|()| outcome)
    }

    pub fn views(&mut self) -> Vec<View> {
        self.in_world(|sessions, world| sessions.views(world))
    }

    /// Deletes some of what has been kept long enough, once the daemon has run for `elapsed` more. True if there is more.
    pub fn sweep(&mut self, site: &Site, elapsed: Duration) -> Result<bool, Error> {
        let now = &self.now();
        let discard = |session, files| self.premises.discard(session, files);
        self.retention.sweep(&mut self.store, &site.config, (elapsed, now), discard)
    }

    pub fn now(&mut self) -> Moment {
        self.in_world(|_, world| world.moment.clone())
    }

    fn in_world<T>(&mut self, act: impl FnOnce(&mut Sessions, &World) -> T) -> T {
        self.premises.observe(&|caller| self.store.backlog(caller), |world| act(&mut self.sessions, world))
    }

    fn perform(&mut self, effects: Effects) -> Result<(), Error> {
        effects.shutdowns.into_iter().for_each(|(session, outputs)| self.premises.shut_down(session, outputs));
        effects.files.into_iter().try_for_each(|file| self.premises.file(file))?;
        self.premises.audit(effects.audit)?;
        let mut batch = Batch::default();
        for change in effects.changes {
            match change.json {
                Some(json) => self.store.put_json(&mut batch, change.key, &json, change.is_secret)?,
                None => batch.remove(change.key),
            }
        }
        effects.ended.iter().try_for_each(|ended| self.retention.schedule(&self.store, &mut batch, ended))?;
        self.mailroom.commit(&mut self.store, batch, effects.mail, effects.strangers_mail)?;
        for action in effects.actions {
            self.premises.act(action)?.into_iter().try_for_each(|answer| self.handle(answer))?;
        }
        Ok(())
    }
}
