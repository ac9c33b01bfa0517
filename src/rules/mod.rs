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
pub use senses::{Doubt, Evidence, Readings, Senses};
pub use watch::{Verdict, Watch};
