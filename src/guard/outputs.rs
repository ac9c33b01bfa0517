//! What each output was last told, what is known of it, and the orders that are still under way.
//!
//! Every order is made here. Dropping a flight revokes its permit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::{Answer, Refusal, Reply, Trip};
use crate::instrument::{self, Order, Permit, Revoker, Ticket, Verb};
use crate::rules::{Sample, Senses, proof};
use crate::site::Site;
use crate::site::driver::{self, Value};
use crate::site::rig::Channel;
use crate::site::units::Time;

const PERMIT_LIFE: Duration = Duration::from_secs(3);
/// A safe command is repeated once straight away. After that, its instrument gets one in this time.
const SAFE_RETRY: Duration = Duration::from_millis(500);
const FEED_RETRY: Duration = Duration::from_millis(50);
/// Shares of a watchdog's time. Feeding is often the "on" command itself, so it stops well before the end.
const FEED_AT: f64 = 0.25;
const LATE_AT: f64 = 0.8;

pub struct Outputs {
    site: Arc<Site>,
    states: IndexMap<String, State>,
    flights: BTreeMap<Ticket, Flight>,
    last_ticket: Ticket,
    /// When each instrument was last sent a paced repeat.
    repeated: BTreeMap<String, Instant>,
    /// Outputs found not to hold their last command, each with the cause.
    pub lost: Vec<(String, String)>,
    /// To be sent, in this order.
    pub orders: Vec<Order>,
    /// To be given once the orders have gone.
    pub answers: Vec<(Reply, Answer)>,
}

#[derive(Default)]
struct State {
    command: Option<Command>,
    /// Read as off since it was last told to be on. It stays so while the instrument is out of reach.
    verified_off: bool,
    lease: Option<Lease>,
}

struct Command {
    value: f64,
    /// A safe command is repeated until the instrument takes it.
    is_safe: bool,
    is_repeat: bool,
    seen: Seen,
    progress: Progress,
}

impl Command {
    fn is_confirmed(&self, spec: &driver::Channel, sample: Option<Sample>) -> bool {
        let Progress::Applied(at) = self.progress else { return false };
        !spec.shows(self.value) || sample.is_some_and(|sample| sample.at >= at && spec.agrees(sample.value, self.value))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Sent(Ticket),
    Failed(Instant),
    Applied(Instant),
}

/// Whether an output has been read as holding its command.
#[derive(Clone, Copy)]
enum Seen {
    NotYet,
    Holding,
    Differing(Instant),
}

/// An output that stays on only while it is fed.
struct Lease {
    term: Duration,
    began: Instant,
    fed: Instant,
    feeding: Feeding,
}

#[derive(Clone, Copy, PartialEq)]
enum Feeding {
    Due(Instant),
    Sent(Ticket),
    Starved,
}

struct Flight {
    channel: String,
    reply: Option<Reply>,
    revoker: Option<Revoker>,
}

impl Outputs {
    pub fn new(site: Arc<Site>) -> Self {
        let states = site.profile.outputs.keys().map(|name| (name.clone(), State::default())).collect();
        Self {
            site,
            states,
            flights: BTreeMap::new(),
            last_ticket: 0,
            repeated: BTreeMap::new(),
            lost: Vec::new(),
            orders: Vec::new(),
            answers: Vec::new(),
        }
    }

    pub fn read(&mut self, channel: &str, reply: Reply) {
        self.order(channel, Verb::Read, Some(reply), None);
    }

    pub fn identify(&mut self, channel: &str, reply: Reply) {
        self.order(channel, Verb::Identify, Some(reply), None);
    }

    /// Makes an ordinary write, which the caller has checked.
    pub fn write(&mut self, channel: &str, value: f64, reply: Reply, now: Instant) {
        let output = &self.site.profile.outputs[channel];
        let watchdog = output.watchdog.filter(|_| value != output.off());
        if watchdog.is_some() && self.states[channel].lease.is_some() {
            // Pulsing it blindly could switch on what has just dropped.
            return self.answers.push((reply, Ok(None)));
        }
        let (permit, revoker) = Permit::until(now + PERMIT_LIFE);
        let verb = match watchdog {
            Some(Time(term)) => Verb::Pulse(term.as_secs_f64(), permit),
            None => Verb::Write(value, permit),
        };
        self.command(channel, value, verb, Some(reply), Some(revoker));
    }

    pub fn make_safe(&mut self, channel: &str, value: f64) {
        self.command(channel, value, Verb::MakeSafe(value), None, None);
    }

    /// Revokes every permit for these outputs, and stops feeding them.
    pub fn revoke(&mut self, is_chosen: impl Fn(&str) -> bool, reason: &str) {
        let revoked = self.flights.extract_if(.., |_, flight| flight.revoker.is_some() && is_chosen(&flight.channel));
        self.answers
            .extend(revoked.filter_map(|(_, flight)| Some((flight.reply?, Err(Refusal::Unsafe(reason.into()))))));
        self.states.iter_mut().filter(|(name, _)| is_chosen(name)).for_each(|(_, state)| state.lease = None);
    }

    pub fn starve(&mut self, channel: &str) {
        if let Some(lease) = self.states.get_mut(channel).and_then(|state| state.lease.as_mut()) {
            lease.feeding = Feeding::Starved;
        }
    }

    fn command(&mut self, channel: &str, value: f64, verb: Verb, reply: Option<Reply>, revoker: Option<Revoker>) {
        self.revoke(|other| other == channel, "a later command took its place");
        let is_safe = revoker.is_none();
        let progress = Progress::Sent(self.order(channel, verb, reply, revoker));
        let state = &mut self.states[channel];
        state.verified_off &= value == self.site.profile.outputs[channel].off();
        state.command = Some(Command { value, is_safe, is_repeat: false, seen: Seen::NotYet, progress });
    }

    fn order(&mut self, channel: &str, verb: Verb, reply: Option<Reply>, revoker: Option<Revoker>) -> Ticket {
        self.last_ticket += 1;
        self.flights.insert(self.last_ticket, Flight { channel: channel.into(), reply, revoker });
        self.orders.push(Order { ticket: self.last_ticket, channel: channel.into(), verb });
        self.last_ticket
    }

    /// Takes a bus's word on an order, which began to go out `at`.
    pub fn done(&mut self, ticket: Ticket, result: Result<Value, instrument::Error>, at: Instant, now: Instant) {
        let Some(Flight { channel, reply, revoker }) = self.flights.remove(&ticket) else { return };
        if let Some((state, output)) = self.states.get_mut(&channel).zip(self.site.profile.outputs.get(&channel)) {
            let next_feed = |term: Duration| Feeding::Due(at + term.mul_f64(FEED_AT));
            if let Some(command) = state.command.as_mut().filter(|command| command.progress == Progress::Sent(ticket)) {
                command.progress = if result.is_ok() { Progress::Applied(at) } else { Progress::Failed(now) };
                let watchdog =
                    output.watchdog.filter(|_| result.is_ok() && !command.is_safe && command.value != output.off());
                state.lease = watchdog.map(|Time(term)| Lease { term, began: at, fed: at, feeding: next_feed(term) });
            } else if let Some(lease) = state.lease.as_mut().filter(|lease| lease.feeding == Feeding::Sent(ticket)) {
                match result {
                    Ok(_) => (lease.fed, lease.feeding) = (at, next_feed(lease.term)),
                    Err(_) => lease.feeding = Feeding::Due(now + FEED_RETRY),
                }
            }
        }
        if let Some(reply) = reply {
            let answer = result.map(|value| revoker.is_none().then_some(value));
            self.answers.push((reply, answer.map_err(|fault| Refusal::Failed(format!("{channel}: {fault}")))));
        }
    }

    /// Compares the outputs with their readings, and gives a trip for each that isn't as it must be.
    pub fn inspect(&mut self, senses: &Senses) -> Vec<Trip> {
        let profile = &senses.site.profile;
        let mut trips = Vec::new();
        for (index, (name, output)) in profile.outputs.iter().enumerate() {
            let (channel, sample) = (&senses.site.rig.channels[name], senses.sample(name).ok());
            let is_off_now = self.states[index]
                .command
                .as_ref()
                .is_some_and(|command| command.value == output.off() && command.is_confirmed(&channel.spec, sample));
            let reads_off = sample.map(|sample| channel.spec.agrees(sample.value, output.off()));
            if self.states[index].verified_off && reads_off == Some(false) {
                self.states[index].verified_off = false;
                if output
                    .hazard
                    .as_ref()
                    .is_some_and(|hazard| profile.switches_of(hazard).any(|(switch, _)| switch == name))
                {
                    let evidence = senses.evidence(name, "the box didn't switch it on");
                    trips.push(Trip { was_measured: true, ..Trip::new(format!("uncommanded.{name}"), evidence) });
                    // A list that is running may be past this output's step.
                    self.make_safe(name, output.off());
                }
            }
            self.states[index].verified_off |= is_off_now;
            self.watch_for_change(index, channel, sample);

            let Some(lease) = &self.states[index].lease else { continue };
            let unfed = senses.now.saturating_duration_since(lease.fed);
            let allowed = if lease.feeding == Feeding::Starved {
                lease.term + profile.stale_after(name)
            } else {
                lease.term.mul_f64(LATE_AT)
            };
            if sample.is_some_and(|sample| sample.at > lease.began) && reads_off == Some(true) {
                let evidence = senses.evidence(name, "it dropped out while the box held it on");
                trips.push(Trip { was_measured: true, ..Trip::new(proof::watchdog_name(name), evidence) });
            } else if unfed >= allowed {
                let message =
                    format!("{name} wasn't fed for {}, and its watchdog allows {}", Time(unfed), Time(lease.term));
                trips.push(Trip::new(proof::watchdog_name(name), message));
            }
        }
        trips
    }

    /// Notes an output that was read as set and has since changed by itself. One odd reading isn't enough.
    /// A safe value is then set again.
    fn watch_for_change(&mut self, index: usize, channel: &Channel, sample: Option<Sample>) {
        let Some((name, State { command: Some(command), lease: None, .. })) = self.states.get_index_mut(index) else {
            return;
        };
        let (Progress::Applied(applied), Some(sample)) = (command.progress, sample) else { return };
        command.seen = match command.seen {
            _ if sample.at < applied || !channel.spec.shows(command.value) => return,
            _ if channel.spec.agrees(sample.value, command.value) => Seen::Holding,
            Seen::Differing(since) if sample.at > since => {
                self.lost.push((name.clone(), format!("it reads {}", channel.show(sample.value))));
                Seen::NotYet
            }
            Seen::Holding => Seen::Differing(sample.at),
            seen => seen,
        };
        if command.is_safe && self.lost.last().is_some_and(|(lost, _)| lost == name) {
            let (name, value) = (name.clone(), command.value);
            self.make_safe(&name, value);
        }
    }

    /// Takes an instrument's chosen outputs as lost. Safe commands are sent again, and a task's are reported.
    pub fn forget(&mut self, instrument: &str, is_chosen: impl Fn(&driver::Channel) -> bool, cause: &str) {
        let site = self.site.clone();
        let channels = site.profile.outputs.keys().map(|name| &site.rig.channels[name]);
        for channel in channels.filter(|channel| channel.instrument == instrument && is_chosen(&channel.spec)) {
            match self.states[&channel.name].command {
                Some(Command { value, is_safe: true, progress: Progress::Applied(_), .. }) => {
                    self.make_safe(&channel.name, value)
                }
                Some(Command { is_safe: false, progress: Progress::Applied(_), .. }) => {
                    self.lost.push((channel.name.clone(), cause.into()));
                    self.states[&channel.name].command.iter_mut().for_each(|command| command.seen = Seen::NotYet);
                }
                _ => {}
            }
        }
    }

    /// Feeds the watchdogs that are due.
    pub fn feed(&mut self, now: Instant) {
        let site = self.site.clone();
        for name in site.profile.outputs.keys() {
            if let Some(Lease { term, fed, feeding: Feeding::Due(due), .. }) = self.states[name].lease
                && now >= due
            {
                let (permit, revoker) = Permit::until(fed + term.mul_f64(LATE_AT));
                let ticket = self.order(name, Verb::Feed(term.as_secs_f64(), permit), None, Some(revoker));
                self.states[name].lease.iter_mut().for_each(|lease| lease.feeding = Feeding::Sent(ticket));
            }
        }
    }

    /// Repeats safe commands that didn't get through, without letting a dead instrument fill its bus.
    pub fn insist(&mut self, now: Instant) {
        let failed = self.states.iter().filter_map(|(name, state)| match state.command {
            Some(Command { value, is_safe: true, is_repeat, progress: Progress::Failed(at), .. }) => {
                Some((at, name.clone(), value, is_repeat))
            }
            _ => None,
        });
        let mut failed: Vec<_> = failed.collect();
        failed.sort_by_key(|(at, ..)| *at);
        for (_, name, value, is_repeat) in failed {
            let instrument = &self.site.rig.channels[&name].instrument;
            if !is_repeat || self.repeated.get(instrument).is_none_or(|last| now >= *last + SAFE_RETRY) {
                self.repeated.insert(instrument.clone(), now);
                self.make_safe(&name, value);
                self.states[&name].command.iter_mut().for_each(|command| command.is_repeat = true);
            }
        }
    }

    /// Whether the output's last command is still on its way.
    pub fn is_sending(&self, channel: &str) -> bool {
        matches!(self.states[channel].command, Some(Command { progress: Progress::Sent(_), .. }))
    }

    /// Whether the instrument has yet to take a safe command for this output.
    pub fn is_owed(&self, channel: &str) -> bool {
        matches!(
            self.states[channel].command,
            Some(Command { is_safe: true, progress: Progress::Sent(_) | Progress::Failed(_), .. })
        )
    }

    /// Whether the output's last command was taken and, if the driver can read it, has been read back since.
    pub fn is_confirmed(&self, channel: &str, senses: &Senses) -> bool {
        let (spec, sample) = (&self.site.rig.channels[channel].spec, senses.sample(channel).ok());
        self.states[channel].command.as_ref().is_some_and(|command| command.is_confirmed(spec, sample))
    }

    /// Whether one of these hazards may be live at a task's command, with no safe command sent since.
    pub fn is_driven(&self, hazards: &[String]) -> bool {
        let is_driven =
            |state: &State| !state.verified_off && state.command.as_ref().is_some_and(|command| !command.is_safe);
        hazards
            .iter()
            .any(|hazard| self.site.profile.switches_of(hazard).any(|(name, _)| is_driven(&self.states[name])))
    }

    pub fn may_be_live(&self, hazard: &str) -> bool {
        self.site.profile.switches_of(hazard).any(|(name, _)| !self.states[name].verified_off)
    }
}
