//! Runs the registry, and so the sessions, gate, procedure and store, in a made-up world that a seed decides.
//!
//! The power fails at boundaries between writes, messages are dropped, repeated and delayed, the clock jumps and the
//! pump resets. `callers` then judges what came out. `LABHARNESS_SEEDS=N` runs more seeds, and `LABHARNESS_SEED=N` one.

mod bench;
mod callers;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use self::bench::{Bench, SharedBench};
use self::callers::Callers;
use super::registry::{Delivery, Registry};
use crate::gate::TokenKey;
use crate::hcp::{State, WaitingFor};
use crate::session::{Input, Sessions, Verb};
use crate::site::{MAIN_FILE, Site, example};
use crate::store::memory::Memory;
use crate::store::{Error, Medium, Sealer, Store};

const LIMITS: &str = "[limits]\nsubmission_age = '2 h'\n[storage]\nkeep_samples = '1 s'\nkeep_artifacts = '1 min'\n\
                      keep_results = '1 h'\n[simulation]";
/// Faults stop after this many rounds, and everything must then end by the last.
const STORMY_ROUNDS: u32 = 120;
const MAX_ROUNDS: u32 = 5000;

type Daemon = Registry<Memory, SharedBench>;

/// When the power fails.
#[derive(Clone, Copy, Debug)]
enum Cuts {
    Random,
    At(u64),
}

/// How often each thing has come about, which shows that the seeds reach it.
type Tally = BTreeMap<String, u64>;

struct Simulation {
    site: Arc<Site>,
    rng: Rng,
    memory: Memory,
    bench: SharedBench,
    callers: Callers,
    round: u32,
    tally: Tally,
}

impl Simulation {
    fn run(site: &Arc<Site>, seed: u64, cuts: Cuts) -> Self {
        let (mut rng, memory) = (Rng::with_seed(seed), Memory::default());
        let bench = Rc::new(RefCell::new(Bench::new(site.clone(), rng.fork(), memory.fuse.clone())));
        let callers = Callers::new(rng.fork(), bench.borrow().moment.at);
        let mut it = Self { site: site.clone(), rng, memory, bench, callers, round: 0, tally: Tally::new() };
        let lived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut next_cut = match cuts {
                Cuts::At(boundary) => Some(boundary),
                Cuts::Random => it.choose_cut(),
            };
            loop {
                it.memory.fuse.blows_at.set(next_cut);
                match it.live() {
                    Ok(daemon) => return it.judge(daemon),
                    Err(Error::Disk { .. }) => it.cut_power(),
                    Err(fault) => panic!("{fault}"),
                }
                next_cut = it.choose_cut().filter(|_| matches!(cuts, Cuts::Random));
            }
        }));
        assert!(lived.is_ok(), "with cuts {cuts:?}; replay it with LABHARNESS_SEED={seed}");
        it
    }

    /// Some cuts come so soon that they fall in the recovery from the one before.
    fn choose_cut(&mut self) -> Option<u64> {
        let within = [12, 60, 300][self.rng.usize(..3)];
        (self.round < STORMY_ROUNDS).then(|| self.memory.fuse.passed.get() + self.rng.u64(1..=within))
    }

    fn cut_power(&mut self) {
        self.memory.cut_power(&mut self.rng);
        self.bench.borrow_mut().suffer_outage();
        self.callers.lose_connection();
        self.count("power cuts");
    }

    /// One run of the daemon, until everything has ended or the power fails.
    fn live(&mut self) -> Result<Daemon, Error> {
        let seed = std::array::from_fn(|_| self.rng.u8(..));
        let sessions = Sessions::new(self.site.clone(), TokenKey::new(&[7; 32]), seed);
        let store = Store::on(self.memory.clone(), Sealer::default())?;
        let mut daemon = Registry::open(&self.site, sessions, store, self.bench.clone(), None)?;
        while !(self.callers.are_done() && daemon.sessions.is_empty() && daemon.store.backlogs().next().is_none()) {
            self.round += 1;
            assert!(self.round < MAX_ROUNDS, "it never ends: {:#?}", daemon.views());
            let (elapsed, is_stormy) = (Duration::from_millis(self.rng.u64(50..900)), self.round < STORMY_ROUNDS);
            self.bench.borrow_mut().pass(elapsed, is_stormy);
            daemon.handle(Input::Tick(elapsed))?;
            self.take_commands(&mut daemon, is_stormy)?;
            while let Some(answer) = { self.bench.borrow_mut().next_answer() } {
                daemon.handle(answer)?;
            }
            self.operate(&mut daemon, is_stormy)?;
            let letters = daemon.mailroom.collect(&daemon.store, &Default::default())?;
            daemon.delivered(self.callers.receive(letters, is_stormy))?;
            daemon.sweep(&self.site, elapsed)?;
        }
        Ok(daemon)
    }

    fn take_commands(&mut self, daemon: &mut Daemon, is_stormy: bool) -> Result<(), Error> {
        self.callers.send(is_stormy);
        while let Some(command) = self.callers.next_command() {
            let buried = |daemon: &Daemon| daemon.mailroom.last_dead_letter.as_ref().map(|letter| letter.number);
            let (before, body) = (buried(daemon), command.body.as_bytes());
            let (origin, wants_notices) = (command.origin(), command.wants_notices());
            daemon.command(Delivery { body, origin, wants_notices, is_redelivered: command.is_redelivered })?;
            self.memory.fuse.pass()?;
            if buried(daemon) == before {
                self.bench.borrow_mut().aborted.extend(command.aborts);
                self.callers.acknowledge(is_stormy);
            } else {
                assert!(command.deliveries > 5, "a sound command was dropped: {:?}", daemon.mailroom.last_dead_letter);
                self.callers.send_afresh();
                self.count("commands dropped for crashing");
            }
        }
        Ok(())
    }

    fn operate(&mut self, daemon: &mut Daemon, is_stormy: bool) -> Result<(), Error> {
        if self.rng.u8(..3) > 0 {
            return Ok(());
        }
        for view in daemon.views() {
            let verb = match (view.waiting_for, self.rng.u8(..40)) {
                (Some(WaitingFor::Approval), 0..=2) => Verb::Deny,
                (Some(WaitingFor::Approval), _) => Verb::Approve,
                (Some(WaitingFor::Operator), 0) => Verb::Abort,
                (Some(WaitingFor::Operator), _) => Verb::Resume,
                (None, 0) if is_stormy && view.state == State::Running => Verb::Pause,
                _ => continue,
            };
            let _may_be_too_late = daemon.operate(verb, &view.session_id.to_string(), "root")?;
        }
        Ok(())
    }

    fn judge(&mut self, mut daemon: Daemon) {
        self.memory.fuse.blows_at.set(None);
        self.bench.borrow().assert_shut_down();
        let outcomes = self.callers.judge(&self.bench.borrow().doses);
        outcomes.iter().for_each(|outcome| self.count(outcome));

        // Long afterwards nothing is left, and yet no submission runs again, even with the clock set back.
        let (then, day) = (self.callers.sent_at, Duration::from_secs(86_400));
        self.bench.borrow_mut().moment.at = then + day;
        while daemon.sweep(&self.site, day).unwrap() {}
        let keys = self.memory.entries("", "").map(|entry| entry.unwrap().0);
        let left: Vec<_> = keys.filter(|key| key.contains('/') && !key.starts_with("dead/")).collect();
        assert!(left.iter().all(|key| key.starts_with("redelivered/")), "{left:?} outlived retention");
        self.bench.borrow_mut().moment.at = then;
        for command in self.callers.submissions() {
            let (body, origin) = (command.body.as_bytes(), command.origin());
            daemon.command(Delivery { body, origin, wants_notices: false, is_redelivered: false }).unwrap();
        }
        let letters = daemon.mailroom.collect(&daemon.store, &Default::default()).unwrap();
        assert!(daemon.sessions.is_empty() && letters.iter().all(|it| it.message.envelope.kind == "task_rejected"));
    }

    fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}

fn wet_bench() -> Arc<Site> {
    Arc::new(example::simulated("wet-bench", 1.0, &[(MAIN_FILE, "[simulation]", LIMITS)]).unwrap())
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().expect("a whole number"))
}

#[test]
fn nothing_is_lost_or_done_twice_whatever_the_seed() {
    let (site, replayed) = (wet_bench(), setting("LABHARNESS_SEED"));
    let seeds = replayed.map_or(0..setting("LABHARNESS_SEEDS").unwrap_or(300), |seed| seed..seed + 1);
    let half = |start| {
        let mut sum = Tally::new();
        let tallies =
            seeds.clone().skip(start).step_by(2).flat_map(|seed| Simulation::run(&site, seed, Cuts::Random).tally);
        tallies.for_each(|(what, count)| *sum.entry(what).or_default() += count);
        sum
    };
    let (mut tally, other) = std::thread::scope(|scope| {
        let other = scope.spawn(|| half(1));
        (half(0), other.join().unwrap())
    });
    other.into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    println!("{tally:#?}");
    for what in callers::OUTCOMES.iter().filter(|_| replayed.is_none()) {
        assert!(tally.contains_key(*what), "no seed came to `{what}`");
    }
}

#[test]
fn nothing_is_lost_or_done_twice_at_any_one_boundary() {
    let (site, seed) = (wet_bench(), setting("LABHARNESS_SEED").unwrap_or(1));
    let whole = Simulation::run(&site, seed, Cuts::At(u64::MAX));
    assert!(!whole.bench.borrow().doses.is_empty(), "choose a seed that doses");
    let cuts =
        (1..).take_while(|boundary| Simulation::run(&site, seed, Cuts::At(*boundary)).tally.contains_key("power cuts"));
    assert!(cuts.count() > 100);
}

#[test]
fn a_seed_replays_to_the_byte() {
    let site = wet_bench();
    let [first, again, other] = [3, 3, 4].map(|seed| Simulation::run(&site, seed, Cuts::Random).callers.received);
    assert!(first == again && first != other);
}
