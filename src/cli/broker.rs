//! `labharness broker`: prints what RabbitMQ needs to know of a site. It contacts no broker and reads no secret.

use std::path::Path;

use anyhow::Context;

use super::output::write_line;
use crate::broker;
use crate::daemon::check;
use crate::hcp::PeerId;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print users, queues and permissions for `rabbitmqctl import_definitions`
    Definitions {
        /// Leave the users out, since importing one that exists clears its password and tags
        #[arg(long)]
        no_users: bool,
    },
}

pub fn run(folder: &Path, Command::Definitions { no_users }: &Command) -> anyhow::Result<()> {
    let site = check::load(folder)?;
    let config = &site.config;
    let broker = config.broker.as_ref().context("the site has no broker; add `[broker]` to labharness.toml")?;
    let remote = config.callers.iter().filter(|(id, _)| **id != PeerId::local());
    // An import replaces a user's rights, so another box's are left to its own definitions.
    let remote = remote.map(|(id, caller)| (id, caller.broker_user.as_deref().filter(|_| !caller.is_a_box)));
    // A box that delegates is a caller too, under its own id and login.
    let itself = (!config.delegates.is_empty()).then(|| (&config.callee, Some(broker.url.first().user())));
    let callers: Vec<_> = remote.chain(itself).collect();
    let mut definitions = broker::definitions(broker, &config.callee, &callers);
    if *no_users {
        definitions["users"] = serde_json::json!([]);
    }
    write_line(&serde_json::to_string_pretty(&definitions)?)
}
