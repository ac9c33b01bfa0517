//! `labharness ports` and `labharness probe`: finding out what is where. Only the port that staff name is opened.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use super::output::{Output, inline, table};
use crate::instrument;
use crate::instrument::reader::Reader;
use crate::site::bus::{Bus, Endpoint, Host};
use crate::site::driver::{Address, Driver, Format, Line};
use crate::site::{Files, example};

const MODBUS_PATIENCE: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {
    /// A serial port, or HOST:PORT
    port: String,
    /// Try only this baud rate [default: each driver's own]
    #[arg(long, value_parser = clap::value_parser!(u32).range(50..))]
    baud: Option<u32>,
    /// Such as 8N1 [default: each driver's own]
    #[arg(long)]
    format: Option<Format>,
    /// The unit's address on the line [default: 1 for Modbus, and A and 0 for others]
    #[arg(long)]
    address: Option<String>,
}

pub fn ports(output: Output) -> anyhow::Result<()> {
    let ports = instrument::ports();
    output.report(&ports, || {
        let row = |port: &instrument::Port| {
            let usb = port.usb.iter().map(|usb| {
                let serial = usb.serial.iter().map(|serial| format!(", serial = {serial:?}")).collect::<String>();
                format!("usb = {{ vendor = {:#06x}, product = {:#06x}{serial} }}", usb.vendor, usb.product)
            });
            vec![
                port.stable_path.as_ref().unwrap_or(&port.path).display().to_string(),
                inline(&port.description),
                usb.collect(),
            ]
        };
        if ports.is_empty() {
            "This box has no serial ports.".into()
        } else {
            table(&ports.iter().map(row).collect::<Vec<_>>())
        }
    })
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<()> {
    let endpoint =
        Host::try_from(args.port.clone()).map_or_else(|_| Endpoint::Serial(PathBuf::from(&args.port)), Endpoint::Tcp);
    let reader = |endpoint: &Endpoint, line: &Line| {
        let line =
            Line { baud: args.baud.unwrap_or(line.baud), format: args.format.unwrap_or(line.format), ..line.clone() };
        Reader::new(Bus::plain(endpoint.clone(), &line)).map(|reader| (reader, line))
    };
    let mut found = Vec::new();
    let mut note = |what: String, address: &str, line: &Line| {
        found.push(json!({"answers_as": what, "address": address, "baud": line.baud, "format": line.format}))
    };

    if let Ok(unit) = args.address.as_deref().unwrap_or("1").parse() {
        let over_tcp = if let Endpoint::Tcp(host) = &endpoint {
            Some(("Modbus TCP", Endpoint::ModbusTcp(host.clone())))
        } else {
            None
        };
        for (name, endpoint) in over_tcp.into_iter().chain([("Modbus RTU", endpoint.clone())]) {
            let (mut reader, line) = reader(&endpoint, &Line::default())?;
            if reader.finds_modbus_unit(unit, MODBUS_PATIENCE)? {
                note(name.into(), &unit.to_string(), &line);
                return report(&found, &args.port, output);
            }
        }
    }
    let mut files = Files::from_texts("".as_ref(), example::drivers().collect());
    for (name, _) in example::drivers().filter(|(name, _)| name.ends_with(".toml")) {
        let driver = Driver::load(&mut files, &name)?;
        let addresses = match &args.address {
            _ if driver.identity.is_none() => vec![],
            _ if !driver.takes_address() => vec![""],
            Some(address) => vec![address.as_str()],
            None => vec!["A", "0"],
        };
        for address in addresses {
            let (mut reader, line) = reader(&endpoint, &driver.line)?;
            if reader.identifies_as(&driver, Address(address.into()))? {
                note(name.clone(), address, &line);
            }
        }
    }
    report(&found, &args.port, output)
}

fn report(found: &[serde_json::Value], port: &str, output: Output) -> anyhow::Result<()> {
    ensure!(
        !found.is_empty(),
        "nothing on {port} answered as a known instrument; check its power and cable, or give --baud, --format and --address"
    );
    output.report(&found, || {
        let text = |it: &serde_json::Value, key: &str| it[key].as_str().unwrap_or_default().to_owned();
        let line = |it: &serde_json::Value| {
            let address = Some(text(it, "address"))
                .filter(|address| !address.is_empty())
                .map(|address| format!(", address {address}"));
            format!(
                "{port} answers as {} ({} {}{})\n",
                text(it, "answers_as"),
                it["baud"],
                text(it, "format"),
                address.unwrap_or_default()
            )
        };
        found.iter().map(line).collect()
    })
}
