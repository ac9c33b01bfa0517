//! What the daemon and the model's process say to each other: one line of JSON each way.
//!
//! A question is complete in itself, so a new process can answer it. What the old one had cached only saved time.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub role: Role,
    pub text: String,
}

/// Which option continues the assistant's reply?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub chat: Vec<Turn>,
    /// The reply so far.
    pub reply: String,
    /// None may be the beginning of another.
    pub options: Vec<String>,
    /// How the reply may well go on. It can save time, and has no say in the answer.
    pub guess: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub index: usize,
    /// The probability that the model, left free, would have gone this way wherever the options part.
    /// It is low both when two options are close and when the model wanted none of them.
    pub confidence: f32,
    /// How many the model computed for this answer.
    #[serde(default)]
    pub tokens: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Chose(Choice),
    TooLong { tokens: usize, limit: usize },
    Failed(String),
}
