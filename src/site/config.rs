//! `labharness.toml`: who the box is, who may call it, and which files describe the rig.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Deserialize;

use super::broker::Broker;
use super::delegates::Delegate;
use super::monitoring::Monitoring;
use super::schedule::Unattended;
use super::storage::Storage;
use super::tools::Server;
use super::units::Time;
use super::web::Web;
use super::{Error, Place};
use crate::hcp::{PeerId, Risk};

pub const MAX_SPEED: f64 = 120.0;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub callee: PeerId,
    /// Users who may approve, resume and reset, besides root and the daemon's own.
    #[serde(default)]
    pub operators: Vec<String>,
    /// The key for data of class T3 and T4.
    pub data_key_file: Option<PathBuf>,
    /// The box keeps its time through a power cut, so its clock is trusted without a time server.
    #[serde(default)]
    pub clock_has_battery: bool,
    pub files: FileNames,
    pub broker: Option<Broker>,
    pub simulation: Option<Simulation>,
    pub web: Option<Web>,
    pub unattended: Option<Unattended>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub agent: Agent,
    #[serde(default)]
    pub storage: Storage,
    #[serde(default)]
    pub monitoring: Monitoring,
    #[serde(default)]
    pub callers: IndexMap<PeerId, Caller>,
    #[serde(default)]
    pub tool_servers: IndexMap<String, Server>,
    #[serde(default)]
    pub delegates: IndexMap<PeerId, Delegate>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileNames {
    pub rig: String,
    pub profile: String,
    pub catalogue: Vec<String>,
    pub skills: Vec<String>,
    /// Descriptions of instruments, which only the simulators read.
    #[serde(default)]
    pub simulators: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Simulation {
    /// An example rig whose simulators are built in.
    pub rig: Option<String>,
    pub speed: f64,
    #[serde(default)]
    pub seed: u64,
    /// Answers a capability's loading and unloading prompts in a person's place.
    #[serde(default)]
    pub confirms_loading: bool,
    /// Locks hazardous outputs until they are proved, as a real site does, for rehearsing a proof test.
    #[serde(default)]
    pub requires_proof: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Agent {
    pub model: Option<ModelName>,
    /// Staff's standing constraints, which the model reads in every prompt.
    pub constraints: Vec<String>,
}

/// A published model's name, or the one that a lab's own was imported under. It is part of a folder's name.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct ModelName(String);

impl std::str::FromStr for ModelName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= 64
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let remedy =
            "a model's name has only letters, digits, `.`, `_` and `-`; import a folder with `model pull --from`";
        if is_plain { Ok(Self(name.to_lowercase())) } else { Err(remedy.into()) }
    }
}

impl std::fmt::Display for ModelName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

text_form!(ModelName);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub submission_age: Time,
    /// For each caller.
    pub submissions_per_minute: NonZeroU32,
    /// Messages kept for a caller who isn't taking them, past which its new tasks are refused.
    pub undelivered_messages: NonZeroU64,
    pub queue_depth: usize,
    pub queue_timeout: Time,
    pub planning_timeout: Time,
    pub approval_timeout: Time,
    pub pause_timeout: Time,
    pub abort_timeout: Time,
}

impl Default for Limits {
    fn default() -> Self {
        const HOUR: u64 = 3600;
        Self {
            submission_age: Time::seconds(24 * HOUR),
            submissions_per_minute: const { NonZeroU32::new(1200).unwrap() },
            undelivered_messages: const { NonZeroU64::new(200_000).unwrap() },
            queue_depth: 100,
            queue_timeout: Time::seconds(72 * HOUR),
            planning_timeout: Time::seconds(300),
            approval_timeout: Time::seconds(HOUR),
            pause_timeout: Time::seconds(12 * HOUR),
            abort_timeout: Time::seconds(60),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    /// The broker login that must appear as the `user_id` of this caller's messages.
    pub broker_user: Option<String>,
    /// Messages without a `user_id` are believed up to this risk.
    pub trusted_up_to: Option<Risk>,
    /// It is a box that delegates, so its login has the rights that its own site's definitions give it.
    #[serde(default)]
    pub is_a_box: bool,
    /// Names, or `"*"` for all.
    pub capabilities: Vec<String>,
    pub max_risk: Risk,
    pub max_duration: Time,
}

impl Caller {
    pub fn may_use(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|allowed| allowed == "*" || allowed == capability)
    }
}

impl Config {
    pub fn check(&self, place: &Place) -> Result<(), Error> {
        if let Some(simulation) = &self.simulation {
            let in_range = (1.0..=MAX_SPEED).contains(&simulation.speed);
            place
                .key("simulation")
                .key("speed")
                .require(in_range, format_args!("speed must be from 1 to {MAX_SPEED}"))?;
        }
        self.monitoring.check(&place.key("monitoring"))?;
        for (id, caller) in &self.callers {
            let place = place.key("callers").key(id);
            let is_remote = caller.broker_user.is_some() || caller.trusted_up_to.is_some();
            if *id == PeerId::local() {
                place.require(
                    !is_remote,
                    "`local` stands for tasks submitted on this box; give a remote caller another id",
                )?;
            } else {
                place.require(is_remote, format_args!("nothing identifies `{id}`; add its `broker_user`"))?;
            }
        }
        Ok(())
    }

    /// The files that it names for keys and passwords.
    pub fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        let broker = self.broker.iter().flat_map(|broker| [&broker.password_file, &broker.key_file]);
        let hooks = self.monitoring.webhooks.values().map(|hook| &hook.url_file);
        let mqtt = self.monitoring.mqtt.iter().map(|mqtt| &mqtt.password_file);
        let web = self.web.iter().map(|web| &web.key_file);
        [&self.data_key_file].into_iter().chain(broker).chain(hooks).chain(mqtt).chain(web).flatten()
    }

    /// Why T3 and T4 data can't be protected here, if it can't.
    pub fn secrecy_gap(&self, caller: &PeerId) -> Option<&'static str> {
        let in_transit = *caller == PeerId::local() || self.broker.as_ref().is_some_and(Broker::uses_tls);
        match (in_transit, &self.data_key_file) {
            (false, _) => Some("its link to the broker doesn't use TLS"),
            (true, None) => Some("it has no key to encrypt stored data with"),
            (true, Some(_)) => None,
        }
    }
}
