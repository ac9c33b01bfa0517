//! Decides when to give back messages that belong to no task here. No I/O, and it is told the time.
//!
//! They are never acknowledged, since they may be another process's. A lone consumer just holds them. In company, each
//! goes back at once for its first few visits, since the broker may deal it to anyone, and then ever more slowly.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use uuid::Uuid;

use super::Update;

const QUICK_VISITS: u32 = 12;
const SHORTEST_HOLD: Duration = Duration::from_millis(10);
const LONGEST_HOLD: Duration = Duration::from_secs(20);
/// RabbitMQ closes a channel that leaves a message unacknowledged for 30 minutes.
const LONGEST_HOLD_ALONE: Duration = Duration::from_mins(10);
/// A reply whose asker hasn't taken it by then has none.
const REPLY_LIFE: Duration = Duration::from_secs(10);
/// Keeps a heap of abandoned messages from swamping the broker. The newest go first, as their owner is likeliest there.
const MAX_AT_ONCE: usize = 64;
const MAX_REMEMBERED: usize = 200_000;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    GiveBack,
    Drop,
}

struct Stray<T> {
    receipt: T,
    session: Option<Uuid>,
    in_reply_to: Option<String>,
    sent: Timestamp,
    held_since: Instant,
    due: Instant,
    /// When a passing reply was first seen.
    reply_since: Option<Instant>,
    is_claimed: bool,
}

pub struct Strays<T> {
    held: Vec<Stray<T>>,
    /// By a hash of the message id: how often it has come, and when first.
    visits: HashMap<u64, (u32, Instant)>,
    hasher: RandomState,
    consumers: u32,
    counted: Instant,
}

impl<T> Strays<T> {
    pub fn new(consumers: u32, now: Instant) -> Self {
        Self { held: Vec::new(), visits: HashMap::new(), hasher: RandomState::new(), consumers, counted: now }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn is_alone(&self) -> bool {
        self.consumers <= 1
    }

    pub fn counted(&self) -> Instant {
        self.counted
    }

    pub fn hold(&mut self, update: &Update, receipt: T, now: Instant) {
        if self.visits.len() >= MAX_REMEMBERED {
            self.visits.clear();
        }
        let (visits, first) = self.visits.entry(self.hasher.hash_one(&update.0.message_id)).or_insert((0, now));
        *visits = visits.saturating_add(1);
        let hold = (SHORTEST_HOLD * (1 << visits.saturating_sub(QUICK_VISITS).min(16))).min(LONGEST_HOLD);
        self.held.push(Stray {
            receipt,
            session: update.session(),
            in_reply_to: update.in_reply_to().map(Into::into),
            sent: update.timestamp(),
            held_since: now,
            // At random, so that the broker's round can't keep dealing it to the same wrong consumer.
            due: now + hold.mul_f64(fastrand::f64() * 2.0),
            reply_since: update.is_a_passing_reply().then_some(*first),
            is_claimed: false,
        });
    }

    /// Takes the number of the queue's consumers. A newcomer is offered everything afresh.
    pub fn count(&mut self, consumers: u32, now: Instant) {
        if consumers > self.consumers {
            self.visits.values_mut().for_each(|(visits, _)| *visits = 0);
            self.held.iter_mut().for_each(|stray| stray.due = now);
        }
        (self.consumers, self.counted) = (consumers, now);
    }

    /// Marks those whose task has since become known here, by their session or by what they reply to.
    pub fn claim(&mut self, is_ours: impl Fn(Option<Uuid>, Option<&str>) -> bool) {
        for stray in self.held.iter_mut().filter(|stray| stray.reply_since.is_none()) {
            stray.is_claimed |= is_ours(stray.session, stray.in_reply_to.as_deref());
        }
    }

    /// Those to let go of now, in the order that they came.
    pub fn release(&mut self, now: Instant) -> Vec<(T, Verdict)> {
        let (is_alone, counted) = (self.is_alone(), self.counted);
        let is_stale = |stray: &Stray<T>| {
            stray.reply_since.is_some_and(|since| now - since > REPLY_LIFE || is_alone && counted > since)
        };
        let is_due = |stray: &Stray<T>| now >= if is_alone { stray.held_since + LONGEST_HOLD_ALONE } else { stray.due };
        let mut due: Vec<_> = (0..self.held.len()).filter(|index| is_due(&self.held[*index])).collect();
        due.sort_unstable_by_key(|index| std::cmp::Reverse(self.held[*index].sent));
        due.truncate(MAX_AT_ONCE);
        let mut indices = 0..;
        let released = self.held.extract_if(.., |stray| {
            indices.next().is_some_and(|index| due.contains(&index)) || stray.is_claimed || is_stale(stray)
        });
        let judge =
            |stray| if is_stale(&stray) { (stray.receipt, Verdict::Drop) } else { (stray.receipt, Verdict::GiveBack) };
        released.map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn message(kind: &str) -> Update {
        Update::parse(json!({"type": kind, "payload": {"in_reply_to": "other"}}).to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_lone_consumer_holds_strays_until_company_comes_but_drops_passing_replies() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let mut strays = Strays::new(1, now);
        strays.hold(&message("task_accepted"), "answer", now);
        strays.hold(&message("capabilities"), "reply", now);
        assert_eq!(strays.release(now + second), [], "its asker may have joined since the count");
        strays.count(1, now + second);
        assert_eq!(strays.release(now + second * 60), [("reply", Verdict::Drop)]);
        strays.count(2, now + second * 61);
        assert_eq!(strays.release(now + second * 61), [("answer", Verdict::GiveBack)]);
    }

    #[test]
    fn in_company_an_orphan_slows_down_and_is_never_dropped_but_a_reply_is() {
        let verdicts_in_an_hour = |update: Update| {
            let (start, mut verdicts) = (Instant::now(), Vec::new());
            let mut strays = Strays::new(2, start);
            strays.hold(&update, (), start);
            for now in (0..36_000).map(|tenths| start + Duration::from_millis(100) * tenths) {
                for ((), verdict) in strays.release(now) {
                    if verdict == Verdict::GiveBack {
                        strays.hold(&update, (), now);
                    }
                    verdicts.push(verdict);
                }
            }
            verdicts
        };
        fastrand::seed(1);
        let orphan = verdicts_in_an_hour(message("task_accepted"));
        assert!((100..300).contains(&orphan.len()) && !orphan.contains(&Verdict::Drop), "{}", orphan.len());
        assert_eq!(verdicts_in_an_hour(message("capabilities")).last(), Some(&Verdict::Drop));
    }
}
