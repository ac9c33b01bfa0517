//! Finds a file that a site names, which systemd may have handed over as a credential.

use std::path::{Path, PathBuf};

/// Where systemd puts the service's credentials, if it has any.
pub fn folder() -> Option<PathBuf> {
    std::env::var_os("CREDENTIALS_DIRECTORY").map(PathBuf::from).filter(|folder| folder.is_absolute())
}

/// The credential with the same last name as `named`, or else that file within the `site`.
///
/// Nothing that `safe-state` needs may come through here, since it runs without credentials.
pub fn locate(site: &Path, named: &Path) -> PathBuf {
    let credential = folder().zip(named.file_name()).map(|(folder, name)| folder.join(name));
    credential.filter(|path| path.is_file()).unwrap_or_else(|| site.join(named))
}
