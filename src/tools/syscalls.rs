//! The system calls that a server may make. Any other fails as unknown, which libraries know how to do without.
//!
//! Left out on purpose: sending signals, tracing, Unix and UDP sockets, listening, io_uring, leaving the process
//! group, changing another process's limits, and changing a file's mode, owner or times, which Landlock doesn't see.

use std::collections::BTreeMap;

use nix::libc::{self, c_int, c_long};
use seccompiler::SeccompCmpOp::MaskedEq;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const FREE: &[c_long] = &[
    // Descriptors that it has.
    libc::SYS_read, libc::SYS_readv, libc::SYS_pread64, libc::SYS_preadv, libc::SYS_write, libc::SYS_writev,
    libc::SYS_pwrite64, libc::SYS_pwritev, libc::SYS_lseek, libc::SYS_close, libc::SYS_close_range, libc::SYS_dup,
    libc::SYS_dup3, libc::SYS_pipe2, libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_ftruncate, libc::SYS_flock,
    libc::SYS_getdents64, libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_shutdown, libc::SYS_getsockname,
    libc::SYS_getpeername, libc::SYS_getsockopt, libc::SYS_setsockopt,
    // Paths. Landlock judges those that change anything.
    libc::SYS_fstat, libc::SYS_newfstatat, libc::SYS_statx, libc::SYS_statfs, libc::SYS_fstatfs, libc::SYS_faccessat,
    libc::SYS_faccessat2, libc::SYS_readlinkat, libc::SYS_getcwd, libc::SYS_chdir, libc::SYS_fchdir, libc::SYS_umask,
    libc::SYS_mkdirat, libc::SYS_unlinkat, libc::SYS_renameat2, libc::SYS_symlinkat,
    // Memory.
    libc::SYS_brk, libc::SYS_mmap, libc::SYS_mremap, libc::SYS_munmap, libc::SYS_mprotect, libc::SYS_madvise,
    libc::SYS_msync, libc::SYS_membarrier, libc::SYS_memfd_create,
    // Its own threads, children and signal handlers.
    libc::SYS_execve, libc::SYS_wait4, libc::SYS_waitid, libc::SYS_exit, libc::SYS_exit_group, libc::SYS_futex,
    libc::SYS_set_tid_address, libc::SYS_set_robust_list, libc::SYS_rseq, libc::SYS_prctl, libc::SYS_sched_yield,
    libc::SYS_rt_sigaction, libc::SYS_rt_sigprocmask, libc::SYS_rt_sigreturn, libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait, libc::SYS_sigaltstack, libc::SYS_restart_syscall,
    // Waiting.
    libc::SYS_ppoll, libc::SYS_pselect6, libc::SYS_epoll_create1, libc::SYS_epoll_ctl, libc::SYS_epoll_pwait,
    libc::SYS_eventfd2, libc::SYS_timerfd_create, libc::SYS_timerfd_settime, libc::SYS_setitimer,
    libc::SYS_nanosleep, libc::SYS_clock_nanosleep,
    // Facts.
    libc::SYS_clock_gettime, libc::SYS_clock_getres, libc::SYS_gettimeofday, libc::SYS_times, libc::SYS_getrusage,
    libc::SYS_getrandom, libc::SYS_uname, libc::SYS_sysinfo, libc::SYS_getcpu, libc::SYS_sched_getaffinity,
    libc::SYS_getpriority, libc::SYS_getpid, libc::SYS_getppid, libc::SYS_gettid, libc::SYS_getpgid, libc::SYS_getuid,
    libc::SYS_geteuid, libc::SYS_getgid, libc::SYS_getegid, libc::SYS_getgroups, libc::SYS_capget,
];

/// Older forms of the same.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const FREE_HERE: &[c_long] = &[
    libc::SYS_dup2, libc::SYS_pipe, libc::SYS_stat, libc::SYS_lstat, libc::SYS_access, libc::SYS_readlink,
    libc::SYS_mkdir, libc::SYS_rmdir, libc::SYS_unlink, libc::SYS_rename, libc::SYS_renameat, libc::SYS_symlink,
    libc::SYS_fork, libc::SYS_vfork, libc::SYS_arch_prctl, libc::SYS_poll, libc::SYS_select, libc::SYS_epoll_create,
    libc::SYS_epoll_wait, libc::SYS_alarm, libc::SYS_pause, libc::SYS_time, libc::SYS_getpgrp,
];
/// `renameat`, which the `libc` crate doesn't name on every target.
#[cfg(target_arch = "aarch64")]
const FREE_HERE: &[c_long] = &[38];
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const FREE_HERE: &[c_long] = &[];

/// Each with the index of its flags.
const OPENS: &[(c_long, u8)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

const WHOLE: c_int = -1;
const SOCKET_TYPE: c_int = !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
#[rustfmt::skip]
const NAMESPACES: c_int = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWCGROUP;

/// An argument's index, a mask, and the values that it may have under the mask.
type Bound<'a> = (u8, c_int, &'a [c_int]);

pub fn filter(may_connect: bool) -> Result<BpfProgram, BackendError> {
    use libc::{O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};

    let mut calls: BTreeMap<_, _> = FREE.iter().chain(FREE_HERE).map(|call| (*call, Vec::new())).collect();
    let mut allow = |call, bounds: &[Bound]| rules(bounds).map(|rules| _ = calls.insert(call, rules));
    // Landlock passes an open that neither reads nor writes, which can still reset a serial device. Before its third
    // version it also lets an open for reading truncate.
    let modes = [O_RDONLY, O_WRONLY, O_RDWR, O_WRONLY | O_TRUNC, O_RDWR | O_TRUNC];
    OPENS.iter().try_for_each(|(call, flags)| allow(*call, &[(*flags, libc::O_ACCMODE | O_TRUNC, &modes)]))?;
    // The other commands of these two include some that have the kernel signal a process.
    let requests = [libc::FIONREAD, libc::FIONBIO, libc::FIOCLEX, libc::FIONCLEX, libc::TCGETS, libc::TIOCGWINSZ];
    allow(libc::SYS_ioctl, &[(1, WHOLE, &requests.map(|request| request as c_int))])?;
    #[rustfmt::skip]
    let commands = [
        libc::F_DUPFD, libc::F_DUPFD_CLOEXEC, libc::F_GETFD, libc::F_SETFD, libc::F_GETFL, libc::F_SETFL,
        libc::F_GETLK, libc::F_SETLK, libc::F_SETLKW,
    ];
    allow(libc::SYS_fcntl, &[(1, WHOLE, &commands)])?;
    allow(libc::SYS_clone, &[(0, NAMESPACES | libc::CLONE_PARENT, &[0])])?;
    allow(libc::SYS_prlimit64, &[(0, WHOLE, &[0])])?;
    // Unlike a pair of datagram sockets, these can't be pointed at another address.
    let connected = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET];
    allow(libc::SYS_socketpair, &[(0, WHOLE, &[libc::AF_UNIX]), (1, SOCKET_TYPE, &connected)])?;
    // Landlock sees only plain TCP, and not a connection that is made by sending.
    allow(libc::SYS_sendto, &[(3, libc::MSG_FASTOPEN, &[0])])?;
    allow(libc::SYS_sendmsg, &[(2, libc::MSG_FASTOPEN, &[0])])?;
    if may_connect {
        let (families, protocols) = ([libc::AF_INET, libc::AF_INET6], [0, libc::IPPROTO_TCP]);
        allow(
            libc::SYS_socket,
            &[(0, WHOLE, &families), (1, SOCKET_TYPE, &[libc::SOCK_STREAM]), (2, WHOLE, &protocols)],
        )?;
        allow(libc::SYS_connect, &[])?;
    }
    let (unknown, architecture) = (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH.try_into()?);
    SeccompFilter::new(calls, unknown, SeccompAction::Allow, architecture)?.try_into()
}

/// A rule for each way to meet all the bounds. No rule at all allows a call whatever its arguments.
fn rules(bounds: &[Bound]) -> Result<Vec<SeccompRule>, BackendError> {
    let bits = |number: c_int| u64::from(number.cast_unsigned());
    let mut ways = vec![Vec::new()];
    for (index, mask, values) in bounds {
        let mut longer = Vec::new();
        for value in *values {
            let condition =
                SeccompCondition::new(*index, SeccompCmpArgLen::Dword, MaskedEq(bits(*mask)), bits(*value))?;
            longer.extend(ways.iter().map(|way| [way.as_slice(), std::slice::from_ref(&condition)].concat()));
        }
        ways = longer;
    }
    ways.into_iter().filter(|way| !way.is_empty()).map(SeccompRule::new).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::OpenOptionsExt;

    use nix::errno::Errno;

    use super::*;

    /// A new kernel's Landlock would hide these gaps from a test of the whole sandbox.
    #[test]
    fn the_filter_alone_stops_what_an_older_landlock_lets_through() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                seccompiler::apply_filter(&filter(false).unwrap()).unwrap();
                let open = |flags| std::fs::File::options().read(true).custom_flags(flags).open(&file).map(drop);
                open(0).unwrap();
                assert_eq!(open(libc::O_TRUNC).unwrap_err().raw_os_error(), Some(libc::ENOSYS));
                assert_eq!(nix::unistd::truncate(file.path(), 0), Err(Errno::ENOSYS));
                assert_eq!(nix::sys::signal::kill(nix::unistd::getpid(), None), Err(Errno::ENOSYS));
            });
        });
    }
}
