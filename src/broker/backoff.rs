//! The pause between attempts to reach a broker.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);

pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: FIRST, longest }
    }

    pub fn start_afresh(&mut self) {
        self.next = FIRST;
    }

    pub async fn pause(&mut self) {
        // Those who lost the same broker mustn't all return at once.
        tokio::time::sleep(self.next.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.next = (self.next * 2).min(self.longest);
    }
}
