//! Confines the model's process, with no need for root.
//!
//! It happens in two steps, because loading needs files and answering doesn't. No caller's text is
//! read until both are done.

use std::{fs, io};

use nix::libc;
use nix::sys::prctl;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::deference;

const DENY: SeccompAction = SeccompAction::Errno(libc::EPERM as u32);

/// The ways to make a socket.
const NETWORK: &[libc::c_long] = &[libc::SYS_socket, libc::SYS_io_uring_setup];

/// All that it takes to compute, and to talk on descriptors that are already open.
#[rustfmt::skip]
const COMPUTATION: &[libc::c_long] = &[
    libc::SYS_read, libc::SYS_pread64, libc::SYS_write, libc::SYS_writev, libc::SYS_close,
    libc::SYS_brk, libc::SYS_mmap, libc::SYS_mremap, libc::SYS_munmap, libc::SYS_mprotect, libc::SYS_madvise,
    libc::SYS_futex, libc::SYS_sched_yield, libc::SYS_sched_getaffinity, libc::SYS_getcpu,
    // A pool thread may still be starting when the filter lands.
    libc::SYS_rseq, libc::SYS_set_robust_list,
    libc::SYS_clock_gettime, libc::SYS_gettimeofday, libc::SYS_clock_nanosleep, libc::SYS_nanosleep,
    libc::SYS_rt_sigprocmask, libc::SYS_rt_sigaction, libc::SYS_rt_sigreturn, libc::SYS_sigaltstack,
    libc::SYS_restart_syscall, libc::SYS_getrandom, libc::SYS_getpid, libc::SYS_gettid,
    libc::SYS_exit, libc::SYS_exit_group,
];

/// Names the process, puts it last in line for processor and memory, and cuts off the network.
pub fn enter() -> io::Result<()> {
    // Started through /proc/self/exe, it would otherwise be listed as "exe".
    prctl::set_name(c"labharness-llm")?;
    deference::yield_the_processor()?;
    deference::yield_memory();
    close_inherited_descriptors()?;
    seccompiler::apply_filter_all_threads(&filter(NETWORK, DENY, SeccompAction::Allow)?).map_err(io::Error::other)
}

/// Gives up everything but computation: from here on, no file or device opens and no program starts.
pub fn seal() -> io::Result<()> {
    seccompiler::apply_filter_all_threads(&filter(COMPUTATION, SeccompAction::Allow, DENY)?).map_err(io::Error::other)
}

/// A serial port that was opened without close-on-exec would otherwise be writable from here.
fn close_inherited_descriptors() -> io::Result<()> {
    let open: Vec<libc::c_int> =
        fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: `serve` runs before the process opens anything, so no Rust value owns these.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn filter(calls: &[libc::c_long], listed: SeccompAction, others: SeccompAction) -> io::Result<BpfProgram> {
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    SeccompFilter::new(rules, others, listed, architecture).and_then(BpfProgram::try_from).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Whether a thread under this filter may open a file, and a socket.
    fn may_open(program: BpfProgram) -> (bool, bool) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let confined = std::thread::spawn(move || {
            seccompiler::apply_filter(&program).unwrap();
            (fs::File::open(path).is_ok(), TcpListener::bind("127.0.0.1:0").is_ok())
        });
        confined.join().unwrap()
    }

    #[test]
    fn loading_may_open_files_but_no_socket() {
        assert_eq!(may_open(filter(NETWORK, DENY, SeccompAction::Allow).unwrap()), (true, false));
    }

    #[test]
    fn answering_may_open_nothing() {
        assert_eq!(may_open(filter(COMPUTATION, SeccompAction::Allow, DENY).unwrap()), (false, false));
    }
}
