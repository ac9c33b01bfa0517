//! Slows the guessing of passwords. It counts by address and name together, so a stranger can't lock staff out.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::accounts::Name;
use super::lock;

const FREE_FAILURES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);
const MAX_REMEMBERED: usize = 1024;

/// Text that can't be a name counts as one.
pub type Guesser = (IpAddr, Option<Name>);

#[derive(Default)]
pub struct Throttle {
    /// How many in a row, and when the last was.
    failures: Mutex<BTreeMap<Guesser, (u32, Instant)>>,
}

impl Throttle {
    /// How long it is until the next attempt will be heard.
    pub fn wait(&self, guesser: &Guesser, now: Instant) -> Option<Duration> {
        let (count, last) = *lock(&self.failures).get(guesser)?;
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(count.checked_sub(FREE_FAILURES)?));
        (last + wait.min(LONGEST_WAIT)).checked_duration_since(now)
    }

    pub fn fail(&self, guesser: Guesser, now: Instant) {
        let mut failures = lock(&self.failures);
        failures.retain(|_, (_, last)| now - *last < FORGOTTEN_AFTER);
        let count = failures.remove(&guesser).map_or(0, |(count, _)| count);
        if failures.len() >= MAX_REMEMBERED
            && let Some(least) = failures.iter().min_by_key(|(_, record)| **record).map(|(it, _)| it.clone())
        {
            failures.remove(&least);
        }
        failures.insert(guesser, (count.saturating_add(1), now));
    }

    pub fn forgive(&self, guesser: &Guesser) {
        lock(&self.failures).remove(guesser);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guesser(name: &str) -> Guesser {
        ([127, 0, 0, 1].into(), name.parse().ok())
    }

    #[test]
    fn the_wait_doubles_up_to_its_limit_and_then_ends() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        let wait_after_failing = |_| {
            throttle.fail(guesser("a"), now);
            throttle.wait(&guesser("a"), now).unwrap_or_default().as_secs()
        };
        assert_eq!((0..11).map(wait_after_failing).collect::<Vec<_>>(), [0, 0, 0, 0, 15, 30, 60, 120, 240, 300, 300]);
        assert_eq!(throttle.wait(&guesser("b"), now), None);
        assert_eq!(throttle.wait(&guesser("a"), now + Duration::from_secs(301)), None);
    }

    #[test]
    fn failures_under_many_names_neither_grow_the_table_nor_clear_a_wait() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        (0..FREE_FAILURES).for_each(|_| throttle.fail(guesser("a"), now));
        (0..MAX_REMEMBERED + 10).for_each(|number| throttle.fail(guesser(&format!("n{number}")), now));
        assert_eq!(lock(&throttle.failures).len(), MAX_REMEMBERED);
        assert!(throttle.wait(&guesser("a"), now).is_some());
    }
}
