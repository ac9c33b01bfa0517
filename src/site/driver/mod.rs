//! Driver files: what one model of instrument offers, and the bytes that reach it.

mod access;
mod packing;
mod protocol;
mod template;

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::{Access, Register, Route, Step, Table};
pub use self::protocol::{Checksum, FlowControl, Format, Line, Modbus, Mqtt, Text};
pub use self::template::{Bytes, Field, Reply, Request};
use super::units::{Time, Unit};
use super::{Error, Place};

/// A labharness driver for one model of instrument.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Driver {
    pub model: String,
    pub status: Status,
    /// The manuals and other drivers that it follows.
    pub sources: Vec<String>,
    /// The settings that the instrument leaves the factory with.
    #[serde(default)]
    pub line: Line,
    pub modbus: Option<Modbus>,
    pub text: Option<Text>,
    pub mqtt: Option<Mqtt>,
    /// Tells this model from others. `labharness probe` sends it to unknown instruments, so it must be harmless to any.
    pub identity: Option<Check>,
    /// Written whenever contact is made and the identity holds. They pass no guard, so they only configure.
    #[serde(default)]
    pub init: Vec<Setting>,
    /// Checked after that, before anything but a safe command is written.
    #[serde(default)]
    pub expects: Vec<Check>,
    /// A timer in the instrument that stops it when the box falls silent.
    pub watchdog: Option<Watchdog>,
    /// Exchanges of several steps, or that several channels share.
    #[serde(default)]
    exchanges: IndexMap<String, Vec<Step>>,
    pub channels: IndexMap<String, Channel>,
    #[serde(default)]
    pub examples: Vec<Example>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub write: Access,
    /// For a register, or a request with `{value}`.
    pub value: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watchdog {
    /// It must switch nothing on.
    pub feed: Setting,
    pub every: Time,
}

/// How far a driver can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    SimulatedOnly,
    FromManual,
    CheckedOnThirdPartySimulator,
    CheckedOnHardware,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// Switches it off, where that is another command than `write`.
    pub stop: Option<Access>,
    /// `false` if a write doesn't show in the next read.
    #[serde(default = "yes")]
    pub read_back: bool,
    /// Switches the output on for a number of seconds, timed by the instrument: a watchdog.
    pub pulse: Option<Access>,
    /// Signs that a reading must not be believed.
    #[serde(default)]
    pub faults: Vec<Check>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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

impl Value {
    pub fn number(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

impl Channel {
    pub fn can_be_polled(&self) -> bool {
        self.read.is_some() && self.kind != Kind::Series
    }

    /// How to write `value`. A plain command can only switch on.
    pub fn writer(&self, value: f64) -> Option<&Access> {
        let stop = self.stop.as_ref().filter(|_| value == 0.0);
        stop.or(self.write.as_ref().filter(|write| value != 0.0 || write.takes_value()))
    }

    /// Whether writing `value` does something once, so that it mustn't be sent again.
    pub fn acts_once(&self, value: f64) -> bool {
        !self.repeatable && value != 0.0
    }

    /// Whether reading it shows that `value` was written.
    pub fn shows(&self, value: f64) -> bool {
        self.can_be_polled() && self.read_back && !self.acts_once(value)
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
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "toml::Value")]
#[schemars(with = "access::Numeral")]
pub struct Address(pub String);

impl From<toml::Value> for Address {
    fn from(value: toml::Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }
}

impl Driver {
    pub fn load(files: &mut super::Files, name: &str) -> Result<Arc<Self>, Error> {
        let (mut driver, place): (Self, _) = files.parse(name)?;
        if driver.mqtt.is_some() {
            let text = driver.text.get_or_insert_default();
            (text.send_end, text.reply_end) = (Bytes(b"\n".into()), Bytes(b"\n".into()));
        }
        driver.check_protocol(&place)?;
        let has_frames =
            driver.text.as_ref().is_some_and(|text| !text.reply_end.0.is_empty() || text.length_byte.is_some());
        let scope = access::Scope { exchanges: &driver.exchanges, is_modbus: driver.modbus.is_some(), has_frames };
        driver.identity.iter_mut().try_for_each(|check| check.resolve(None, &scope, &place.key("identity")))?;
        for (index, check) in driver.expects.iter_mut().enumerate() {
            check.resolve(None, &scope, &place.key("expects").key(index))?;
        }
        for (index, setting) in driver.init.iter_mut().enumerate() {
            setting.resolve(&scope, &place.key("init").key(index))?;
        }
        if let Some(watchdog) = &mut driver.watchdog {
            place.key("watchdog").require(watchdog.every >= Time::millis(100), "feed it every 100 ms at the most")?;
            watchdog.feed.resolve(&scope, &place.key("watchdog"))?;
        }
        for (name, channel) in &mut driver.channels {
            let place = place.key("channels").key(name);
            place.identifier(name)?;
            channel.resolve(&scope, &place)?;
        }
        for (index, setting) in driver.init.iter().enumerate() {
            driver.check_unguarded(setting, &place.key("init").key(index))?;
        }
        driver.watchdog.iter().try_for_each(|it| driver.check_unguarded(&it.feed, &place.key("watchdog")))?;
        Ok(Arc::new(Self { place, ..driver }))
    }

    /// The bus sends settings by itself, even after a trip, so one mustn't be a way round the guard.
    fn check_unguarded(&self, setting: &Setting, place: &Place) -> Result<(), Error> {
        self.channels.iter().try_for_each(|(name, channel)| {
            place.require(
                !channel.write.iter().chain(&channel.pulse).any(|write| setting.write.overlaps(write)),
                format_args!(
                    "this writes the channel `{name}`, and passes no guard; set that in a skill or a safe step"
                ),
            )
        })
    }

    fn check_protocol(&self, place: &Place) -> Result<(), Error> {
        place.require(
            self.modbus.is_some() != self.text.is_some(),
            "give one of the tables [modbus], [text] and [mqtt]",
        )?;
        place.key("sources").require(!self.sources.is_empty(), "name the manual that the driver follows")?;
        let line = place.key("line");
        line.key("baud").require(self.line.baud >= 50, "baud must be at least 50")?;
        line.key("timeout").require(
            (Time::millis(1)..=access::MAX_WAIT).contains(&self.line.timeout),
            "timeout must be from 1 ms to 1 min",
        )?;
        line.require(
            self.line.pause.max(self.line.latency) <= access::MAX_WAIT,
            "`pause` and `latency` may be 1 min at most",
        )?;
        let fits = self.modbus.as_ref().is_none_or(|modbus| (1..=125).contains(&modbus.max_block));
        place.key("modbus").key("max_block").require(fits, "max_block must be from 1 to 125")
    }

    pub fn takes_address(&self) -> bool {
        let accesses = self.channels.values().flat_map(|channel| channel.read.iter().chain(&channel.write));
        accesses.flat_map(Access::steps).any(|step| step.send.takes_address())
    }

    /// The JSON Schema of driver files, for editors.
    pub fn schema() -> serde_json::Value {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>().to_value()
    }
}

impl Setting {
    fn resolve(&mut self, scope: &access::Scope, place: &Place) -> Result<(), Error> {
        place.check(self.write.resolve_write(scope))?;
        place.require(
            self.value.is_some() == self.write.takes_value(),
            "give a `value` for a register or a request with {value}, and otherwise none",
        )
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
        for (key, write) in [("write", &mut self.write), ("stop", &mut self.stop), ("pulse", &mut self.pulse)] {
            if let Some(write) = write {
                place.key(key).check(write.resolve_write(scope))?;
            }
        }
        let is_plain_command = self.kind == Kind::Switch && (self.stop.is_some() || !self.repeatable);
        let sends_value = |access: &Option<Access>| access.as_ref().is_none_or(Access::takes_value);
        let remedy = "the request never sends {value}; add it or, for a switch, give `stop` or `repeatable = false`";
        place.key("write").require(is_plain_command || sends_value(&self.write), remedy)?;
        place
            .key("pulse")
            .require(sends_value(&self.pulse), "the request never sends {value}, the pulse's length; add it")?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::{Files, example};

    #[test]
    fn a_setting_that_writes_a_channel_is_refused() {
        for (model, setting, channel) in [
            ("waveshare-relay-d", "init = [{ write.coil = 0, value = 1 }]", "relay_1"),
            ("alicat-mc", "init = [{ write.send = '{address}s 20' }]", "setpoint"),
            ("tasmota-relay", "watchdog = { feed.write.send = 'cmnd/{address}/Power on', every = '1 s' }", "power"),
            ("new-era-ne-1000", "watchdog = { feed.write.send = '{address}RUN', every = '1 s' }", "running"),
        ] {
            let (file, text) = example::drivers().find(|(file, _)| file.ends_with(&format!("{model}.toml"))).unwrap();
            let texts = [(file.clone(), format!("{setting}\n{text}").into())];
            let fault = Driver::load(&mut Files::from_texts("".as_ref(), texts.into()), &file).unwrap_err();
            assert!(fault.message.contains(&format!("writes the channel `{channel}`")), "{fault}");
        }
    }
}
