//! Waits that end as soon as the simulation stops, so that an idle thread never has to poll a flag.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

pub struct Stopper(UnixStream);

#[derive(Clone)]
pub struct Stop(Arc<UnixStream>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wake {
    Readable,
    /// The time ran out, or a signal cut the wait short.
    Idle,
    Stopped,
}

pub fn pair() -> io::Result<(Stopper, Stop)> {
    let (stopper, stop) = UnixStream::pair()?;
    Ok((Stopper(stopper), Stop(Arc::new(stop))))
}

impl Stopper {
    /// Makes the other end readable for good, which wakes every waiter.
    pub fn stop(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Stop {
    pub fn sleep(&self, time: Duration) -> Wake {
        self.wait(&*self.0, Some(time))
    }

    pub fn wait(&self, source: &impl AsFd, timeout: Option<Duration>) -> Wake {
        let mut sources = [self.0.as_fd(), source.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match ppoll(&mut sources, timeout.map(Into::into), None) {
            Ok(0) | Err(_) => Wake::Idle,
            Ok(_) if sources[0].any() == Some(true) => Wake::Stopped,
            Ok(_) => Wake::Readable,
        }
    }
}
