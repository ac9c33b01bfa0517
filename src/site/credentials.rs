//! Finds a file that a site names, which systemd may have handed over as a credential, and parses certificates.

use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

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

/// At least one. `key` is the setting that names the file.
pub fn certificates(pem: &[u8], key: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    if found.is_empty() { Err(format!("`{key}` holds no certificate; it must be in PEM format")) } else { Ok(found) }
}
