//! Where the broker is, who the caller is, and where it keeps its tasks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Error, QueueType};
use crate::broker::Address;
use crate::site::broker::{Broker, BrokerUrls};

/// How to open a [`Caller`](super::Caller). It has no `Debug`, since a URL may hold a password.
#[derive(Clone)]
#[must_use]
pub struct Settings {
    urls: Vec<String>,
    pub(super) caller: String,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    certificate: Option<(PathBuf, PathBuf)>,
    queue_type: QueueType,
    state_folder: Option<PathBuf>,
    pub(super) patience: Duration,
}

impl Settings {
    /// The default for [`Self::patience`].
    pub const PATIENCE: Duration = Duration::from_secs(30);

    /// `url` is `amqp://USER@HOST:PORT/VHOST` or `amqps://…`, and `caller` is the id that callees know.
    pub fn new(url: impl Into<String>, caller: impl Into<String>) -> Self {
        Self {
            urls: vec![url.into()],
            caller: caller.into(),
            password_file: None,
            ca_file: None,
            certificate: None,
            queue_type: QueueType::default(),
            state_folder: None,
            patience: Self::PATIENCE,
        }
    }

    /// Adds another node of the same cluster.
    pub fn also_at(mut self, url: impl Into<String>) -> Self {
        self.urls.push(url.into());
        self
    }

    /// A file with the password, in place of one in the URL.
    pub fn password_file(self, path: impl Into<PathBuf>) -> Self {
        Self { password_file: Some(path.into()), ..self }
    }

    /// A private certificate authority in PEM, trusted besides the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// A client certificate and its key, in PEM.
    pub fn certificate(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: Some((certificate.into(), key.into())), ..self }
    }

    /// The type of the caller's queue, which is classic by default.
    pub fn queue_type(self, queue_type: QueueType) -> Self {
        Self { queue_type, ..self }
    }

    /// Where tasks are kept: by default `labharness` in `$XDG_STATE_HOME`, or else in `~/.local/state`.
    pub fn state_folder(self, path: impl Into<PathBuf>) -> Self {
        Self { state_folder: Some(path.into()), ..self }
    }

    /// How long a call waits for the broker or for a reply. Following a task has no such limit.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub(super) fn address(&self) -> Result<Address, Error> {
        let url = BrokerUrls::try_from(toml::Value::from(self.urls.clone()));
        let (certificate_file, key_file) = self.certificate.clone().unzip();
        let broker = Broker {
            url: url.map_err(|fault| Error::Invalid(fault.into()))?,
            password_file: self.password_file.clone(),
            ca_file: self.ca_file.clone(),
            certificate_file,
            key_file,
            queue_type: self.queue_type,
        };
        Address::load(&broker, Path::new("")).map_err(Error::Invalid)
    }

    pub(super) fn folder(&self) -> Result<PathBuf, Error> {
        self.state_folder.clone().map_or_else(Self::default_folder, Ok)
    }

    pub(crate) fn default_folder() -> Result<PathBuf, Error> {
        let named = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let state = named("XDG_STATE_HOME").or_else(|| Some(named("HOME")?.join(".local/state")));
        let missing = || Error::Invalid("neither XDG_STATE_HOME nor HOME is set; name a state folder".into());
        Ok(state.ok_or_else(missing)?.join("labharness"))
    }
}
