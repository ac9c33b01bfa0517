//! The one thread that owns the sessions and the store. It gives the sessions each input and performs the effects.
//!
//! Any failure of the disk ends it, and the daemon then makes the rig safe and exits.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Notify;
use uuid::Uuid;

use super::custody::StateFolder;
use super::journal::Journal;
use super::mailroom::Mailroom;
use super::planner::{self, Planner};
use crate::broker::Call;
use crate::console::Desk;
use crate::gate::{Origin, TokenKey};
use crate::guard::{self, Guard, Notice, Request};
use crate::hcp::{Command, Envelope};
use crate::rules::Refusal;
use crate::session::{self, Action, Archive, Brief, Effects, Input, Sessions, Verb, World};
use crate::site::{Site, units};
use crate::store::{self, Artifacts, Batch, Sealer, Store};

const TICK: Duration = Duration::from_millis(25);
const IDLE_TICK: Duration = Duration::from_secs(1);
/// Twice what a trip record looks back, as a paused task stores only once a minute.
const SECRET_FOR: Duration = Duration::from_secs(120);
const SAMPLES: &str = "samples.csv";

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
    Operate {
        verb: Verb,
        id: String,
        by: String,
        reply: mpsc::Sender<Result<String, String>>,
    },
    Artifact {
        session: Uuid,
        name: String,
        by: String,
        reply: mpsc::Sender<Result<String, String>>,
    },
    /// From here on only notices are recorded, so that the shutdown isn't taken for a task's failure.
    StopWork,
    Exit(mpsc::Sender<()>),
}

pub struct Clerk {
    site: Arc<Site>,
    boot: String,
    sessions: Sessions,
    store: Store,
    journal: Journal,
    /// When a T3 or T4 task last stored anything.
    secret_at: Option<Instant>,
    artifacts: Artifacts,
    mailroom: Mailroom,
    guard: Guard,
    planner: Planner,
    events: mpsc::Sender<Event>,
    broker_status: String,
}

impl Clerk {
    /// Opens the store and recovers its sessions.
    pub fn open(
        site: Arc<Site>,
        state: &StateFolder,
        sealer: Sealer,
        guard: Guard,
        events: mpsc::Sender<Event>,
        has_mail: Arc<Notify>,
    ) -> anyhow::Result<Self> {
        let store = Store::open(&state.path("store"), sealer.clone())?;
        let key_file = state.path("token.key");
        let key = if key_file.exists() { store::read_key(&key_file) } else { store::write_new_key(&key_file) };
        let key = TokenKey::new(&key.with_context(|| format!("can't use {}", key_file.display()))?);
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        let broker = site.config.broker.as_ref();
        let mut clerk = Self {
            boot: std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .unwrap_or_else(|_| Uuid::new_v4().to_string()),
            sessions: Sessions::new(site.clone(), key, seed),
            journal: Journal::open(state, sealer.clone())?,
            secret_at: None,
            artifacts: Artifacts { folder: state.path("sessions"), sealer },
            mailroom: Mailroom::open(&store, has_mail, broker.is_some_and(|broker| broker.uses_tls()))?,
            planner: planner::start(site.clone(), events.clone())?,
            broker_status: if broker.is_some() { "connecting" } else { "none is configured" }.into(),
            store,
            guard,
            events,
            site,
        };
        clerk.journal.audit.add(
            "daemon_started",
            "daemon",
            None,
            json!({"version": env!("CARGO_PKG_VERSION")}),
            false,
        )?;
        clerk.recover()?;
        Ok(clerk)
    }

    fn recover(&mut self) -> anyhow::Result<()> {
        let mut stored = Vec::new();
        for brief in self.store.scan::<Brief>(session::BRIEFS) {
            let brief = brief?.value;
            let progress = self
                .store
                .get(&session::progress_key(brief.id))?
                .with_context(|| format!("the store has lost part of session {}", brief.id))?;
            stored.push((brief, progress));
        }
        let clock_is_synchronised = std::path::Path::new("/run/systemd/timesync/synchronized").exists();
        let effects = self.in_world(|sessions, world| sessions.recover(stored, clock_is_synchronised, world));
        self.perform(effects)
    }

    /// Zeroes `unheard` at every turn, so that whoever counts it up can tell that the disk has hung.
    pub fn run(mut self, inbox: &mpsc::Receiver<Event>, unheard: &AtomicU32) -> anyhow::Result<()> {
        let (mut ticked, mut is_working) = (Instant::now(), true);
        loop {
            unheard.store(0, Ordering::Relaxed);
            let is_idle = !is_working || self.sessions.is_empty();
            let event =
                inbox.recv_timeout(if is_idle { IDLE_TICK } else { TICK.saturating_sub(ticked.elapsed()) }).ok();
            if is_idle {
                ticked = Instant::now();
            }
            match event {
                Some(Event::Notice(notice)) => {
                    self.journal.record(&notice, self.secret_at.is_some_and(|at| at.elapsed() < SECRET_FOR))?;
                    self.journal.audit.sync()?;
                    if let (Notice::Lost { channel, message }, true) = (notice, is_working) {
                        self.handle(Input::Lost { channel, message })?;
                    }
                }
                Some(Event::StopWork) => is_working = false,
                Some(Event::Exit(_done)) => return Ok(()),
                Some(event) if is_working => self.attend(event)?,
                _ => {}
            }
            if is_working && ticked.elapsed() >= TICK {
                let before = std::mem::replace(&mut ticked, Instant::now());
                self.handle(Input::Tick(ticked - before))?;
            }
        }
    }

    fn attend(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Input(input) => self.handle(input)?,
            Event::Broker(Call::Command { body, user, wants_notices, is_redelivered: _is_redelivered, stored }) => {
                self.command(&body, Origin::Broker { user }, wants_notices)?;
                let _ = stored.send(());
            }
            Event::Broker(Call::Collect { except, letters }) => {
                _ = letters.send(self.mailroom.collect(&self.store, &except)?)
            }
            Event::Broker(Call::Delivered { keys }) => {
                keys.into_iter().try_for_each(|key| self.store.delivered(key))?
            }
            Event::Broker(Call::Status(status)) => self.broker_status = status,
            Event::Local { body, by, listener } => {
                self.mailroom.listeners.push(listener);
                self.command(&body, Origin::Operator { name: by }, true)?;
            }
            Event::Desk(reply) => {
                let (sessions, last_dead_letter) =
                    (self.in_world(|sessions, world| sessions.views(world)), self.mailroom.last_dead_letter.clone());
                let dead_letters = last_dead_letter.as_ref().map_or(0, |letter| letter.number);
                let _ = reply.send(Desk {
                    sessions,
                    broker: self.broker_status.clone(),
                    dead_letters,
                    last_dead_letter,
                    problem: None,
                });
            }
            Event::Operate { verb, id, by, reply } => {
                let (outcome, effects) = self.in_world(|sessions, world| sessions.operate(verb, &id, &by, world));
                self.perform(effects)?;
                let _ = reply.send(outcome);
            }
            Event::Artifact { session, name, by, reply } => {
                let contents = self.artifact(session, &name).map_err(|fault| fault.to_string());
                if contents.is_ok() {
                    self.journal
                        .audit
                        .add("artifact_read", &by, Some(session), json!({"name": name}), false)
                        .and_then(|()| self.journal.audit.sync())?;
                }
                let _ = reply.send(contents);
            }
            Event::Notice(_) | Event::StopWork | Event::Exit(_) => unreachable!("`run` deals with these"),
        }
        Ok(())
    }

    fn command(&mut self, body: &[u8], origin: Origin, wants_notices: bool) -> anyhow::Result<()> {
        match Command::parse(body) {
            Ok(Command::Submit(submission)) => {
                let earlier = self.store.get(&session::receipt_key(&submission.caller, &submission.message_id))?;
                self.handle(Input::Submit { submission, origin, wants_notices, earlier })
            }
            Ok(Command::Abort(abort)) => self.handle(Input::Abort { abort, origin }),
            Err(reason) => {
                Ok(self.mailroom.bury(&mut self.store, origin.to_string(), body.len(), reason.to_string())?)
            }
        }
    }

    fn handle(&mut self, input: Input) -> anyhow::Result<()> {
        let effects = self.in_world(|sessions, world| sessions.handle(input, world));
        self.perform(effects)
    }

    fn in_world<T>(&mut self, act: impl FnOnce(&mut Sessions, &World) -> T) -> T {
        let snapshot = self.guard.snapshot();
        let senses = snapshot.readings.at(&self.site, Instant::now());
        let world = World {
            now: Timestamp::now(),
            boot: self.boot.trim(),
            instant: senses.now,
            reading: &|channel| senses.sample(channel).ok().map(|it| session::Sample { value: it.value, at: it.at }),
            era: snapshot.era,
            last_trip: snapshot.last_trip.as_ref().map(ToString::to_string),
            latched_by: snapshot.latched.first().map(|trip| trip.name.as_str()),
            unavailable: &snapshot.unavailable,
            busy: &snapshot.busy,
        };
        act(&mut self.sessions, &world)
    }

    fn perform(&mut self, effects: Effects) -> anyhow::Result<()> {
        for (session, outputs) in effects.shutdowns {
            self.ask_guard(Request::Finish { outputs }, move |answer| Input::ShutDown {
                session,
                failure: answer.err().map(|failure| failure.to_string()),
            });
        }
        for file in effects.files {
            self.artifacts.write(file.session, &file.name, &file.contents, file.is_secret)?;
        }
        for entry in effects.audit {
            if let Some(session) = entry.session.filter(|_| entry.event != "write") {
                tracing::info!(%session, by = entry.by, "{}", entry.event);
            }
            self.journal.audit.add(entry.event, &entry.by, entry.session, entry.details, entry.is_secret)?;
        }
        self.journal.audit.sync()?;
        let mut batch = Batch::default();
        for change in effects.changes {
            self.secret_at = change.is_secret.then(Instant::now).or(self.secret_at);
            match change.value {
                Some(value) => self.store.put(&mut batch, change.key, &value, change.is_secret)?,
                None => batch.remove(change.key),
            }
        }
        self.mailroom.commit(&mut self.store, batch, effects.mail, effects.strangers_mail)?;
        effects.actions.into_iter().try_for_each(|action| self.act(action))
    }

    fn act(&mut self, action: Action) -> anyhow::Result<()> {
        match action {
            Action::Plan { session, task } => {
                self.planner.send((session, task)).context("the planner's thread has failed")?
            }
            Action::Write { session, channel, value, era } => {
                let request = Request::Write { channel: channel.clone(), value, era };
                self.ask_guard(request, move |answer| Input::Written {
                    session,
                    channel,
                    value,
                    outcome: answer.map(drop),
                });
            }
            Action::Read { session, channel } => self.ask_guard(Request::Read { channel }, move |answer| {
                let outcome =
                    answer.and_then(|value| value.ok_or_else(|| Refusal::Failed("the read gave nothing".into())));
                Input::Measured { session, outcome }
            }),
            Action::TakeOver { outputs } => self.guard.send(Request::TakeOver { outputs }, drop),
            Action::Sample { session, process_s, is_secret } => self.sample(session, process_s, is_secret)?,
            Action::Collect { session } => {
                self.handle(Input::Collected { session, artifacts: self.artifacts.list(session)? })?
            }
        }
        Ok(())
    }

    fn ask_guard(&self, request: Request, to_input: impl FnOnce(guard::Answer) -> Input + Send + 'static) {
        let events = self.events.clone();
        self.guard.send(request, move |answer| _ = events.send(Event::Input(to_input(answer))));
    }

    /// A reading that can't be believed leaves its cell empty.
    fn sample(&self, session: Uuid, process_s: f64, is_secret: bool) -> Result<(), store::Error> {
        let (snapshot, channels) = (self.guard.snapshot(), self.site.polled());
        let senses = snapshot.readings.at(&self.site, Instant::now());
        let headings: Vec<_> =
            channels.iter().map(|name| units::heading(name, self.site.rig.channels[*name].unit.as_ref())).collect();
        let cells: Vec<_> =
            channels.iter().map(|name| senses.value(name).map(|value| value.to_string()).unwrap_or_default()).collect();
        let line = format!("{:.3},{process_s:.1},{}", Timestamp::now(), cells.join(","));
        self.artifacts.append(session, SAMPLES, &format!("time,elapsed (s),{}", headings.join(",")), &line, is_secret)
    }

    fn artifact(&self, session: Uuid, name: &str) -> anyhow::Result<String> {
        let archive = self
            .store
            .get::<Archive>(&session::archive_key(session))?
            .with_context(|| format!("no session {session} has closed here"))?;
        if name == "result.json" {
            return Ok(format!("{:#}\n", archive.result));
        }
        let names: Vec<_> = self.artifacts.list(session)?.into_iter().map(|artifact| artifact.name + ", ").collect();
        anyhow::ensure!(
            names.contains(&format!("{name}, ")),
            "the session has no such file; it has: {}result.json",
            names.concat()
        );
        Ok(String::from_utf8(self.artifacts.read(session, name)?)?)
    }
}
