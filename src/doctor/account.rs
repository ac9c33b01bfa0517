//! The user that the daemon runs as, and what that user may open.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, Gid, Group, Uid, User, access, getgrouplist};

use crate::console::Surroundings;
use crate::daemon::custody::StateFolder;

pub struct Account {
    pub uid: Uid,
    /// Or its number, if it has no name.
    pub name: String,
    /// Its own comes first.
    pub groups: Vec<Gid>,
}

impl Account {
    /// The owner of the state folder, or of the site if that has never run. A daemon knows its groups best, since a
    /// unit may add some, and one that was added since it started doesn't count yet.
    pub fn of(state: &StateFolder, site: &Path, daemon: Option<&Surroundings>) -> Self {
        let folder = fs::metadata(state.path("")).or_else(|_| fs::metadata(site));
        let uid = folder.map_or(Uid::effective(), |folder| folder.uid().into());
        let user = User::from_uid(uid).ok().flatten();
        let listed = |user: &User| getgrouplist(&CString::new(&*user.name).ok()?, user.gid).ok();
        let groups = match daemon {
            Some(daemon) => daemon.groups.iter().copied().map(Gid::from_raw).collect(),
            None => user.as_ref().and_then(listed).unwrap_or_default(),
        };
        Self { uid, name: user.map_or_else(|| uid.to_string(), |user| user.name), groups }
    }

    /// Another user's rights are judged by the modes alone, without access control lists.
    pub fn may(&self, path: &Path, wanted: AccessFlags) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        let allows = |path: &Path, wanted: AccessFlags| {
            fs::metadata(path).is_ok_and(|file| {
                let shift = match () {
                    () if file.uid() == self.uid.as_raw() => 6,
                    () if self.groups.contains(&file.gid().into()) => 3,
                    () => 0,
                };
                AccessFlags::from_bits_truncate((file.mode() >> shift & 0o7) as _).contains(wanted)
            })
        };
        self.uid.is_root()
            || allows(&path, wanted) && path.ancestors().skip(1).all(|folder| allows(folder, AccessFlags::X_OK))
            || self.uid == Uid::effective() && access(&path, wanted).is_ok()
    }
}

pub fn group_name(gid: Gid) -> String {
    Group::from_gid(gid).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name)
}
