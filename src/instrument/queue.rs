//! The orders waiting for a bus, and which goes next.

use std::collections::VecDeque;
use std::time::Instant;

use super::{Order, Verb};

/// An order and how far it has come. It goes back in the queue after each exchange on the wire.
#[derive(Debug)]
pub struct Job {
    pub order: Order,
    pub stage: Stage,
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Reading, either for its own sake or to see that a fed output is still on.
    Look,
    Send,
    ReadBack {
        sent_at: Instant,
    },
}

#[derive(Debug, Default)]
pub struct Queue {
    safe: VecDeque<Job>,
    ordinary: VecDeque<Job>,
}

impl Queue {
    pub fn push(&mut self, order: Order) {
        let stage = if matches!(order.verb, Verb::Read | Verb::Feed(..)) { Stage::Look } else { Stage::Send };
        let lane = if matches!(order.verb, Verb::MakeSafe(_)) { &mut self.safe } else { &mut self.ordinary };
        lane.push_back(Job { order, stage, failures: 0 });
    }

    /// Puts an unfinished job where only a safe command can pass it.
    pub fn resume(&mut self, job: Job) {
        self.ordinary.push_front(job);
    }

    pub fn pop(&mut self) -> Option<Job> {
        self.safe.pop_front().or_else(|| self.ordinary.pop_front())
    }
}

impl Verb {
    pub fn is_permitted(&self, now: Instant) -> bool {
        match self {
            Self::MakeSafe(_) | Self::Read => true,
            Self::Write(_, permit) | Self::Pulse(_, permit) | Self::Feed(_, permit) => permit.is_valid(now),
        }
    }
}
