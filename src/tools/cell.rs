//! Works out what a server may touch, and refuses a grant that would lead to the rig or to a secret.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::site::bus::Endpoint;
use crate::site::{Error, MAIN_FILE, Site, credentials};

/// What any program needs in order to run, resolve a name and check a certificate. Those that exist are granted.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/group",
    "/etc/nsswitch.conf", "/etc/hosts", "/etc/resolv.conf", "/etc/ssl/certs", "/etc/ssl/openssl.cnf",
];
/// The harmless parts of [`KERNEL`].
const KERNEL_FACTS: &[&str] =
    &["/dev/zero", "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"];
/// Devices, and other processes.
const KERNEL: &[&str] = &["/dev", "/proc", "/sys"];

/// A server's command, and all that it may use besides a scratch folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cell {
    pub folder: PathBuf,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub reads: Vec<PathBuf>,
    pub tcp_ports: Vec<u16>,
}

/// Checks what loading a site can't: where the paths of its servers lead.
pub fn check(site: &Site) -> Result<(), Error> {
    let check = |name: &String| site.place_of_server(name).key("reads").check(Cell::of(site, name).map(drop));
    site.config.tool_servers.keys().try_for_each(check)
}

impl Cell {
    pub fn of(site: &Site, name: &str) -> Result<Self, String> {
        let (server, folder) = (&site.config.tool_servers[name], resolve(&site.path("."))?);
        let mut reads: Vec<_> = SYSTEM.iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        for path in &server.reads {
            let path = resolve(&folder.join(path))?;
            if !path.is_dir() && !path.is_file() {
                return Err(format!("{} isn't a file or a folder; take it out of `reads`", path.display()));
            }
            reads.push(path);
        }
        let kept = off_limits(site).map(|path| folder.join(path)).chain(credentials::folder());
        for kept in kept.map(|path| resolve(&path).unwrap_or(path)) {
            if let Some(path) = reads.iter().find(|path| kept.starts_with(path) || path.starts_with(&kept)) {
                return Err(format!(
                    "reading {} would expose {}; keep the server's files, and the site's, in folders of their own",
                    path.display(),
                    kept.display()
                ));
            }
        }
        reads.extend(KERNEL_FACTS.iter().map(PathBuf::from));
        let is_bare = server.command.parent() == Some(Path::new(""));
        Ok(Self {
            command: if is_bare { server.command.clone() } else { folder.join(&server.command) },
            folder,
            args: server.args.clone(),
            env: server.env.clone(),
            reads,
            tcp_ports: server.tcp_ports.clone(),
        })
    }
}

fn resolve(path: &Path) -> Result<PathBuf, String> {
    fs::canonicalize(path).map_err(|fault| format!("can't find {}: {fault}; check the path", path.display()))
}

/// As the site names them.
fn off_limits(site: &Site) -> impl Iterator<Item = &Path> {
    let buses = site.rig.buses.values().filter_map(|bus| match &bus.endpoint {
        Endpoint::Serial(port) => Some(port),
        Endpoint::Mqtt { password_file, .. } => password_file.as_ref(),
        _ => None,
    });
    let fixed = [MAIN_FILE, "state", "sim"].iter().chain(KERNEL).map(Path::new);
    fixed.chain(site.config.secret_files().chain(buses).map(PathBuf::as_path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::site::{Files, tools};

    #[test]
    fn no_grant_may_hold_or_lie_within_what_is_off_limits() {
        let (folder, disk) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = |name: &str| folder.path().join(name);
        fs::create_dir_all(disk.path().join("kept/sessions")).unwrap();
        fs::create_dir(path("tools")).unwrap();
        fs::write(path("data.key"), "").unwrap();
        symlink(disk.path().join("kept"), path("state")).unwrap();
        symlink(".", path("shortcut")).unwrap();
        let grant = |path: &str| {
            let site = tools::trial("{ call = 'look_up' }", &format!("reads = ['{path}']"), "").unwrap();
            check(&Site::load(Files::from_texts(folder.path(), site.files.texts().clone())).unwrap())
        };
        grant("tools").unwrap();
        for path in [".", "..", "shortcut", "data.key", "state/sessions", disk.path().to_str().unwrap(), "/dev"] {
            assert!(grant(path).unwrap_err().message.contains("would expose"), "{path}");
        }
        assert!(grant("absent").unwrap_err().message.contains("can't find"));
    }
}
