//! Keeps a callee id to one daemon, with exclusive queues, which the broker deletes when their connection ends.
//!
//! A connection can outlive its daemon, as after a power cut. A second queue, named for this box and site, tells such
//! a ghost from a rival.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::topology::lock_queue;
use super::{Error, Link};
use crate::hcp::PeerId;

/// The broker deletes a ghost's two queues one after the other.
const SECOND_LOOK: Duration = Duration::from_millis(500);
/// The first that has any contents names the machine.
const MACHINE_NAMES: [&str; 2] = ["/etc/machine-id", "/proc/sys/kernel/hostname"];

pub struct Claim {
    pub callee: PeerId,
    own_lock: String,
}

impl Claim {
    pub fn new(callee: PeerId, site: &Path) -> Self {
        let machine = MACHINE_NAMES.iter().find_map(|file| fs::read(file).ok().filter(|name| !name.is_empty()));
        let site = site.canonicalize().unwrap_or_else(|_| site.into());
        let digest = Sha256::digest([&machine.unwrap_or_default(), site.as_os_str().as_bytes()].concat());
        Self { own_lock: format!("{}.{}", lock_queue(&callee), hex::encode(&digest[..8])), callee }
    }

    /// Holds the id for as long as `link` lasts.
    pub(super) async fn stake(&self, link: &Link) -> Result<(), Error> {
        if !link.lock(&self.own_lock).await? {
            return Err(Error::Ghost);
        }
        let shared_lock = lock_queue(&self.callee);
        if link.lock(&shared_lock).await? {
            return Ok(());
        }
        tokio::time::sleep(SECOND_LOOK).await;
        if link.lock(&shared_lock).await? { Ok(()) } else { Err(Error::Rival(self.callee.clone())) }
    }
}
