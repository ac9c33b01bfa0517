//! The guard's decisions: what trips, what may be written, and which safe sequence runs.
//!
//! It does no I/O and is told the time. Orders, answers and notices collect for its owner to deliver.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;

use super::outputs::Outputs;
use super::shutdown::{self, Bench, Shutdown};
use super::{Activity, Answer, Era, Latch, Notice, Refusal, Reply, Request, Snapshot, Trip};
use crate::instrument::Report;
use crate::rules::{Readings, Verdict, Watch, envelope};
use crate::site::Site;
use crate::site::profile::DEFAULT_SEQUENCE;

pub struct Warden {
    site: Arc<Site>,
    /// Hazards that lack a proof, each with the reason.
    locked: IndexMap<String, String>,
    readings: Readings,
    watches: Vec<Watch>,
    shutdown: Option<Shutdown>,
    /// Those who wait for the shutdown's steps to end.
    waiting: Vec<Reply>,
    /// A sequence has ended and left something unpurged.
    is_purge_owed: bool,
    era: Era,
    estops: u64,
    last_trip: Option<Trip>,
    /// Until the first list has ended. That list answers for a hazard that it can't switch off.
    is_starting: bool,
    is_halted: bool,
    pub latch: Latch,
    pub outputs: Outputs,
    pub notices: Vec<Notice>,
}

impl Warden {
    /// Begins by making the rig safe, since nothing is known of it.
    pub fn new(site: Arc<Site>, mut latch: Latch, locked: IndexMap<String, String>, now: Instant) -> Self {
        latch.unpurged.retain(|hazard| site.profile.hazards.contains_key(hazard));
        let mut warden = Self {
            locked,
            readings: Readings::new(&site, now),
            watches: Watch::all(&site.profile),
            shutdown: None,
            waiting: Vec::new(),
            is_purge_owed: false,
            era: 0,
            estops: 0,
            last_trip: latch.trips.first().cloned(),
            is_starting: true,
            is_halted: false,
            latch,
            outputs: Outputs::new(site.clone()),
            notices: Vec::new(),
            site,
        };
        warden.secure_rig("the guard is starting", now);
        warden
    }

    pub fn report(&mut self, report: Report, now: Instant) {
        match report {
            Report::Readings { values, at } => {
                values.into_iter().for_each(|(channel, value)| self.readings.record(&channel, value, at))
            }
            Report::Restarted { instrument } => {
                self.outputs.forget(&instrument, |_| true, "its instrument has restarted")
            }
            Report::Alarm { instrument, cause } => self.outputs.forget(&instrument, |_| true, &cause),
            Report::Identified { .. } => {}
            Report::Trace(line) => self.notices.push(Notice::Trace(line)),
            Report::Done { ticket, result, at } => self.outputs.done(ticket, result, at, now),
            Report::Contact { lost: Some(reason), .. } => self.notices.push(Notice::Problem(reason)),
            Report::Contact { instrument, lost: None } => {
                self.outputs.forget(
                    &instrument,
                    |spec| !spec.shows(0.0),
                    "it can't be read back, and its instrument was out of reach",
                );
                self.notices.push(Notice::Info(format!("{instrument} answers again")));
            }
        }
        self.cycle(now);
    }

    pub fn request(&mut self, request: Request, reply: Reply, now: Instant) {
        // The request may have waited, and is judged on how things stand now.
        self.cycle(now);
        match request {
            Request::Write { channel, value, era } => match self.admit(&channel, value, era) {
                Ok(value) => self.write(&channel, value, reply, now),
                Err(refusal) => self.answer(reply, Err(refusal)),
            },
            Request::Read { channel } if self.site.rig.channels.contains_key(&channel) => {
                self.outputs.read(&channel, reply)
            }
            Request::Read { channel } => {
                self.answer(reply, Err(Refusal::Failed(format!("there is no channel {channel}"))))
            }
            Request::Identify { channel } => self.outputs.identify(&channel, reply),
            Request::Finish { outputs } => {
                self.finish(outputs, now);
                self.waiting.push(reply);
            }
            Request::Halt => {
                self.is_halted = true;
                self.secure_rig("the daemon is stopping", now);
                self.waiting.push(reply);
            }
            Request::TakeOver { outputs } => {
                self.take_over(outputs);
                self.answer(reply, Ok(None));
            }
            Request::Estop { by } => {
                self.estops += 1;
                self.trip(Trip::estop(&by), now);
                self.answer(reply, Ok(None));
            }
            Request::Reset { estops, .. } if estops != self.estops => {
                self.answer(reply, Err(Refusal::Unsafe("someone has pressed the e-stop since you asked".into())))
            }
            Request::Reset { by, .. } => {
                let outcome = self.reset(by, now);
                self.answer(reply, outcome.map(|()| None).map_err(Refusal::NotYet));
            }
            Request::Starve { channel } => {
                self.outputs.starve(&channel);
                self.answer(reply, Ok(None));
            }
        }
        self.cycle(now);
    }

    /// Looks at everything once. Trips come before anything that keeps an output on.
    pub fn cycle(&mut self, now: Instant) {
        let senses = self.readings.at(&self.site, now);
        let mut trips = self.outputs.inspect(&senses);
        for (channel, cause) in std::mem::take(&mut self.outputs.lost) {
            let message = format!("{channel} no longer holds what the box set: {cause}");
            match &self.site.profile.outputs[&channel].hazard {
                Some(hazard) if self.outputs.is_driven(std::slice::from_ref(hazard)) => {
                    trips.push(Trip::new(format!("lost.{channel}"), message))
                }
                _ => self.notices.push(Notice::Lost { channel, message }),
            }
        }
        for watch in &mut self.watches {
            watch.look(&senses);
            let may_be_live = || watch.hazards.iter().any(|hazard| self.outputs.may_be_live(hazard));
            let (evidence, was_measured) = match &watch.verdict {
                _ if self.latch.has_trip(&watch.name) => continue,
                Verdict::Violated(evidence) => (evidence, true),
                Verdict::Unmet(evidence) if self.latch.trips.is_empty() && self.outputs.is_driven(&watch.hazards) => {
                    (evidence, true)
                }
                Verdict::Blind(evidence) if !self.is_starting && may_be_live() => (evidence, false),
                _ => continue,
            };
            trips.push(Trip {
                sequence: watch.sequence.clone(),
                was_measured,
                ..Trip::new(&watch.name, evidence.clone())
            });
        }
        trips.into_iter().for_each(|trip| self.trip(trip, now));
        self.advance_shutdown(now);
        self.outputs.insist(now);
        self.outputs.feed(now);
    }

    pub fn trip(&mut self, trip: Trip, now: Instant) {
        let reason = format!("the rig has tripped on {trip}");
        if self.latch.trips.is_empty() {
            (self.era, self.last_trip) = (self.era + 1, Some(trip.clone()));
        }
        if !self.latch.has_trip(&trip.name) {
            self.latch.trips.push(trip.clone());
            self.notices.push(Notice::Tripped(trip));
        }
        self.secure_rig(&reason, now);
    }

    /// Revokes every permit and starts the foremost latched sequence, unless its list is running already.
    fn secure_rig(&mut self, reason: &str, now: Instant) {
        self.outputs.revoke(|_| true, reason);
        let is_called_for = |name: &&String| self.latch.trips.iter().any(|trip| trip.sequence == **name);
        let sequence = self.site.profile.sequences.keys().find(is_called_for).map_or(DEFAULT_SEQUENCE, String::as_str);
        match &mut self.shutdown {
            Some(running) if running.scope.is_none() && running.sequence == sequence && running.is_in_list() => {
                running.handed_over = None
            }
            other => *other = Some(Shutdown::new(&self.site.profile, sequence, None, now)),
        }
    }

    fn finish(&mut self, mut outputs: BTreeSet<String>, now: Instant) {
        match &mut self.shutdown {
            Some(whole_rig @ Shutdown { scope: None, .. }) => whole_rig.handed_over = None,
            // A latched rig has been made safe in the way that the cause calls for.
            _ if !self.latch.trips.is_empty() => {}
            other => {
                outputs.extend(other.take().and_then(|earlier| earlier.scope).unwrap_or_default());
                self.outputs.revoke(|output| outputs.contains(output), "the task has ended");
                *other =
                    Some(Shutdown::new(&self.site.profile, self.site.profile.finish_sequence(), Some(outputs), now));
            }
        }
    }

    fn take_over(&mut self, outputs: BTreeSet<String>) {
        if let Some(whole_rig @ Shutdown { scope: None, .. }) = &mut self.shutdown
            && self.latch.trips.is_empty()
            && !self.is_halted
        {
            whole_rig.handed_over = Some(outputs);
        }
    }

    fn advance_shutdown(&mut self, now: Instant) {
        while let Some(shutdown) = &mut self.shutdown {
            let senses = self.readings.at(&self.site, now);
            let (outputs, unpurged, notices) = (&mut self.outputs, &mut self.latch.unpurged, &mut self.notices);
            let mut bench = Bench { senses, outputs, unpurged, notices, trips: Vec::new() };
            shutdown.advance(&mut bench);
            let mut trips = bench.trips;
            trips.retain(|trip| !self.latch.has_trip(&trip.name));
            if trips.is_empty() {
                break;
            }
            trips.into_iter().for_each(|trip| self.trip(trip, now));
        }
        self.is_starting &= self.shutdown.as_ref().is_some_and(Shutdown::is_in_list);
        if self.activity() != Activity::MakingSafe {
            let failure = self.shutdown.as_ref().and_then(|shutdown| shutdown.failures.first());
            let answer = || failure.map_or(Ok(None), |failure| Err(Refusal::Failed(failure.clone())));
            self.outputs.answers.extend(self.waiting.drain(..).map(|reply| (reply, answer())));
        }
        let ended = self.shutdown.take_if(|shutdown| shutdown.activity() == Activity::Watching);
        self.is_purge_owed |=
            ended.is_some_and(|ended| ended.handed_over.is_none() && ended.answers_for_purge(&self.site.profile));
        self.is_purge_owed &= !self.latch.unpurged.is_empty();
    }

    /// The value to write, if it may be written now.
    fn admit(&self, channel: &str, value: f64, era: Era) -> Result<f64, Refusal> {
        if let Some(trip) = self.last_trip.as_ref().filter(|_| era != self.era || !self.latch.trips.is_empty()) {
            return Err(Refusal::Unsafe(format!("the rig has tripped on {trip}")));
        }
        let value = envelope::admit(&self.site, channel, value).map_err(Refusal::Unsafe)?;
        if self.is_halted || self.shutdown.as_ref().is_some_and(|shutdown| shutdown.covers(channel)) {
            return Err(Refusal::NotYet("the rig is being made safe".into()));
        }
        let Some(hazard) = self.site.profile.hazard_fed_by(channel, value) else { return Ok(value) };
        if let Some(reason) = self.lock_on(hazard) {
            return Err(Refusal::Unsafe(reason));
        }
        let mut own = self.watches.iter().filter(|watch| watch.hazards.iter().any(|guarded| guarded == hazard));
        if let Some(objection) = own.find_map(|watch| watch.verdict.objection()) {
            return Err(Refusal::NotYet(format!("{hazard} is held off: {objection}")));
        }
        match self.site.profile.outputs_of(hazard).find(|(output, _)| self.outputs.is_owed(output)) {
            Some((output, _)) => {
                Err(Refusal::NotYet(format!("{hazard} is held off: {output} hasn't taken its safe value")))
            }
            None => Ok(value),
        }
    }

    /// Why a hazard can't be used until staff do something, whatever the readings.
    fn lock_on(&self, hazard: &str) -> Option<String> {
        let owed = self.latch.unpurged.first().filter(|_| self.is_purge_owed).map(|left| {
            format!("the rig hasn't been purged of {left}; a task that only flows the purge gas, or a restart of the daemon, will do it")
        });
        self.locked.get(hazard).cloned().or(owed)
    }

    fn write(&mut self, channel: &str, value: f64, reply: Reply, now: Instant) {
        let profile = &self.site.profile;
        let needs_purge =
            profile.hazard_fed_by(channel, value).filter(|hazard| profile.hazards[*hazard].purge.is_some());
        self.latch.unpurged.extend(needs_purge.map(String::from));
        self.outputs.write(channel, value, reply, now);
    }

    /// Clears the latch if every cause has gone. It starts nothing, and a cool-down goes on.
    fn reset(&mut self, by: String, now: Instant) -> Result<(), String> {
        if self.latch.trips.is_empty() {
            return Ok(());
        }
        if self.shutdown.as_ref().is_some_and(Shutdown::is_in_list) {
            return Err("the rig is still being made safe".into());
        }
        let (profile, senses) = (&self.site.profile, self.readings.at(&self.site, now));
        for watch in self.watches.iter().filter(|watch| self.latch.has_trip(&watch.name)) {
            if let Some(cause) = watch.remaining_cause(&senses) {
                return Err(format!("the cause of `{}` hasn't cleared: {cause}", watch.name));
            }
        }
        let mut failed = profile.steps.iter().filter(|(name, _)| self.latch.has_trip(&shutdown::failure_name(name)));
        if let Some((name, _)) = failed.find(|(_, step)| !senses.confirm(&step.verify)) {
            return Err(format!("the safe step `{name}` still isn't verified"));
        }
        if let Some(hazard) = profile.hazards.keys().find(|hazard| self.outputs.may_be_live(hazard)) {
            return Err(format!("{hazard} isn't verified to be off"));
        }
        let cleared = self.latch.trips.drain(..).map(|trip| trip.name).collect();
        self.notices.push(Notice::Reset { by, cleared });
        Ok(())
    }

    fn answer(&mut self, reply: Reply, answer: Answer) {
        self.outputs.answers.push((reply, answer));
    }

    fn activity(&self) -> Activity {
        self.shutdown.as_ref().map_or(Activity::Watching, Shutdown::activity)
    }

    pub fn snapshot(&self, now: Instant) -> Snapshot {
        let locks = self.site.profile.hazards.keys().filter_map(|hazard| Some((hazard.clone(), self.lock_on(hazard)?)));
        let mut unavailable: IndexMap<_, _> = locks.collect();
        for watch in &self.watches {
            if let Verdict::Blind(evidence) = &watch.verdict {
                watch.hazards.iter().for_each(|hazard| {
                    _ = unavailable.entry(hazard.clone()).or_insert_with(|| evidence.message.clone())
                });
            }
        }
        let is_busy = |output: &&String| self.shutdown.as_ref().is_some_and(|shutdown| shutdown.covers(output));
        Snapshot {
            at: now,
            readings: self.readings.clone(),
            latched: self.latch.trips.clone(),
            era: self.era,
            estops: self.estops,
            last_trip: self.last_trip.clone(),
            unavailable,
            live: self.site.profile.hazards.keys().filter(|hazard| self.outputs.may_be_live(hazard)).cloned().collect(),
            busy: self.site.profile.outputs.keys().filter(is_busy).cloned().collect(),
            activity: self.activity(),
        }
    }
}
