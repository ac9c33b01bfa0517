//! Puts a child process last in line for processor and memory, so that the guard is never short of either.

use std::{fs, io};

use nix::errno::Errno;
use nix::libc;

const LOWEST_PRIORITY: libc::c_int = 19;

/// It binds the calling thread, and whatever that starts later.
pub fn yield_the_processor() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    Ok(Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, LOWEST_PRIORITY) }).map(drop)?)
}

/// Short of memory, the kernel takes this process first. Some containers forbid asking.
pub fn yield_memory() {
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
}
