//! A point in time by both of the box's clocks, and how long it is between two of them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    /// By the clock that can be set, and so may jump either way.
    #[serde(rename = "stored_at")]
    pub at: Timestamp,
    /// A time server or a battery vouches for `at`. Otherwise a box may boot with any time, even a plausible one.
    #[serde(default)]
    pub is_trusted: bool,
    /// Differs from one boot of the box to the next.
    pub boot: String,
    /// Since that boot, by the clock that never jumps.
    #[serde(default)]
    pub uptime: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    Exactly(Duration),
    AtLeast(Duration),
}

impl Span {
    pub fn least(self) -> Duration {
        let (Self::Exactly(length) | Self::AtLeast(length)) = self;
        length
    }
}

impl Moment {
    pub fn since(&self, earlier: &Self) -> Span {
        if self.boot == earlier.boot {
            return self.uptime.checked_sub(earlier.uptime).map_or(Span::AtLeast(Duration::ZERO), Span::Exactly);
        }
        match Duration::try_from(self.at.duration_since(earlier.at)) {
            Ok(length) if self.is_trusted && earlier.is_trusted && length >= self.uptime => Span::Exactly(length),
            _ => Span::AtLeast(self.uptime),
        }
    }
}
