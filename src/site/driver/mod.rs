//! Driver files: what one model of instrument offers, and the bytes that reach it.

mod access;
mod template;

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::access::{Access, NumberType, Register, Route, Step, Table};
pub use self::template::{Field, Reply, Request};
use super::units::{Time, Unit};
use super::{Error, Place};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Driver {
    pub model: String,
    pub status: Status,
    pub sources: Vec<String>,
    /// The settings that the instrument leaves the factory with.
    pub line: Line,
    pub modbus: Option<Modbus>,
    pub text: Option<Text>,
    /// Checked whenever contact is made, before anything but a safe command is written.
    #[serde(default)]
    pub expects: Vec<Check>,
    #[serde(default)]
    exchanges: IndexMap<String, Vec<Step>>,
    pub channels: IndexMap<String, Channel>,
    #[serde(default)]
    pub examples: Vec<Example>,
    #[serde(skip)]
    pub place: Place,
}

/// How far a driver can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    SimulatedOnly,
    FromManual,
    CheckedOnThirdPartySimulator,
    CheckedOnHardware,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line {
    pub baud: u32,
    pub format: Format,
    /// The wait for a reply to begin, and for each further byte.
    pub timeout: Time,
    /// How long the instrument thinks before it replies. Only used to compute response times.
    #[serde(default)]
    pub latency: Time,
}

/// Data bits, parity and stop bits, written `8N1`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Format {
    pub data_bits: u8,
    pub parity: char,
    pub stop_bits: u8,
}

impl TryFrom<String> for Format {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match *text.replace('-', "").to_ascii_uppercase().as_bytes() {
            [data @ b'5'..=b'8', parity @ (b'N' | b'E' | b'O'), stop @ b'1'..=b'2'] => {
                Ok(Self { data_bits: data - b'0', parity: parity.into(), stop_bits: stop - b'0' })
            }
            _ => Err(format!("\"{text}\" isn't a line format; write data bits, parity and stop bits, such as \"8N1\"")),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Modbus {
    /// Neighbouring registers are read together, up to this many.
    pub max_block: u16,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Text {
    pub send_end: String,
    pub reply_end: String,
    /// Replies with which the instrument refuses a request.
    #[serde(default)]
    pub refusals: Vec<Refusal>,
    /// Lines that the instrument sends unasked.
    #[serde(default)]
    pub ignore: Vec<Reply>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refusal {
    pub reply: Reply,
    pub means: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    #[serde(default)]
    pub kind: Kind,
    pub unit: Option<Unit>,
    /// The unit of a series' first column.
    pub axis_unit: Option<Unit>,
    /// What the instrument can read or be set to, in `unit`.
    pub range: Option<[f64; 2]>,
    /// The step to which a written value is rounded.
    pub resolution: Option<f64>,
    /// The hazard category that any use of this output brings.
    pub hazard: Option<String>,
    /// `false` if any write but "off" does something once, such as a dose.
    #[serde(default = "yes")]
    pub repeatable: bool,
    /// For a value kept in EEPROM: how many changes tasks may make in a day.
    pub writes_per_day: Option<u32>,
    pub read: Option<Access>,
    pub write: Option<Access>,
    /// Switches the output on for a number of seconds, timed by the instrument: a watchdog.
    pub pulse: Option<Access>,
    /// Signs that a reading must not be believed.
    #[serde(default)]
    pub faults: Vec<Check>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Number,
    Switch,
    Series,
}

/// What a channel reads.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A switch is 1 or 0.
    Number(f64),
    Series(Vec<[f64; 2]>),
}

impl Channel {
    pub fn can_be_polled(&self) -> bool {
        self.read.is_some() && self.kind != Kind::Series
    }

    /// Whether a value that was read back is the one that was sent.
    pub fn agrees(&self, found: f64, sent: f64) -> bool {
        (found - sent).abs() <= self.resolution.map_or(sent.abs() * 1e-6, |step| step * 0.51)
    }

    /// `value` as the instrument will hold it.
    pub fn round(&self, value: f64) -> f64 {
        self.resolution.map_or(value, |step| super::units::tidy((value / step).round() * step))
    }
}

/// A test on something that an instrument reports, before any scaling.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// What to read. In a fault, the default is the channel's own value.
    pub read: Option<Access>,
    pub equals: Option<f64>,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub contains: Option<String>,
    pub means: String,
}

/// An exchange on the wire and what it means. Examples run as tests.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Example {
    #[serde(default)]
    pub address: Address,
    pub read: Option<String>,
    pub write: Option<String>,
    pub pulse: Option<String>,
    pub value: Option<f64>,
    /// Part of the message, if the exchange must fail.
    pub error: Option<String>,
    /// Lines that begin `> ` for the box and `< ` for the instrument; hexadecimal for Modbus.
    pub wire: Vec<String>,
}

/// A unit's address on a shared line: a Modbus unit number, or what `{address}` stands for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "toml::Value")]
pub struct Address(pub String);

impl From<toml::Value> for Address {
    fn from(value: toml::Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }
}

impl Driver {
    pub fn load(files: &mut super::Files, name: &str) -> Result<Arc<Self>, Error> {
        let (mut driver, place): (Self, _) = files.parse(name)?;
        place.require(driver.modbus.is_some() != driver.text.is_some(), "give either a [modbus] or a [text] table")?;
        place.key("sources").require(!driver.sources.is_empty(), "name the manual that the driver follows")?;
        place.key("line").key("baud").require(driver.line.baud >= 50, "baud must be at least 50")?;
        let timeout_fits = (Time::millis(1)..=Time::seconds(60)).contains(&driver.line.timeout);
        place.key("line").key("timeout").require(timeout_fits, "timeout must be from 1 ms to 60 s")?;
        if let Some(modbus) = &driver.modbus {
            let fits = (1..=125).contains(&modbus.max_block);
            place.key("modbus").key("max_block").require(fits, "max_block must be from 1 to 125")?;
        }
        if let Some(text) = &driver.text {
            place.key("text").key("reply_end").require(!text.reply_end.is_empty(), "reply_end can't be empty")?;
        }
        let scope = access::Scope { exchanges: &driver.exchanges, is_modbus: driver.modbus.is_some() };
        for (index, check) in driver.expects.iter_mut().enumerate() {
            check.resolve(None, &scope, &place.key("expects").key(index))?;
        }
        for (name, channel) in &mut driver.channels {
            let place = place.key("channels").key(name);
            place.identifier(name)?;
            channel.resolve(&scope, &place)?;
        }
        Ok(Arc::new(Self { place, ..driver }))
    }
}

impl Channel {
    fn resolve(&mut self, scope: &access::Scope, place: &Place) -> Result<(), Error> {
        place.require(self.read.is_some() || self.write.is_some(), "a channel needs `read`, `write` or both")?;
        match self.kind {
            Kind::Switch => place.key("unit").require(self.unit.is_none(), "a switch has no unit; remove it")?,
            _ => place.require(self.unit.is_some(), "the channel needs a `unit`, or `kind = \"switch\"`")?,
        }
        let is_series = self.kind == Kind::Series;
        place.require(is_series == self.axis_unit.is_some(), "a series, and only a series, has an `axis_unit`")?;
        place.key("write").require(!is_series || self.write.is_none(), "a series can only be read")?;
        place
            .key("range")
            .require(self.range.is_none_or(|[low, high]| low < high), "write the range as [lowest, highest]")?;
        let positive = self.resolution.is_none_or(|step| step.is_normal() && step > 0.0);
        place.key("resolution").require(positive, "resolution must be more than zero")?;
        let is_readable_switch = self.kind == Kind::Switch && self.read.is_some() && self.write.is_some();
        place.key("pulse").require(
            self.pulse.is_none() || is_readable_switch,
            "only a switch that can be read and written can pulse",
        )?;

        if let Some(read) = &mut self.read {
            place.key("read").check(read.resolve_read(scope))?;
        }
        for (key, write) in [("write", &mut self.write), ("pulse", &mut self.pulse)] {
            if let Some(write) = write {
                place.key(key).check(write.resolve_write(scope))?;
            }
        }
        for (index, fault) in self.faults.iter_mut().enumerate() {
            fault.resolve(self.read.as_ref(), scope, &place.key("faults").key(index))?;
        }
        Ok(())
    }
}

impl Check {
    fn resolve(&mut self, own: Option<&Access>, scope: &access::Scope, place: &Place) -> Result<(), Error> {
        let tests = [self.equals, self.above, self.below].iter().flatten().count() + self.contains.iter().count();
        place.require(tests == 1, "give one of `equals`, `above`, `below` and `contains`")?;
        self.read = self.read.take().or_else(|| own.cloned());
        let read = self.read.as_mut().ok_or_else(|| place.error("say what to `read`"))?;
        place.key("read").check(read.resolve_read(scope))
    }
}

fn yes() -> bool {
    true
}
