//! The one thread that owns the sessions and the store. It passes the registry each event, and keeps house in between.
//!
//! Any failure of the disk ends it, and the daemon then makes the rig safe and exits.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::json;
use tokio::sync::Notify;

use super::custody::StateFolder;
use super::premises::{Lab, Wiring};
use super::registry::{Delivery, Registry};
use super::reload::Handover;
use super::salvage::salvage;
use crate::broker::Call;
use crate::console::{Desk, Storage};
use crate::gate::{Origin, TokenKey};
use crate::guard::Notice;
use crate::hcp::Envelope;
use crate::session::{Input, Sessions};
use crate::site::Site;
use crate::store::{self, Disk, Store};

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
    Consult(Consultation),
    /// From here on only notices are recorded, so that the shutdown isn't taken for a task's failure.
    StopWork {
        was_asked: bool,
    },
    Exit(mpsc::Sender<()>),
}

/// A brief look at the registry, for work that is done on another thread.
pub type Consultation = Box<dyn FnOnce(&mut Registry<Disk, Lab>) -> Result<(), store::Error> + Send>;

pub struct Clerk {
    site: Arc<Site>,
    state: StateFolder,
    registry: Registry<Disk, Lab>,
    /// Once it is set, a reload has been agreed to, and no more work is done.
    handover: Arc<OnceLock<Handover>>,
}

impl Clerk {
    /// Opens the store and recovers its sessions, which `listener` hears of. A damaged store is set aside for a new one.
    pub fn open(
        wiring: Wiring,
        listener: Option<mpsc::Sender<Envelope>>,
        handover: Arc<OnceLock<Handover>>,
    ) -> anyhow::Result<Self> {
        let Wiring { site, state, sealer, .. } = wiring.clone();
        let key_file = state.path("token.key");
        let had_a_store = key_file.exists();
        let open = || {
            let lab = Lab::open(wiring.clone())?;
            let key = if key_file.exists() { store::read_key(&key_file) } else { store::write_new_key(&key_file) };
            let key = TokenKey::new(&key.with_context(|| format!("can't use {}", key_file.display()))?);
            let mut seed = [0; 32];
            getrandom::fill(&mut seed)?;
            let (sessions, store) =
                (Sessions::new(site.clone(), key, seed), Store::open(&state.store(), sealer.clone())?);
            anyhow::Ok(Registry::open(&site, sessions, store, lab, listener.clone())?)
        };
        let (mut registry, damage) = match open() {
            Err(fault) if matches!(fault.downcast_ref(), Some(store::Error::Damaged(..))) => {
                let kept = store::set_aside(&state.store(), "damaged")?;
                tracing::error!("{fault}. It is set aside as {}, and its tasks won't be run", kept.display());
                (open()?, Some(fault.to_string()))
            }
            opened => (opened?, None),
        };
        salvage(&mut registry, (&state, &sealer), site.config.limits.submission_age.0, had_a_store)?;
        let details = json!({"version": env!("CARGO_PKG_VERSION"), "store_set_aside": damage});
        registry.premises.journal.note("daemon_started", "daemon", None, details)?;
        registry.handle(Input::Tick(Duration::ZERO))?;
        Ok(Self { site, state, registry, handover })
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
                Some(Event::Exit(_done)) => return Ok(self.registry.store.delete_delivered()?),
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
        self.review_secrecy();
        let lab = &mut self.registry.premises;
        lab.clock.check();
        lab.space.check();
        lab.journal.audit.keep_within(self.site.config.storage.audit_size.0)?;
        self.registry.store.delete_delivered()?;
        if self.registry.sessions.is_empty() {
            self.registry.rewrite_if_owed(|| unheard.store(0, Ordering::Relaxed))?;
        }
        self.registry.sweep(&self.site, elapsed)
    }

    fn review_secrecy(&mut self) -> bool {
        let Registry { sessions, premises: lab, .. } = &mut self.registry;
        lab.secrecy.review(sessions.has_secret_task(), lab.guard.snapshot().activity, Instant::now())
    }

    fn record(&mut self, notice: Notice, is_working: bool) -> anyhow::Result<()> {
        let (is_secret, lab) = (self.review_secrecy(), &mut self.registry.premises);
        lab.journal.record(&notice, is_secret)?;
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
            Event::Broker(Call::Status(status)) => registry.premises.link = Some(status),
            Event::Local { body, by, listener } => {
                registry.mailroom.listeners.push(listener);
                let origin = Origin::Operator { name: by };
                registry.command(Delivery { body: &body, origin, wants_notices: true, is_redelivered: false })?;
            }
            Event::Desk(reply) => _ = reply.send(self.desk()),
            Event::Consult(look) => look(registry)?,
            Event::Notice(_) | Event::StopWork { .. } | Event::Exit(_) => unreachable!("`work` deals with these"),
        }
        Ok(())
    }

    fn desk(&mut self) -> Desk {
        let had_secrets = self.review_secrecy();
        let (sessions, Registry { store, mailroom, premises, .. }) = (self.registry.views(), &self.registry);
        Desk {
            sessions,
            mode: premises.mode(),
            broker: premises.link.as_ref().map_or("none is configured", |link| &link.words).into(),
            broker_connected: premises.link.as_ref().map(|link| link.is_connected),
            undelivered: store.backlogs().map(|(caller, count)| (caller.clone(), count)).collect(),
            dead_letters: mailroom.last_dead_letter.as_ref().map_or(0, |letter| letter.number),
            last_dead_letter: mailroom.last_dead_letter.clone(),
            storage: Storage {
                free_bytes: premises.space.free.0,
                room: premises.space.room,
                damaged_stores: self.state.damaged_stores(),
            },
            had_secrets,
            problem: None,
        }
    }
}

/// The time since `last`, which then becomes now.
fn since(last: &mut Instant) -> Duration {
    let before = std::mem::replace(last, Instant::now());
    *last - before
}
