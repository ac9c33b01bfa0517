//! `labharness safety prove`: walks staff through tripping each protection, and records those that acted.
//!
//! It runs a guard of its own in the daemon's place, with every interlock in force. Only the lock on unproved
//! hazards is lifted, and only here, at a person's terminal.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use arc_swap::ArcSwapOption;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde_json::json;

use super::output::say;
use super::signals::Signals;
use super::stand_in::StandIn;
use crate::console::{self, Peer};
use crate::daemon::check;
use crate::daemon::custody::Custody;
use crate::daemon::front_desk::emergency_desk;
use crate::guard::{Activity, Guard, Notice, Request, Trip};
use crate::rules::Refusal;
use crate::rules::proof::{self, Subject};
use crate::site::units::Time;
use crate::site::{Files, Site, lookup};

const POLL: Duration = Duration::from_millis(50);
/// For a person to cause the fault, or a purge to end, on top of the profile's own times.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
/// For the protection under test to follow another that tripped first, or for a cause to be seen to clear.
const SHORT_PATIENCE: Duration = Duration::from_secs(12);

pub fn run(folder: &Path, names: &[String]) -> anyhow::Result<()> {
    let site = check::load(folder)?;
    let custody = Custody::take(folder)?;
    let (records, all) = (custody.state.proofs(), proof::subjects(&site));
    let by_name: IndexMap<_, _> = all.iter().map(|subject| (subject.name.clone(), subject)).collect();
    let named: Result<Vec<_>, _> = names.iter().map(|name| lookup("protection", &by_name, name).copied()).collect();
    let mut chosen = named.map_err(|fault| anyhow!(fault))?;
    if chosen.is_empty() {
        chosen.extend(all.iter().filter(|subject| subject.proof(&records).is_none()));
    }
    let mut person = Person::at_the_terminal()?;
    let on_duty = Arc::new(ArcSwapOption::<Guard>::empty());
    let desk = on_duty.clone();
    custody.prepare();
    console::serve(&custody.state.socket(), move |request, peer| {
        emergency_desk(desk.load_full().as_deref(), &request, peer)
    })?;
    for (subject, number) in chosen.iter().zip(1..) {
        say(&format!("\n{number} of {}: {}\nIt trips on {}.", chosen.len(), subject.name, subject.condition))?;
        if !subject.with.is_empty() {
            let settings: Vec<_> =
                subject.with.iter().map(|(channel, level)| format!("{channel} to {level}")).collect();
            say(&format!("The box will set {}.", settings.join(", ")))?;
        }
        say(&format!("The test: {}", subject.how))?;
        if person.ask("Make the bench ready. Begin? (yes/no)")? {
            prove(&site, subject, &custody, &on_duty, &mut person)?;
        }
    }
    let records = custody.state.proofs();
    let unproved: Vec<_> = chosen
        .iter()
        .filter(|subject| subject.proof(&records).is_none())
        .map(|subject| subject.name.as_str())
        .collect();
    ensure!(unproved.is_empty(), "not proved: {}", unproved.join(", "));
    let left = all.iter().filter(|subject| subject.proof(&records).is_none()).count();
    say(&format!(
        "\n{} of {} protections have a valid proof. Start the daemon, which finishes any cooling or purging.",
        all.len() - left,
        all.len()
    ))
}

/// An error ends the whole walk. A failed test only withdraws this proof.
fn prove(
    site: &Site,
    subject: &Subject,
    custody: &Custody,
    on_duty: &ArcSwapOption<Guard>,
    person: &mut Person,
) -> anyhow::Result<()> {
    let mut hastened = check::load_for_safety(Files::from_texts(site.files.root(), site.files.texts().clone()))?;
    proof::hasten(&mut hastened, subject);
    let stand_in = StandIn::start(custody, Arc::new(hastened), IndexMap::new())?;
    on_duty.store(Some(stand_in.guard.clone().into()));
    let mut trial = Trial { site, subject, stand_in, person };
    let outcome = custody.state.remember(site).and_then(|()| trial.run());
    let mut stand_in = trial.stand_in;
    let halted = stand_in.halt();

    let by = Peer::current().name;
    let mut journal = stand_in.open_journal("proof_begun", json!({"name": subject.name, "with": subject.with}))?;
    stand_in.record(&mut journal)?;
    if let Ok(verdict) = &outcome {
        let record = |took: &Duration| proof::Record {
            covers: subject.fingerprint.clone(),
            by: by.clone(),
            at: Timestamp::now(),
            response_ms: took.as_millis() as u64,
        };
        let record = verdict.as_ref().ok().map(record);
        journal.audit.add(
            "proof_ended",
            &by,
            None,
            json!({"name": subject.name, "record": record, "failure": verdict.as_ref().err()}),
            false,
        )?;
        custody.state.record_proof(&subject.name, record)?;
    }
    journal.audit.sync()?;
    halted?;
    say(&outcome?.map_or_else(
        |failure| format!("FAILED: {failure}"),
        |took| format!("Proved, with a response of {}.", Time(took)),
    ))
}

/// The response time, or why the test failed.
type Verdict = Result<Duration, String>;

struct Trial<'a> {
    site: &'a Site,
    subject: &'a Subject,
    stand_in: StandIn<'a>,
    person: &'a mut Person,
}

impl Trial<'_> {
    fn run(&mut self) -> anyhow::Result<Verdict> {
        self.clear_latch()?;
        self.stand_in.guard.ask(Request::TakeOver { outputs: Default::default() })?;
        self.stand_in.guard.wait_for(SHORT_PATIENCE, |snapshot| snapshot.activity == Activity::Watching);
        while self.stand_in.hear(Duration::ZERO).is_some() {}
        self.switch_on()?;
        let verdict = match self.provoke()? {
            Ok(_) if !self.person.ask("Did you see the rig go safe at the bench? (yes/no)")? => {
                Err("it wasn't seen to act".into())
            }
            verdict => verdict,
        };
        self.clear_latch()?;
        Ok(verdict)
    }

    fn clear_latch(&mut self) -> anyhow::Result<()> {
        while let Some(trip) = self.stand_in.guard.snapshot().latched.first().cloned() {
            ensure!(
                self.person.ask(&format!("The rig is latched by {trip}.\nRemove the cause. Reset? (yes/no)"))?,
                "the rig stays latched"
            );
            let estops = self.stand_in.guard.snapshot().estops;
            if let Err(refusal) = self.insist(SHORT_PATIENCE, || Request::Reset { by: Peer::current().name, estops })? {
                say(&format!("Not reset: {refusal}."))?;
            }
        }
        Ok(())
    }

    fn switch_on(&mut self) -> anyhow::Result<()> {
        let purge = self
            .site
            .profile
            .permissives
            .values()
            .map(|rule| self.site.real(rule.held_for.0))
            .max()
            .unwrap_or_default();
        let era = self.stand_in.guard.snapshot().era;
        for (channel, level) in &self.subject.with {
            let written =
                self.insist(purge + PATIENCE, || Request::Write { channel: channel.clone(), value: level.value, era })?;
            written.with_context(|| format!("can't set {channel} for the test"))?;
        }
        Ok(())
    }

    /// Repeats a request for as long as the guard says "not yet", and says why the first time.
    fn insist(&mut self, patience: Duration, request: impl Fn() -> Request) -> anyhow::Result<Result<(), Refusal>> {
        let (began, mut has_explained) = (Instant::now(), false);
        loop {
            match self.stand_in.guard.ask(request()) {
                Err(Refusal::NotYet(reason)) if began.elapsed() < patience => {
                    if began.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut has_explained, true) {
                        say(&format!("Waiting: {reason}."))?;
                    }
                    self.person.wait(POLL)?;
                }
                answer => return Ok(answer.map(drop)),
            }
        }
    }

    fn provoke(&mut self) -> anyhow::Result<Verdict> {
        if let Some((channel, Time(term))) = &self.subject.watchdog {
            say("The box now feeds the watchdog for twice its time, and then stops.")?;
            if let Some(early) = self.hear(*term * 2, as_trip)? {
                return Ok(Err(format!("it didn't stay on while fed: {early}")));
            }
            self.stand_in.guard.ask(Request::Starve { channel: channel.clone() })?;
        } else {
            say(&format!("Now: {}", self.subject.how))?;
        }
        let began = Instant::now();
        let Some(mut trip) = self.hear(PATIENCE, as_trip)? else {
            return Ok(Err(format!("nothing tripped within {}", Time(PATIENCE))));
        };
        let name = &self.subject.name;
        if trip.name != *name {
            match self.hear(SHORT_PATIENCE, |notice| as_trip(notice).filter(|later| later.name == *name))? {
                Some(own) => trip = own,
                None => return Ok(Err(format!("it didn't trip, but another did: {trip}"))),
            }
        }
        let dropped_after = began.elapsed();
        say(&format!("Tripped on {trip}."))?;
        let ended = self.hear(PATIENCE, |notice| match notice {
            Notice::ListEnded { took, is_verified, .. } => Some((*took, *is_verified)),
            _ => None,
        })?;
        // A test may hold wrong the very reading by which a step is verified.
        let is_held_wrong = self
            .site
            .profile
            .steps
            .values()
            .flat_map(|step| &step.verify)
            .any(|test| Some(&test.channel) == trip.evidence.channel.as_ref());
        Ok(match ended {
            _ if !trip.was_measured => Err("it tripped for want of a reading, which doesn't test its limit".into()),
            Some((_, true)) if self.subject.watchdog.is_some() => Ok(dropped_after),
            Some((took, is_verified))
                if is_verified || is_held_wrong && self.stand_in.guard.snapshot().live.is_empty() =>
            {
                Ok(Duration::from_millis(trip.evidence.age_ms.unwrap_or(0)) + took)
            }
            _ => Err("the safe steps weren't verified".into()),
        })
    }

    /// The first of the guard's notices in which `pick` finds something, if one comes in time.
    fn hear<T>(&mut self, patience: Duration, pick: impl Fn(&Notice) -> Option<T>) -> anyhow::Result<Option<T>> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            self.person.wait(Duration::ZERO)?;
            if let Some(found) = self.stand_in.hear(POLL).and_then(&pick) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

fn as_trip(notice: &Notice) -> Option<Trip> {
    match notice {
        Notice::Tripped(trip) => Some(trip.clone()),
        _ => None,
    }
}

/// Whoever is at the terminal. Every wait fails if they interrupt or leave, so that the rig is made safe.
struct Person {
    lines: mpsc::Receiver<String>,
    signals: Signals,
}

impl Person {
    fn at_the_terminal() -> std::io::Result<Self> {
        let (sender, lines) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)))?;
        Ok(Self { lines, signals: Signals::catch()? })
    }

    fn wait(&mut self, time: Duration) -> anyhow::Result<()> {
        ensure!(!self.signals.wait(time), "interrupted");
        Ok(())
    }

    fn ask(&mut self, question: &str) -> anyhow::Result<bool> {
        say(question)?;
        loop {
            match self.lines.try_recv().as_ref().map(|line| line.trim().to_ascii_lowercase()).as_deref() {
                Ok("yes" | "y") => return Ok(true),
                Ok("no" | "n") => return Ok(false),
                Ok(_) => say("Please answer yes or no.")?,
                Err(mpsc::TryRecvError::Empty) => self.wait(POLL)?,
                Err(mpsc::TryRecvError::Disconnected) => {
                    bail!("standard input has ended; a proof test needs a person to answer")
                }
            }
        }
    }
}
