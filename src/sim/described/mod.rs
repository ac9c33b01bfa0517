//! Instruments that a lab describes in TOML: what they say on the wire, and the variables behind that.
//!
//! The description is the instrument's side of the conversation and is written apart from the driver, so a slip in
//! one of the two shows.

mod effect;
mod formula;
mod pattern;
mod registers;
#[cfg(test)]
mod tests;
mod text;
mod variables;

use fastrand::Rng;
use indexmap::IndexMap;
use serde::Deserialize;

use self::registers::{Registers, WrittenRegister};
use self::text::{Commands, WrittenCommand};
use self::variables::{Variables, WrittenFault, WrittenVariable};
use super::device::{Channel, Device, Reply};
use super::faults::Faults;
use super::line::{Cable, Framing};
use super::panel::Panel;
use super::rig::{Measure, Rig};
use crate::site::{Error, Files, Place};

const MAX_LINES: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    variables: IndexMap<String, WrittenVariable>,
    #[serde(default)]
    faults: IndexMap<String, WrittenFault>,
    #[serde(default)]
    lines: IndexMap<String, WrittenLine>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenLine {
    baud: Option<u32>,
    request_end: Option<String>,
    reply_end: Option<String>,
    otherwise: Option<String>,
    #[serde(default)]
    commands: Vec<WrittenCommand>,
    /// By Modbus address.
    #[serde(default)]
    units: IndexMap<String, Vec<WrittenRegister>>,
}

enum Protocol {
    Text(Commands),
    Modbus(Vec<Registers>),
}

pub struct Described {
    variables: Variables,
    protocols: IndexMap<&'static str, Protocol>,
    cables: &'static [Cable],
    /// The example rig to which a site adds these instruments.
    beside: Option<Box<dyn Rig>>,
}

impl Described {
    pub fn load(
        files: &mut Files,
        names: &[String],
        mut beside: Option<Box<dyn Rig>>,
        noise: Rng,
    ) -> Result<Self, Error> {
        let (mut variables, mut faults, mut lines) = (IndexMap::new(), IndexMap::new(), IndexMap::new());
        for name in names {
            let (file, place): (File, _) = files.parse(name)?;
            gather(&mut variables, file.variables, &place.key("variables"))?;
            gather(&mut faults, file.faults, &place.key("faults"))?;
            gather(&mut lines, file.lines, &place.key("lines"))?;
        }
        if let Some(example) = &mut beside {
            let channels = example.channels().into_iter().map(|channel| channel.name).collect::<Vec<_>>();
            let truth = example.truth().into_iter().map(|(name, _)| name);
            refuse_namesakes(&variables, channels.iter().map(String::as_str).chain(truth))?;
            refuse_namesakes(&lines, example.cables().iter().map(|cable| cable.name))?;
        }

        let variables = Variables::new(&variables, &faults, noise)?;
        let mut cables = beside.as_ref().map_or(Vec::new(), |example| example.cables().to_vec());
        let mut protocols = IndexMap::new();
        for (name, (line, place)) in lines {
            place.identifier(&name)?;
            place.require(protocols.len() < MAX_LINES, format_args!("a site may simulate {MAX_LINES} lines"))?;
            let (cable, protocol) = line.resolve(name, &variables, &place)?;
            protocols.insert(cable.name, protocol);
            cables.push(cable);
        }
        // Like the examples' cables, these few bytes last as long as the process.
        Ok(Self { variables, protocols, cables: cables.leak(), beside })
    }
}

/// Things by name, each with where it is written.
type Placed<T> = IndexMap<String, (T, Place)>;

fn gather<T>(all: &mut Placed<T>, more: IndexMap<String, T>, table: &Place) -> Result<(), Error> {
    more.into_iter().try_for_each(|(name, thing)| {
        let place = table.key(&name);
        place.define(all, name, (thing, place.clone()))
    })
}

fn refuse_namesakes<'a, T>(own: &Placed<T>, mut taken: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    let clash = taken.find_map(|name| own.get_key_value(name));
    clash.map_or(Ok(()), |(name, (_, place))| {
        Err(place.error(format_args!("the example rig already simulates `{name}`; choose another name")))
    })
}

impl WrittenLine {
    fn resolve(self, name: String, variables: &Variables, place: &Place) -> Result<(Cable, Protocol), Error> {
        let baud = self.baud.unwrap_or(9600);
        place.key("baud").require((50..=4_000_000).contains(&baud), "baud must be from 50 to 4000000")?;
        let (framing, protocol) = match (self.commands.is_empty(), self.units.is_empty()) {
            (false, true) => {
                let commands = Commands::new(self, variables, place)?;
                (Framing::Text(vec![commands.last_byte()].leak()), Protocol::Text(commands))
            }
            (true, false) => {
                let is_plain = [self.request_end, self.reply_end, self.otherwise].iter().all(Option::is_none);
                place.require(is_plain, "a Modbus line has no `request_end`, `reply_end` or `otherwise`")?;
                let unit = |(address, written): (String, _)| {
                    Registers::new(&address, written, variables, &place.key("units").key(&address))
                };
                (Framing::ModbusRtu, Protocol::Modbus(self.units.into_iter().map(unit).collect::<Result<_, _>>()?))
            }
            _ => return Err(place.error("give a line either text `commands` or Modbus `units`")),
        };
        Ok((Cable { name: name.leak(), baud, framing }, protocol))
    }
}

impl Rig for Described {
    fn cables(&self) -> &'static [Cable] {
        self.cables
    }

    /// The described instruments aren't among them, since they share their variables.
    fn devices(&mut self) -> Vec<(&'static str, &mut dyn Device)> {
        self.beside.as_mut().map_or(Vec::new(), |example| example.devices())
    }

    fn answer(&mut self, cable: &Cable, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        let variables = &mut self.variables;
        match self.protocols.get(cable.name) {
            Some(Protocol::Text(commands)) => commands.answer(request, variables, panel),
            Some(Protocol::Modbus(units)) => units.iter().find_map(|unit| unit.answer(request, variables, panel)),
            None => self.beside.as_mut()?.answer(cable, request, panel),
        }
    }

    fn channels(&mut self) -> Vec<Channel> {
        let examples = self.beside.iter_mut().flat_map(|example| example.channels());
        examples.chain(self.variables.channels()).collect()
    }

    fn declare_faults(&self, faults: &mut Faults) {
        self.beside.iter().for_each(|example| example.declare_faults(faults));
        self.variables.declare_faults(faults);
    }

    fn step(&mut self, step_s: f64, faults: &mut Faults, panel: &mut Panel) {
        self.beside.iter_mut().for_each(|example| example.step(step_s, faults, panel));
        self.variables.step(step_s, faults, panel);
    }

    fn truth(&self) -> Vec<(&str, f64)> {
        self.beside.iter().flat_map(|example| example.truth()).chain(self.variables.truth()).collect()
    }

    fn measures(&self) -> Vec<(String, Measure)> {
        self.beside.iter().flat_map(|example| example.measures()).chain(self.variables.measures()).collect()
    }

    fn is_timing(&self) -> bool {
        self.beside.is_some() || self.variables.is_timing()
    }
}

/// Each character of a description's text is one byte on the wire.
fn bytes_of(text: &str) -> Result<Vec<u8>, String> {
    let too_wide = |c| format!("`{c}` isn't one byte; write each of its bytes, from \\u0000 to \\u00FF");
    text.chars().map(|c| u8::try_from(c).map_err(|_| too_wide(c))).collect()
}
