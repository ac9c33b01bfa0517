//! The local language model: fetching it, and running it in a confined child process.
//!
//! The model answers one kind of [`Question`]: which of these texts comes next? It knows nothing of
//! skills or rigs, and nothing that it writes leaves the child, only the index of its choice.

mod cache;
mod catalogue;
mod checksum;
mod choose;
mod client;
mod convert;
mod download;
mod engine;
mod launch;
mod manifest;
mod memory;
mod protocol;
mod pull;
mod rows;
mod runtime;
mod sandbox;
mod serve;
mod vocabulary;

pub use cache::Cache;
pub use client::{Client, ClientError};
pub use protocol::{Choice, Question, Role, Turn};
pub use pull::{PullOptions, pull};
pub use serve::serve;
