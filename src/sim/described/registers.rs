//! A described Modbus unit: which variable is at which address, and how it is packed there.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Deserialize;

use super::effect::{Effect, WrittenEffect};
use super::formula::Written;
use super::variables::Variables;
use crate::sim::device::Reply;
use crate::sim::device::modbus::{self, Exception, Request, Response, Span};
use crate::sim::panel::Panel;
use crate::site::units::tidy;
use crate::site::{Error, Place};

const COIL_ON: u16 = 0xFF00;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenRegister {
    holding: Option<u16>,
    input: Option<u16>,
    coil: Option<u16>,
    discrete: Option<u16>,
    variable: Option<String>,
    /// What it reads, without a variable.
    value: Option<f64>,
    #[serde(default)]
    writable: bool,
    #[serde(rename = "type")]
    kind: Option<Kind>,
    #[serde(default)]
    order: Order,
    scale: Option<f64>,
    #[serde(default)]
    offset: f64,
    #[serde(default)]
    set: IndexMap<String, Written>,
    pulses: Option<String>,
    #[serde(default)]
    feeds: Vec<String>,
    #[serde(rename = "for")]
    lasting: Option<Written>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Holding,
    Input,
    Coil,
    Discrete,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[serde(skip)]
    Bit,
    U16,
    I16,
    U32,
    I32,
    F32,
}

/// Where the bytes of a number go, from `a`, its most significant.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Abcd,
    Badc,
    Cdab,
    Dcba,
}

struct Register {
    variable: Option<usize>,
    fixed: f64,
    is_writable: bool,
    kind: Kind,
    order: Order,
    scale: f64,
    offset: f64,
    effect: Effect,
}

pub struct Registers {
    unit: u8,
    /// By first address.
    map: BTreeMap<(Table, usize), Register>,
}

impl Registers {
    pub fn new(unit: &str, written: Vec<WrittenRegister>, variables: &Variables, place: &Place) -> Result<Self, Error> {
        let address = unit.parse().ok().filter(|address: &u8| *address != 0 && address.to_string() == unit);
        let unit = address.ok_or_else(|| place.error("a unit is named by its address, from 1 to 255"))?;
        let mut this = Self { unit, map: BTreeMap::new() };
        for (index, written) in written.into_iter().enumerate() {
            let place = place.key(index);
            let (table, first, register) = Register::new(written, variables, &place)?;
            let is_free = (first..first + register.kind.width()).all(|address| this.at(table, address).is_none());
            place.require(is_free, "this address is taken by an entry above; a 32-bit number takes two")?;
            this.map.insert((table, first), register);
        }
        Ok(this)
    }

    pub fn answer(&self, frame: &[u8], variables: &mut Variables, panel: &mut Panel) -> Option<Reply> {
        modbus::serve(self.unit, frame, |request| {
            let bits = |words: Vec<u16>| Response::Bits(words.into_iter().map(|word| word != 0).collect());
            let (table, start, words) = match request {
                Request::ReadCoils(span) => return self.read(Table::Coil, span, variables, panel).map(bits),
                Request::ReadInputs(span) => return self.read(Table::Discrete, span, variables, panel).map(bits),
                Request::ReadHolding(span) => {
                    return self.read(Table::Holding, span, variables, panel).map(Response::Words);
                }
                Request::ReadInputRegisters(span) => {
                    return self.read(Table::Input, span, variables, panel).map(Response::Words);
                }
                Request::WriteCoil { address, value } => (Table::Coil, address, vec![value]),
                Request::WriteRegister { address, value } => (Table::Holding, address, vec![value]),
                Request::WriteRegisters { start, values } => (Table::Holding, start, values),
                Request::WriteCoils { start, values } => {
                    (Table::Coil, start, values.into_iter().map(|on| u16::from(on) * COIL_ON).collect())
                }
            };
            self.write(table, start.into(), &words, variables, panel).map(|()| Response::Written)
        })
    }

    /// The register that covers this address, and its first one.
    fn at(&self, table: Table, address: usize) -> Option<(usize, &Register)> {
        let (&(_, first), register) = self.map.range((table, 0)..=(table, address)).next_back()?;
        (address < first + register.kind.width()).then_some((first, register))
    }

    fn read(&self, table: Table, span: Span, variables: &mut Variables, panel: &Panel) -> Result<Vec<u16>, Exception> {
        let (start, mut words) = (usize::from(*span.start()), Vec::new());
        while words.len() < span.len() {
            let address = start + words.len();
            let (first, register) = self.at(table, address).ok_or(Exception::Address)?;
            let value = register.variable.map_or(register.fixed, |index| variables.report(index, panel));
            words.extend(&register.pack(value).ok_or(Exception::Failure)?[address - first..]);
        }
        words.truncate(span.len());
        Ok(words)
    }

    fn write(
        &self,
        table: Table,
        mut address: usize,
        mut words: &[u16],
        variables: &mut Variables,
        panel: &mut Panel,
    ) -> Result<(), Exception> {
        let mut accepted = Vec::new();
        while !words.is_empty() {
            let register = self.map.get(&(table, address)).filter(|it| it.is_writable || !it.effect.is_empty());
            let register = register.ok_or(Exception::Address)?;
            let own = words.split_off(..register.kind.width()).ok_or(Exception::Address)?;
            let value = register.unpack(own).ok_or(Exception::Value)?;
            let writes = register.variable.filter(|_| register.is_writable).map(|index| (index, value));
            let writes = writes.into_iter().collect();
            accepted.push(register.effect.accept(writes, Some(value), variables, panel).ok_or(Exception::Value)?);
            address += own.len();
        }
        accepted.into_iter().for_each(|effect| effect.apply(variables, panel));
        Ok(())
    }
}

impl Register {
    fn new(written: WrittenRegister, variables: &Variables, place: &Place) -> Result<(Table, usize, Self), Error> {
        let WrittenRegister { variable, value, writable, order, offset, set, pulses, feeds, lasting, .. } = written;
        let (table, address) = match (written.holding, written.input, written.coil, written.discrete) {
            (Some(address), None, None, None) => (Table::Holding, address),
            (None, Some(address), None, None) => (Table::Input, address),
            (None, None, Some(address), None) => (Table::Coil, address),
            (None, None, None, Some(address)) => (Table::Discrete, address),
            _ => return Err(place.error("give exactly one of `holding`, `input`, `coil` and `discrete`")),
        };
        let kind = match (table, written.kind) {
            (Table::Holding | Table::Input, kind) => kind.unwrap_or(Kind::U16),
            (_, None) => Kind::Bit,
            (Table::Coil, Some(Kind::U16)) => Kind::U16,
            _ => return Err(place.key("type").error("a bit has no `type`, but for a coil that is written a `u16`")),
        };
        let scale = written.scale.unwrap_or(1.0);
        let is_finite = scale.is_normal() && offset.is_finite() && value.is_none_or(f64::is_finite);
        place.require(is_finite, "`scale`, `offset` and `value` must be finite, and `scale` can't be zero")?;
        let effect = Effect::new(WrittenEffect { set, pulses, feeds, lasting }, true, variables, place)?;
        let can_be_written = matches!(table, Table::Holding | Table::Coil);
        let is_written = writable || !effect.is_empty();
        place.require(can_be_written || !is_written, "only a `holding` register or a `coil` can be written")?;
        let is_clear = (variable.is_some() != value.is_some()) || variable.is_none() && !effect.is_empty();
        place.require(is_clear, "give either a `variable` or a fixed `value`")?;
        let variable = variable.map(|name| if writable { variables.writable(&name) } else { variables.find(&name) });
        let variable = place.key("variable").check(variable.transpose())?;
        let fixed = value.unwrap_or(offset);
        Ok((table, address.into(), Self { variable, fixed, is_writable: writable, kind, order, scale, offset, effect }))
    }

    /// A number that is too large for its type reads as the largest that fits.
    fn pack(&self, value: f64) -> Option<Vec<u16>> {
        let raw = Some((value - self.offset) / self.scale).filter(|raw| !raw.is_nan())?;
        let halves = |number: u32| vec![(number >> 16) as u16, number as u16];
        Some(self.order.arrange(match self.kind {
            Kind::Bit => vec![(raw != 0.0).into()],
            Kind::U16 => vec![raw.round() as u16],
            Kind::I16 => vec![(raw.round() as i16).cast_unsigned()],
            Kind::U32 => halves(raw.round() as u32),
            Kind::I32 => halves((raw.round() as i32).cast_unsigned()),
            Kind::F32 => halves((raw as f32).to_bits()),
        }))
    }

    fn unpack(&self, words: &[u16]) -> Option<f64> {
        let bits = self.order.arrange(words.into()).into_iter().fold(0, |bits, word| bits << 16 | u32::from(word));
        let raw = match self.kind {
            Kind::Bit => [0, COIL_ON].iter().position(|word| *word == words[0])? as f64,
            Kind::U16 | Kind::U32 => bits.into(),
            Kind::I16 => (bits as u16).cast_signed().into(),
            Kind::I32 => bits.cast_signed().into(),
            // By way of its text, so that 0.1 is logged as 0.1.
            Kind::F32 => f32::from_bits(bits).to_string().parse().ok()?,
        };
        Some(tidy(raw * self.scale + self.offset))
    }
}

impl Kind {
    /// In addresses.
    fn width(self) -> usize {
        if matches!(self, Self::U32 | Self::I32 | Self::F32) { 2 } else { 1 }
    }
}

impl Order {
    /// From `abcd` to this order, or back.
    fn arrange(self, mut words: Vec<u16>) -> Vec<u16> {
        if matches!(self, Self::Cdab | Self::Dcba) {
            words.reverse();
        }
        if matches!(self, Self::Badc | Self::Dcba) {
            words.iter_mut().for_each(|word| *word = word.swap_bytes());
        }
        words
    }
}
