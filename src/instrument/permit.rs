//! Leave to write, which runs out by itself and can be taken back from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

#[derive(Debug)]
pub struct Permit {
    revoked: Arc<AtomicBool>,
    expires: Instant,
}

/// Dropping it revokes its permit, so a write that the guard has forgotten can't go out.
#[derive(Debug)]
pub struct Revoker(Arc<AtomicBool>);

impl Permit {
    pub fn until(expires: Instant) -> (Self, Revoker) {
        let revoked = Arc::new(AtomicBool::new(false));
        (Self { revoked: revoked.clone(), expires }, Revoker(revoked))
    }

    pub fn is_valid(&self, now: Instant) -> bool {
        now < self.expires && !self.revoked.load(Ordering::SeqCst)
    }
}

impl Drop for Revoker {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
