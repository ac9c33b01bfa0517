//! Modbus, in RTU or TCP frames: requests, replies and the numbers in registers.
//!
//! Written here rather than taken from a crate, because a bus must check a permit as it sends,
//! write raw values to coils, and verify each reply's length and echo.

use std::time::Duration;

use super::Error;
use super::framing::MODBUS_CRC;
use super::link::Link;
use crate::site::bus::Endpoint;
use crate::site::driver::{Register, Table};

pub const EXCEPTION: u8 = 0x80;
/// A TCP frame's bytes before its unit: id, protocol and length.
pub const TCP_HEADER: usize = 6;
const MAX_FRAME: usize = 260;

/// Consecutive registers or bits that are read in one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub table: Table,
    pub start: u16,
    pub count: u16,
}

impl Block {
    pub fn of(register: &Register) -> Self {
        Self { table: register.table, start: register.address, count: register.count() }
    }

    fn end(self) -> u32 {
        u32::from(self.start) + u32::from(self.count)
    }

    pub fn covers(self, other: Self) -> bool {
        self.table == other.table && self.start <= other.start && other.end() <= self.end()
    }

    /// Both as one, if `next` touches it. Gaps are never bridged: a register between may not exist.
    pub fn join(self, next: Self, max_count: u16) -> Option<Self> {
        let count = u16::try_from(self.end().max(next.end()) - u32::from(self.start)).ok()?;
        (self.table == next.table && u32::from(next.start) <= self.end() && count <= max_count)
            .then_some(Self { count, ..self })
    }

    pub fn data_length(self) -> usize {
        usize::from(if self.table.holds_bits() { self.count.div_ceil(8) } else { self.count * 2 })
    }

    /// The number in `register`, given this block's data.
    pub fn extract(self, data: &[u8], register: &Register) -> f64 {
        let index = usize::from(register.address - self.start);
        let Some(number) = register.number else { return (data[index / 8] >> (index % 8) & 1).into() };
        let mut bytes = data[index * 2..][..usize::from(number.registers()) * 2].to_vec();
        register.order.apply(&mut bytes);
        number.unpack(&bytes)
    }
}

/// The block's data, which is exactly as long as was asked for.
pub async fn read(link: &mut Link, unit: u8, block: Block, patience: Duration) -> Result<Vec<u8>, Error> {
    let function = match block.table {
        Table::Coil => 1,
        Table::Discrete => 2,
        Table::Holding => 3,
        Table::Input => 4,
    };
    let request = [&[function][..], &block.start.to_be_bytes(), &block.count.to_be_bytes()].concat();
    let reply = transact(link, unit, &request, patience).await?;
    match reply.get(2..) {
        Some(data) if data.len() == block.data_length() && data.len() == usize::from(reply[1]) => Ok(data.to_vec()),
        _ => Err(Error::Garbled("the reply has another length than was asked for".into())),
    }
}

pub async fn write(link: &mut Link, unit: u8, register: &Register, raw: f64, patience: Duration) -> Result<(), Error> {
    let (address, data) = (register.address.to_be_bytes(), encode(register, raw)?);
    let request = match (register.table, register.count()) {
        (Table::Coil, _) if register.as_multiple => [&[15][..], &address, &[0, 1, 1, u8::from(raw != 0.0)]].concat(),
        (Table::Coil, _) => [&[5][..], &address, &data].concat(),
        (_, 1) if !register.as_multiple => [&[6][..], &address, &data].concat(),
        (_, count) => [&[16][..], &address, &count.to_be_bytes(), &[data.len() as u8], &data].concat(),
    };
    let reply = transact(link, unit, &request, patience).await?;
    if reply == request[..5] { Ok(()) } else { Err(Error::Garbled("the reply doesn't echo the write".into())) }
}

fn encode(register: &Register, raw: f64) -> Result<Vec<u8>, Error> {
    let Some(number) = register.number else { return Ok(if raw == 0.0 { vec![0, 0] } else { vec![0xFF, 0] }) };
    let mut bytes =
        number.pack(raw).ok_or_else(|| Error::Refused(format!("{raw} doesn't fit register {}", register.address)))?;
    register.order.apply(&mut bytes);
    Ok(bytes)
}

/// Sends a function code and its data, and returns the same from the reply.
async fn transact(link: &mut Link, unit: u8, request: &[u8], patience: Duration) -> Result<Vec<u8>, Error> {
    let body = [&[unit], request].concat();
    let reply = match link.bus.endpoint {
        Endpoint::ModbusTcp(_) => over_tcp(link, &body, patience).await?,
        _ => over_rtu(link, &body, patience).await?,
    };
    match &reply[..] {
        [from, function, ..] if *from == unit && *function == request[0] => Ok(reply[1..].to_vec()),
        // A gateway's way of saying that the unit behind it is silent.
        [from, function, 0x0A | 0x0B] if *from == unit && *function == request[0] | EXCEPTION => {
            Err(Error::Silent(patience.as_millis()))
        }
        [from, function, code] if *from == unit && *function == request[0] | EXCEPTION => Err(exception(*code)),
        _ => Err(Error::Garbled("the reply is to another request".into())),
    }
}

/// A unit, function and data, with their checksum.
pub fn rtu_frame(body: &[u8]) -> Vec<u8> {
    [body, &MODBUS_CRC.checksum(body).to_le_bytes()].concat()
}

async fn over_rtu(link: &mut Link, body: &[u8], patience: Duration) -> Result<Vec<u8>, Error> {
    link.send(&rtu_frame(body)).await?;
    let frame = link.receive(patience, MAX_FRAME, frame_length).await?;
    let reply = without_stray_zeros(&frame);
    let (data, checksum) = reply.split_at(reply.len() - 2);
    if checksum == MODBUS_CRC.checksum(data).to_le_bytes() {
        return Ok(data.to_vec());
    }
    let hint = if reply.iter().zip(body).all(|(got, sent)| got == sent) {
        ", and begins as the request does, so try `echo = true`"
    } else {
        ""
    };
    Err(Error::Garbled(format!("the reply {} has a wrong checksum{hint}", hex::encode_upper(&frame))))
}

async fn over_tcp(link: &mut Link, body: &[u8], patience: Duration) -> Result<Vec<u8>, Error> {
    const MAX_LATE_REPLIES: usize = 16;
    link.transaction = link.transaction.wrapping_add(1);
    let id = link.transaction.to_be_bytes();
    link.send(&[&id[..], &[0, 0], &(body.len() as u16).to_be_bytes(), body].concat()).await?;
    let length = |bytes: &[u8]| {
        Some(TCP_HEADER + usize::from(u16::from_be_bytes([*bytes.get(4)?, *bytes.get(5)?])))
            .filter(|length| bytes.len() >= *length)
    };
    for _ in 0..=MAX_LATE_REPLIES {
        match link.receive(patience, TCP_HEADER + MAX_FRAME, length).await?.split_at(TCP_HEADER) {
            (header, _) if header[2..4] != [0, 0] => {
                return Err(Error::Garbled("the reply isn't Modbus TCP; for RTU frames, use `tcp`".into()));
            }
            (header, reply) if header[..2] == id => return Ok(reply.to_vec()),
            _ => {}
        }
    }
    Err(Error::Garbled("only replies to other requests came".into()))
}

/// An RS-485 driver switching on can look like a zero byte. No unit has address 0.
fn without_stray_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..]
}

fn frame_length(received: &[u8]) -> Option<usize> {
    let frame = without_stray_zeros(received);
    let length = match *frame.get(1)? {
        EXCEPTION.. => 5,
        1..=4 => 5 + usize::from(*frame.get(2)?),
        _ => 8,
    };
    (frame.len() >= length).then(|| received.len() - frame.len() + length)
}

pub fn exception(code: u8) -> Error {
    let meaning = match code {
        1 => "it doesn't support the function",
        2 => "it has no such register; addresses count from 0",
        3 => "the value is out of its range",
        4 => "it failed",
        6 => "it is busy",
        _ => "see its manual",
    };
    Error::Refused(format!("Modbus exception {code:02X}, {meaning}"))
}
