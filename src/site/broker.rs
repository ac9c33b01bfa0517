//! The `[broker]` table of `labharness.toml`.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    pub url: BrokerUrl,
    pub password_file: Option<PathBuf>,
    /// A private certificate authority, in PEM.
    pub ca_file: Option<PathBuf>,
}

impl Broker {
    pub fn uses_tls(&self) -> bool {
        self.url.uses_tls()
    }
}

/// An AMQP URL. It may hold a password, so it prints without its credentials.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct BrokerUrl(pub lapin::uri::AMQPUri);

impl BrokerUrl {
    pub fn uses_tls(&self) -> bool {
        self.0.scheme == lapin::uri::AMQPScheme::AMQPS
    }
}

impl TryFrom<String> for BrokerUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = text.trim().parse().ok().filter(|_| text.contains("://"));
        url.map(Self).ok_or("the broker's URL isn't valid; write amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps://…")
    }
}

impl std::fmt::Debug for BrokerUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}, vhost {}", self.0.authority.host, self.0.authority.port, self.0.vhost)
    }
}
