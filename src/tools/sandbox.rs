//! Confines the calling thread and whatever it starts, for good, with no need for root.
//!
//! Landlock decides which files and TCP ports it may use, and `syscalls` closes the ways around that.

use std::path::Path;

use anyhow::Context;
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};

use super::cell::Cell;
use super::syscalls;
use crate::deference;

/// What a kernel offers beyond the first version is used as a second line of defence.
const NEWEST: ABI = ABI::V6;

pub fn enter(cell: &Cell, scratch: &Path) -> anyhow::Result<()> {
    deference::yield_the_processor()?;
    // A core file would hold a task's data.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    drop_capabilities().context("can't drop capabilities")?;
    restrict_access(cell, scratch)
        .context("tools need a kernel with Landlock switched on: Linux 5.13 or later, or 6.7 for `tcp_ports`")?;
    let filter = syscalls::filter(!cell.tcp_ports.is_empty())?;
    seccompiler::apply_filter(&filter).context("tools need a kernel with seccomp filters")
}

fn restrict_access(cell: &Cell, scratch: &Path) -> Result<(), RulesetError> {
    // Without ports it can't make a socket at all.
    let for_ports = if cell.tcp_ports.is_empty() { CompatLevel::BestEffort } else { CompatLevel::HardRequirement };
    let ports = cell.tcp_ports.iter().map(|port| Ok::<_, RulesetError>(NetPort::new(*port, AccessNet::ConnectTcp)));
    let in_scratch = AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))?
        .set_compatibility(for_ports)
        .handle_access(AccessNet::from_all(NEWEST))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(&cell.reads, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(["/dev/null"], AccessFs::ReadFile | AccessFs::WriteFile))?
        .add_rules(path_beneath_rules([scratch], in_scratch))?
        .add_rules(ports)?
        .restrict_self()
        .map(drop)
}

/// Under a daemon that runs as root, the server is then root in name only. `no_new_privs` keeps it so across `exec`.
fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, none) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: these have the layout of the kernel's header, for this thread, and of its two sets of three masks.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()) }).map(drop)
}
