//! A timer that wakes its thread once. The runtime's own wake it twice for most waits between polls.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Timer {
    timer: TimerFd,
    rings: AsyncFd<OwnedFd>,
}

impl Timer {
    pub fn new() -> io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        let copy = timer.as_fd().try_clone_to_owned()?;
        // SAFETY: the descriptor is owned.
        let rings = unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?;
        Ok(Self { timer, rings })
    }

    pub async fn sleep_until(&self, end: Instant) {
        if self.ring_at(end).await.is_err() {
            tokio::time::sleep_until(end.into()).await;
        }
    }

    async fn ring_at(&self, end: Instant) -> io::Result<()> {
        // A wait that was given up may have left a ring behind, so the clock has the last word.
        while let left = end.saturating_duration_since(Instant::now())
            && left > Duration::ZERO
        {
            self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
            self.rings.readable().await?.clear_ready();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::poll_once;

    use super::*;

    #[tokio::test]
    async fn the_ring_of_a_wait_that_was_given_up_does_not_end_the_next() {
        let (timer, step) = (Timer::new().unwrap(), Duration::from_millis(5));
        for _ in 0..3 {
            poll_once(timer.sleep_until(Instant::now() + step)).await;
            tokio::time::sleep(step * 2).await;
            let end = Instant::now() + step * 4;
            timer.sleep_until(end).await;
            assert!(Instant::now() >= end);
        }
    }
}
