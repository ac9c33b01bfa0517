//! The real rig, clocks and files, as the registry uses them.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use jiff::Timestamp;
use uuid::Uuid;

use super::clerk::Event;
use super::clock::Clock;
use super::custody::StateFolder;
use super::envoy::Envoy;
use super::journal::Journal;
use super::planner::{self, Planner};
use super::registry::Premises;
use super::retention::Files;
use super::secrecy::Secrecy;
use super::space::Space;
use crate::broker::LinkStatus;
use crate::guard::{self, Guard, Request, Trip};
use crate::hcp::{Mode, PeerId};
use crate::model::Cache;
use crate::rules::{Evidence, Refusal};
use crate::session::dossier::{Model, Tripped};
use crate::session::{Action, Audit, File, Input, Sample, World};
use crate::site::{Site, units};
use crate::store::{Artifacts, Error, SAMPLES, Sealer};
use crate::tools::Toolbox;

/// What the clerk's thread shares with the rest of the daemon.
#[derive(Clone)]
pub struct Wiring {
    pub site: Arc<Site>,
    pub state: StateFolder,
    pub sealer: Sealer,
    pub guard: Guard,
    pub events: mpsc::Sender<Event>,
}

pub struct Lab {
    site: Arc<Site>,
    pub clock: Clock,
    pub space: Space,
    pub journal: Journal,
    pub artifacts: Artifacts,
    pub secrecy: Secrecy,
    /// `None` if the site has no broker.
    pub link: Option<LinkStatus>,
    /// A rewrite of the store that has failed isn't tried again until the next start, or the next deletion.
    pub rewrite_has_failed: bool,
    pub guard: Guard,
    planner: Planner,
    toolbox: Toolbox,
    envoy: Envoy,
    events: mpsc::Sender<Event>,
}

impl Lab {
    pub fn open(Wiring { site, ref state, sealer, guard, events }: Wiring) -> anyhow::Result<Self> {
        Ok(Self {
            clock: Clock::new(site.config.clock_has_battery),
            space: Space::watch(state, site.config.storage.reserve),
            journal: Journal::open(state, sealer.clone())?,
            envoy: Envoy::new(site.clone(), state.path("children"), sealer.clone(), events.clone()),
            artifacts: Artifacts { folder: state.sessions(), sealer },
            secrecy: Secrecy::default(),
            link: site.config.broker.as_ref().map(|_| LinkStatus { is_connected: false, words: "connecting".into() }),
            rewrite_has_failed: false,
            planner: planner::start(site.clone(), events.clone())?,
            toolbox: Toolbox::open(site.clone())?,
            site,
            guard,
            events,
        })
    }

    pub fn mode(&self) -> Mode {
        let is_offline = self.link.as_ref().is_some_and(|link| !link.is_connected);
        let limits = [
            (!self.guard.snapshot().latched.is_empty(), Mode::ReadOnly),
            (!self.planner.has_model(), Mode::NoModel),
            (is_offline, Mode::Offline),
        ];
        limits.into_iter().find_map(|(applies, mode)| applies.then_some(mode)).unwrap_or_default()
    }

    fn ask_guard(&self, request: Request, to_input: impl FnOnce(guard::Answer) -> Input + Send + 'static) {
        let events = self.events.clone();
        self.guard.send(request, move |answer| _ = events.send(Event::Input(to_input(answer))));
    }

    /// A reading that can't be believed leaves its cell empty.
    fn sample(&mut self, session: Uuid, process_s: f64, is_secret: bool) -> Result<(), Error> {
        let (snapshot, channels) = (self.guard.snapshot(), self.site.polled());
        let senses = snapshot.readings.at(&self.site, Instant::now());
        let headings: Vec<_> =
            channels.iter().map(|name| units::heading(name, self.site.rig.channels[*name].unit.as_ref())).collect();
        let cells: Vec<_> =
            channels.iter().map(|name| senses.value(name).map(|value| value.to_string()).unwrap_or_default()).collect();
        let line = format!("{:.3},{process_s:.1},{}", Timestamp::now(), cells.join(","));
        self.artifacts.append(session, SAMPLES, &format!("time,elapsed (s),{}", headings.join(",")), &line, is_secret)
    }

    /// The checksum of days of samples takes too long for the clerk, so it is worked out on a thread of its own.
    fn collect(&self, session: Uuid) -> Result<Option<Input>, Error> {
        const AT_ONCE_BYTES: u64 = 256 << 10;
        let (artifacts, names, events) = (self.artifacts.clone(), self.artifacts.names(session)?, self.events.clone());
        let collect = move || Input::Collected { session, artifacts: artifacts.describe(session, &names) };
        if self.artifacts.stored_bytes(session)? > AT_ONCE_BYTES {
            let (thread, collect) = (std::thread::Builder::new().name("checksums".into()), collect.clone());
            if thread.spawn(move || _ = events.send(Event::Input(collect()))).is_ok() {
                return Ok(None);
            }
        }
        Ok(Some(collect()))
    }

    fn model(&self) -> Option<Model> {
        let cache = Cache::from_env().with_model(self.site.config.agent.model.as_ref());
        let (source, files) = cache.fingerprint().unwrap_or_else(|fault| (format!("unknown ({fault})"), [].into()));
        Some(Model { name: cache.model_name().into(), source, files })
    }
}

impl Premises for Lab {
    fn observe<T>(&self, undelivered: &dyn Fn(&PeerId) -> u64, look: impl FnOnce(&World) -> T) -> T {
        let snapshot = self.guard.snapshot();
        let senses = snapshot.readings.at(&self.site, Instant::now());
        let trips = snapshot.latched.iter().cloned().map(|Trip { name, at, evidence, .. }| {
            let Evidence { message, channel, reading, .. } = evidence;
            Tripped { name, at, elapsed_s: 0.0, message, channel, reading }
        });
        look(&World {
            moment: &self.clock.now(),
            instant: senses.now,
            reading: &|channel| senses.sample(channel).ok().map(|it| Sample { value: it.value, at: it.at }),
            era: snapshot.era,
            last_trip: snapshot.last_trip.as_ref().map(ToString::to_string),
            latched_by: snapshot.latched.first().map(|trip| trip.name.as_str()),
            trips: &trips.collect::<Vec<_>>(),
            identity: &|instrument| self.guard.identity(instrument),
            model: &|| self.model(),
            unavailable: &snapshot.unavailable,
            busy: &snapshot.busy,
            room: self.space.room,
            mode: self.mode(),
            undelivered,
        })
    }

    fn shut_down(&mut self, session: Uuid, outputs: BTreeSet<String>) {
        self.ask_guard(Request::Finish { outputs }, move |answer| Input::ShutDown {
            session,
            failure: answer.err().map(|failure| failure.to_string()),
        });
    }

    fn file(&mut self, file: File) -> Result<(), Error> {
        self.artifacts.write(file.session, &file.name, &file.contents, file.is_secret)
    }

    fn discard(&mut self, session: Uuid, files: Files) -> Result<(), Error> {
        let is_chosen = |name: &str| files == Files::All || (name == SAMPLES) == (files == Files::Samples);
        // Whatever keeps an old file in place mustn't stop the work at the bench.
        self.artifacts.remove(session, is_chosen).unwrap_or_else(|fault| tracing::warn!("not deleted: {fault}"));
        Ok(())
    }

    fn audit(&mut self, entries: Vec<Audit>) -> Result<(), Error> {
        for entry in entries {
            if let Some(session) = entry.session.filter(|_| entry.event != "write") {
                tracing::info!(%session, by = entry.by, "{}", entry.event);
            }
            if entry.is_secret {
                self.secrecy.renew(Instant::now());
            }
            self.journal.audit.add(entry.event, &entry.by, entry.session, entry.details, entry.is_secret)?;
        }
        self.journal.audit.sync()
    }

    fn act(&mut self, action: Action) -> Result<Option<Input>, Error> {
        match action {
            Action::Plan { session, task } => self.planner.plan(session, task),
            Action::Advise { session, decision, dilemma } => self.planner.advise(session, decision, dilemma),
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
            Action::CallTool { session, op, request } => {
                let events = self.events.clone();
                self.toolbox.call(session, request, move |outcome| {
                    let _ = events.send(Event::Input(Input::ToolAnswered { session, op, outcome }));
                });
            }
            Action::Child { bond, order } => self.envoy.order(bond, order),
            Action::TakeOver { outputs } => self.guard.send(Request::TakeOver { outputs }, drop),
            Action::Sample { session, process_s, is_secret } => self.sample(session, process_s, is_secret)?,
            Action::Collect { session } => {
                self.toolbox.abandon(session);
                return self.collect(session);
            }
        }
        Ok(None)
    }
}
