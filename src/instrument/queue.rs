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
    /// The write got no answer, so it is read before it is sent again.
    Doubt {
        sent_at: Instant,
    },
    /// A write that acts once has gone out, and is never sent again.
    SentOnce,
}

#[derive(Debug, Default)]
pub struct Queue {
    safe: VecDeque<Job>,
    /// Keep-alives, and jobs that have begun.
    pressing: VecDeque<Job>,
    ordinary: VecDeque<Job>,
}

impl Queue {
    pub fn push(&mut self, order: Order) {
        let (lane, stage) = match order.verb {
            Verb::MakeSafe(_) => (&mut self.safe, Stage::Send),
            Verb::Feed(..) => (&mut self.pressing, Stage::Look),
            Verb::Read | Verb::Identify => (&mut self.ordinary, Stage::Look),
            Verb::Write(..) | Verb::Pulse(..) => (&mut self.ordinary, Stage::Send),
        };
        lane.push_back(Job { order, stage, failures: 0 });
    }

    /// Puts an unfinished job where only a safe command can pass it.
    pub fn resume(&mut self, job: Job) {
        self.pressing.push_front(job);
    }

    pub fn is_empty(&self) -> bool {
        self.safe.is_empty() && self.pressing.is_empty() && self.ordinary.is_empty()
    }

    pub fn pop(&mut self, may_begin_ordinary: bool) -> Option<Job> {
        self.safe
            .pop_front()
            .or_else(|| self.pressing.pop_front())
            .or_else(|| self.ordinary.pop_front_if(|_| may_begin_ordinary))
    }
}

impl Verb {
    pub fn is_permitted(&self, now: Instant) -> bool {
        match self {
            Self::MakeSafe(_) | Self::Read | Self::Identify => true,
            Self::Write(_, permit) | Self::Pulse(_, permit) | Self::Feed(_, permit) => permit.is_valid(now),
        }
    }
}
