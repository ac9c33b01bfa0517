//! How one value is read or written: a Modbus register, or a field of a text exchange.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bytes, Reply, Request};
use crate::site::lookup;
use crate::site::units::Time;

pub(super) const MAX_WAIT: Time = Time::seconds(60);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
#[schemars(with = "Written")]
pub struct Access {
    pub route: Route,
    /// A value is the number on the wire times `scale`, plus `offset`.
    pub scale: f64,
    pub offset: f64,
    /// Words on the wire, and the values that they stand for.
    pub words: IndexMap<String, f64>,
    /// Reads as 1 if the field contains this text, and else as 0.
    pub contains: Option<String>,
    /// The lowest and highest bit of a field within the number.
    pub bits: Option<[u8; 2]>,
    /// Numbers on the wire that mean "no valid reading".
    pub sentinels: Vec<f64>,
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
    /// Written with function 15 or 16, even if it is a single bit or register.
    pub as_multiple: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub send: Request,
    /// Follows the request in place of all the driver's framing.
    pub end: Option<Bytes>,
    /// Leave it out if none comes.
    pub reply: Option<Reply>,
    /// A refusal that is harmless here, such as "already stopped".
    pub tolerate: Option<Reply>,
    /// Replaces the line's pause.
    pub pause: Option<Time>,
    /// Replaces the line's timeout, for a slow measurement.
    pub timeout: Option<Time>,
}

/// What a driver offers to the accesses in it.
pub(super) struct Scope<'a> {
    pub exchanges: &'a IndexMap<String, Vec<Step>>,
    pub is_modbus: bool,
    /// Whether a reply's end can be told without knowing its length.
    pub has_frames: bool,
}

impl Access {
    pub fn steps(&self) -> &[Step] {
        match &self.route {
            Route::Register(_) => &[],
            Route::Exchange { steps, .. } => steps,
        }
    }

    pub fn takes_value(&self) -> bool {
        matches!(self.route, Route::Register(_)) || self.steps().iter().any(|step| step.send.takes_value())
    }

    /// Whether writing both would write one register, or send one command.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let span = |register: &Register| (u32::from(register.address), u32::from(register.count()));
        match (&self.route, &other.route) {
            (Route::Register(a), Route::Register(b)) => {
                let ((a_start, a_count), (b_start, b_count)) = (span(a), span(b));
                a.table == b.table && a_start < b_start + b_count && b_start < a_start + a_count
            }
            _ => {
                // The steps around an exchange's own command select, wait or ask for errors, and are often shared.
                let valued = other.steps().iter().find(|step| step.send.takes_value());
                let command = valued.or(other.steps().last());
                command.is_some_and(|command| {
                    self.steps().iter().any(|step| command.send.may_give(&step.send, other.words.keys()))
                })
            }
        }
    }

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
            _ if self.bits.is_some() => {
                Err("writing part of a number would clear its other bits; write the whole of it".into())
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
        let is_framed = |reply: &Reply| scope.has_frames || reply.fixed_length().is_some();
        match self.steps() {
            [] if !scope.is_modbus => Err("the exchange has no steps; add one".into()),
            steps if !steps.iter().flat_map(|step| &step.reply).all(is_framed) => {
                Err("nothing tells where this reply ends; give `reply_end` under [text]".into())
            }
            steps if steps.iter().any(|step| step.timeout.max(step.pause) > Some(MAX_WAIT)) => {
                Err(format!("`timeout` and `pause` may be {MAX_WAIT} at most"))
            }
            _ => Ok(()),
        }
    }
}

/// A whole number, or one in quotes such as `"0x9C41"`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a whole number, such as 360 or 0x0168")]
pub(super) enum Numeral {
    Bare(i64),
    Quoted(String),
}

impl Numeral {
    fn address(&self, table: Table) -> Result<u16, String> {
        let text = match self {
            Self::Bare(number) => number.to_string(),
            Self::Quoted(text) => text.trim().to_ascii_lowercase(),
        };
        let hex = text.strip_prefix("0x").or(text.strip_suffix('h')).map(|digits| i64::from_str_radix(digits, 16));
        let is_hex = hex.is_some();
        let number = hex
            .unwrap_or_else(|| text.parse())
            .map_err(|_| format!("\"{text:.20}\" isn't a register; write it like 360 or 0x0168"))?;
        let prefix = match table {
            Table::Coil => None,
            Table::Discrete => Some(1),
            Table::Input => Some(3),
            Table::Holding => Some(4),
        };
        let numbering = prefix.and_then(|prefix| {
            [(10_000, 9_999), (100_000, 65_536)].into_iter().find_map(|(base, count)| {
                Some(prefix * base + 1).filter(|first| (*first..first + count).contains(&number))
            })
        });
        match (numbering.filter(|_| !is_hex), u16::try_from(number)) {
            (Some(first), fits) => {
                let otherwise = fits.map(|address| {
                    format!("; if the address really is {address}, write \"0x{address:04X}\" in quotes")
                });
                Err(format!(
                    "{number} is ambiguous: manuals that count from {first} mean address {} on the wire, so write that{}",
                    number - first,
                    otherwise.unwrap_or_default()
                ))
            }
            (None, fits) => fits.map_err(|_| format!("{number} isn't a register; addresses go from 0 to 65535")),
        }
    }
}

/// Where one value is: in a Modbus register, counting from 0 as on the wire, or in an exchange.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Written {
    holding: Option<Numeral>,
    input: Option<Numeral>,
    coil: Option<Numeral>,
    discrete: Option<Numeral>,
    #[serde(rename = "type")]
    number: Option<NumberType>,
    #[serde(default)]
    order: ByteOrder,
    /// 15 or 16, for an instrument that takes no single writes.
    function: Option<u8>,

    /// The name of one under `exchanges`.
    exchange: Option<String>,
    send: Option<Request>,
    reply: Option<Reply>,
    timeout: Option<Time>,
    pause: Option<Time>,
    /// The reply's field that holds it. The default is `value`.
    field: Option<String>,
    /// Words on the wire, and the values that they stand for.
    #[serde(default)]
    words: IndexMap<String, f64>,
    /// Reads as 1 if the field contains this text, and else as 0.
    contains: Option<String>,

    /// One bit of the number, counting from 0.
    bit: Option<u8>,
    /// The lowest and highest bit of a field within the number.
    bits: Option<[u8; 2]>,
    /// Numbers on the wire that mean "no valid reading".
    #[serde(default)]
    sentinels: Vec<f64>,
    /// A value is the number on the wire times `scale`, plus `offset`.
    scale: Option<f64>,
    #[serde(default)]
    offset: f64,
}

impl Written {
    fn register(&self, table: Table, address: &Numeral) -> Result<Register, String> {
        if self.reply.is_some()
            || self.field.is_some()
            || self.contains.is_some()
            || self.timeout.or(self.pause).is_some()
            || !self.words.is_empty()
        {
            return Err(
                "`reply`, `field`, `words`, `contains`, `timeout` and `pause` belong to text exchanges; remove them"
                    .into(),
            );
        }
        let number = match (table.holds_bits(), self.number) {
            (false, number) => Some(number.unwrap_or(NumberType::U16)),
            (true, None) => None,
            (true, Some(NumberType::U16)) if table == Table::Coil => Some(NumberType::U16),
            (true, Some(_)) => return Err("a bit has no `type`, except \"u16\" to write a raw value to a coil".into()),
        };
        let as_multiple = match (self.function, table, number) {
            (None, ..)
            | (Some(5), Table::Coil, _)
            | (Some(6), Table::Holding, Some(NumberType::U16 | NumberType::I16)) => false,
            (Some(15), Table::Coil, None) | (Some(16), Table::Holding, _) => true,
            _ => {
                return Err(
                    "`function` only chooses how to write: 5 or 15 for a coil, 6 or 16 for a holding register".into()
                );
            }
        };
        let register = Register { table, address: address.address(table)?, number, order: self.order, as_multiple };
        register.address.checked_add(register.count() - 1).ok_or("the value runs past the last register")?;
        Ok(register)
    }

    fn exchange(&self) -> Result<Route, String> {
        let has_own_step = self.reply.is_some() || self.timeout.or(self.pause).is_some();
        if self.number.is_some() || self.function.is_some() || has_own_step && self.exchange.is_some() {
            return Err("`type` and `function` belong to registers, and a named exchange has its own `reply`, `timeout` and `pause`".into());
        }
        let step = |send| Step {
            send,
            end: None,
            reply: self.reply.clone(),
            tolerate: None,
            pause: self.pause,
            timeout: self.timeout,
        };
        Ok(Route::Exchange {
            steps: self.send.clone().map(step).into_iter().collect(),
            field: self.field.clone().unwrap_or_else(|| "value".into()),
        })
    }
}

impl TryFrom<Written> for Access {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let tables = [
            (Table::Holding, &written.holding),
            (Table::Input, &written.input),
            (Table::Coil, &written.coil),
            (Table::Discrete, &written.discrete),
        ];
        let registers: Vec<_> =
            tables.iter().filter_map(|(table, address)| Some((*table, address.as_ref()?))).collect();
        let route = match (registers.as_slice(), &written.send, &written.exchange) {
            (&[(table, address)], None, None) => Route::Register(written.register(table, address)?),
            ([], send, exchange) if send.is_some() != exchange.is_some() => written.exchange()?,
            _ => return Err("give exactly one of `holding`, `input`, `coil`, `discrete`, `send` and `exchange`".into()),
        };
        // A float holds 53 bits exactly, so a 64-bit register's bits can't all be trusted.
        let width = match &route {
            Route::Register(Register { number: Some(NumberType::U16 | NumberType::I16), .. }) => 16,
            Route::Register(Register { number: Some(NumberType::U32 | NumberType::I32), .. })
            | Route::Exchange { .. } => 32,
            Route::Register(_) => 0,
        };
        let bits = written.bits.or(written.bit.map(|bit| [bit, bit]));
        if bits.is_some_and(|[low, high]| low > high || high >= width) {
            return Err("`bits` must be [lowest, highest] within an integer of 16 or 32 bits, counting from 0".into());
        }
        let scale = written.scale.unwrap_or(1.0);
        if !scale.is_normal() || !written.offset.is_finite() {
            return Err("`scale` must be a number other than zero, and `offset` a number".into());
        }
        let Written { offset, words, contains, sentinels, exchange, .. } = written;
        Ok(Self { route, scale, offset, words, contains, bits, sentinels, exchange })
    }
}
