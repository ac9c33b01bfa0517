//! The owner of one bus. It makes one exchange at a time, and chooses afresh before each:
//! a safe command, else another order, else the poll that has waited longest.
//! Polls that are due go between one ordinary order and the next, so that a stream of writes can't blind the guard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::link::Link;
use super::priority::prefer_this_thread;
use super::query;
use super::queue::{Job, Queue, Stage};
use super::timer::Timer;
use super::unit::{MAX_TRIES, Unit, round_of};
use super::{Error, Order, Report, Value, Verb, decode, trace};
use crate::site::Site;
use crate::site::rig::Channel;

/// The longest sleep of a bus with nothing to poll.
const IDLE: Duration = Duration::from_secs(60);

/// The only way to write to a bus. It can't be cloned, and dropping it ends the bus's thread.
#[derive(Debug)]
pub struct Bus(mpsc::UnboundedSender<Order>);

impl Bus {
    /// If `is_traced`, each order's frames are reported too.
    pub fn start(
        site: Arc<Site>,
        name: &str,
        is_traced: bool,
        report: impl Fn(Report) + Send + 'static,
    ) -> std::io::Result<Self> {
        let (orders, inbox) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let timer = {
            let _context = runtime.enter();
            Timer::new()?
        };
        let name = name.to_owned();
        std::thread::Builder::new().name(format!("bus {name}")).spawn(move || {
            prefer_this_thread();
            runtime.block_on(async { Owner::new(&site, &name, is_traced, report).run(inbox, timer).await });
        })?;
        Ok(Self(orders))
    }

    pub fn send(&self, order: Order) {
        // If the thread has died its readings go stale, which the guard acts on.
        let _ = self.0.send(order);
    }
}

struct Owner<'a, R> {
    site: &'a Site,
    link: Link,
    queue: Queue,
    units: Vec<Unit<'a>>,
    /// When the last ordinary order ended.
    served: Option<Instant>,
    /// How often the port had been opened when that was last looked at.
    openings: u32,
    report: R,
}

impl<'a, R: Fn(Report)> Owner<'a, R> {
    fn new(site: &'a Site, bus: &str, is_traced: bool, report: R) -> Self {
        let (now, polled, mut link) = (Instant::now(), site.polled(), Link::new(site.rig.buses[bus].clone()));
        link.trace = is_traced.then(Vec::new);
        let own = site.rig.instruments.values().filter(|instrument| instrument.bus == bus);
        let units = own.map(|instrument| Unit::new(instrument, round_of(site, &polled, instrument), now)).collect();
        Self { site, link, queue: Queue::default(), units, served: None, openings: 0, report }
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Order>, timer: Timer) {
        while !inbox.is_closed() {
            self.link.regain_trust().await;
            let due = self.next_due().map(|(_, due)| due);
            if self.queue.is_empty() && due.is_none_or(|due| due > Instant::now()) {
                tokio::select! {
                    biased;
                    order = inbox.recv() => order.into_iter().for_each(|order| self.queue.push(order)),
                    () = timer.sleep_until(due.unwrap_or_else(|| Instant::now() + IDLE)) => {}
                }
            }
            // The choice comes after the wait for the line, so that a safe command given meanwhile goes first.
            self.link.settle().await;
            self.link.was_answered = false;
            self.link.trace.iter_mut().for_each(Vec::clear);
            while let Ok(order) = inbox.try_recv() {
                self.queue.push(order);
            }
            let (index, due) = self.next_due().unzip();
            let is_poll_owed = due.is_some() && due <= self.served;
            match (self.queue.pop(!is_poll_owed), index) {
                (Some(job), _) => self.advance(job).await,
                (None, Some(index)) if due <= Some(Instant::now()) => {
                    let outcome = self.attend(index).await;
                    self.note(index, outcome.err().as_ref());
                }
                (None, _) => {}
            }
        }
    }

    /// The unit that needs the bus first, and when.
    fn next_due(&self) -> Option<(usize, Instant)> {
        let attended = self.units.iter().enumerate().filter(|(_, unit)| unit.is_attended());
        attended.map(|(index, unit)| (index, unit.due)).min_by_key(|(_, due)| *due)
    }

    /// Opens the port if need be. Anything may be at the end of a port that was lost, so every unit is greeted again.
    async fn reconnect(&mut self) -> Result<(), Error> {
        if !self.link.is_open() {
            self.link.prepare().await?;
        }
        if std::mem::replace(&mut self.openings, self.link.openings) != self.link.openings && self.openings > 1 {
            for unit in &mut self.units {
                (unit.identity, unit.next_poll) = (None, 0);
                if !self.link.bus.settle.is_zero() {
                    (self.report)(Report::Restarted { instrument: unit.instrument.name.clone() });
                }
            }
        }
        Ok(())
    }

    /// Makes the next exchange that a unit is due: its greeting, its watchdog, or a poll.
    async fn attend(&mut self, index: usize) -> Result<(), Error> {
        self.reconnect().await?;
        let (unit, now) = (&mut self.units[index], Instant::now());
        if unit.identity != Some(Ok(())) {
            return self.greet(index).await;
        }
        if let Some(watchdog) = unit.instrument.driver.watchdog.as_ref().filter(|_| now >= unit.watchdog_due) {
            query::configure(&mut self.link, unit.instrument, &watchdog.feed).await?;
            unit.watchdog_due = now + watchdog.every.0;
            self.link.was_answered &= unit.round.is_empty();
            return Ok(());
        }
        if unit.next_poll == 0 {
            unit.answers.clear();
            unit.began = now;
        }
        if let Some(poll) = unit.round.get(unit.next_poll) {
            let refusal = match poll.query.ask(&mut self.link, unit.instrument).await {
                Err(fault) if fault.is_transient() => return Err(fault),
                outcome => outcome.map(|answer| unit.answers.push(answer)).map_err(|refusal| refusal.to_string()),
            };
            let value = |channel: &&Channel| {
                reading(channel, refusal.clone().and_then(|()| decode::value(channel, &unit.answers)))
            };
            if !poll.completes.is_empty() {
                (self.report)(Report::Readings { values: poll.completes.iter().map(value).collect(), at: unit.began });
            }
        }
        unit.next_poll = (unit.next_poll + 1) % unit.round.len().max(1);
        if unit.next_poll == 0 {
            let longest = unit.instrument.driver.watchdog.as_ref().map_or(Duration::MAX, |watchdog| watchdog.every.0);
            unit.due = (unit.began + unit.instrument.poll.min(longest)).max(Instant::now());
        }
        Ok(())
    }

    async fn greet(&mut self, index: usize) -> Result<(), Error> {
        let unit = &mut self.units[index];
        let greeted = query::greet(&mut self.link, unit.instrument, true).await;
        let greeted = greeted.map(|answer| identified(unit, answer).into_iter().for_each(&self.report));
        self.link.was_answered &= unit.round.is_empty();
        // Only a wrong identity bars safe commands. The right instrument, wrongly set up, must still be switched off.
        match greeted {
            // It may be answering what a killed daemon asked last, so one wrong answer isn't enough.
            Err(Error::Unexpected(cause)) if !unit.is_doubted => {
                unit.is_doubted = true;
                return query::resynchronise(&mut self.link, unit.instrument, Err(Error::Garbled(cause)));
            }
            Ok(()) | Err(Error::Unexpected(_)) => {
                unit.is_doubted = greeted.is_err();
                (unit.identity, unit.watchdog_due) = (Some(greeted.clone()), Instant::now())
            }
            Err(Error::Misconfigured(_)) => unit.identity = None,
            Err(_) => {}
        }
        greeted
    }

    /// Keeps track of contact with a unit, and reports each outage once. Only a reply ends an outage,
    /// and for a unit that is polled not one to its greeting or its watchdog, as its polls may still fail.
    fn note(&mut self, index: usize, fault: Option<&Error>) {
        let has_neighbours = self.units.len() > 1;
        let unit = &mut self.units[index];
        let instrument = || unit.instrument.name.clone();
        let (restarted, regained) =
            (Report::Restarted { instrument: instrument() }, Report::Contact { instrument: instrument(), lost: None });
        if let Some(Error::Alarm(cause)) = fault {
            (self.report)(Report::Alarm { instrument: instrument(), cause: cause.clone() });
        }
        if fault == Some(&Error::Restarted) {
            unit.identity = None;
            (self.report)(restarted);
        }
        match fault {
            None if self.link.was_answered && unit.answered() => (self.report)(regained),
            Some(fault) if unit.failed(fault, has_neighbours, Instant::now()) => {
                let name = &unit.instrument.name;
                (self.report)(Report::Contact {
                    instrument: name.clone(),
                    lost: Some(format!("{name} on {}: {fault}", self.link.bus.endpoint)),
                });
            }
            _ => {}
        }
    }

    /// Takes a job one stage further, and then finishes it or puts it back.
    async fn advance(&mut self, mut job: Job) {
        let channel = &self.site.rig.channels[&job.order.channel];
        let index = self.units.iter().position(|unit| unit.instrument.name == channel.instrument);
        let index = index.expect("the guard sends an order to its channel's bus");
        let started = Instant::now();
        let outcome = self.exchange(index, channel, &mut job).await;
        for frame in self.link.trace.iter().flatten() {
            (self.report)(Report::Trace(trace::describe(&self.link.bus, self.units[index].instrument, frame)));
        }
        match &outcome {
            Err(fault) if fault.is_transient() => self.note(index, Some(fault)),
            Ok(_) => self.note(index, None),
            Err(_) => {}
        }
        let may_retry = job.failures + 1 < MAX_TRIES && !matches!(job.order.verb, Verb::MakeSafe(_) | Verb::Identify);
        let result = match outcome {
            Ok(Some(value)) => Ok(value),
            Ok(None) => return self.queue.resume(job),
            Err(fault) if fault.is_transient() && job.stage == Stage::SentOnce => {
                Err(Error::Unknown(fault.to_string()))
            }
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
        let at = if let Stage::ReadBack { sent_at } | Stage::Doubt { sent_at } = job.stage { sent_at } else { started };
        (self.report)(Report::Done { ticket: job.order.ticket, result, at });
    }

    /// The job's result, or `None` if it has moved to another stage.
    async fn exchange(&mut self, index: usize, channel: &'a Channel, job: &mut Job) -> Result<Option<Value>, Error> {
        self.reconnect().await?;
        let verb = &job.order.verb;
        match (&self.units[index].identity, verb) {
            // A check-up mustn't spend a shared bus's time on a silent unit, nor send the settings of a greeting.
            (None, Verb::Identify) if self.units[index].is_lost && self.units[index].is_attended() => {
                return Err(Error::Refused("it doesn't answer; check its power and cables".into()));
            }
            (Some(Ok(())), _) | (None, Verb::Identify) => {}
            // A safe command can't wait to learn who is listening.
            (None, Verb::MakeSafe(_)) => {}
            _ => return self.greet(index).await.map(|()| None),
        }
        let (unit, spec, started) = (&mut self.units[index], &channel.spec, Instant::now());
        let (access, value, expected) = match *verb {
            Verb::MakeSafe(value) | Verb::Write(value, _) => (spec.writer(value), value, value),
            Verb::Pulse(seconds, _) | Verb::Feed(seconds, _) => (spec.pulse.as_ref(), seconds, 1.0),
            Verb::Read => (None, 0.0, 0.0),
            Verb::Identify => {
                let answer = query::identify(&mut self.link, unit.instrument).await?;
                identified(unit, answer).into_iter().for_each(&self.report);
                return Ok(Some(Value::Number(0.0)));
            }
        };
        if job.stage == Stage::Send {
            let access = access.ok_or_else(|| Error::Refused("its driver can't write that".into()))?;
            let (is_safe, is_read_back) = (
                matches!(verb, Verb::MakeSafe(_)),
                matches!(verb, Verb::Write(..) | Verb::Pulse(..)) && spec.shows(expected),
            );
            if matches!(verb, Verb::Write(..)) {
                unit.spend(channel, value, started)?;
            } else if is_safe {
                // It is never refused, but it does make the next write a change.
                let _ = unit.spend(channel, value, started);
            }
            // Answers from before the write mustn't be reported after it.
            unit.next_poll = 0;
            if spec.acts_once(expected) {
                job.stage = Stage::SentOnce;
            }
            let written = query::write(&mut self.link, unit.instrument, access, value, !is_safe, || {
                verb.is_permitted(Instant::now())
            })
            .await;
            if is_safe {
                unit.due = started;
            } else if is_read_back {
                job.stage = if written.is_ok() {
                    Stage::ReadBack { sent_at: started }
                } else {
                    Stage::Doubt { sent_at: started }
                };
            }
            return written.map(|()| (!is_read_back).then_some(Value::Number(expected)));
        }

        let found = query::read(&mut self.link, unit.instrument, channel).await?;
        if let Value::Number(_) = found {
            (self.report)(Report::Readings { values: vec![reading(channel, Ok(found.clone()))], at: started });
        }
        match (verb, job.stage, found) {
            (Verb::Feed(..), _, Value::Number(1.0)) => job.stage = Stage::Send,
            (Verb::Feed(..), ..) => return Err(Error::Dropped),
            (Verb::Read, _, found) => return Ok(Some(found)),
            // A pulse that seems to have landed is sent again, as only an answered one says when its time began.
            (Verb::Pulse(..), Stage::Doubt { .. }, _) => job.stage = Stage::Send,
            (_, _, Value::Number(found)) if spec.agrees(found, expected) => return Ok(Some(Value::Number(found))),
            (_, Stage::Doubt { .. }, _) => job.stage = Stage::Send,
            (_, _, found) => {
                return Err(Error::NotApplied { sent: expected, found: found.number().unwrap_or(f64::NAN) });
            }
        }
        Ok(None)
    }
}

fn identified(unit: &Unit, answer: Option<String>) -> Option<Report> {
    answer.map(|answer| Report::Identified { instrument: unit.instrument.name.clone(), answer })
}

fn reading(channel: &Channel, value: Result<Value, String>) -> (String, Result<f64, String>) {
    (channel.name.clone(), value.and_then(|value| value.number().ok_or_else(|| "it is a series".into())))
}
