//! The flags with which a command on the caller's side finds its broker, and how such a command runs and exits.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::caller::{self, Caller, QueueType, Settings};
use crate::daemon::check;
use crate::site::broker::BrokerUrl;
use crate::site::units::Time;

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching the callee")]
pub struct Remote {
    /// amqp://USER@HOST:PORT/VHOST, or amqps://…; repeat it for a cluster's nodes [default: that of --site]
    #[arg(long, env = "LABHARNESS_BROKER", hide_env_values = true, value_name = "URL", value_delimiter = ' ')]
    broker: Vec<String>,
    /// Who you are to the callee [default: the broker's user]
    #[arg(long, env = "LABHARNESS_CALLER", value_name = "ID")]
    caller: Option<String>,
    /// The box, or any other HCP callee
    #[arg(long, env = "LABHARNESS_CALLEE", value_name = "ID")]
    callee: Option<String>,
    /// A file with the broker's password
    #[arg(long, env = "LABHARNESS_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// A private certificate authority, in PEM
    #[arg(long, env = "LABHARNESS_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, env = "LABHARNESS_CERTIFICATE_FILE", value_name = "FILE", requires = "key_file")]
    certificate_file: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, env = "LABHARNESS_KEY_FILE", value_name = "FILE", requires = "certificate_file")]
    key_file: Option<PathBuf>,
    /// The type of your queue
    #[arg(long, env = "LABHARNESS_QUEUE_TYPE", value_name = "TYPE", default_value = "classic", value_parser = queue_type())]
    queue_type: QueueType,
    /// Where your tasks are kept [default: ~/.local/state/labharness]
    #[arg(long, env = "LABHARNESS_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// How long to wait for the broker, or for a reply
    #[arg(long, env = "LABHARNESS_PATIENCE", value_name = "TIME", default_value_t = Time(Settings::PATIENCE))]
    patience: Time,
}

fn queue_type() -> impl TypedValueParser<Value = QueueType> {
    let named = |name: String| if name == "quorum" { QueueType::Quorum } else { QueueType::Classic };
    PossibleValuesParser::new(["classic", "quorum"]).map(named)
}

/// An open caller, and the callee if one was named.
pub struct Line {
    pub caller: Caller,
    callee: Option<String>,
}

impl Line {
    pub fn callee(&self) -> anyhow::Result<&str> {
        self.callee.as_deref().context("name the callee with --callee or LABHARNESS_CALLEE")
    }
}

impl Remote {
    /// Whether a flag or a variable points away from this machine's own site.
    pub fn is_named(&self) -> bool {
        self.broker.iter().any(|url| !url.is_empty()) || self.callee.is_some()
    }

    /// Does `work` on a runtime of its own, and then disconnects. `site` is `--site`, if that was given.
    pub fn run<T>(self, site: Option<&Path>, work: impl AsyncFnOnce(&Line) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let line = self.open(site)?;
        let outcome = runtime.block_on(async {
            let outcome = work(&line).await;
            line.caller.close().await;
            outcome
        });
        // A read of standard input may never return.
        runtime.shutdown_background();
        outcome
    }

    fn open(self, site: Option<&Path>) -> anyhow::Result<Line> {
        let mut urls = self.broker.iter().filter(|url| !url.is_empty());
        let Some(first) = urls.next() else {
            return self.open_as_in(site.context("name the broker with --broker or LABHARNESS_BROKER")?);
        };
        let url = BrokerUrl::try_from(first.clone()).map_err(|fault| anyhow!(fault))?;
        let mut settings = Settings::new(first, self.caller.as_deref().unwrap_or(url.user()));
        settings = urls.fold(settings, Settings::also_at).queue_type(self.queue_type).patience(self.patience.0);
        settings = self.password_file.into_iter().fold(settings, Settings::password_file);
        settings = self.ca_file.into_iter().fold(settings, Settings::ca_file);
        settings = self.state.into_iter().fold(settings, Settings::state_folder);
        if let Some((certificate, key)) = self.certificate_file.zip(self.key_file) {
            settings = settings.certificate(certificate, key);
        }
        Ok(Line { caller: Caller::open_with(settings)?, callee: self.callee })
    }

    /// With the box's own login, so by default as a caller that has the same broker user.
    fn open_as_in(self, folder: &Path) -> anyhow::Result<Line> {
        let site = check::load(folder)?;
        let address = check::secrets(&site)?.broker.context("the site has no broker; name one with --broker")?;
        let namesake = site.config.callers.iter().find(|(_, it)| it.broker_user.as_deref() == Some(address.user()));
        let id = match self.caller {
            Some(id) => id.parse().map_err(|fault: String| anyhow!(fault))?,
            None => namesake.map(|(id, _)| id.clone()).with_context(|| {
                format!("none of the site's callers logs in as `{}`; name your own login with --broker", address.user())
            })?,
        };
        let state = self.state.map_or_else(Settings::default_folder, Ok)?;
        let callee = self.callee.unwrap_or_else(|| site.config.callee.to_string());
        Ok(Line { caller: Caller::open_at(address, id, &state, None, self.patience.0)?, callee: Some(callee) })
    }
}

/// Scripts depend on these numbers. 1 is any other error, and 2 is a wrong command line.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Failed = 3,
    Rejected = 4,
    Aborted = 5,
    OutOfReach = 6,
    Interrupted = 130,
}

/// An error with an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Stop(pub Exit, pub String);

pub fn exit_code(error: &anyhow::Error) -> u8 {
    use caller::Error::{AbortDeferred, Busy, NoReply, Unconfirmed, Unreachable};
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Stop(exit, _)), _) => *exit as u8,
        (_, Some(Unreachable(_) | Unconfirmed { .. } | Busy { .. } | NoReply { .. } | AbortDeferred(_))) => {
            Exit::OutOfReach as u8
        }
        _ => 1,
    }
}
