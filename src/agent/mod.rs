//! Turns a request in words into calls on a capability's skills. It only proposes; nothing here acts.
//!
//! ```text
//! request   finds the quantities                       code
//! outline   cuts the words into clauses, in order      code
//! decode    picks each clause's skills and quantities  the model
//! review    checks the draft back against the request  code
//! arrange   merges, orders and repeats the steps       code
//! ```

mod arrange;
mod breaker;
mod decide;
mod decode;
mod draft;
pub mod evaluation;
mod guess;
mod mention;
mod menu;
mod number;
mod outline;
mod pattern;
mod planner;
mod prompt;
mod request;
mod review;
mod trace;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use self::breaker::Breaker;
use self::decode::Ask;
pub use self::menu::Menu;
pub use self::prompt::chat;
pub use self::trace::{Decision, Planning};
use crate::hcp::{ReasonCode, Rejection};
use crate::model::{self, Cache, Choice, ClientError, Question};
use crate::procedure::{Advice, Call, Dilemma};
use crate::site::Site;
use crate::site::config::ModelName;
use crate::site::units::Time;

const PLANS_KEPT: usize = 128;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    /// The request can't be planned. Says which words, and what to do.
    #[error("{0}")]
    Unsupported(String),
    /// There is no model, or it died or hung. Gives the remedy.
    #[error("{0}")]
    Unavailable(String),
}

impl From<ClientError> for PlanError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::TooLong { .. } => Self::Unsupported(format!("{error}; shorten the request or split it")),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<PlanError> for Rejection {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::Unsupported(cause) => Self::new(ReasonCode::UnsupportedIntent, cause),
            PlanError::Unavailable(cause) => Self::new(ReasonCode::ResourceUnavailable, cause),
        }
        .suggesting("you can also spell the plan out in inputs.steps, which needs no model")
    }
}

/// Plans with the local model, whose process starts on first use and ends when this is dropped.
pub struct Agent {
    model: model::Client,
    breaker: Breaker,
    /// For each whole plan. The first includes loading the model and reading the menu.
    deadline: Duration,
    constraints: Vec<String>,
    /// Plans that passed their review, by a digest of all that went into them. The last was used most recently.
    plans: IndexMap<String, (Vec<Call>, Vec<Decision>)>,
    /// Choices that are taken from a trace, by their questions' digests, and not from the model.
    recalled: HashMap<String, Choice>,
    trace: Vec<Decision>,
}

impl Agent {
    /// With the site's model, unless another is named.
    pub fn of(site: &Site, model: Option<&ModelName>) -> Self {
        Self {
            model: model::Client::new(Cache::from_env().with_model(model.or(site.config.agent.model.as_ref()))),
            breaker: Breaker::default(),
            deadline: site.config.limits.planning_timeout.0,
            constraints: site.config.agent.constraints.clone(),
            plans: IndexMap::new(),
            recalled: HashMap::new(),
            trace: Vec::new(),
        }
    }

    /// Blocks until there is a plan of at least one step, or a reason why not.
    pub fn plan(&mut self, menu: &Menu, intent: &str, inputs: &serde_json::Value) -> Result<Vec<Call>, PlanError> {
        let (key, due) = (trace::digest(&(format!("{menu:?}"), intent, inputs)), Instant::now() + self.deadline);
        self.trace.clear();
        let calls = match self.plans.shift_remove(&key) {
            Some((calls, trace)) => {
                self.trace = trace;
                calls
            }
            None => self.consult(due, |ask| planner::plan(menu, intent, inputs, ask))?,
        };
        self.plans.insert(key, (calls.clone(), self.trace.clone()));
        self.plans.drain(..self.plans.len().saturating_sub(PLANS_KEPT));
        Ok(calls)
    }

    /// Blocks until the model has picked one of a goal's open moves.
    pub fn decide(&mut self, dilemma: &Dilemma) -> Result<Advice, PlanError> {
        let (constraints, due) = (self.constraints.clone(), Instant::now() + self.deadline);
        self.trace.clear();
        self.consult(due, |ask| decide::decide(dilemma, &constraints, ask))
    }

    /// Whether a request in words could be planned now.
    pub fn is_available(&self) -> bool {
        self.model.is_installed() && self.breaker.rest_left(Instant::now()).is_none()
    }

    /// How the last plan, or refusal, came about.
    pub fn take_trace(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.trace)
    }

    /// From now on, a question that is in the trace gets the same choice without the model.
    pub fn recall(&mut self, trace: &[Decision]) {
        self.recalled.extend(trace.iter().map(|decision| (decision.digest.clone(), decision.choice)));
    }

    /// Lends `work` the model. The breaker counts all its questions as one, since a model may fail only partway through.
    fn consult<T>(
        &mut self,
        due: Instant,
        work: impl FnOnce(&mut Ask) -> Result<T, PlanError>,
    ) -> Result<T, PlanError> {
        let mut has_answered = None;
        let outcome = work(&mut |question| {
            let Question { chat, reply, options, guess: _ } = question;
            let digest = trace::digest(&serde_json::json!({"chat": chat, "reply": reply, "options": options}));
            let choice = match self.recalled.get(&digest).filter(|it| it.index < question.options.len()) {
                Some(choice) => *choice,
                None => {
                    self.check_rested()?;
                    let answer = self.model.choose(question, due);
                    let is_sound =
                        matches!(answer, Ok(_) | Err(ClientError::TooLong { .. } | ClientError::Missing { .. }));
                    has_answered = Some(is_sound);
                    answer?
                }
            };
            self.trace.push(Decision::new(question, digest, choice));
            Ok(choice)
        });
        has_answered.into_iter().for_each(|has_answered| self.breaker.note(has_answered, Instant::now()));
        outcome
    }

    fn check_rested(&self) -> Result<(), PlanError> {
        self.breaker.rest_left(Instant::now()).map_or(Ok(()), |rest| {
            Err(PlanError::Unavailable(format!("the model keeps failing, and won't be tried again for {}", Time(rest))))
        })
    }
}
