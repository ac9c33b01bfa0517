//! `[web]`, cross-checked, and with its certificate read.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::site::web::Web;
use crate::site::{Error, Site, credentials};

const LONGEST_LOGIN: Duration = Duration::from_hours(30 * 24);

pub struct Settings {
    /// In lower case, with no port or brackets. The first is the one to tell people.
    hosts: Vec<String>,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Settings {
    pub fn load(site: &Site, web: &Web) -> Result<Self, Error> {
        let (place, address) = (site.place.key("web"), web.listen.ip());
        let tls = match (&web.certificate_file, &web.key_file) {
            (Some(certificate), Some(key)) => Some(place.check(tls(&site.path(certificate), &site.path(key)))?),
            (None, None) => None,
            _ => return Err(place.error("TLS needs both `certificate_file` and `key_file`")),
        };
        place.key("listen").require(
            address.is_loopback() || tls.is_some(),
            "passwords would cross the network in the clear; add `certificate_file` and `key_file`, or listen on 127.0.0.1",
        )?;
        place.key("listen").require(
            !address.is_unspecified() || !web.hosts.is_empty(),
            "list the names or addresses by which browsers reach this box, under `hosts`",
        )?;
        for (index, host) in web.hosts.iter().enumerate() {
            let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
            place.key("hosts").key(index).require(
                is_name || host.parse::<IpAddr>().is_ok(),
                "write a bare name or address, such as \"furnace.example.org\", with no scheme, port or wildcard",
            )?;
        }
        let lasts = web.login_lasts.0;
        place
            .key("login_lasts")
            .require(!lasts.is_zero() && lasts <= LONGEST_LOGIN, "a login must last some time, and at most 30 days")?;
        let named = web.hosts.iter().map(|host| host.to_ascii_lowercase());
        let own = (!address.is_unspecified()).then(|| address.to_string());
        let loopback = ["localhost", "127.0.0.1", "::1"].map(String::from);
        Ok(Self { hosts: named.chain(own).chain(loopback).collect(), tls })
    }

    /// The port isn't compared: a tunnel changes it, and rebinding a name can't.
    pub fn is_own_host(&self, host: &str) -> bool {
        self.hosts.iter().any(|own| own.eq_ignore_ascii_case(host.trim_matches(['[', ']'])))
    }

    pub fn url(&self, bound: SocketAddr) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        match &self.hosts[0] {
            _ if bound.ip().is_loopback() => format!("{scheme}://{bound}"),
            host if host.contains(':') => format!("{scheme}://[{host}]:{}", bound.port()),
            host => format!("{scheme}://{host}:{}", bound.port()),
        }
    }
}

fn tls(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    let read = |path: &Path| std::fs::read(path).map_err(|fault| format!("can't read {}: {fault}", path.display()));
    let chain = credentials::certificates(&read(certificate)?, "certificate_file")?;
    let key = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| "`key_file` holds no private key; it must be in PEM format, without a passphrase")?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that this program has")]
    let provider = rustls::crypto::ring::default_provider();
    ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map(Arc::new)
        .map_err(|fault| {
            format!("`key_file` and `certificate_file` don't work together ({fault}); use a matching pair")
        })
}
