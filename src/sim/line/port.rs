//! A raw pseudo-terminal under a stable name, which outlives whoever opens it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::pty::{self, PtyMaster};
use nix::sys::termios::{self, FlushArg, SetArg};

pub struct Port {
    device_end: PtyMaster,
    /// Kept open, or the terminal would hang up each time that the host closes it.
    host_end: File,
    link: PathBuf,
}

impl Port {
    pub fn open(link: &Path) -> io::Result<Self> {
        let device_end = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
        pty::grantpt(&device_end)?;
        pty::unlockpt(&device_end)?;
        let terminal = pty::ptsname_r(&device_end)?;
        let host_end = File::options().read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits()).open(&terminal)?;
        let mut settings = termios::tcgetattr(&host_end)?;
        termios::cfmakeraw(&mut settings);
        termios::tcsetattr(&host_end, SetArg::TCSANOW, &settings)?;

        // A killed simulator leaves its link behind. If it can't be removed, `symlink` fails.
        let _ = fs::remove_file(link);
        symlink(terminal, link)?;
        Ok(Self { device_end, host_end, link: link.into() })
    }

    /// Whatever has arrived, without waiting.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> &'a [u8] {
        let count = self.device_end.read(buffer).unwrap_or(0);
        &buffer[..count]
    }

    /// Never waits: as on a wire, bytes that the host has no room for are lost.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.device_end.write_all(bytes);
    }

    pub fn discard_unread(&self) {
        let _ = termios::tcflush(&self.host_end, FlushArg::TCIFLUSH);
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device_end.as_fd()
    }
}

impl Drop for Port {
    /// The kernel reuses terminal numbers, so a link left behind could come to name someone's shell.
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.link);
    }
}
