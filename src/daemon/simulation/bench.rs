//! A wet bench with its guard, and the box's clocks. Requests take a while, and a power cut may overtake them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::SignedDuration;
use uuid::Uuid;

use crate::daemon::registry::Premises;
use crate::daemon::retention::Files;
use crate::hcp::{Mode, PeerId};
use crate::procedure::calls_in;
use crate::rules::Refusal;
use crate::session::{Action, Audit, File, Input, Moment, Room, Sample, World};
use crate::site::Site;
use crate::site::driver::Value;
use crate::store::Error;
use crate::store::memory::Fuse;

const PUMP: &str = "pump.running";

pub type SharedBench = Rc<RefCell<Bench>>;

/// One start of the pump.
#[derive(Debug)]
pub struct Dose {
    pub asked_ml: f64,
    pub given_ml: f64,
}

pub struct Bench {
    site: Arc<Site>,
    rng: Rng,
    fuse: Rc<Fuse>,
    pub moment: Moment,
    /// When the instruments were last polled. The daemon always looks a little later.
    instant: Instant,
    outputs: BTreeMap<String, f64>,
    pub doses: Vec<Dose>,
    counter_ml: f64,
    busy: BTreeSet<String>,
    era: u64,
    is_latched: bool,
    /// In order, as on a bus.
    requests: VecDeque<Action>,
    answers: VecDeque<Input>,
    /// Sessions whose abort has been acknowledged.
    pub aborted: BTreeSet<Uuid>,
}

impl Bench {
    pub fn new(site: Arc<Site>, rng: Rng, fuse: Rc<Fuse>) -> Self {
        let at = "2030-01-07T12:00:00Z".parse().unwrap();
        Self {
            site,
            rng,
            fuse,
            moment: Moment { at, is_trusted: true, boot: "first".into(), uptime: Duration::from_secs(20) },
            instant: Instant::now(),
            outputs: BTreeMap::new(),
            doses: Vec::new(),
            counter_ml: 0.0,
            busy: BTreeSet::new(),
            era: 0,
            is_latched: false,
            requests: VecDeque::new(),
            answers: VecDeque::new(),
            aborted: BTreeSet::new(),
        }
    }

    pub fn pass(&mut self, elapsed: Duration, is_stormy: bool) {
        self.run_pump(elapsed);
        self.moment.is_trusted |= self.rng.u8(..8) == 0;
        self.is_latched &= self.rng.u8(..4) > 0;
        if self.rng.bool() {
            self.busy.clear();
        }
        if is_stormy && self.rng.u16(..600) == 0 {
            (self.era, self.is_latched) = (self.era + 1, true);
            self.make_safe();
        }
    }

    fn run_pump(&mut self, elapsed: Duration) {
        (self.instant, self.moment.at) = (self.instant + elapsed, self.moment.at + elapsed);
        self.moment.uptime += elapsed;
        if let Some(dose) = self.doses.last_mut().filter(|_| self.outputs.get(PUMP) == Some(&1.0)) {
            let moved_ml =
                (self.outputs["pump.rate"] * elapsed.as_secs_f64() / 60.0).min(dose.asked_ml - dose.given_ml);
            (dose.given_ml, self.counter_ml) = (dose.given_ml + moved_ml, self.counter_ml + moved_ml);
            self.outputs.insert(PUMP.into(), (dose.asked_ml - dose.given_ml > 1e-9).into());
        }
    }

    fn make_safe(&mut self) {
        self.outputs.clear();
        self.busy = self.site.profile.outputs.keys().cloned().collect();
    }

    pub fn suffer_outage(&mut self) {
        if let Some(on_the_wire) = self.requests.pop_front().filter(|_| self.rng.bool()) {
            self.obey(on_the_wire);
        }
        let outage = Duration::from_millis([300, 2000, 30_000, 200_000][self.rng.usize(..4)]);
        if self.rng.u8(..4) == 0 {
            // The pump was on the same mains.
            (self.outputs, self.counter_ml) = Default::default();
        }
        self.run_pump(outage);
        if self.rng.u8(..3) == 0 {
            let (boot, is_trusted) = (self.rng.u64(..).to_string(), self.rng.bool());
            self.moment = Moment { boot, uptime: outage / 2, is_trusted, ..self.moment };
        }
        if self.rng.u8(..6) == 0 {
            self.moment.at += SignedDuration::from_secs(self.rng.i64(-300..300));
        }
        (self.requests, self.answers, self.era) = Default::default();
        self.make_safe();
    }

    /// Carries some requests out, and gives an answer if one is ready.
    pub fn next_answer(&mut self) -> Option<Input> {
        while self.rng.u8(..6) > 0
            && let Some(request) = self.requests.pop_front()
        {
            self.obey(request);
        }
        if self.rng.u8(..8) > 0 { self.answers.pop_front() } else { None }
    }

    fn obey(&mut self, request: Action) {
        let answer = match request {
            Action::Write { session, channel, value, era } => {
                let outcome = self.write(&channel, value, era);
                Input::Written { session, channel, value, outcome }
            }
            Action::Read { session, .. } => Input::Measured { session, outcome: Ok(Value::Number(self.counter_ml)) },
            Action::Plan { session, task } => {
                let plan = calls_in(&task.context, &self.site, &self.site.capabilities[&task.capability]);
                Input::Planned { session, plan: Ok(plan.unwrap()), trace: None }
            }
            Action::Advise { session, decision, .. } => {
                Input::Advised { session, decision, advice: Err("none".into()) }
            }
            Action::CallTool { session, op, .. } => Input::ToolAnswered { session, op, outcome: Ok(().into()) },
            Action::Collect { session } => Input::Collected { session, artifacts: Vec::new() },
            Action::TakeOver { .. } => return self.busy.clear(),
            Action::Sample { .. } | Action::Child { .. } => return,
        };
        self.answers.push_back(answer);
    }

    fn write(&mut self, channel: &str, value: f64, era: u64) -> Result<(), Refusal> {
        if self.is_latched || era != self.era {
            return Err(Refusal::Unsafe("the rig has tripped".into()));
        }
        if self.busy.contains(channel) {
            return Err(Refusal::NotYet("the rig is being made safe".into()));
        }
        self.outputs.insert(channel.into(), value);
        if channel == PUMP && value == 1.0 {
            self.doses.push(Dose { asked_ml: self.outputs["pump.volume"], given_ml: 0.0 });
        }
        if self.rng.u8(..150) == 0 { Err(Refusal::Failed("its reply was lost".into())) } else { Ok(()) }
    }

    pub fn assert_shut_down(&self) {
        let is_on = |(name, value): &(&String, &f64)| **value != 0.0 && !self.site.profile.outputs[*name].keeps;
        assert_eq!(self.outputs.iter().find(is_on), None, "an output was left on");
    }
}

impl Premises for SharedBench {
    fn observe<T>(&self, undelivered: &dyn Fn(&PeerId) -> u64, look: impl FnOnce(&World) -> T) -> T {
        let bench = self.borrow();
        let value = |channel: &str| match bench.site.profile.output_behind(channel) {
            Some((output, limits)) => bench.outputs.get(output).copied().unwrap_or(limits.off()),
            None if channel == "pump.dispensed" => bench.counter_ml,
            None => 0.0,
        };
        look(&World {
            trips: &[],
            identity: &|_| None,
            model: &|| None,
            moment: &bench.moment,
            instant: bench.instant + Duration::from_millis(1),
            reading: &|channel| Some(Sample { value: value(channel), at: bench.instant }),
            era: bench.era,
            last_trip: None,
            latched_by: bench.is_latched.then_some("spill"),
            unavailable: &Default::default(),
            busy: &bench.busy,
            room: Room::Ample,
            mode: Mode::Full,
            undelivered,
        })
    }

    fn shut_down(&mut self, session: Uuid, outputs: BTreeSet<String>) {
        let mut bench = self.borrow_mut();
        bench.requests.retain(|request| !matches!(request, Action::Write { channel, .. } if outputs.contains(channel)));
        bench.outputs.retain(|name, _| !outputs.contains(name));
        bench.busy.extend(outputs);
        bench.answers.push_back(Input::ShutDown { session, failure: None });
    }

    fn file(&mut self, _: File) -> Result<(), Error> {
        self.borrow().fuse.pass()
    }

    fn discard(&mut self, _: Uuid, _: Files) -> Result<(), Error> {
        self.borrow().fuse.pass()
    }

    fn audit(&mut self, entries: Vec<Audit>) -> Result<(), Error> {
        if entries.is_empty() { Ok(()) } else { self.borrow().fuse.pass() }
    }

    fn act(&mut self, action: Action) -> Result<Option<Input>, Error> {
        let mut bench = self.borrow_mut();
        if let Action::Write { session, channel, .. } = &action {
            assert!(!bench.aborted.contains(session), "{session} wrote {channel} after its abort was acknowledged");
        }
        bench.requests.push_back(action);
        bench.fuse.pass().map(|()| None)
    }
}
