//! What the store's thread last said, and which readings that clears for the outside.
//!
//! A secret task may start at any moment. So readings leave only if they were taken before a question whose answer
//! showed that none had started.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::console::Desk;
use crate::guard::{Activity, Snapshot};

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
    is_secret: bool,
}

impl Hearsay {
    /// `before` is from before the question.
    pub fn hear(&mut self, desk: Desk, before: Arc<Snapshot>, now: Instant) {
        // A furnace that is still cooling shows how hot it was.
        let is_cooling = before.activity != Activity::Watching && self.last.as_ref().is_some_and(|last| last.is_secret);
        let is_secret =
            is_cooling || desk.had_secrets || desk.sessions.iter().any(|session| session.data_class.is_secret());
        *self = Self { asked: None, last: Some(Answer { at: now, desk, before, is_secret }) };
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
        self.present(now).filter(|answer| !answer.is_secret).map(|answer| &*answer.before)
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
    fn readings_are_withheld_until_the_store_has_answered_and_until_a_secret_task_has_cooled() {
        let (mut hearsay, now) = (Hearsay::default(), Instant::now());
        assert!(hearsay.public_snapshot(now).is_none());
        let (cooling, at_rest) = (Activity::ComingToRest, Activity::Watching);
        let story = [(false, cooling), (true, at_rest), (false, cooling), (false, cooling), (false, at_rest)];
        let is_public = story.map(|(had_secrets, activity)| {
            let before = Snapshot { activity, ..snapshot(0, &[], "") };
            hearsay.hear(Desk { had_secrets, ..Desk::default() }, before.into(), now);
            hearsay.public_snapshot(now).is_some()
        });
        assert_eq!(is_public, [true, false, false, false, true]);
        assert!(hearsay.public_snapshot(now + GOOD_FOR).is_none() && hearsay.last_desk().is_some());
    }
}
