//! Where a broker is, and how to be let in. Secrets are read afresh for each attempt, so a renewal needs no restart.

use std::fmt;
use std::path::{Path, PathBuf};

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPUri, SASLMechanism};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

use crate::site::broker::{Broker, BrokerUrl, QueueType};
use crate::site::credentials::{certificates, locate};

const HEARTBEAT_S: u16 = 30;

/// It prints without its credentials.
#[derive(Clone)]
pub struct Address {
    config: Broker,
    folder: PathBuf,
}

impl Address {
    /// Checks `config` and the files that it names, relative to `folder`.
    pub fn load(config: &Broker, folder: &Path) -> Result<Self, String> {
        for (key, file) in [("ca_file", &config.ca_file), ("certificate_file", &config.certificate_file)] {
            if file.is_some() && !config.uses_tls() {
                return Err(format!("`{key}` is set, but the URL doesn't use TLS; begin it with amqps://"));
            }
        }
        if config.certificate_file.is_some() != config.key_file.is_some() {
            return Err("`certificate_file` and `key_file` go together; set both or neither".into());
        }
        let is_external = |url: &BrokerUrl| url.0.query.auth_mechanism == Some(SASLMechanism::External);
        if config.certificate_file.is_none() && config.url.all().iter().any(is_external) {
            return Err(
                "`auth_mechanism=external` logs in by certificate; set `certificate_file` and `key_file`".into()
            );
        }
        let address = Self { config: config.clone(), folder: folder.into() };
        address.credentials(config.url.first())?;
        Ok(address)
    }

    pub fn urls(&self) -> &[BrokerUrl] {
        self.config.url.all()
    }

    pub fn user(&self) -> &str {
        self.config.url.first().user()
    }

    pub fn queue_type(&self) -> QueueType {
        self.config.queue_type
    }

    /// What to connect to `url` with, from the files as they are now.
    pub(super) fn credentials(&self, url: &BrokerUrl) -> Result<(AMQPUri, OwnedTLSConfig), String> {
        let mut uri = url.0.clone();
        uri.query.heartbeat.get_or_insert(HEARTBEAT_S);
        if let Some(password) = self.read(&self.config.password_file)? {
            uri.authority.userinfo.password = password;
        }
        let authority = self.read(&self.config.ca_file)?;
        authority.as_deref().map(|pem| certificates(pem.as_bytes(), "ca_file")).transpose()?;
        let pair = self.read(&self.config.certificate_file)?.zip(self.read(&self.config.key_file)?);
        let identity = pair.map(|(chain, key)| identity(chain, key)).transpose()?;
        Ok((uri, OwnedTLSConfig { identity, cert_chain: authority }))
    }

    fn read(&self, name: &Option<PathBuf>) -> Result<Option<String>, String> {
        let Some(name) = name else { return Ok(None) };
        let text = std::fs::read_to_string(locate(&self.folder, name))
            .map_err(|fault| format!("can't read {}: {fault}", name.display()))?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.urls().iter().map(|url| format!("{url:?}")).collect::<Vec<_>>().join(" or "))
    }
}

fn identity(chain: String, key: String) -> Result<OwnedIdentity, String> {
    if key.contains("BEGIN ENCRYPTED") || key.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("`key_file` needs a passphrase; remove that with `openssl pkey -in OLD -out NEW`".into());
    }
    let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| "`key_file` holds no private key; it must be PKCS#8, PKCS#1 or SEC1, in PEM format")?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, and here it only loads a key")]
    let provider = rustls::crypto::ring::default_provider();
    match CertifiedKey::from_der(certificates(chain.as_bytes(), "certificate_file")?, private, &provider) {
        // Despite its name, this takes all three kinds of key.
        Ok(_) => Ok(OwnedIdentity::PKCS8 { pem: chain.into(), key: key.into() }),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err("`key_file` isn't the key of the first certificate in `certificate_file`; use a matching pair".into())
        }
        Err(rustls::Error::InvalidCertificate(_)) => {
            Err("`certificate_file` isn't valid X.509 version 3; issue it with extendedKeyUsage=clientAuth".into())
        }
        Err(_) => Err("`key_file` can't be used; it must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519".into()),
    }
}
