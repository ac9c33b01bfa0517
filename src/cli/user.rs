//! `labharness user`: the web console's accounts. It edits their file, so it needs no daemon.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::output::{Output, table};
use crate::console::web::{Account, Accounts, Name, Password, Role};
use crate::daemon::custody::StateFolder;
use crate::site::MAIN_FILE;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add an account, with a password from a prompt or from standard input
    Add {
        name: Name,
        /// A viewer may only look and stop the rig
        #[arg(long, value_enum, default_value = "operator")]
        role: Role,
    },
    /// Remove an account, and end its logins
    Remove { name: Name },
    /// List the accounts
    List,
    /// Give an account a new password, and end its logins
    Password { name: Name },
}

pub fn run(folder: &Path, command: Command, output: Output) -> anyhow::Result<()> {
    ensure!(folder.join(MAIN_FILE).exists(), "{} isn't a site; check --site", folder.display());
    let state = StateFolder::of(folder);
    let accounts = Accounts::at(state.accounts());
    let unknown = |name: &Name| format!("there is no account `{name}`; see `labharness user list`");
    let taken = |name: &Name| format!("`{name}` exists already; use `labharness user password`, or remove it first");
    match command {
        Command::Add { name, role } => {
            // Before the prompt too, so that nobody types a password in vain.
            ensure!(!accounts.read()?.contains_key(&name), taken(&name));
            let account = Account { role, argon2id: new_password(&name)? };
            become_owner(folder, &state)?;
            accounts.change(|all| all.insert(name.clone(), account).map_or(Ok(()), |_| bail!(taken(&name))))?;
            output.done(&format!("{name} can now log in to the web console, as {role}"))
        }
        Command::Remove { name } => {
            become_owner(folder, &state)?;
            accounts.change(|all| all.remove(&name).map(drop).with_context(|| unknown(&name)))?;
            output.done(&format!("{name} is removed, and logged out everywhere"))
        }
        Command::Password { name } => {
            ensure!(accounts.read()?.contains_key(&name), unknown(&name));
            let password = new_password(&name)?;
            become_owner(folder, &state)?;
            accounts.change(|all| {
                all.get_mut(&name).map(|account| account.argon2id = password).with_context(|| unknown(&name))
            })?;
            output.done(&format!("{name} has a new password, and is logged out everywhere"))
        }
        Command::List => {
            let all = accounts.read()?;
            let users: Vec<_> = all.iter().map(|(name, account)| json!({"name": name, "role": account.role})).collect();
            output.report(&json!({"users": users}), || {
                let rows: Vec<_> = all.iter().map(|(name, it)| vec![name.to_string(), it.role.to_string()]).collect();
                if rows.is_empty() { "none yet; add one with `labharness user add NAME`".into() } else { table(&rows) }
            })
        }
    }
}

fn new_password(name: &Name) -> anyhow::Result<Password> {
    let text = if io::stdin().is_terminal() {
        let text = rpassword::prompt_password(format!("Password for {name}: "))?;
        ensure!(text == rpassword::prompt_password("Again: ")?, "the two passwords differ; try again");
        text
    } else {
        io::stdin().lines().next().transpose().context("can't read a password from standard input")?.unwrap_or_default()
    };
    Password::new(&text)
}

/// A private file of root's would be closed to the daemon, and root mustn't follow links that another user can plant.
fn become_owner(folder: &Path, state: &StateFolder) -> anyhow::Result<()> {
    let owned = if state.path("").exists() { state.path("") } else { folder.into() };
    crate::owner::assume(&owned).context("can't act as the owner of the state folder")?;
    state.check_owner()
}
