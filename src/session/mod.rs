//! The life of every task, as a function: state, an input and the time go in, and effects come out. No I/O.
//!
//! ```text
//! PENDING   Planning ─► Queued ─► AwaitingApproval ─► (or Refused, which waits its turn to be said)
//! RUNNING   Working ◄─► Paused ─► Closing ─► Withheld (T4 only)
//! closed    Unloading ─► Gone
//! ```
//!
//! `intake` takes commands, within what `load` allows. `queue` decides who is next, `work` runs a task, `ending`
//! closes it, `operator` takes people's verbs, and `stream` tells the caller. `readings` keeps what a task reads, for
//! `table` and `plot`. `rounds` decides how a goal goes on. `recovery` follows a restart, and `salvage` the loss of
//! the store. `dossier` gathers the facts for its run record. `tools` and `children` see to the steps that
//! MCP servers and other boxes carry out.

mod children;
pub mod dossier;
mod effects;
mod ending;
mod intake;
mod load;
mod moment;
mod operator;
mod outlook;
mod pace;
pub mod plot;
mod question;
mod queue;
mod readings;
mod record;
mod recovery;
mod rounds;
mod salvage;
mod spine;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod tools;
mod view;
mod work;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use uuid::Uuid;

pub use self::children::{BONDS, Bond, Ending, News, Order};
pub use self::effects::{Action, Audit, Effects, Ended, File, Mail, ToolRequest};
pub use self::intake::Arrival;
use self::load::Rates;
pub use self::load::Room;
pub use self::moment::Moment;
pub use self::operator::{MIN_ID_LENGTH, Verb};
pub use self::outlook::Outlook;
pub use self::record::{
    ARCHIVES, Archive, BRIEFS, Brief, PROGRESS, Progress, Receipt, archive_key, progress_key, receipt_key, spine_key,
};
use self::record::{Phase, Session};
pub use self::rounds::ADVICE_PATIENCE;
pub use self::salvage::Trace;
pub use self::spine::Spine;
pub use self::view::View;
use crate::gate::{Origin, Refusal, TokenKey};
use crate::hcp::{Abort, Artifact, Mode, PeerId, Rejection, State};
pub use crate::procedure::Sample;
use crate::procedure::{Advice, Bench, Call, Reading};
use crate::site::Site;
use crate::site::driver::Value;

pub enum Input {
    Submit(Arrival),
    Abort {
        abort: Abort,
        origin: Origin,
    },
    Planned {
        session: Uuid,
        plan: Result<Vec<Call>, Rejection>,
        /// How the agent came to it.
        trace: Option<String>,
    },
    /// The model's answer to `Action::Advise`, or why there is none.
    Advised {
        session: Uuid,
        decision: usize,
        advice: Result<Advice, String>,
    },
    Written {
        session: Uuid,
        channel: String,
        value: f64,
        outcome: Result<(), Refusal>,
    },
    Measured {
        session: Uuid,
        outcome: Result<Value, Refusal>,
    },
    ToolAnswered {
        session: Uuid,
        op: usize,
        outcome: Result<serde_json::Value, String>,
    },
    Child {
        bond: Bond,
        news: News,
    },
    /// Those that were stored when the daemon last ran.
    Bonds(Vec<Bond>),
    ShutDown {
        session: Uuid,
        failure: Option<String>,
    },
    Collected {
        session: Uuid,
        artifacts: Vec<Artifact>,
    },
    /// An output no longer holds what it was last set to.
    Lost {
        channel: String,
        message: String,
    },
    /// This much real time has passed.
    Tick(Duration),
    /// Submissions that the store no longer has.
    Salvage(Vec<Trace>),
    /// The daemon has been asked to stop, so no task is to blame for the restart.
    Stop,
}

/// How things stand outside the sessions.
pub struct World<'a> {
    pub moment: &'a Moment,
    /// The present, on the clock by which readings are dated.
    pub instant: Instant,
    pub reading: Reading<'a>,
    /// Counts trips.
    pub era: u64,
    pub last_trip: Option<String>,
    /// Only its name, since its reading may be another caller's data.
    pub latched_by: Option<&'a str>,
    /// Those that are latched, for run records alone.
    pub trips: &'a [dossier::Tripped],
    /// What an instrument last answered to its driver's identity query.
    pub identity: &'a dyn Fn(&str) -> Option<String>,
    pub model: &'a dyn Fn() -> Option<dossier::Model>,
    /// Hazards that can't be used, each with the reason.
    pub unavailable: &'a IndexMap<String, String>,
    /// Outputs that are being made safe, or brought to rest.
    pub busy: &'a BTreeSet<String>,
    pub room: Room,
    pub mode: Mode,
    /// How many messages the broker has yet to take for a caller.
    pub undelivered: &'a dyn Fn(&PeerId) -> u64,
}

pub struct Sessions {
    site: Arc<Site>,
    key: TokenKey,
    random: ChaCha20Rng,
    rates: Rates,
    /// Oldest first.
    live: IndexMap<Uuid, Session>,
    /// The session that the agent is working on.
    planning: Option<Uuid>,
}

/// What one input's handling may use, and the effects that it has had so far.
struct Turn<'a> {
    site: &'a Site,
    key: &'a TokenKey,
    random: &'a mut ChaCha20Rng,
    rates: &'a mut Rates,
    world: &'a World<'a>,
    effects: Effects,
}

impl<'a> Turn<'a> {
    fn bench(&self) -> Bench<'a> {
        Bench { site: self.site, reading: self.world.reading, now: self.world.instant }
    }

    fn new_id(&mut self) -> Uuid {
        let mut bytes = [0; 16];
        self.random.fill_bytes(&mut bytes);
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }
}

impl Sessions {
    /// Ids follow from `seed`, so a run can be replayed.
    pub fn new(site: Arc<Site>, key: TokenKey, seed: [u8; 32]) -> Self {
        Self {
            site,
            key,
            random: ChaCha20Rng::from_seed(seed),
            rates: Rates::default(),
            live: IndexMap::new(),
            planning: None,
        }
    }

    /// Takes up the sessions that were stored when the daemon last ran. They go on with the next tick.
    pub fn recover(&mut self, mut stored: Vec<(Brief, Progress)>, world: &World) -> Effects {
        stored.sort_by_key(|(brief, _)| brief.order);
        self.live.extend(stored.into_iter().map(|(brief, progress)| (brief.id, Session::new(brief, progress))));
        self.take_turn(world, recovery::begin).1
    }

    pub fn handle(&mut self, input: Input, world: &World) -> Effects {
        if matches!(input, Input::Planned { .. }) {
            self.planning = None;
        }
        let ((), effects) = self.take_turn(world, |live, turn| {
            let mut with = |id: Uuid, act: Box<dyn FnOnce(&mut Session) + '_>| live.get_mut(&id).map_or((), act);
            match input {
                Input::Submit(arrival) => intake::submit(live, arrival, turn),
                Input::Abort { abort, origin } => {
                    with(abort.session_id, Box::new(|it| it.asked_to_abort(&abort, &origin, turn)))
                }
                Input::Planned { session, plan, trace } => with(session, Box::new(|it| it.planned(plan, trace, turn))),
                Input::Advised { session, decision, advice } => {
                    with(session, Box::new(|it| it.advised(decision, advice, turn)))
                }
                Input::Written { session, channel, value, outcome } => {
                    with(session, Box::new(|it| it.written(&channel, value, outcome, turn)))
                }
                Input::Measured { session, outcome } => with(session, Box::new(|it| it.measured(outcome, turn))),
                Input::ToolAnswered { session, op, outcome } => {
                    with(session, Box::new(|it| it.tool_answered(op, outcome, turn)))
                }
                Input::Child { bond, news } => children::hear(live, bond, news, turn),
                Input::Bonds(bonds) => children::take_up(live, bonds, turn),
                Input::ShutDown { session, failure } => with(session, Box::new(|it| it.shut_down(failure, turn))),
                Input::Collected { session, artifacts } => with(session, Box::new(|it| it.collected(artifacts, turn))),
                Input::Lost { channel, message } => live.values_mut().for_each(|it| it.lost(&channel, &message, turn)),
                Input::Tick(elapsed) => live.values_mut().for_each(|session| session.tick(elapsed, turn)),
                Input::Salvage(traces) => traces.into_iter().for_each(|trace| salvage::make_up_for(trace, turn)),
                Input::Stop => live.values_mut().for_each(|it| {
                    (it.progress.restarts, it.progress_changed) = (Default::default(), true);
                }),
            }
        });
        effects
    }

    /// Carries out an operator's verb on the session whose id begins with `id`, and says what came of it.
    pub fn operate(&mut self, verb: Verb, id: &str, by: &str, world: &World) -> (Result<String, String>, Effects) {
        self.take_turn(world, |live, turn| operator::find(live, id)?.operate(verb, by, turn))
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    /// Whether a T3 or T4 task has started, and is still live.
    pub fn has_secret_task(&self) -> bool {
        self.live.values().any(|session| session.is_secret() && session.progress.state != State::Pending)
    }

    pub fn is_live(&self, session: Uuid) -> bool {
        self.live.contains_key(&session)
    }

    /// The trips under a live session.
    pub fn trips(&self, session: Uuid) -> Option<&[dossier::Tripped]> {
        self.live.get(&session).map(|session| &session.brief.dossier.trips[..])
    }

    pub fn views(&self, world: &World) -> Vec<View> {
        self.live.values().map(|session| session.view(&self.site, world)).collect()
    }

    /// After any change the queue is served, and whatever changed is stored.
    fn take_turn<T>(
        &mut self,
        world: &World,
        act: impl FnOnce(&mut IndexMap<Uuid, Session>, &mut Turn) -> T,
    ) -> (T, Effects) {
        let (random, rates) = (&mut self.random, &mut self.rates);
        let mut turn = Turn { site: &self.site, key: &self.key, random, rates, world, effects: Effects::default() };
        let result = act(&mut self.live, &mut turn);
        queue::serve(&mut self.live, &mut turn);
        if self.planning.is_none()
            && let Some(session) = self.live.values().find(|session| matches!(session.progress.phase, Phase::Planning))
            && !session.is_recovering()
        {
            self.planning = Some(session.brief.id);
            turn.effects
                .actions
                .push(Action::Plan { session: session.brief.id, task: session.brief.task.clone().into() });
        }
        self.live.retain(|_, session| {
            session.store(&mut turn);
            !matches!(session.progress.phase, Phase::Gone)
        });
        (result, turn.effects)
    }
}
