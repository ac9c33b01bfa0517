//! `labharness init`: writes a site that is ready to run.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;

use anyhow::{Context, anyhow, bail};

use super::output::Output;
use crate::daemon::check;
use crate::daemon::custody::StateFolder;
use crate::hcp::PeerId;
use crate::site::broker::BrokerUrl;
use crate::site::config::MAX_SPEED;
use crate::site::example::{self, Choices};
use crate::site::web::DEFAULT_LISTEN;
use crate::site::{Files, MAIN_FILE};
use crate::{files, owner, store};

#[derive(clap::Args)]
pub struct Args {
    /// The example rig to start from, such as cvd-furnace
    pub rig: String,
    /// Use simulated instruments
    #[arg(long)]
    pub simulated: bool,
    /// How many times faster than real time a simulated site runs, up to 120
    #[arg(long, value_name = "N")]
    pub speed: Option<f64>,
    /// amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps://…
    #[arg(long, value_name = "URL")]
    pub broker: Option<String>,
    /// The box's name in HCP
    #[arg(long, value_name = "ID", default_value = "labharness")]
    pub callee: PeerId,
    /// A caller, and the broker login that it publishes with
    #[arg(long = "caller", value_name = "ID=BROKER_USER", value_parser = caller)]
    pub callers: Vec<(PeerId, String)>,
}

fn caller(text: &str) -> Result<(PeerId, String), String> {
    let (id, user) = text.split_once('=').filter(|(_, user)| !user.is_empty()).ok_or("write ID=BROKER_USER")?;
    Ok((id.parse()?, user.into()))
}

pub fn run(folder: &Path, args: Args, output: Output) -> anyhow::Result<()> {
    let is_for_service = folder == Path::new(super::DEFAULT_SITE) && folder.join("sim").is_symlink();
    let next = match args.simulated {
        true if is_for_service => "run `systemctl enable --now labharness-sim labharness`",
        true => "start `labharness sim`, then `labharness run`",
        false => {
            "name your ports in rig.toml and review the safety profile, then run `labharness check` and `labharness safety prove`"
        }
    };
    write(folder, args)?;
    output.done(&format!("wrote the site {0}\nNext, with --site {0}: {next}", folder.display()))
}

/// Writes nothing unless the whole site is valid, and overwrites nothing.
pub fn write(folder: &Path, Args { rig, simulated, speed, broker, callee, callers }: Args) -> anyhow::Result<()> {
    match speed {
        Some(speed) if !simulated && speed != 1.0 => {
            bail!("a real site runs in real time; leave out --speed, or add --simulated")
        }
        Some(speed) if !(1.0..=MAX_SPEED).contains(&speed) => bail!("--speed must be from 1 to {MAX_SPEED}"),
        _ => {}
    }
    if let Some((id, _)) = callers
        .iter()
        .find(|(id, _)| *id == PeerId::local() || callers.iter().filter(|(other, _)| other == id).count() > 1)
    {
        bail!("the caller id `{id}` is taken; choose another");
    }
    let password = broker
        .clone()
        .map(BrokerUrl::try_from)
        .transpose()
        .map_err(|fault| anyhow!(fault))?
        .map(|url| url.0.authority.userinfo.password);
    let choices = Choices {
        rig,
        callee,
        speed: simulated.then(|| speed.unwrap_or(1.0)),
        broker_url: broker.as_deref().map(without_password),
        callers,
    };
    let mut texts = example::texts(&choices).map_err(|fault| anyhow!(fault))?;
    if simulated && let (Some(main), Some(free)) = (texts.get_mut(MAIN_FILE), free_address()) {
        *main = main.replace(&format!("\"{DEFAULT_LISTEN}\""), &format!("\"{free}\"")).into();
    }
    check::load_for_safety(Files::from_texts(folder, texts.clone()))?;

    let secrets = [example::DATA_KEY_FILE, example::PASSWORD_FILE];
    if let Some(name) = [MAIN_FILE]
        .into_iter()
        .chain(secrets)
        .chain(texts.keys().map(String::as_str))
        .find(|name| folder.join(name).exists())
    {
        bail!("{} exists already; choose another folder with --site", folder.join(name).display());
    }
    let state = StateFolder::of(folder).path("");
    if state.is_dir() {
        owner::write_for_all();
    }
    let write_all = || {
        for (name, text) in &texts {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, text.as_bytes())?;
        }
        password.iter().try_for_each(|password| {
            files::replace(&folder.join(example::PASSWORD_FILE), format!("{password}\n").as_bytes())
        })?;
        store::write_new_key(&folder.join(example::DATA_KEY_FILE))?;
        secrets.iter().try_for_each(|name| owner::share(&folder.join(name), &state))
    };
    write_all().with_context(|| {
        format!("can't write the site {}; choose a folder that you may write to, with --site", folder.display())
    })
}

/// Its port is below those that the system hands out, so it is likely to stay free.
fn free_address() -> Option<SocketAddr> {
    let mut addresses = (0..100).map(|_| SocketAddr::new(DEFAULT_LISTEN.ip(), fastrand::u16(20_000..32_000)));
    addresses.find(|address| TcpListener::bind(address).is_ok())
}

fn without_password(url: &str) -> String {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    match authority.rsplit_once('@') {
        Some((login, host)) => format!("{scheme}://{}@{host}{path}", login.split(':').next().unwrap_or(login)),
        None => url.trim().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_is_kept_out_of_the_url() {
        assert_eq!(without_password("amqps://box:p%40:ss@host:5671/a@b"), "amqps://box@host:5671/a@b");
        assert_eq!(without_password("amqp://host/%2f"), "amqp://host/%2f");
    }
}
