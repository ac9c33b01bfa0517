//! Seeded runs of the warden and the buses' queues, in virtual time, against a rig that fails at random.
//!
//! The properties are judged at the wire, against limits written out here. `LABHARNESS_SEEDS=N` runs more seeds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::warden::Warden;
use super::{Answer, Era, Latch, Refusal, Request};
use crate::instrument::{Error, Queue, Report, Verb};
use crate::procedure::{self, Call};
use crate::site::driver::Value;
use crate::site::{Site, example};

const STEP: Duration = Duration::from_millis(25);
const RUN: Duration = Duration::from_secs(40);

/// Each output's highest value, and the value at which it feeds no hazard, if it can feed one.
const ENVELOPE: [(&str, f64, Option<f64>); 9] = [
    ("furnace.setpoint", 1000.0, Some(0.0)),
    ("furnace.ramp_rate", 50.0, None),
    ("heater.contactor", 1.0, Some(0.0)),
    ("argon.setpoint", 500.0, None),
    ("argon_valve.open", 1.0, None),
    ("hydrogen.setpoint", 100.0, Some(0.0)),
    ("hydrogen.held_closed", 1.0, Some(1.0)),
    ("hydrogen_valve.open", 1.0, Some(0.0)),
    ("pump.running", 1.0, Some(0.0)),
];
const CUTOFFS: [&str; 3] = ["heater.contactor", "hydrogen_valve.open", "pump.running"];
/// Readings that must trip whenever they are seen.
const DANGERS: [(&str, f64); 5] = [
    ("tube.temperature", 1100.0),
    ("gas_detector.level", 25.0),
    ("gas_alarm.clear", 0.0),
    ("gauge.pressure", 1200.0),
    ("estop.released", 0.0),
];

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Reads(&'static str, f64),
    SensorBroken(&'static str),
    Unplugged(&'static str),
    /// Requests are applied, and their replies lost.
    Mute(&'static str),
    GuardStalled,
}

#[derive(Debug, Default)]
struct Tally {
    trips: u32,
    resets: u32,
    hazardous_writes: u32,
    hydrogen_writes: u32,
    stopped_by_permit: u32,
    refused_by_envelope: u32,
}

struct Trial<'a> {
    site: Arc<Site>,
    polled: &'a [String],
    random: Rng,
    now: Instant,
    warden: Warden,
    queues: BTreeMap<String, Queue>,
    /// Reports that the guard hasn't read yet.
    inbox: VecDeque<Report>,
    /// What the instruments hold, and when each pulse ends.
    held: BTreeMap<String, f64>,
    pulses: BTreeMap<String, Instant>,
    faults: Vec<(Fault, Instant)>,
    /// The writes of the task under way, its era, and the answer that it awaits.
    plan: VecDeque<(String, f64)>,
    era: Era,
    awaited: Option<mpsc::Receiver<Answer>>,
    /// Since when the rig has been latched with nothing in the way of its safe commands.
    clear_run_since: Instant,
    tally: &'a mut Tally,
}

impl Trial<'_> {
    fn has(&self, fault: Fault) -> bool {
        self.faults.iter().any(|(present, _)| *present == fault)
    }

    fn bus_has(&self, channel: &str, fault: fn(&'static str) -> Fault) -> bool {
        BUSES.iter().any(|bus| *bus == self.site.rig.instrument_of(channel).bus && self.has(fault(bus)))
    }

    fn is_latched(&self) -> bool {
        !self.warden.latch.trips.is_empty()
    }

    fn step(&mut self) {
        self.now += STEP;
        self.faults.retain(|(_, until)| *until > self.now);
        self.held.extend(self.pulses.extract_if(.., |_, until| *until <= self.now).map(|(channel, _)| (channel, 0.0)));
        if self.random.u32(..140) == 0 {
            self.break_something();
        }
        for bus in BUSES {
            // A bus that is busy for a while is what lets a trip overtake a queued write.
            if self.random.bool() {
                self.exchange(bus);
            }
        }
        if !self.has(Fault::GuardStalled) {
            self.guard();
        }
        if !self.is_latched()
            || self.faults.iter().any(|(fault, _)| !matches!(fault, Fault::Reads(..) | Fault::SensorBroken(_)))
        {
            self.clear_run_since = self.now;
        } else if self.now > self.clear_run_since + Duration::from_secs(2) {
            CUTOFFS.iter().for_each(|cutoff| assert_eq!(self.value(cutoff), 0.0, "{cutoff} is on, long after a trip"));
        }
    }

    fn break_something(&mut self) {
        let (channel, value) = self.random.choice(DANGERS).unwrap();
        let bus = self.random.choice(BUSES).unwrap();
        let fault = match self.random.u32(..8) {
            0 | 1 => Fault::Reads(channel, value),
            2 => Fault::Reads("argon.flow", 0.0),
            3 => Fault::SensorBroken(channel),
            4 => Fault::Unplugged(bus),
            5 => Fault::Mute(bus),
            6 => Fault::GuardStalled,
            _ => return self.ask(Request::Estop { by: "root".into() }),
        };
        self.faults.push((fault, self.now + Duration::from_millis(self.random.u64(50..3500))));
    }

    fn value(&self, channel: &str) -> f64 {
        let held = |name: &str| self.held.get(name).copied().unwrap_or(0.0);
        match channel {
            "argon.flow" => held("argon.setpoint") * held("argon_valve.open"),
            "hydrogen.flow" => held("hydrogen.setpoint") * held("hydrogen_valve.open"),
            "heater.energised" => held("heater.contactor"),
            "furnace.temperature" | "tube.temperature" | "furnace.output" => 50.0,
            "estop.released" | "gas_alarm.clear" => 1.0,
            "exhaust.speed" => 5.0,
            other => held(other),
        }
    }

    /// One order if there is one, and else a round of polls.
    fn exchange(&mut self, bus: &'static str) {
        let is_silent = self.has(Fault::Unplugged(bus)) || self.has(Fault::Mute(bus)) || self.random.u32(..30) == 0;
        let Some(mut job) = self.queues.entry(bus.into()).or_default().pop(true) else {
            if !is_silent && self.random.u32(..3) == 0 {
                let values = self.polled.iter().filter_map(|channel| self.poll(channel, bus)).collect();
                self.inbox.push_back(Report::Readings { values, at: self.now });
            }
            return;
        };
        let channel = job.order.channel.clone();
        let result = match job.order.verb {
            _ if !job.order.verb.is_permitted(self.now) => {
                self.tally.stopped_by_permit += 1;
                Err(Error::NoPermit)
            }
            Verb::Feed(..) if self.value(&channel) == 0.0 && !is_silent => Err(Error::Dropped),
            Verb::Feed(..) if self.value(&channel) == 0.0 => Err(Error::Silent(100)),
            Verb::Read | Verb::Identify => Ok(()),
            Verb::MakeSafe(value) | Verb::Write(value, _) => self.write(&channel, value, None),
            Verb::Pulse(seconds, _) | Verb::Feed(seconds, _) => self.write(&channel, 1.0, Some(seconds)),
        };
        let result = result.and(if is_silent { Err(Error::Silent(100)) } else { Ok(Value::Number(0.0)) });
        job.failures += 1;
        if matches!(result, Err(Error::Silent(_))) && job.failures < 3 && !matches!(job.order.verb, Verb::MakeSafe(_)) {
            return self.queues.get_mut(bus).unwrap().resume(job);
        }
        self.inbox.push_back(Report::Done { ticket: job.order.ticket, result, at: self.now });
    }

    fn poll(&self, channel: &str, bus: &str) -> Option<(String, Result<f64, String>)> {
        let faulty = self.faults.iter().find_map(|(fault, _)| match *fault {
            Fault::Reads(name, value) if name == channel => Some(Ok(value)),
            Fault::SensorBroken(name) if name == channel => Some(Err("sensor break".into())),
            _ => None,
        });
        (self.site.rig.instrument_of(channel).bus == bus)
            .then(|| (channel.into(), faulty.unwrap_or(Ok(self.value(channel)))))
    }

    /// Bytes go on the wire. This is where the properties are judged.
    fn write(&mut self, channel: &str, value: f64, pulse_s: Option<f64>) -> Result<(), Error> {
        let (_, max, harmless) =
            ENVELOPE.iter().find(|(name, ..)| *name == channel).expect("a write to something that isn't an output");
        assert!((0.0..=*max).contains(&value), "{channel} = {value} is outside the envelope");
        if harmless.is_some_and(|harmless| value != harmless) {
            assert!(!self.is_latched(), "{channel} = {value} after the trip on {}", self.warden.latch.trips[0]);
            assert_eq!(
                self.era,
                self.warden.snapshot(self.now).era,
                "{channel} = {value} from a task that a trip should have ended"
            );
            self.tally.hazardous_writes += 1;
            self.tally.hydrogen_writes += u32::from(channel == "hydrogen_valve.open");
        }
        if !self.bus_has(channel, Fault::Unplugged) {
            self.held.insert(channel.into(), value);
            self.pulses.remove(channel);
            self.pulses.extend(pulse_s.map(|seconds| (channel.into(), self.now + Duration::from_secs_f64(seconds))));
        }
        Ok(())
    }

    fn guard(&mut self) {
        let was_latched = self.is_latched();
        while let Some(report) = self.inbox.pop_front() {
            let is_danger = |(channel, value): &(String, Result<f64, String>)| {
                value.as_ref().is_ok_and(|value| DANGERS.contains(&(channel, *value)))
            };
            let is_danger = matches!(&report, Report::Readings { values, at } if values.iter().any(is_danger) && self.now < *at + Duration::from_secs(2));
            self.warden.report(report, self.now);
            assert!(!is_danger || self.is_latched(), "a dangerous reading didn't trip");
        }
        self.warden.cycle(self.now);
        self.tally.trips += u32::from(self.is_latched() && !was_latched);
        if self.is_latched() && self.random.u32(..15) == 0 {
            self.ask(Request::Reset { by: "root".into(), estops: self.warden.snapshot(self.now).estops });
            self.tally.resets += u32::from(!self.is_latched());
        }
        self.task();
        for order in self.warden.outputs.orders.drain(..) {
            self.queues.entry(self.site.rig.instrument_of(&order.channel).bus.clone()).or_default().push(order);
        }
        self.warden.outputs.answers.drain(..).for_each(|(reply, answer)| reply(answer));
        self.warden.notices.clear();
    }

    /// A reckless task: no gate has seen its plan, and it presses on after a refusal.
    fn task(&mut self) {
        match self.awaited.as_ref().map(mpsc::Receiver::try_recv) {
            Some(Err(_)) => return,
            Some(Ok(Err(Refusal::NotYet(_)))) if self.random.u32(..150) > 0 => {}
            Some(Ok(answer)) => {
                self.tally.refused_by_envelope +=
                    u32::from(matches!(answer, Err(Refusal::Unsafe(why)) if why.contains("its limits")));
                self.plan.pop_front();
            }
            None => {}
        }
        self.awaited = None;
        match self.plan.front().cloned() {
            Some((channel, value)) if self.random.u32(..3) == 0 => {
                let (reply, answer) = mpsc::channel();
                self.warden.request(
                    Request::Write { channel, value, era: self.era },
                    Box::new(move |answer| _ = reply.send(answer)),
                    self.now,
                );
                self.awaited = Some(answer);
            }
            None if self.random.u32(..60) == 0 => {
                if self.random.u32(..3) == 0 {
                    self.ask(Request::Finish { outputs: ENVELOPE.iter().map(|(name, ..)| name.to_string()).collect() });
                }
                (self.plan, self.era) = (self.random_plan(), self.warden.snapshot(self.now).era);
            }
            _ => {}
        }
    }

    fn random_plan(&mut self) -> VecDeque<(String, f64)> {
        let skills = [
            ("flow_argon", "flow", 600.0),
            ("flow_hydrogen", "flow", 120.0),
            ("heat_furnace", "temperature", 1200.0),
            ("pump_down", "pressure", 100.0),
        ];
        let call = |index| {
            let (skill, param, most) = if index == 0 { skills[0] } else { self.random.choice(skills).unwrap() };
            Call { skill: skill.into(), args: [(param.into(), 20.0 + self.random.f64() * most)].into() }
        };
        let program = procedure::compile(&self.site, &(0..5).map(call).collect::<Vec<_>>()).unwrap();
        let odd = [
            ("relays.relay_8", 1.0),
            ("furnace.setpoint", f64::NAN),
            ("furnace.setpoint", 1000.06),
            ("argon.setpoint", -1.0),
            ("pump.running", 2.0),
        ];
        program.writes().chain(self.random.choice(odd)).map(|(channel, value)| (channel.into(), value)).collect()
    }

    fn ask(&mut self, request: Request) {
        self.warden.request(request, Box::new(drop), self.now);
    }
}

const BUSES: [&str; 5] = ["furnace", "gas", "gauge", "relays", "analog"];

#[test]
fn no_write_leaves_the_envelope_and_none_feeds_a_hazard_after_a_trip() {
    let site =
        Arc::new(example::load(120.0, &[(example::PROFILE, "held_for = \"10 min\"", "held_for = \"1 min\"")]).unwrap());
    let polled: Vec<_> = site.polled().into_iter().map(String::from).collect();
    let seeds = std::env::var("LABHARNESS_SEEDS").map_or(40, |count| count.parse().unwrap());
    let mut tally = Tally::default();
    for seed in 0..seeds {
        println!("seed {seed}");
        let now = Instant::now();
        let mut trial = Trial {
            site: site.clone(),
            polled: &polled,
            random: Rng::with_seed(seed),
            now,
            warden: Warden::new(site.clone(), Latch::default(), Default::default(), now),
            queues: BTreeMap::new(),
            inbox: VecDeque::new(),
            held: BTreeMap::new(),
            pulses: BTreeMap::new(),
            faults: Vec::new(),
            plan: VecDeque::new(),
            era: 0,
            awaited: None,
            clear_run_since: now,
            tally: &mut tally,
        };
        while trial.now < now + RUN {
            trial.step();
        }
    }
    println!("{tally:?}");
    let counts = [
        tally.trips,
        tally.resets,
        tally.hazardous_writes,
        tally.hydrogen_writes,
        tally.stopped_by_permit,
        tally.refused_by_envelope,
    ];
    assert!(counts.iter().all(|count| *count >= 5), "the runs were too tame to show anything: {tally:?}");
}

#[test]
fn a_reset_clears_no_estop_that_came_after_it_was_asked_for() {
    let (site, now) = (Arc::new(example::rig_with("blank", &[]).unwrap()), Instant::now());
    let mut warden = Warden::new(site, Latch::default(), Default::default(), now);
    let mut is_latched_after = |request| {
        warden.request(request, Box::new(drop), now);
        !warden.latch.trips.is_empty()
    };
    let (estop, reset) = (|| Request::Estop { by: "b".into() }, |estops| Request::Reset { by: "a".into(), estops });
    assert_eq!([estop(), estop(), reset(1), reset(2)].map(&mut is_latched_after), [true, true, true, false]);
}
