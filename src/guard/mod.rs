//! Applies the rules to live buses. It holds the only handles that can write to them.
//!
//! ```text
//! buses ──readings──► warden ──orders──► buses       first
//! requests ─────────►   │
//!                       ├──► snapshot, replies and notices
//!                       └──► recorder ──► latch file      second
//! ```
//!
//! `warden` decides, with no I/O and the time as an argument. `thread` runs it. Nothing on that thread
//! or a bus's waits for a disk, a log, the broker or the model, or takes a lock that they hold.

mod latch;
mod outputs;
mod recorder;
pub mod response;
mod shutdown;
#[cfg(test)]
mod tests;
mod thread;
mod warden;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

pub use self::latch::{Latch, LatchFile, Trip};
pub use self::thread::Guard;
pub use crate::rules::Doubt;
use crate::rules::{Readings, Refusal};
use crate::site::driver::Value;

/// Counts trips. A task's writes carry the count from when it began, so that a reset can't revive it.
pub type Era = u64;

#[derive(Debug)]
pub enum Request {
    Write {
        channel: String,
        value: f64,
        era: Era,
    },
    Read {
        channel: String,
    },
    /// Asks the instrument behind one of the rig's channels who it is, for [`Guard::identity`].
    Identify {
        channel: String,
    },
    /// Shuts a task's outputs down. Answered once they are safe; cooling and purging go on after that.
    Finish {
        outputs: BTreeSet<String>,
    },
    /// A resumed task takes the rig as the safe list leaves it, without the cool-down, and will set these outputs again.
    TakeOver {
        outputs: BTreeSet<String>,
    },
    /// Makes the whole rig safe and refuses all further writes, without latching. Answered like `Finish`.
    Halt,
    Estop {
        by: String,
    },
    Reset {
        by: String,
        /// The count of e-stops when the person asked. A later one isn't theirs to clear.
        estops: u64,
    },
    /// Stops feeding an output's watchdog, to prove that the instrument drops it.
    Starve {
        channel: String,
    },
}

/// A value for a read, and none for the other requests.
pub type Answer = Result<Option<Value>, Refusal>;

/// Called on the guard's thread, so it must not block.
pub type Reply = Box<dyn FnOnce(Answer) + Send>;

/// Something that people, or the audit log, should hear of.
#[derive(Clone, Debug)]
pub enum Notice {
    Tripped(Trip),
    /// A first cause, and each channel's readings before it as `[seconds from the trip, value]`.
    History {
        first_cause: Trip,
        readings: serde_json::Value,
    },
    Reset {
        by: String,
        cleared: Vec<String>,
    },
    SafeWrite {
        channel: String,
        value: f64,
        step: String,
    },
    /// A sequence's ordered list has ended, this long after it began.
    ListEnded {
        sequence: String,
        took: Duration,
        is_verified: bool,
    },
    /// An output has changed, and the box didn't change it.
    Lost {
        channel: String,
        message: String,
    },
    /// A decoded frame, if tracing was asked for.
    Trace(String),
    Problem(String),
    Info(String),
}

/// The guard's state at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub at: Instant,
    pub readings: Readings,
    /// The first cause comes first.
    pub latched: Vec<Trip>,
    pub era: Era,
    pub estops: u64,
    /// What began this era, even if it has been reset since.
    pub last_trip: Option<Trip>,
    /// Hazards that can't be used until staff do something, each with the reason.
    pub unavailable: IndexMap<String, String>,
    /// Hazards that aren't verified to be off.
    pub live: Vec<String>,
    /// The outputs that a safe sequence has in hand.
    pub busy: BTreeSet<String>,
    pub activity: Activity,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Watching,
    MakingSafe,
    /// Cooling or purging.
    ComingToRest,
}
