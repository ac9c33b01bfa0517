//! What an instrument's counter says of a write that acts once, such as a dose, after the box has lost track of it.

use serde::{Deserialize, Serialize};

use crate::site::profile::Tally;

/// A counter with four digits is good to this share of its count.
const PRECISION: f64 = 1e-3;
/// A counter settles nothing unless it is good to this share of the amount.
const NEEDED: f64 = 0.05;

/// How things stood just before the write. It is stored with the intent to write.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Count {
    pub before: f64,
    pub amount: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Account {
    Whole,
    /// This share of it was counted, which may be none.
    Part(f64),
    /// The instrument has been reset, or may have been, or can't count so finely.
    Unknown,
}

impl Count {
    pub fn account(self, tally: &Tally, now: f64) -> Account {
        let (counted, error) = (now - self.before, tally.within.value.max(now * PRECISION));
        match counted - self.amount {
            // Zero is also what a reset leaves.
            _ if now <= 0.0 || counted < 0.0 || error > self.amount * NEEDED => Account::Unknown,
            excess if excess.abs() <= error => Account::Whole,
            excess if excess < 0.0 => Account::Part(counted / self.amount),
            _ => Account::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_was_reset_overran_or_is_too_coarse_settles_nothing() {
        let mut tally = Tally { counter: String::new(), amount: String::new(), within: true.into() };
        tally.within.value = 0.002;
        for (before, amount, now, account) in [
            (0.0, 2.0, 2.001, Account::Whole),
            (3.0, 2.0, 5.0, Account::Whole),
            (3.0, 2.0, 3.5, Account::Part(0.25)),
            (3.0, 2.0, 3.0, Account::Part(0.0)),
            (0.0, 2.0, 0.0, Account::Unknown),
            (3.0, 2.0, 2.0, Account::Unknown),
            (3.0, 2.0, 5.1, Account::Unknown),
            (1.0, 0.002, 1.002, Account::Unknown),
            (100.0, 0.1, 100.0, Account::Unknown),
        ] {
            assert_eq!(Count { before, amount }.account(&tally, now), account, "{before} + {amount} → {now}");
        }
    }
}
