//! A small ext4 disk over a folder, which can be filled or have its power cut. It needs root.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use nix::libc;
use tempfile::NamedTempFile;

use super::{is_root_for, until};

const BLOCK: usize = 4096;

pub struct Disk {
    image: NamedTempFile,
    folder: PathBuf,
}

pub fn can_mount() -> bool {
    is_root_for("mounting a disk image")
}

impl Disk {
    pub fn over(folder: PathBuf, megabytes: u64) -> Self {
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(megabytes << 20).unwrap();
        let made =
            Command::new("mkfs.ext4").args(["-q", "-m", "0", "-b", &BLOCK.to_string()]).arg(image.path()).status();
        assert!(made.unwrap().success());
        fs::create_dir(&folder).unwrap();
        let disk = Self { image, folder };
        disk.mount();
        disk
    }

    fn mount(&self) {
        assert!(
            Command::new("mount").arg("-oloop").arg(self.image.path()).arg(&self.folder).status().unwrap().success()
        );
    }

    /// From now on nothing more reaches the image, not even the journal.
    pub fn cut_power(&self) {
        const EXT4_IOC_SHUTDOWN: libc::Ioctl = 0x8004_587d_u32 as _;
        const NO_LOG_FLUSH: u32 = 2;
        let folder = File::open(&self.folder).unwrap();
        // SAFETY: the request takes a pointer to one u32, and only reads it.
        assert_eq!(unsafe { libc::ioctl(folder.as_raw_fd(), EXT4_IOC_SHUTDOWN, &NO_LOG_FLUSH) }, 0);
    }

    /// Throws away what the kernel has cached.
    pub fn restore_power(&self) {
        until("the disk to unmount", || {
            Command::new("umount").arg(&self.folder).output().ok()?.status.success().then_some(())
        });
        self.mount();
    }

    /// Takes up all the space but this much, in a file named `filler`. The disk is never fuller than that on the way,
    /// since one write that fails, even sled's own in the background, ends the daemon.
    pub fn fill_but(&self, bytes: u64) {
        let mut filler = File::options().create(true).append(true).open(self.folder.join("filler")).unwrap();
        let free = || nix::sys::statvfs::statvfs(&self.folder).unwrap().blocks_available() * BLOCK as u64;
        while (bytes == 0 || free() > bytes) && filler.write_all(&[0; BLOCK]).is_ok() {}
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.folder).status();
    }
}
