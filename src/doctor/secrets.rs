//! Keys and passwords: that the daemon can read each, and that nobody else can.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use nix::unistd::AccessFlags;

use super::account::group_name;
use super::{Finding, Patient, quoted};
use crate::site::bus::Endpoint;
use crate::site::{MAIN_FILE, Site};
use crate::store;

const PACKAGED_SITE: &str = "/etc/labharness";
/// Where the packaged unit takes credentials from, before their names.
const CREDENTIALS: &str = "/etc/credstore/labharness.";

/// Where the daemon finds a file that the site names, which may be among its credentials.
pub fn locate(patient: &Patient, name: &Path) -> PathBuf {
    let stored = name.file_name().map(|name| PathBuf::from(format!("{CREDENTIALS}{}", name.display())));
    let is_packaged = patient.site.files.root() == Path::new(PACKAGED_SITE);
    stored.filter(|path| is_packaged && path.exists()).unwrap_or_else(|| patient.site.path(name))
}

pub fn check(patient: &Patient) -> Vec<Finding> {
    let mut findings: Vec<_> =
        names(&patient.site).into_iter().map(|name| check_one(patient, name, &locate(patient, name))).collect();
    let token_key = patient.state.path("token.key");
    findings.extend(token_key.exists().then(|| check_one(patient, "token.key".as_ref(), &token_key)));
    findings
}

/// Each file that the site names and that holds a secret.
fn names(site: &Site) -> IndexSet<&Path> {
    let mut names: IndexSet<&Path> = site.config.secret_files().map(AsRef::as_ref).collect();
    if let Some(broker) = &site.config.broker {
        // A URL without a password has the library's default.
        let has_password =
            broker.url.all().iter().any(|url| !["guest", ""].contains(&&*url.0.authority.userinfo.password));
        names.extend(has_password.then_some(Path::new(MAIN_FILE)));
    }
    // Whoever knows a webhook's URL can post to it.
    let has_hook = site.config.monitoring.webhooks.values().any(|hook| hook.url.is_some());
    names.extend(has_hook.then_some(Path::new(MAIN_FILE)));
    for bus in site.rig.buses.values() {
        if let Endpoint::Mqtt { password_file, .. } = &bus.endpoint {
            names.extend(password_file.as_deref());
        }
    }
    names
}

fn check_one(patient: &Patient, name: &Path, path: &Path) -> Finding {
    let (subject, account, file) = (name.display(), &patient.account, quoted(path));
    let is_data_key = patient.site.config.data_key_file.as_deref() == Some(name);
    let restore = format!("sudo install -m 600 -o {} COPY {file}  # COPY is your copy of it", quoted(&account.name));
    let found = match fs::metadata(path) {
        Ok(found) => found,
        Err(fault) => return Finding::failure(subject, format!("can't find it: {fault}"), restore),
    };
    let (mode, group) = (found.mode() & 0o777, found.gid().into());
    // systemd reads a credential on the daemon's behalf.
    let is_credential = path.to_string_lossy().starts_with(CREDENTIALS);
    if mode & 0o007 != 0 {
        Finding::failure(
            subject,
            format!("its mode is {mode:o}, so any user can reach it"),
            format!("sudo chmod o= {file}"),
        )
    } else if !is_credential && !account.may(path, AccessFlags::R_OK) {
        let remedy = format!("sudo chown {} {file} && sudo chmod u+r {file}", quoted(&account.name));
        Finding::failure(subject, format!("{} can't read it", account.name), remedy)
    } else if let Some(fault) = is_data_key.then(|| store::read_key(path).err()).flatten() {
        let is_forbidden = fault.kind() == std::io::ErrorKind::PermissionDenied;
        Finding::failure(
            subject,
            fault,
            if is_forbidden { format!("sudo {}", patient.command("doctor")) } else { restore },
        )
    } else if mode & 0o070 != 0 && account.groups.first() != Some(&group) {
        let message = format!("its mode is {mode:o}, so the group {} can reach it", group_name(group));
        Finding::warning(
            subject,
            message,
            format!("sudo chown {} {file} && sudo chmod g= {file}", quoted(&account.name)),
        )
    } else {
        Finding::ok(subject, format!("its mode is {mode:o}"))
    }
}
