//! `labharness driver`: starts, tests and adds examples to driver files.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::channel;
use super::output::{Output, write_line};
use crate::daemon::check;
use crate::site::Files;
use crate::site::driver::{Driver, Value};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a small working driver to start from
    New {
        file: PathBuf,
        #[arg(long, value_enum, default_value = "text")]
        protocol: Protocol,
    },
    /// Check driver files and run their examples, touching no device
    Test {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Read a channel, and add the exchange to its driver file as an example
    Record { channel: String },
    /// Print the JSON Schema of driver files
    Schema,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Protocol {
    Text,
    Modbus,
    Mqtt,
}

pub fn run(folder: &Path, command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Schema => write_line(&format!("{:#}", Driver::schema())),
        Command::Record { channel } => record(folder, &channel, output),
        Command::Test { files } => files.iter().try_for_each(|file| output.done(&test(file)?)),
        Command::New { file, protocol } => {
            let text = match protocol {
                Protocol::Text => include_str!("starters/text.toml"),
                Protocol::Modbus => include_str!("starters/modbus.toml"),
                Protocol::Mqtt => include_str!("starters/mqtt.toml"),
            };
            let written = std::fs::File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes()));
            written.with_context(|| {
                format!("can't create {}; choose a new name in a folder that exists", file.display())
            })?;
            output.done(&format!("wrote {0}\nEdit it, then run: labharness driver test {0}", file.display()))
        }
    }
}

fn test(file: &Path) -> anyhow::Result<String> {
    let driver = Driver::load(&mut Files::in_folder("".as_ref()), &file.to_string_lossy())?;
    check::driver(&driver)?;
    ensure!(
        !driver.examples.is_empty(),
        "{} has no examples; copy an exchange from the manual, or use `labharness driver record`",
        file.display()
    );
    Ok(format!("{}: every example passes ({})", file.display(), driver.examples.len()))
}

fn record(folder: &Path, name: &str, output: Output) -> anyhow::Result<()> {
    let mut bench = channel::Direct::open(folder)?;
    let value = match bench.read(name)?.map_err(|fault| anyhow!("{name}: {fault}"))? {
        Value::Number(number) => number,
        Value::Series(points) => points.len() as f64,
    };
    let site = bench.site.clone();
    let (channel, instrument) = (&site.rig.channels[name], site.rig.instrument_of(name));
    ensure!(channel.transmitter.is_none(), "{name} is scaled by its wiring; record a terminal that isn't");
    let mut example = toml::Table::new();
    example.extend(
        Some(&instrument.address.0)
            .filter(|address| !address.is_empty())
            .map(|address| ("address".into(), address.as_str().into())),
    );
    example.extend([("read".into(), channel.terminal.as_str().into()), ("value".into(), value.into())]);
    // JSON's strings are TOML's too, and keep each exchange on one line.
    let wire = serde_json::json!(bench.reader(name)?.wire(instrument)).to_string().replace('\u{7f}', "\\u007F");
    let file = instrument.driver.place.file();
    let text = format!("{}\n\n[[examples]]\n{example}wire = {wire}\n", instrument.driver.place.text().trim_end());

    let mut trial = Files::from_texts("".as_ref(), [(file.to_string_lossy().into(), text.as_str().into())].into());
    check::driver(&Driver::load(&mut trial, &file.to_string_lossy())?)
        .context("the exchange doesn't replay, so the file is unchanged")?;
    let permissions = std::fs::metadata(file)?.permissions();
    crate::files::replace(file, text.as_bytes()).and_then(|()| std::fs::set_permissions(file, permissions))?;
    output.done(&format!("added to {}: {name} = {value}", file.display()))
}
