//! The safety rules as functions of a profile, readings and the time. Nothing here does I/O or acts.

pub mod coverage;
pub mod envelope;
mod interlock;
mod permissive;
pub mod proof;
pub mod risk;
mod senses;
mod watch;

pub use interlock::window;
pub use senses::{Doubt, Evidence, Readings, Sample, Senses};
pub use watch::{Verdict, Watch};

/// Why the guard didn't do something.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unsafe(String),
    /// Asking again later may work.
    #[error("{0}")]
    NotYet(String),
    #[error("{0}")]
    Failed(String),
}
