//! Lets root work on a site whose state belongs to the daemon's user, and leave nothing there that would lock it out.
//!
//! Root takes on that user's identity, and doesn't mend ownership afterwards: a crash can't then leave it wrong,
//! and a link that the daemon's user has made can't lead root's writes elsewhere.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist, getresuid, seteuid, setgid, setgroups, setresuid};

/// The group of serial ports. A unit may grant it to a user who isn't a member.
const PORTS: &str = "dialout";

/// The user and group of `folder`, if we are root and it is someone else's.
fn other_owner(folder: &Path) -> Option<(Uid, Gid)> {
    let folder = fs::metadata(folder).ok().filter(|folder| folder.uid() != 0 && Uid::effective().is_root())?;
    Some((folder.uid().into(), folder.gid().into()))
}

/// Root becomes the owner of `folder` from here on, as do its threads and children. For anyone else it does nothing.
pub fn assume(folder: &Path) -> nix::Result<()> {
    let Some((uid, gid)) = other_owner(folder) else { return Ok(()) };
    let name = User::from_uid(uid).ok().flatten().and_then(|user| CString::new(user.name).ok());
    let mut groups = name.and_then(|name| getgrouplist(&name, gid).ok()).unwrap_or_default();
    groups.extend(Group::from_name(PORTS).ok().flatten().map(|group| group.gid));
    // For the guard. Some containers forbid asking.
    let _ = setrlimit(Resource::RLIMIT_RTPRIO, 1, 1);
    setgroups(&groups)?;
    setgid(gid)?;
    setresuid(uid, uid, Uid::effective())
}

/// Who gave the command, even after [`assume`].
pub fn caller() -> Uid {
    getresuid().map_or(Uid::effective(), |ids| ids.saved)
}

/// For a file that the caller has named, which the state's owner may have no right to.
pub fn as_caller<T>(work: impl FnOnce() -> T) -> T {
    let assumed = Uid::effective();
    if caller() == assumed || seteuid(caller()).is_err() {
        return work();
    }
    let outcome = work();
    seteuid(assumed).expect("root may take any identity");
    outcome
}

/// Has all that root makes from here on readable by the daemon's user, whatever root's own mask is.
pub fn write_for_all() {
    if Uid::effective().is_root() {
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
    }
}

/// Lets the owner of `folder` read, but not change, a secret that root has written.
pub fn share(secret: &Path, folder: &Path) -> io::Result<()> {
    let Some((_, gid)) = other_owner(folder).filter(|_| secret.exists()) else { return Ok(()) };
    chown(secret, None, Some(gid.as_raw()))?;
    fs::set_permissions(secret, Permissions::from_mode(0o640))
}
