//! Watches the disk's free space, and holds some back for running tasks to end with.

use std::fs;
use std::path::PathBuf;

use nix::sys::statvfs::{Statvfs, statvfs};

use super::custody::StateFolder;
use crate::files;
use crate::session::Room;
use crate::site::storage::Size;

const MAX_BALLAST_BYTES: u64 = 16 << 20;

pub struct Space {
    /// A file that only takes up room, and is deleted when something else has filled the disk.
    ballast: PathBuf,
    reserve: Size,
    pub free: Size,
    pub room: Room,
}

impl Space {
    pub fn watch(state: &StateFolder, reserve: Size) -> Self {
        let mut space = Self { ballast: state.path("ballast.reserve"), reserve, free: Size(0), room: Room::Ample };
        space.check();
        space
    }

    pub fn check(&mut self) {
        let Ok(disk) = statvfs(self.ballast.parent().unwrap_or(&self.ballast)) else { return };
        let (free, reserve) = free_and_reserve(&disk, self.reserve);
        let ballast_bytes = (reserve / 2).min(MAX_BALLAST_BYTES);
        let room = match free {
            _ if free < reserve / 4 => Room::Spent,
            _ if free < reserve => Room::Low,
            _ => Room::Ample,
        };
        // Whether or not these work, the next check sees how things stand.
        if room == Room::Spent {
            let _ = fs::remove_file(&self.ballast);
        } else if free >= reserve + ballast_bytes && !self.ballast.exists() {
            let file = files::private().write(true).open(&self.ballast);
            let _ = file.map(|file| nix::fcntl::posix_fallocate(file, 0, ballast_bytes as _));
        }
        self.free = Size(free);
        match (std::mem::replace(&mut self.room, room), room) {
            (Room::Ample, Room::Low | Room::Spent) => {
                tracing::warn!("only {} of the disk is free, so new tasks are refused; free some space", self.free)
            }
            (Room::Low | Room::Spent, Room::Ample) => tracing::info!("the disk has room for new tasks again"),
            _ => {}
        }
    }
}

/// In bytes. Whatever the site asks for, at most a quarter of the disk is kept in reserve.
pub fn free_and_reserve(disk: &Statvfs, asked: Size) -> (u64, u64) {
    #[allow(clippy::useless_conversion, reason = "they are narrower on 32-bit boxes")]
    let [free, total] =
        [disk.blocks_available(), disk.blocks()].map(|blocks| u64::from(blocks) * u64::from(disk.fragment_size()));
    (free, asked.0.min(total / 4))
}
