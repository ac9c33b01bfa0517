//! The rig file: which instrument is on which port, and what is wired to its terminals.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::bus::{Bus, Endpoint, WrittenBus};
use super::config::Config;
use super::driver::{self, Address, Driver, Kind};
use super::units::{Quantity, Time, Unit};
use super::{Error, Files, Place};

#[derive(Debug)]
pub struct Rig {
    pub buses: IndexMap<String, Bus>,
    pub instruments: IndexMap<String, Instrument>,
    /// By full name, such as `furnace.temperature`. A wired terminal goes by its wire's name alone.
    pub channels: IndexMap<String, Channel>,
}

#[derive(Clone, Debug)]
pub struct Instrument {
    pub name: String,
    pub driver: Arc<Driver>,
    pub bus: String,
    pub address: Address,
    pub poll: Duration,
}

#[derive(Clone, Debug, Serialize)]
pub struct Channel {
    pub name: String,
    pub instrument: String,
    /// Its name in the driver.
    pub terminal: String,
    pub spec: driver::Channel,
    /// `None` for a switch.
    pub unit: Option<Unit>,
    pub transmitter: Option<Transmitter>,
}

/// A sensor that reports through a current or a voltage. Signals are in the input's own unit.
#[derive(Clone, Debug, Serialize)]
pub struct Transmitter {
    pub signal: [f64; 2],
    pub means: [f64; 2],
    /// Outside this span the loop is broken or shorted.
    pub valid: [f64; 2],
}

impl Channel {
    pub fn of(instrument: &Instrument, terminal: &str, spec: &driver::Channel) -> Self {
        let (name, instrument) = (format!("{}.{terminal}", instrument.name), instrument.name.clone());
        Self {
            name,
            instrument,
            terminal: terminal.into(),
            spec: spec.clone(),
            unit: spec.unit.clone(),
            transmitter: None,
        }
    }

    /// What it can read, in its own unit.
    pub fn range(&self) -> Option<[f64; 2]> {
        self.transmitter.as_ref().map(|Transmitter { means: [a, b], .. }| [a.min(*b), a.max(*b)]).or(self.spec.range)
    }

    /// A value for people to read, to five significant digits.
    pub fn show(&self, value: f64) -> String {
        match &self.unit {
            Some(unit) => format!("{} {unit}", format!("{value:.4e}").parse().unwrap_or(value)),
            None => if value == 0.0 { "off" } else { "on" }.into(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RigFile {
    #[serde(default)]
    buses: IndexMap<String, WrittenBus>,
    #[serde(default)]
    instruments: IndexMap<String, InstrumentEntry>,
    #[serde(default)]
    wiring: IndexMap<String, Wire>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InstrumentEntry {
    driver: String,
    bus: String,
    #[serde(default)]
    address: Address,
    poll: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire {
    terminal: String,
    signal: Option<[Quantity; 2]>,
    means: Option<[Quantity; 2]>,
    valid: Option<[Quantity; 2]>,
}

impl Rig {
    pub(super) fn load(files: &mut Files, config: &Config) -> Result<Self, Error> {
        let (file, place): (RigFile, _) = files.parse(&config.files.rig)?;
        let mut rig = Self { buses: IndexMap::new(), instruments: IndexMap::new(), channels: IndexMap::new() };
        let mut drivers: IndexMap<String, Arc<Driver>> = IndexMap::new();
        for (name, entry) in file.instruments {
            let place = place.key("instruments").key(&name);
            place.key("bus").find("bus", &file.buses, &entry.bus)?;
            if !drivers.contains_key(&entry.driver) {
                drivers.insert(entry.driver.clone(), Driver::load(files, &entry.driver)?);
            }
            let poll = entry.poll.unwrap_or(Time::millis(500)).0;
            let driver = drivers[&entry.driver].clone();
            rig.add_instrument(Instrument { name, driver, bus: entry.bus, address: entry.address, poll }, &place)?;
        }
        for (name, entry) in &file.buses {
            let place = place.key("buses").key(name);
            let units: Vec<_> = rig.instruments.values().filter(|unit| unit.bus == *name).collect();
            let bus = entry.resolve(&units, files.root(), config.simulation.is_some(), &place)?;
            // A server takes many connections, but a line has one owner.
            let is_shared =
                |other: &Bus| other.endpoint == bus.endpoint && !matches!(bus.endpoint, Endpoint::ModbusTcp(_));
            if let Some((other, _)) = rig.buses.iter().find(|(_, other)| is_shared(other)) {
                return Err(
                    place.error(format_args!("bus `{other}` has this port too; put both instruments on one bus"))
                );
            }
            rig.buses.insert(name.clone(), bus);
        }
        for (name, wire) in file.wiring {
            rig.add_wire(&name, wire, &place.key("wiring").key(&name))?;
        }
        Ok(rig)
    }

    /// Each driver in use, once.
    pub fn drivers(&self) -> impl Iterator<Item = &Arc<Driver>> {
        let mut seen = std::collections::HashSet::new();
        self.instruments
            .values()
            .map(|instrument| &instrument.driver)
            .filter(move |driver| seen.insert(Arc::as_ptr(driver)))
    }

    pub fn readable(&self, name: &str) -> Result<&Channel, String> {
        let channel = super::lookup("channel", &self.channels, name)?;
        channel.spec.read.as_ref().map(|_| channel).ok_or_else(|| format!("{name} can't be read; name another channel"))
    }

    pub fn bus_of(&self, channel: &str) -> &Bus {
        &self.buses[&self.instrument_of(channel).bus]
    }

    pub fn instrument_of(&self, channel: &str) -> &Instrument {
        &self.instruments[&self.channels[channel].instrument]
    }

    fn add_instrument(&mut self, instrument: Instrument, place: &Place) -> Result<(), Error> {
        let Instrument { name, driver, bus, address, .. } = &instrument;
        place.identifier(name)?;
        if driver.modbus.is_some() {
            let is_unit = address.0.parse::<u8>().is_ok_and(|unit| unit != 0 && unit.to_string() == address.0);
            place.key("address").require(is_unit, "a Modbus instrument needs an `address` from 1 to 255")?;
        } else if driver.takes_address() {
            let is_plain = (1..=64).contains(&address.0.len())
                && address.0.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            place
                .key("address")
                .require(is_plain, "this driver needs an `address` of letters, digits, \"_\" or \"-\"")?;
        }
        let same = |other: &&Instrument| other.bus == *bus && other.address.0.eq_ignore_ascii_case(&address.0);
        if let Some(other) = self.instruments.values().find(same) {
            return Err(place
                .key("address")
                .error(format_args!("`{}` has the same address on this bus; change one", other.name)));
        }
        let channels = driver.channels.iter().map(|(terminal, spec)| Channel::of(&instrument, terminal, spec));
        self.channels.extend(channels.map(|channel| (channel.name.clone(), channel)));
        self.instruments.insert(name.clone(), instrument);
        Ok(())
    }

    fn add_wire(&mut self, name: &str, wire: Wire, place: &Place) -> Result<(), Error> {
        let (owner, signal) =
            name.split_once('.').ok_or_else(|| place.error("name it in two parts, such as \"tube.temperature\""))?;
        place.identifier(owner).and(place.identifier(signal))?;
        let mut channel = place.key("terminal").find("free terminal", &self.channels, &wire.terminal)?.clone();
        self.channels.shift_remove(&wire.terminal);
        channel.name = name.into();
        match (&wire.signal, &wire.means, &wire.valid, channel.unit.clone()) {
            (None, None, None, _) => {}
            (Some(signal), Some(means), Some(valid), Some(input))
                if channel.spec.write.is_none() && channel.spec.kind == Kind::Number =>
            {
                let span = |key, [a, b]: &[Quantity; 2], unit| {
                    place.key(key).check(a.to(unit).and_then(|a| Ok([a, b.to(unit)?])))
                };
                let unit = &means[0].unit;
                let transmitter = Transmitter {
                    signal: span("signal", signal, &input)?,
                    means: span("means", means, unit)?,
                    valid: span("valid", valid, &input)?,
                };
                let ordered = [transmitter.signal, transmitter.valid].iter().all(|[low, high]| low < high);
                place.require(ordered, "write `signal` and `valid` as [lowest, highest]")?;
                place
                    .key("means")
                    .require(transmitter.means[0] != transmitter.means[1], "the two ends of `means` must differ")?;
                (channel.unit, channel.transmitter) = (Some(unit.clone()), Some(transmitter));
            }
            _ => {
                return Err(
                    place.error("a transmitter needs `signal`, `means` and `valid` together, on an analog input")
                );
            }
        }
        place.define(&mut self.channels, name.into(), channel)
    }
}
