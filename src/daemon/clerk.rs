//! The one thread that owns the sessions and the store. It passes the registry each event, and keeps house in between.
//!
//! Any failure of the disk ends it, and the daemon then makes the rig safe and exits.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::json;
use tokio::sync::Notify;
use uuid::Uuid;

use super::custody::StateFolder;
use super::premises::Lab;
use super::registry::{Delivery, Registry};
use super::reload::{self, Handover};
use super::salvage::salvage;
use crate::broker::Call;
use crate::console::{Desk, Reply, Storage};
use crate::gate::{Origin, TokenKey};
use crate::guard::{Guard, Notice};
use crate::hcp::Envelope;
use crate::session::{Input, Sessions, Verb};
use crate::site::Site;
use crate::store::{self, Disk, Sealer, Store};
use crate::telemetry::Alarm;

const TICK: Duration = Duration::from_millis(25);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);

pub enum Event {
    Input(Input),
    Broker(Call),
    Notice(Notice),
    Local {
        body: Vec<u8>,
        by: String,
        listener: mpsc::Sender<Envelope>,
    },
    Desk(mpsc::Sender<Desk>),
    Errand {
        errand: Errand,
        by: String,
        reply: mpsc::Sender<Reply>,
    },
    Consult(Consultation),
    /// From here on only notices are recorded, so that the shutdown isn't taken for a task's failure.
    StopWork {
        was_asked: bool,
    },
    Exit(mpsc::Sender<()>),
}

/// A brief look at the registry, for work that is done on another thread.
pub type Consultation = Box<dyn FnOnce(&mut Registry<Disk, Lab>) -> Result<(), store::Error> + Send>;

/// What an operator asks of the clerk.
pub enum Errand {
    Operate { verb: Verb, id: String },
    NoteAcknowledged { alarms: Vec<Alarm> },
    Forget { session: Uuid },
    Records { after: String },
    GiveWay(Handover),
}

pub struct Clerk {
    site: Arc<Site>,
    state: StateFolder,
    registry: Registry<Disk, Lab>,
    must_rewrite: bool,
    handover: Arc<OnceLock<Handover>>,
}

impl Clerk {
    /// Opens the store and recovers its sessions. A damaged store is set aside for a new one.
    pub fn open(
        site: Arc<Site>,
        state: &StateFolder,
        sealer: Sealer,
        guard: Guard,
        events: mpsc::Sender<Event>,
    ) -> anyhow::Result<Self> {
        let key_file = state.path("token.key");
        let had_a_store = key_file.exists();
        let open = || {
            let lab = Lab::open(site.clone(), state, sealer.clone(), guard.clone(), events.clone())?;
            let key = if key_file.exists() { store::read_key(&key_file) } else { store::write_new_key(&key_file) };
            let key = TokenKey::new(&key.with_context(|| format!("can't use {}", key_file.display()))?);
            let mut seed = [0; 32];
            getrandom::fill(&mut seed)?;
            let (sessions, store) =
                (Sessions::new(site.clone(), key, seed), Store::open(&state.store(), sealer.clone())?);
            anyhow::Ok(Registry::open(&site, sessions, store, lab)?)
        };
        let (mut registry, damage) = match open() {
            Err(fault) if matches!(fault.downcast_ref(), Some(store::Error::Damaged(..))) => {
                let kept = store::set_aside(&state.store(), "damaged")?;
                tracing::error!("{fault}. It is set aside as {}, and its tasks won't be run", kept.display());
                (open()?, Some(fault.to_string()))
            }
            opened => (opened?, None),
        };
        salvage(&mut registry, (state, &sealer), site.config.limits.submission_age.0, had_a_store)?;
        let details = json!({"version": env!("CARGO_PKG_VERSION"), "store_set_aside": damage});
        registry.premises.journal.note("daemon_started", "daemon", None, details)?;
        registry.handle(Input::Tick(Duration::ZERO))?;
        let handover = Arc::default();
        Ok(Self { must_rewrite: registry.must_rewrite()?, site, state: state.clone(), registry, handover })
    }

    /// It sets `handover` when it agrees to a reload, and does no work from then on.
    pub fn reporting_to(self, handover: Arc<OnceLock<Handover>>) -> Self {
        Self { handover, ..self }
    }

    /// Notified after each post.
    pub fn has_mail(&self) -> Arc<Notify> {
        self.registry.mailroom.has_mail.clone()
    }

    /// Zeroes `unheard` at every turn, so that whoever counts it up can tell that the disk has hung.
    pub fn run(mut self, inbox: &mpsc::Receiver<Event>, unheard: &AtomicU32) -> anyhow::Result<()> {
        let outcome = self.work(inbox, unheard);
        outcome
            .inspect_err(|fault| fault.downcast_ref().into_iter().for_each(|it| self.registry.store.give_up_after(it)))
    }

    fn work(&mut self, inbox: &mpsc::Receiver<Event>, unheard: &AtomicU32) -> anyhow::Result<()> {
        let (mut ticked, mut tidied, mut has_chores, mut is_working) = (Instant::now(), Instant::now(), false, true);
        loop {
            unheard.store(0, Ordering::Relaxed);
            let is_idle = !is_working || self.registry.sessions.is_empty() && !has_chores;
            let event = inbox
                .recv_timeout(if is_idle { HOUSEKEEPING_EVERY } else { TICK.saturating_sub(ticked.elapsed()) })
                .ok();
            if is_idle {
                ticked = Instant::now();
            }
            match event {
                Some(Event::Notice(notice)) => self.record(notice, is_working)?,
                Some(Event::StopWork { was_asked }) => {
                    is_working = false;
                    was_asked.then_some(Input::Stop).into_iter().try_for_each(|input| self.registry.handle(input))?;
                }
                Some(Event::Exit(_done)) => return Ok(()),
                Some(event) if is_working => self.attend(event)?,
                _ => {}
            }
            is_working &= self.handover.get().is_none();
            if is_working && ticked.elapsed() >= TICK {
                self.registry.handle(Input::Tick(since(&mut ticked)))?;
            }
            if is_working && tidied.elapsed() >= if has_chores { TICK } else { HOUSEKEEPING_EVERY } {
                has_chores = self.keep_house(since(&mut tidied), unheard)?;
            }
        }
    }

    /// True if there is more to do.
    fn keep_house(&mut self, elapsed: Duration, unheard: &AtomicU32) -> Result<bool, store::Error> {
        let lab = &mut self.registry.premises;
        lab.clock.check();
        lab.space.check();
        lab.journal.audit.keep_within(self.site.config.storage.audit_size.0)?;
        if self.registry.sessions.is_empty() && std::mem::take(&mut self.must_rewrite) {
            self.registry.rewrite(|| unheard.store(0, Ordering::Relaxed))?;
        }
        self.registry.sweep(&self.site, elapsed)
    }

    fn record(&mut self, notice: Notice, is_working: bool) -> anyhow::Result<()> {
        let lab = &mut self.registry.premises;
        lab.journal.record(&notice, lab.had_secrets())?;
        lab.journal.audit.sync()?;
        if let (Notice::Lost { channel, message }, true) = (notice, is_working) {
            self.registry.handle(Input::Lost { channel, message })?;
        }
        Ok(())
    }

    fn attend(&mut self, event: Event) -> Result<(), store::Error> {
        let registry = &mut self.registry;
        match event {
            Event::Input(input) => registry.handle(input)?,
            Event::Broker(Call::Command { body, user, wants_notices, is_redelivered, stored }) => {
                registry.command(Delivery {
                    body: &body,
                    origin: Origin::Broker { user },
                    wants_notices,
                    is_redelivered,
                })?;
                let _ = stored.send(());
            }
            Event::Broker(Call::Collect { except, letters }) => {
                _ = letters.send(registry.mailroom.collect(&registry.store, &except)?)
            }
            Event::Broker(Call::Delivered { keys }) => registry.delivered(keys)?,
            Event::Broker(Call::Status(status)) => registry.premises.broker_status = status,
            Event::Local { body, by, listener } => {
                registry.mailroom.listeners.push(listener);
                let origin = Origin::Operator { name: by };
                registry.command(Delivery { body: &body, origin, wants_notices: true, is_redelivered: false })?;
            }
            Event::Desk(reply) => _ = reply.send(self.desk()),
            Event::Errand { errand, by, reply } => _ = reply.send(self.run_errand(errand, &by)?),
            Event::Consult(look) => look(registry)?,
            Event::Notice(_) | Event::StopWork { .. } | Event::Exit(_) => unreachable!("`work` deals with these"),
        }
        Ok(())
    }

    fn run_errand(&mut self, errand: Errand, by: &str) -> Result<Reply, store::Error> {
        let registry = &mut self.registry;
        Ok(match errand {
            Errand::Operate { verb, id } => registry.operate(verb, &id, by)?.map(Into::into),
            Errand::NoteAcknowledged { alarms } => {
                Ok(registry.premises.journal.note("acknowledged", by, None, json!({"alarms": alarms}))?.into())
            }
            Errand::Forget { session } => registry.forget(session, by)?.inspect(|_| self.must_rewrite = true),
            Errand::GiveWay(handover) => {
                let idle = reload::check_idle(registry.views().len(), registry.premises.guard.snapshot().activity);
                if idle.is_ok() {
                    registry.premises.journal.note("reloaded", by, None, json!({}))?;
                    tracing::info!(by, "reloading");
                    let _ = self.handover.set(handover);
                }
                idle.map(|()| "reloading".into())
            }
            Errand::Records { after } => {
                if after.is_empty() {
                    registry.premises.journal.note("backed_up", by, None, json!({}))?;
                }
                registry.store.page(&after).map(|lines| json!(lines)).map_err(|fault| fault.to_string())
            }
        })
    }

    fn desk(&mut self) -> Desk {
        let (sessions, Registry { store, mailroom, premises, .. }) = (self.registry.views(), &self.registry);
        Desk {
            sessions,
            mode: premises.mode(),
            broker: premises.broker_status.clone(),
            undelivered: store.backlogs().map(|(caller, count)| (caller.clone(), count)).collect(),
            dead_letters: mailroom.last_dead_letter.as_ref().map_or(0, |letter| letter.number),
            last_dead_letter: mailroom.last_dead_letter.clone(),
            storage: Storage {
                free_bytes: premises.space.free.0,
                room: premises.space.room,
                damaged_stores: self.state.damaged_stores(),
            },
            had_secrets: premises.had_secrets(),
            problem: None,
        }
    }
}

/// The time since `last`, which then becomes now.
fn since(last: &mut Instant) -> Duration {
    let before = std::mem::replace(last, Instant::now());
    *last - before
}
