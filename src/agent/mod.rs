//! Turns a request in words into calls on a capability's skills. It only proposes; nothing here acts.
//!
//! Code finds the request's quantities (`request`), the model arranges skills and those quantities
//! into steps (`decode`), and code checks the result and converts its units (`planner`).

mod decide;
mod decode;
mod mention;
mod menu;
mod number;
mod planner;
mod prompt;
mod request;

use std::time::{Duration, Instant};

use crate::hcp::{ReasonCode, Rejection};
use crate::model::{self, ClientError};
use crate::procedure::{Advice, Call, Dilemma};

pub use menu::Menu;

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
    deadline: Duration,
}

impl Agent {
    /// `deadline` bounds each whole plan. The first includes loading the model and reading the menu.
    pub fn new(cache: model::Cache, deadline: Duration) -> Self {
        Self { model: model::Client::new(cache), deadline }
    }

    /// Blocks until there is a plan of at least one step, or a reason why not.
    pub fn plan(&mut self, menu: &Menu, intent: &str, inputs: &serde_json::Value) -> Result<Vec<Call>, PlanError> {
        let due = Instant::now() + self.deadline;
        planner::plan(menu, intent, inputs, &mut |question| Ok(self.model.choose(question, due)?))
    }

    /// Blocks until the model has picked one of a goal's open moves.
    pub fn decide(&mut self, dilemma: &Dilemma) -> Result<Advice, ClientError> {
        let due = Instant::now() + self.deadline;
        decide::decide(dilemma, |question| self.model.choose(question, due))
    }
}
