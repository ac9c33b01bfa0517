//! Posts letters to one URL, on a thread of its own. The URL is a secret, so no error repeats it.

use std::time::Duration;

use futures_lite::future::block_on;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::outlet::Outlet;
use super::routes;
use crate::site::Site;
use crate::site::monitoring::{self, HookUrl};
use crate::site::units::Time;

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// Before each further attempt at one letter.
const PAUSES: [Duration; 6] = {
    let seconds = Duration::from_secs;
    [seconds(1), seconds(2), seconds(4), seconds(8), seconds(15), seconds(15)]
};

pub struct Webhook {
    pub name: String,
    url: HookUrl,
    http: ureq::Agent,
}

struct Failure {
    cause: String,
    may_pass: bool,
}

impl Webhook {
    pub fn load(site: &Site, name: &str, config: &monitoring::Webhook) -> Result<Self, String> {
        let from_file = config.url_file.as_ref().map(|file| routes::read(site, file)).transpose()?;
        let url = from_file.map(HookUrl::try_from).transpose()?.or(config.url.clone()).ok_or("it has no URL")?;
        let roots = match &config.ca_file {
            None => RootCerts::PlatformVerifier,
            Some(_) if !url.uses_tls() => {
                return Err("`ca_file` is set, but the URL doesn't use TLS; begin it with https://".into());
            }
            Some(file) => {
                routes::authorities(site, file)?.iter().map(|der| Certificate::from_der(der).to_owned()).into()
            }
        };
        let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(routes::cryptography());
        let http = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !url.is_loopback()))
            .user_agent(concat!("labharness/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0);
        Ok(Self { name: format!("webhook {name}"), url, http: http.build().into() })
    }

    /// Returns once the outlet is closed and empty.
    pub fn serve(&self, outlet: &Outlet) {
        while let Ok(mut letter) = block_on(outlet.next()) {
            let mut pauses = PAUSES.into_iter();
            loop {
                let outcome = self.post(&letter.body);
                // A repeat isn't tried again, as it could keep news waiting, and another will come.
                let may_retry = outcome.as_ref().is_err_and(|failure| failure.may_pass) && !letter.is_repeat;
                outlet.attempted(&mut letter, outcome.map_err(|failure| failure.cause));
                let Some(pause) = pauses.next().filter(|_| may_retry && !outlet.is_closed()) else { break };
                std::thread::sleep(pause);
            }
        }
    }

    fn post(&self, body: &str) -> Result<(), Failure> {
        let response = self.http.post(&self.url.0).content_type("application/json").send(body);
        let status = response.map_err(|fault| Failure { cause: explain(&fault), may_pass: true })?.status().as_u16();
        let (remedy, may_pass) = match status {
            200..300 => return Ok(()),
            300..400 => ("redirects aren't followed, so give the final URL", false),
            408 | 429 | 500.. => ("check the service", true),
            _ => ("check the URL", false),
        };
        Err(Failure { cause: format!("it answered HTTP {status}; {remedy}"), may_pass })
    }
}

fn explain(fault: &ureq::Error) -> String {
    use ureq::Error::*;
    match fault {
        Timeout(_) => format!("no answer in {}; check the service and the network", Time(TIMEOUT)),
        HostNotFound => "its host wasn't found; check the URL and the box's name server".into(),
        // The details of a bad certificate would name the host.
        Io(fault) if fault.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => TLS_FAILED.into(),
        Rustls(_) | Tls(_) => TLS_FAILED.into(),
        Io(fault) => format!("the connection failed ({}); check the URL and the network", fault.kind()),
        _ => "the request failed; check the URL, the network and any proxy".into(),
    }
}

const TLS_FAILED: &str = "TLS failed; check the service's certificate, `ca_file` and the box's clock";
