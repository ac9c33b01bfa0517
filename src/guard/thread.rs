//! Runs the warden on a thread of its own, between the buses and the rest of the program.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use indexmap::IndexMap;

use super::recorder::{PastReading, Record, Recorder};
use super::warden::Warden;
use super::{Answer, Latch, LatchFile, Notice, Refusal, Reply, Request, Snapshot};
use crate::instrument::{self, Bus, Report};
use crate::site::Site;

/// The longest that the warden goes without looking at the clock.
pub const CYCLE: Duration = Duration::from_millis(20);
/// After a trip, the buses and the kernel's serial drivers have the cores to themselves for this long.
const CLEAR_RUN: Duration = Duration::from_millis(2);
/// How much of the past a trip's record holds.
const HISTORY: Duration = Duration::from_secs(60);

enum Message {
    Report(Report),
    Request(Request, Reply),
    Flush(mpsc::Sender<Result<(), String>>),
    Stop,
}

/// What each instrument last answered to its driver's identity query.
type Identities = Arc<ArcSwap<IndexMap<String, String>>>;

/// The way to reach a running guard.
#[derive(Clone)]
pub struct Guard {
    inbox: mpsc::Sender<Message>,
    snapshot: Arc<ArcSwap<Snapshot>>,
    identities: Identities,
    thread: Arc<JoinHandle<()>>,
}

struct Post {
    site: Arc<Site>,
    warden: Warden,
    buses: IndexMap<String, Bus>,
    snapshot: Arc<ArcSwap<Snapshot>>,
    identities: Identities,
    published: Instant,
    history: VecDeque<PastReading>,
    recorder: Recorder,
    recorded: Latch,
}

impl Guard {
    /// Opens the buses and starts to make the rig safe. `notify` is called on the recorder's thread.
    pub fn start(
        site: Arc<Site>,
        latch_file: LatchFile,
        locked: IndexMap<String, String>,
        is_traced: bool,
        notify: impl Fn(Notice) + Send + 'static,
    ) -> io::Result<Self> {
        let (stored, now) = (latch_file.read(), Instant::now());
        let recorded = stored.clone().unwrap_or_default();
        let mut warden = Warden::new(site.clone(), recorded.clone(), locked, now);
        if let Err(unreadable) = stored {
            warden.latch.unpurged.extend(
                site.profile.hazards.iter().filter(|(_, hazard)| hazard.purge.is_some()).map(|(name, _)| name.clone()),
            );
            warden.trip(*unreadable, now);
        }
        let (inbox, messages) = mpsc::channel();
        let start_bus = |name: &String| {
            let inbox = inbox.clone();
            Ok((
                name.clone(),
                Bus::start(site.clone(), name, is_traced, move |report| _ = inbox.send(Message::Report(report)))?,
            ))
        };
        let buses = site.rig.buses.keys().map(start_bus).collect::<io::Result<_>>()?;
        let snapshot = Arc::new(ArcSwap::from_pointee(warden.snapshot(now)));
        let recorder = Recorder::start(site.clone(), latch_file, notify)?;
        let identities = Identities::default();
        let post = Post {
            site,
            warden,
            buses,
            snapshot: snapshot.clone(),
            identities: identities.clone(),
            published: now,
            history: VecDeque::new(),
            recorder,
            recorded,
        };
        let thread = std::thread::Builder::new().name("guard".into()).spawn(move || post.keep(&messages))?.into();
        Ok(Self { inbox, snapshot, identities, thread })
    }

    pub fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Whether a snapshot came to pass `is_done` before `patience` ran out.
    pub fn wait_for(&self, patience: Duration, is_done: impl Fn(&Snapshot) -> bool) -> bool {
        let deadline = Instant::now() + patience;
        while !is_done(&self.snapshot()) {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(CYCLE / 4);
        }
        true
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// What the instrument last answered to its driver's identity query.
    pub fn identity(&self, instrument: &str) -> Option<String> {
        self.identities.load().get(instrument).cloned()
    }

    /// `reply` is called on the guard's thread, so it must not block.
    pub fn send(&self, request: Request, reply: impl FnOnce(Answer) + Send + 'static) {
        let _ = self.inbox.send(Message::Request(request, Box::new(reply)));
    }

    /// Waits for the answer. The guard bounds every request's time.
    pub fn ask(&self, request: Request) -> Answer {
        let (reply, answer) = mpsc::channel();
        self.send(request, move |answer| _ = reply.send(answer));
        answer.recv().unwrap_or_else(|_| Err(Refusal::Failed("the guard has stopped".into())))
    }

    /// Waits until all that has happened so far is recorded, and says if the latch couldn't be.
    pub fn flush(&self) -> Result<(), Refusal> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let (done, recorded) = mpsc::channel();
        let _ = self.inbox.send(Message::Flush(done));
        recorded
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|_| Err("the latch may not be on disk, which doesn't answer".into()))
            .map_err(Refusal::Failed)
    }

    /// Makes the rig safe, then lets go of the buses. An error says what couldn't be verified or recorded.
    pub fn halt(&self) -> Result<(), Refusal> {
        let outcome = self.ask(Request::Halt).and(self.flush());
        let _ = self.inbox.send(Message::Stop);
        outcome
    }
}

impl Post {
    fn keep(mut self, messages: &mpsc::Receiver<Message>) {
        if !instrument::prefer_this_thread() {
            self.warden
                .notices
                .push(Notice::Info("the guard has no real-time priority, so a busy box responds later".into()));
        }
        self.warden.cycle(Instant::now());
        loop {
            self.deliver();
            let (message, now) = (messages.recv_timeout(CYCLE), Instant::now());
            match message {
                Ok(Message::Report(report)) => {
                    self.remember(&report, now);
                    self.warden.report(report, now);
                }
                Ok(Message::Request(request, reply)) => self.warden.request(request, reply, now),
                Ok(Message::Flush(done)) => self.recorder.send(Record::Flush(done)),
                Ok(Message::Stop) => return,
                Err(_) => self.warden.cycle(now),
            }
        }
    }

    /// Acts first and tells second.
    fn deliver(&mut self) {
        for order in self.warden.outputs.orders.drain(..) {
            self.buses[&self.site.rig.instrument_of(&order.channel).bus].send(order);
        }
        if self.recorded.trips.is_empty() && !self.warden.latch.trips.is_empty() {
            std::thread::sleep(CLEAR_RUN);
        }
        let (now, has_news) =
            (Instant::now(), !self.warden.notices.is_empty() || !self.warden.outputs.answers.is_empty());
        if has_news || now >= self.published + CYCLE {
            self.snapshot.store(Arc::new(self.warden.snapshot(now)));
            self.published = now;
        }
        if self.warden.latch != self.recorded {
            let first_cause = self.warden.latch.trips.first().filter(|_| self.recorded.trips.is_empty()).cloned();
            self.recorded = self.warden.latch.clone();
            self.recorder.send(Record::Latch(self.recorded.clone()));
            if let Some(trip) = first_cause {
                self.recorder.send(Record::Trip { trip, at: now, history: self.history.clone() });
            }
        }
        self.warden.notices.drain(..).for_each(|notice| self.recorder.send(Record::Notice(notice)));
        self.warden.outputs.answers.drain(..).for_each(|(reply, answer)| reply(answer));
    }

    fn remember(&mut self, report: &Report, now: Instant) {
        while self.history.pop_front_if(|oldest| oldest.at + HISTORY < now).is_some() {}
        if let Report::Identified { instrument, answer } = report {
            let mut identities = IndexMap::clone(&self.identities.load());
            identities.insert(instrument.clone(), answer.clone());
            self.identities.store(identities.into());
        }
        let Report::Readings { values, at } = report else { return };
        let past = values.iter().filter_map(|(channel, value)| {
            Some(PastReading {
                at: *at,
                channel: self.site.rig.channels.get_index_of(channel)?,
                value: value.as_ref().ok().copied(),
            })
        });
        self.history.extend(past);
    }
}
