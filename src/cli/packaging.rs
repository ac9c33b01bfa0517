//! Hidden commands that only the package uses: one while it is built, and one from its udev rule.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::site::bus::{Endpoint, Usb};
use crate::site::{Files, Site};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the man pages and shell completions into a folder such as /usr/share
    Manuals { share: PathBuf },
    /// Succeed if the site names the serial port that udev describes
    NamesPort(Port),
}

#[derive(clap::Args)]
pub struct Port {
    #[arg(long, env = "DEVNAME")]
    name: PathBuf,
    #[arg(long, env = "DEVLINKS", value_delimiter = ' ')]
    links: Vec<PathBuf>,
    #[arg(long, env = "ID_VENDOR_ID", default_value = "")]
    vendor: String,
    #[arg(long, env = "ID_MODEL_ID", default_value = "")]
    product: String,
    #[arg(long, env = "ID_SERIAL_SHORT")]
    serial: Option<String>,
}

pub fn run(folder: &Path, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Manuals { share } => Ok(write_manuals(&share)?),
        Command::NamesPort(port) => {
            let site = Site::load(Files::in_folder(folder))?;
            ensure!(site.rig.buses.values().any(|bus| port.is(&bus.endpoint)), "the site doesn't name this port");
            Ok(())
        }
    }
}

fn write_manuals(share: &Path) -> std::io::Result<()> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(super::Cli::command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "labharness"),
        (Shell::Zsh, "zsh/vendor-completions", "_labharness"),
        (Shell::Fish, "fish/vendor_completions.d", "labharness.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut visible_commands(), "labharness", &mut script);
        fs::write(folder(place)?.join(name), script)?;
    }
    Ok(())
}

/// clap_complete would offer the hidden ones too.
fn visible_commands() -> clap::Command {
    let all = super::Cli::command();
    let visible = all.get_subcommands().filter(|command| !command.is_hide_set());
    clap::Command::new("labharness").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments()).subcommands(visible)
}

impl Port {
    fn is(&self, endpoint: &Endpoint) -> bool {
        match endpoint {
            Endpoint::Serial(path) => *path == self.name || self.links.contains(path),
            Endpoint::Usb(Usb { vendor, product, serial }) => {
                [&self.vendor, &self.product] == [&format!("{vendor:04x}"), &format!("{product:04x}")]
                    && (serial.is_none() || *serial == self.serial)
            }
            _ => false,
        }
    }
}
