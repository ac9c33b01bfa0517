//! The owner of one bus. It makes one exchange at a time, and chooses afresh before each:
//! a safe command, else another order, else the poll that has waited longest.
//! Polls that are due go between one ordinary order and the next, so that a stream of writes can't blind the guard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use thread_priority::{RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};
use tokio::sync::mpsc;

use super::link::Link;
use super::query::{self, Answer, Query};
use super::queue::{Job, Queue, Stage};
use super::{Error, Order, Report, Value, Verb, decode};
use crate::site::Site;
use crate::site::rig::{Channel, Instrument};

pub(super) const MAX_TRIES: u32 = 3;
/// A unit that has stopped answering is asked less and less often, so that it doesn't starve the others.
const BACK_OFF_STEP: Duration = Duration::from_millis(50);
const ABSENT_POLL: Duration = Duration::from_secs(1);

/// The only way to write to a bus. It can't be cloned, and dropping it ends the bus's thread.
#[derive(Debug)]
pub struct Bus(mpsc::UnboundedSender<Order>);

impl Bus {
    pub fn start(site: Arc<Site>, name: &str, report: impl Fn(Report) + Send + 'static) -> std::io::Result<Self> {
        let (orders, inbox) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let name = name.to_owned();
        std::thread::Builder::new().name(format!("bus {name}")).spawn(move || {
            prefer_this_thread();
            runtime.block_on(async { Owner::new(&site, &name, report).run(inbox).await });
        })?;
        Ok(Self(orders))
    }

    pub fn send(&self, order: Order) {
        // If the thread has died its readings go stale, which the guard acts on.
        let _ = self.0.send(order);
    }
}

/// Asks for real-time scheduling, and says whether it was granted. Without it a busy box only responds later.
pub fn prefer_this_thread() -> bool {
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    thread_priority::set_thread_priority_and_policy(thread_priority::thread_native_id(), ThreadPriority::Min, policy)
        .is_ok()
}

struct Owner<'a, R> {
    site: &'a Site,
    link: Link,
    queue: Queue,
    units: Vec<Unit<'a>>,
    /// When the last ordinary order ended.
    served: Option<Instant>,
    report: R,
}

/// An instrument on the bus, and its round of polls.
struct Unit<'a> {
    instrument: &'a Instrument,
    channels: Vec<&'a Channel>,
    round: Vec<Query>,
    /// What the present round has brought so far, and when it began.
    answers: Vec<Answer>,
    began: Instant,
    next_query: usize,
    due: Instant,
    failures: u32,
    /// Whether it was found to be what its driver expects. `None` until asked, and after losing contact.
    identity: Option<Result<(), Error>>,
    lost: bool,
}

/// What is asked of an instrument in each round.
pub(super) fn round_of<'a>(site: &'a Site, instrument: &Instrument) -> (Vec<&'a Channel>, Vec<Query>) {
    let polled = site.polled().into_iter().map(|name| &site.rig.channels[name]);
    let channels: Vec<_> = polled.filter(|channel| channel.instrument == instrument.name).collect();
    let round = Query::plan(instrument, channels.iter().flat_map(|channel| query::accesses(channel)));
    (channels, round)
}

impl<'a, R: Fn(Report)> Owner<'a, R> {
    fn new(site: &'a Site, bus: &str, report: R) -> Self {
        let now = Instant::now();
        let unit = |instrument| {
            let (channels, round) = round_of(site, instrument);
            Unit {
                instrument,
                channels,
                round,
                answers: Vec::new(),
                began: now,
                next_query: 0,
                due: now,
                failures: 0,
                identity: None,
                lost: false,
            }
        };
        let units = site.rig.instruments.values().filter(|instrument| instrument.bus == bus).map(unit).collect();
        Self {
            site,
            link: Link::new(site.rig.buses[bus].clone()),
            queue: Queue::default(),
            units,
            served: None,
            report,
        }
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Order>) {
        while !inbox.is_closed() {
            self.link.settle().await;
            while let Ok(order) = inbox.try_recv() {
                self.queue.push(order);
            }
            let is_poll_owed = self.units.iter().any(|unit| !unit.round.is_empty() && Some(unit.due) <= self.served);
            if let Some(job) = self.queue.pop(!is_poll_owed) {
                self.advance(job).await;
                continue;
            }
            let polled = self.units.iter().enumerate().filter(|(_, unit)| !unit.round.is_empty());
            let (index, due) = polled.map(|(index, unit)| (index, unit.due)).min_by_key(|(_, due)| *due).unzip();
            match index.filter(|_| due <= Some(Instant::now())) {
                Some(index) => self.poll(index).await,
                None => {
                    let wake = due.unwrap_or_else(|| Instant::now() + ABSENT_POLL);
                    if let Ok(Some(order)) = tokio::time::timeout_at(wake.into(), inbox.recv()).await {
                        self.queue.push(order);
                    }
                }
            }
        }
    }

    /// Makes the next exchange of a unit's round, and reports each channel that it completes.
    async fn poll(&mut self, index: usize) {
        let unit = &mut self.units[index];
        if unit.identity != Some(Ok(())) {
            let confirmed = self.confirm(index).await;
            return self.note(index, confirmed.err().as_ref());
        }
        if unit.next_query == 0 {
            unit.answers.clear();
            unit.began = Instant::now();
        }
        let (asked, rest) = unit.round.split_at(unit.next_query + 1);
        let query = &asked[unit.next_query];
        let refusal = match query.ask(&mut self.link, unit.instrument).await {
            Err(fault) if fault.is_transient() => return self.note(index, Some(&fault)),
            outcome => outcome.map(|answer| unit.answers.push(answer)).map_err(|refusal| refusal.to_string()),
        };
        for channel in &unit.channels {
            let needs = |query: &Query| query::accesses(channel).any(|access| query.gives(access));
            if needs(query) && !rest.iter().any(needs) {
                let value = refusal.clone().and_then(|()| decode::value(channel, &unit.answers));
                (self.report)(reading(channel, value, unit.began));
            }
        }
        unit.next_query = (unit.next_query + 1) % unit.round.len();
        if unit.next_query == 0 {
            unit.due = (unit.began + unit.instrument.poll).max(Instant::now());
        }
        self.note(index, None);
    }

    async fn confirm(&mut self, index: usize) -> Result<(), Error> {
        let unit = &mut self.units[index];
        let confirmed = query::confirm(&mut self.link, unit.instrument).await;
        if !confirmed.as_ref().is_err_and(Error::is_transient) {
            unit.identity = Some(confirmed.clone());
        }
        confirmed
    }

    /// Keeps track of contact with a unit, and reports each outage once.
    fn note(&mut self, index: usize, fault: Option<&Error>) {
        let unit = &mut self.units[index];
        let Some(fault) = fault else {
            unit.failures = 0;
            if std::mem::take(&mut unit.lost) {
                (self.report)(Report::Contact { instrument: unit.instrument.name.clone(), lost: None });
            }
            return;
        };
        unit.failures = unit.failures.saturating_add(1);
        // What the round has brought so far ages while it is retried, so it begins again.
        (unit.next_query, unit.due) = (0, Instant::now());
        if unit.failures >= MAX_TRIES || matches!(fault, Error::Port(_) | Error::Unexpected(_)) {
            unit.due += (BACK_OFF_STEP * unit.failures).min(ABSENT_POLL);
            unit.identity = unit.identity.take().filter(Result::is_err);
            if !std::mem::replace(&mut unit.lost, true) {
                let port = self.site.rig.buses[&unit.instrument.bus].port.display();
                let lost = Some(format!("{} on {port}: {fault}", unit.instrument.name));
                (self.report)(Report::Contact { instrument: unit.instrument.name.clone(), lost });
            }
        }
    }

    /// Takes a job one stage further, and then finishes it or puts it back.
    async fn advance(&mut self, mut job: Job) {
        let channel = &self.site.rig.channels[&job.order.channel];
        let index = self.units.iter().position(|unit| unit.instrument.name == channel.instrument);
        let index = index.expect("the guard sends an order to its channel's bus");
        let started = Instant::now();
        let outcome = self.exchange(index, channel, &mut job).await;
        match &outcome {
            Err(fault) if fault.is_transient() => self.note(index, Some(fault)),
            _ => {}
        }
        let may_retry = job.failures + 1 < MAX_TRIES && !matches!(job.order.verb, Verb::MakeSafe(_));
        let result = match outcome {
            Ok(Some(value)) => Ok(value),
            Ok(None) => return self.queue.resume(job),
            Err(fault) if fault.is_transient() && may_retry => {
                job.failures += 1;
                if matches!(job.order.verb, Verb::Feed(..)) {
                    job.stage = Stage::Look;
                }
                return self.queue.resume(job);
            }
            Err(fault) => Err(fault),
        };
        if !matches!(job.order.verb, Verb::MakeSafe(_) | Verb::Feed(..)) {
            self.served = Some(Instant::now());
        }
        let at = if let Stage::ReadBack { sent_at } = job.stage { sent_at } else { started };
        (self.report)(Report::Done { ticket: job.order.ticket, result, at });
    }

    /// The job's result, or `None` if it has moved to another stage.
    async fn exchange(&mut self, index: usize, channel: &Channel, job: &mut Job) -> Result<Option<Value>, Error> {
        let verb = &job.order.verb;
        match (&self.units[index].identity, verb) {
            (Some(Err(wrong)), _) => return Err(wrong.clone()),
            // A safe command can't wait to learn who is listening.
            (Some(Ok(())), _) | (None, Verb::MakeSafe(_)) => {}
            (None, _) => return self.confirm(index).await.map(|()| None),
        }
        let (unit, started) = (&mut self.units[index], Instant::now());
        let (access, value, expected) = match *verb {
            Verb::MakeSafe(value) | Verb::Write(value, _) => (&channel.spec.write, value, value),
            Verb::Pulse(seconds, _) | Verb::Feed(seconds, _) => (&channel.spec.pulse, seconds, 1.0),
            Verb::Read => (&None, 0.0, 0.0),
        };
        if job.stage == Stage::Send {
            let access = access.as_ref().ok_or_else(|| Error::Refused("its driver can't write that".into()))?;
            // Answers from before the write mustn't be reported after it.
            unit.next_query = 0;
            query::write(&mut self.link, unit.instrument, access, value, || verb.is_permitted(Instant::now())).await?;
            if matches!(verb, Verb::MakeSafe(_)) {
                unit.due = started;
            } else if !matches!(verb, Verb::Feed(..)) && channel.spec.read.is_some() {
                job.stage = Stage::ReadBack { sent_at: started };
                return Ok(None);
            }
            return Ok(Some(Value::Number(expected)));
        }

        let found = query::read(&mut self.link, unit.instrument, channel).await?;
        if let Value::Number(_) = found {
            (self.report)(reading(channel, Ok(found.clone()), started));
        }
        match (verb, found) {
            (Verb::Feed(..), Value::Number(1.0)) => job.stage = Stage::Send,
            (Verb::Feed(..), _) => return Err(Error::Dropped),
            (Verb::Write(..) | Verb::Pulse(..), Value::Number(found)) if !channel.spec.agrees(found, expected) => {
                return Err(Error::NotApplied { sent: expected, found });
            }
            (_, found) => return Ok(Some(found)),
        }
        Ok(None)
    }
}

fn reading(channel: &Channel, value: Result<Value, String>, at: Instant) -> Report {
    let value = value.and_then(|value| match value {
        Value::Number(number) => Ok(number),
        Value::Series(_) => Err("it is a series".into()),
    });
    Report::Reading { channel: channel.name.clone(), value, at }
}
