//! The `[monitoring]` table of `labharness.toml`: when alarms are raised, and where they and the metrics go.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Deserialize;
use ureq::http::Uri;

use super::bus::Host;
use super::units::Time;
use super::{Error, Place};

/// Each has a thread.
const MAX_WEBHOOKS: usize = 8;
const SHORTEST_INTERVAL: Time = Time::seconds(1);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Monitoring {
    pub repeat_every: Time,
    /// How long a task may go without progress.
    pub stalled_after: Time,
    /// How long a broker, an instrument or a way out for alarms may be away.
    pub lost_after: Time,
    pub webhooks: IndexMap<String, Webhook>,
    pub mqtt: Option<Mqtt>,
    pub metrics: Option<Metrics>,
}

impl Default for Monitoring {
    fn default() -> Self {
        Self {
            repeat_every: Time::seconds(300),
            stalled_after: Time::seconds(120),
            lost_after: Time::seconds(15),
            webhooks: IndexMap::new(),
            mqtt: None,
            metrics: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Option<HookUrl>,
    pub url_file: Option<PathBuf>,
    /// A private certificate authority, in PEM.
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mqtt {
    pub broker: Host,
    /// What every topic begins with.
    pub topic: Option<String>,
    #[serde(default = "Mqtt::default_interval")]
    pub every: Time,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    #[serde(default)]
    pub tls: bool,
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Metrics {
    pub listen: SocketAddr,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 9464).into() }
    }
}

impl Monitoring {
    pub(super) fn check(&self, place: &Place) -> Result<(), Error> {
        check_interval(self.repeat_every, &place.key("repeat_every"))?;
        check_interval(self.stalled_after, &place.key("stalled_after"))?;
        let hooks = place.key("webhooks");
        hooks.require(self.webhooks.len() <= MAX_WEBHOOKS, format_args!("give at most {MAX_WEBHOOKS} webhooks"))?;
        for (name, hook) in &self.webhooks {
            let place = hooks.key(name);
            place.identifier(name)?;
            place.require(hook.url.is_some() != hook.url_file.is_some(), "give either `url` or `url_file`")?;
        }
        self.mqtt.iter().try_for_each(|mqtt| mqtt.check(&place.key("mqtt")))
    }
}

impl Mqtt {
    fn default_interval() -> Time {
        Time::seconds(10)
    }

    fn check(&self, place: &Place) -> Result<(), Error> {
        check_interval(self.every, &place.key("every"))?;
        let is_plain = |topic: &String| {
            let is_level =
                |level: &str| !level.is_empty() && !level.contains(|c: char| "+#".contains(c) || c.is_control());
            topic.len() <= 200 && !topic.starts_with('$') && topic.split('/').all(is_level)
        };
        place.key("topic").require(
            self.topic.iter().all(is_plain),
            "this can't begin a topic; write one such as \"lab/furnace\", without wildcards or empty levels",
        )?;
        place
            .key("password_file")
            .require(self.password_file.is_none() || self.user.is_some(), "a password needs a `user`; add one")?;
        place.key("ca_file").require(self.ca_file.is_none() || self.tls, "`ca_file` is for TLS; add `tls = true`")
    }
}

fn check_interval(interval: Time, place: &Place) -> Result<(), Error> {
    place
        .require(interval.0 >= SHORTEST_INTERVAL.0, format_args!("this is too short; give {SHORTEST_INTERVAL} or more"))
}

/// Whoever knows a webhook's URL can post to it, so it never prints.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct HookUrl(pub Uri);

impl HookUrl {
    pub fn uses_tls(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }
}

impl TryFrom<String> for HookUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_whole = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
        };
        let url = text.trim().parse().ok().filter(is_whole);
        url.map(Self).ok_or("the webhook's URL isn't valid; write https://HOST/PATH, or http://…")
    }
}

impl std::fmt::Debug for HookUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("_")
    }
}

#[cfg(test)]
mod tests {
    use crate::site::MAIN_FILE;
    use crate::site::example::edited;

    #[test]
    fn mistakes_are_explained_without_repeating_a_url() {
        let mqtt = "mqtt = { broker = '127.0.0.1:1883'";
        for (line, complaint) in [
            ("repeat_every = '0 s'".into(), "too short"),
            ("repeat_evry = '5 s'".into(), "did you mean `repeat_every`"),
            ("webhooks.chat = {}".into(), "either `url` or `url_file`"),
            ("webhooks.chat = { url = 'http://localhost/hush', url_file = 'f' }".into(), "either"),
            ("webhooks.chat = { url = 'localhost/hush' }".into(), "isn't valid"),
            ("webhooks.chat = { url = 'ftp://localhost/hush' }".into(), "isn't valid"),
            (format!("{mqtt}, topic = 'lab/#' }}"), "wildcards"),
            (format!("{mqtt}, topic = 'lab/' }}"), "empty levels"),
            (format!("{mqtt}, password_file = 'f' }}"), "needs a `user`"),
            (format!("{mqtt}, ca_file = 'f' }}"), "tls = true"),
            ("metrics.listen = '9464'".into(), "address"),
        ] {
            let fault = edited(MAIN_FILE, "[files]", &format!("[monitoring]\n{line}\n[files]")).unwrap_err();
            assert!(fault.message.contains(complaint) && !fault.message.contains("hush"), "{line}: {fault}");
        }
    }
}
