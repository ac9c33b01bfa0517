//! What the store's thread last said, and which readings that clears for the outside.
//!
//! A secret task may start at any moment. So readings leave only if they were taken before a question whose answer
//! showed that none had started.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::console::Desk;
use crate::guard::Snapshot;

/// Past this an answer is no longer passed on as the present state.
const GOOD_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Hearsay {
    /// When the question that is still open was put.
    pub asked: Option<Instant>,
    last: Option<Answer>,
}

struct Answer {
    at: Instant,
    desk: Desk,
    before: Arc<Snapshot>,
}

impl Hearsay {
    /// `before` is from before the question.
    pub fn hear(&mut self, desk: Desk, before: Arc<Snapshot>, now: Instant) {
        *self = Self { asked: None, last: Some(Answer { at: now, desk, before }) };
    }

    /// However old it is, since silence ends no alarm.
    pub fn last_desk(&self) -> Option<&Desk> {
        self.last.as_ref().map(|answer| &answer.desk)
    }

    pub fn present_desk(&self, now: Instant) -> Option<&Desk> {
        self.present(now).map(|answer| &answer.desk)
    }

    /// The latest snapshot whose readings may leave the box.
    pub fn public_snapshot(&self, now: Instant) -> Option<&Snapshot> {
        self.present(now).filter(|answer| !answer.desk.had_secrets).map(|answer| &*answer.before)
    }

    fn present(&self, now: Instant) -> Option<&Answer> {
        self.last.as_ref().filter(|answer| now < answer.at + GOOD_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::concerns::tests::snapshot;

    #[test]
    fn readings_are_withheld_until_the_store_has_answered_and_while_they_are_secret() {
        let (mut hearsay, now) = (Hearsay::default(), Instant::now());
        assert!(hearsay.public_snapshot(now).is_none());
        let is_public = [false, true, false].map(|had_secrets| {
            hearsay.hear(Desk { had_secrets, ..Desk::default() }, snapshot(0, &[], "").into(), now);
            hearsay.public_snapshot(now).is_some()
        });
        assert_eq!(is_public, [true, false, true]);
        assert!(hearsay.public_snapshot(now + GOOD_FOR).is_none() && hearsay.last_desk().is_some());
    }
}
