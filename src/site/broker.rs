//! The `[broker]` table of `labharness.toml`.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    pub url: BrokerUrls,
    pub password_file: Option<PathBuf>,
    /// A private certificate authority, in PEM.
    pub ca_file: Option<PathBuf>,
    /// The box's own certificate and then any intermediates, in PEM.
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    #[serde(default)]
    pub queue_type: QueueType,
}

impl Broker {
    pub fn uses_tls(&self) -> bool {
        self.url.first().uses_tls()
    }
}

/// The type of a RabbitMQ queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum QueueType {
    /// On one node.
    #[default]
    Classic,
    /// Replicated across a cluster.
    Quorum,
}

impl QueueType {
    /// What a queue is declared with. A classic one has nothing, as a plain caller would declare it.
    pub(crate) fn argument(self) -> Option<(&'static str, &'static str)> {
        (self == Self::Quorum).then_some(("x-queue-type", "quorum"))
    }
}

/// The ways in to one broker or cluster: at least one, and alike in scheme, user and vhost.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct BrokerUrls(Vec<BrokerUrl>);

impl BrokerUrls {
    pub fn first(&self) -> &BrokerUrl {
        &self.0[0]
    }

    pub fn all(&self) -> &[BrokerUrl] {
        &self.0
    }
}

impl TryFrom<toml::Value> for BrokerUrls {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let parse = |value: &toml::Value| {
            BrokerUrl::try_from(value.as_str().ok_or("write a URL in quotes, or a list of them")?.to_owned())
        };
        let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let urls = values.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let first = urls.first().ok_or("the list is empty; give at least one URL")?;
        if urls.iter().any(|url| url.uses_tls() != first.uses_tls()) {
            return Err("the list mixes amqp:// and amqps://, so a failover could drop TLS; use one for all");
        }
        if urls.iter().any(|url| (url.user(), url.vhost()) != (first.user(), first.vhost())) {
            return Err("the URLs differ in user or vhost; list nodes of one cluster, with the same of each");
        }
        Ok(Self(urls))
    }
}

/// An AMQP URL. It may hold a password, so it prints without its credentials.
#[derive(Clone)]
pub struct BrokerUrl(pub lapin::uri::AMQPUri);

impl BrokerUrl {
    pub fn uses_tls(&self) -> bool {
        self.0.scheme == lapin::uri::AMQPScheme::AMQPS
    }

    pub fn user(&self) -> &str {
        &self.0.authority.userinfo.username
    }

    pub fn vhost(&self) -> &str {
        &self.0.vhost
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

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(value: &str) -> Result<usize, String> {
        let broker = toml::from_str::<Broker>(&format!("url = {value}"));
        broker.map(|broker| broker.url.all().len()).map_err(|fault| fault.message().into())
    }

    #[test]
    fn a_list_of_urls_must_lead_to_one_place_in_one_way() {
        assert_eq!(urls("'amqp://box@a/lab'"), Ok(1));
        assert_eq!(urls("['amqps://box@a/lab', 'amqps://box@b:5000/lab']"), Ok(2));
        for (value, complaint) in [
            ("['amqps://box@a/lab', 'amqp://box@b/lab']", "mixes"),
            ("['amqp://box@a/lab', 'amqp://box@b/other']", "vhost"),
            ("['amqp://box@a/lab', 'amqp://other@b/lab']", "user"),
            ("['amqp://box@a/lab', 'b']", "isn't valid"),
            ("[]", "empty"),
            ("5672", "in quotes"),
        ] {
            assert!(urls(value).unwrap_err().contains(complaint), "{value}");
        }
    }
}
