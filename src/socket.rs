//! Unix sockets at paths of any length.
//!
//! A socket's address holds 107 bytes, which a site in a deep folder exceeds. These functions open
//! the folder and name the socket through that descriptor.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

/// Listens at `path`, replacing a socket that a dead process left. Hold the folder's lock first.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => with_short_name(path, UnixListener::bind),
    }
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_name(path, UnixStream::connect)
}

fn with_short_name<T>(path: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    open(Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}
