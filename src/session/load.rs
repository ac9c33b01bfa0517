//! Keeps callers from asking more of the box than it can store. Tasks that have been accepted are never cut short.
//!
//! | Under strain | From | First | Then, at worst |
//! |---|---|---|---|
//! | a caller's rate | its limit | its submissions are refused | at ten times that, they are dropped |
//! | a caller's undelivered mail | a twentieth of its limit | its progress events are thinned | at the limit its submissions are refused, and at twice that dropped |
//! | the disk | its reserve | both, for every caller | at a quarter of that, submissions are dropped |
//!
//! A refusal must be stored, or a second delivery could run a task that its caller has given up on. Where even that is
//! too much, the submission gets no answer, and the caller may send it again.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::World;
use crate::hcp::{PeerId, ReasonCode, Rejection};
use crate::site::config::Limits;

const MINUTE: Duration = Duration::from_secs(60);

/// How much of the disk is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Room {
    #[default]
    Ample,
    Low,
    Spent,
}

pub enum Admission {
    Take,
    Refuse(Rejection),
    Drop(String),
}

/// When each caller's present minute began, and its commands since. Strangers share the key `None`.
#[derive(Default)]
pub struct Rates(BTreeMap<Option<PeerId>, (Duration, u64)>);

impl Rates {
    /// Counts one more.
    fn count(&mut self, caller: Option<&PeerId>, world: &World) -> u64 {
        let now = world.moment.uptime;
        let (began, count) = self.0.entry(caller.cloned()).or_insert((now, 0));
        if now >= *began + MINUTE {
            (*began, *count) = (now, 0);
        }
        *count += 1;
        *count
    }

    /// Whether one more command from nobody known is worth a line in the audit log.
    pub fn heeds_stranger(&mut self, world: &World) -> bool {
        const STRANGERS_PER_MINUTE: u64 = 60;
        world.room != Room::Spent && self.count(None, world) <= STRANGERS_PER_MINUTE
    }

    pub fn admit(&mut self, caller: &PeerId, limits: &Limits, world: &World) -> Admission {
        let (rate, max_rate) = (self.count(Some(caller), world), u64::from(limits.submissions_per_minute.get()));
        let (backlog, max_backlog) = ((world.undelivered)(caller), limits.undelivered_messages.get());
        let is_beyond_answering =
            world.room == Room::Spent || backlog >= max_backlog.saturating_mul(2) || rate > 10 * max_rate;
        let (cause, remedy) = if world.room != Room::Ample {
            ("the box's disk is nearly full".into(), "ask the lab's staff to free some space")
        } else if backlog >= max_backlog {
            (
                format!("{backlog} messages are waiting for `{caller}`, and the limit is {max_backlog}"),
                "read your queue",
            )
        } else if rate > max_rate {
            (format!("`{caller}` has sent more than {max_rate} submissions in a minute"), "wait for a minute")
        } else {
            return Admission::Take;
        };
        if is_beyond_answering {
            return Admission::Drop(cause);
        }
        let remedy = format!("{remedy}, then submit it again with a new message_id");
        Admission::Refuse(Rejection::new(ReasonCode::ResourceUnavailable, cause).suggesting(remedy))
    }
}

pub fn is_strained(caller: &PeerId, limits: &Limits, world: &World) -> bool {
    world.room != Room::Ample || (world.undelivered)(caller) > limits.undelivered_messages.get() / 20
}
