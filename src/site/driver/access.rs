//! How one value is read or written: a Modbus register, or a field of a text exchange.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Reply, Request};
use crate::site::lookup;
use crate::site::units::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct Access {
    pub route: Route,
    /// A value is the number on the wire times `scale`, plus `offset`.
    pub scale: f64,
    pub offset: f64,
    /// Words on the wire, and the values that they stand for.
    pub words: IndexMap<String, f64>,
    /// Reads as 1 if the field contains this text, and else as 0.
    pub contains: Option<String>,
    #[serde(skip)]
    exchange: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Route {
    Register(Register),
    Exchange { steps: Vec<Step>, field: String },
}

#[derive(Clone, Debug, Serialize)]
pub struct Register {
    pub table: Table,
    /// As on the wire, counting from 0.
    pub address: u16,
    /// `None` for a coil or a discrete input used as a plain bit.
    pub number: Option<NumberType>,
    pub order: ByteOrder,
    /// The lowest and highest bit of a field within the number.
    pub bits: Option<[u8; 2]>,
}

impl Register {
    /// How many registers or bits it takes up.
    pub fn count(&self) -> u16 {
        self.number.map_or(1, NumberType::registers)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Table {
    Coil,
    Discrete,
    Holding,
    Input,
}

impl Table {
    pub fn holds_bits(self) -> bool {
        matches!(self, Self::Coil | Self::Discrete)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NumberType {
    U16,
    I16,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

impl NumberType {
    pub fn registers(self) -> u16 {
        match self {
            Self::U16 | Self::I16 => 1,
            Self::U32 | Self::I32 | Self::F32 => 2,
            Self::U64 | Self::I64 | Self::F64 => 4,
        }
    }
}

/// The order on the wire of a number's bytes, where `a` is the most significant.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ByteOrder {
    #[default]
    Abcd,
    Badc,
    Cdab,
    Dcba,
}

impl ByteOrder {
    /// Turns big-endian bytes into this order, or back.
    pub fn apply(self, bytes: &mut [u8]) {
        if matches!(self, Self::Cdab | Self::Dcba) {
            bytes.reverse();
        }
        if matches!(self, Self::Badc | Self::Cdab) {
            bytes.chunks_exact_mut(2).for_each(<[u8]>::reverse);
        }
    }
}

/// One request of a text exchange, and its reply if one comes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub send: Request,
    /// Replaces the driver's `send_end`.
    pub end: Option<String>,
    pub reply: Option<Reply>,
    /// Replaces the line's timeout, for a slow measurement.
    pub timeout: Option<Time>,
}

/// What a driver offers to the accesses in it.
pub(super) struct Scope<'a> {
    pub exchanges: &'a IndexMap<String, Vec<Step>>,
    pub is_modbus: bool,
}

impl Access {
    pub(super) fn resolve_read(&mut self, scope: &Scope) -> Result<(), String> {
        self.resolve(scope)?;
        match &self.route {
            Route::Register(Register { table: Table::Coil, number: Some(_), .. }) => {
                Err("a coil reads as a bit; remove `type`".into())
            }
            Route::Exchange { steps, .. } if steps.iter().any(|step| step.send.takes_value()) => {
                Err("a read has no {value} to send; remove it".into())
            }
            Route::Exchange { steps, field }
                if !steps.iter().flat_map(|step| &step.reply).any(|reply| reply.has(field)) =>
            {
                Err(format!("no reply has a field {{{field}}}; add it, or name another with `field`"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn resolve_write(&mut self, scope: &Scope) -> Result<(), String> {
        self.resolve(scope)?;
        match &self.route {
            Route::Register(Register { table: Table::Input | Table::Discrete, .. }) => {
                Err("Modbus can't write to inputs; use `holding` or `coil`".into())
            }
            Route::Register(Register { bits: Some(_), .. }) => {
                Err("writing part of a register would clear its other bits; write the whole register".into())
            }
            Route::Exchange { steps, .. } if !steps.iter().any(|step| step.send.takes_value()) => {
                Err("the request never sends {value}; add it".into())
            }
            _ => Ok(()),
        }
    }

    fn resolve(&mut self, scope: &Scope) -> Result<(), String> {
        match (&mut self.route, self.exchange.take()) {
            (Route::Register(_), _) if !scope.is_modbus => {
                return Err("a text driver has no registers; use `send`".into());
            }
            (Route::Exchange { .. }, _) if scope.is_modbus => {
                return Err("a Modbus driver sends no text; name a register".into());
            }
            (Route::Exchange { steps, .. }, Some(name)) => {
                steps.clone_from(lookup("exchange", scope.exchanges, &name)?)
            }
            _ => {}
        }
        Ok(())
    }
}

/// An access as a driver file has it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    holding: Option<u16>,
    input: Option<u16>,
    coil: Option<u16>,
    discrete: Option<u16>,
    #[serde(rename = "type")]
    number: Option<NumberType>,
    #[serde(default)]
    order: ByteOrder,
    bit: Option<u8>,
    bits: Option<[u8; 2]>,

    exchange: Option<String>,
    send: Option<Request>,
    reply: Option<Reply>,
    timeout: Option<Time>,
    field: Option<String>,
    #[serde(default)]
    words: IndexMap<String, f64>,
    contains: Option<String>,

    scale: Option<f64>,
    #[serde(default)]
    offset: f64,
}

impl Written {
    fn register(&self, table: Table, address: u16) -> Result<Register, String> {
        if self.reply.is_some() || self.field.is_some() || self.contains.is_some() || !self.words.is_empty() {
            return Err("`reply`, `field`, `words` and `contains` belong to text exchanges; remove them".into());
        }
        let number = match (table.holds_bits(), self.number) {
            (false, number) => Some(number.unwrap_or(NumberType::U16)),
            (true, None) => None,
            (true, Some(NumberType::U16)) if table == Table::Coil => Some(NumberType::U16),
            (true, Some(_)) => return Err("a bit has no `type`, except \"u16\" to write a raw value to a coil".into()),
        };
        let bits = self.bits.or(self.bit.map(|bit| [bit, bit]));
        let width = number
            .filter(|number| !matches!(number, NumberType::F32 | NumberType::F64))
            .map_or(0, |n| n.registers() * 16);
        if bits.is_some_and(|[low, high]| low > high || u16::from(high) >= width) {
            return Err("`bits` must be [lowest, highest] within an integer register, counting from 0".into());
        }
        let register = Register { table, address, number, order: self.order, bits };
        address.checked_add(register.count() - 1).ok_or("the value runs past the last register")?;
        Ok(register)
    }
}

impl TryFrom<Written> for Access {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let tables = [
            (Table::Holding, written.holding),
            (Table::Input, written.input),
            (Table::Coil, written.coil),
            (Table::Discrete, written.discrete),
        ];
        let registers: Vec<_> = tables.iter().filter_map(|(table, address)| Some((*table, (*address)?))).collect();
        let route = match (registers.as_slice(), &written.send, &written.exchange) {
            (&[(table, address)], None, None) => Route::Register(written.register(table, address)?),
            ([], send, exchange) if send.is_some() != exchange.is_some() => {
                let step = |send| Step { send, end: None, reply: written.reply.clone(), timeout: written.timeout };
                let field = written.field.clone().unwrap_or_else(|| "value".into());
                Route::Exchange { steps: send.clone().map(step).into_iter().collect(), field }
            }
            _ => return Err("give exactly one of `holding`, `input`, `coil`, `discrete`, `send` and `exchange`".into()),
        };
        let scale = written.scale.unwrap_or(1.0);
        if !scale.is_normal() || !written.offset.is_finite() {
            return Err("`scale` must be a number other than zero, and `offset` a number".into());
        }
        let Written { offset, words, contains, exchange, .. } = written;
        Ok(Self { route, scale, offset, words, contains, exchange })
    }
}
