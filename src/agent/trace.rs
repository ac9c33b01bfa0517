//! The record of what the model was asked and what it chose, from which a decision can be made again without it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Call, PlanError};
use crate::model::{Choice, Question};

/// A task's `planning.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Planning {
    pub capability: String,
    pub intent: String,
    pub inputs: Value,
    pub steps: Vec<Call>,
    pub refusal: Option<String>,
    pub decisions: Vec<Decision>,
}

impl Planning {
    pub fn new(
        capability: &str,
        (intent, inputs): (&str, &Value),
        plan: &Result<Vec<Call>, PlanError>,
        decisions: Vec<Decision>,
    ) -> Self {
        let (steps, refusal) = (plan.clone().unwrap_or_default(), plan.as_ref().err().map(ToString::to_string));
        Self { capability: capability.into(), intent: intent.into(), inputs: inputs.clone(), steps, refusal, decisions }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// Of the whole question, prompt included.
    pub digest: String,
    /// The last line of the reply so far, and what the model chose to follow it.
    pub after: String,
    pub chose: String,
    #[serde(flatten)]
    pub choice: Choice,
}

impl Decision {
    pub fn new(question: &Question, digest: String, choice: Choice) -> Self {
        let after = question.reply.rsplit('\n').next().unwrap_or_default().into();
        Self { digest, after, chose: question.options[choice.index].clone(), choice }
    }
}

pub fn digest(question: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::json!(question).to_string())[..16])
}
