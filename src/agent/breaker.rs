//! Stops asking a model that keeps failing, so that each request doesn't wait out a time limit of its own.

use std::time::{Duration, Instant};

const FAILURES_IN_A_ROW: u32 = 3;
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct Breaker {
    failures: u32,
    open_until: Option<Instant>,
}

impl Breaker {
    /// How much longer the model is left alone. After that it gets one try.
    pub fn rest_left(&self, now: Instant) -> Option<Duration> {
        self.open_until.filter(|until| now < *until).map(|until| until - now)
    }

    pub fn note(&mut self, has_answered: bool, now: Instant) {
        self.failures = if has_answered { 0 } else { self.failures.saturating_add(1) };
        let rest = |relapses: u32| (FIRST_REST * (1 << relapses.min(8))).min(LONGEST_REST);
        self.open_until = self.failures.checked_sub(FAILURES_IN_A_ROW).map(|relapses| now + rest(relapses));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_failures_open_it_for_longer_each_time_until_an_answer() {
        let (mut breaker, now) = (Breaker::default(), Instant::now());
        let rests = [false, false, true, false, false, false, false, true].map(|has_answered| {
            breaker.note(has_answered, now);
            breaker.rest_left(now).map_or(0, |rest| rest.as_secs())
        });
        assert_eq!(rests, [0, 0, 0, 0, 0, 60, 120, 0]);
    }
}
