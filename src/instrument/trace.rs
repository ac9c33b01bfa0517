//! Frames as people read them.

use super::link::Frame;
use super::modbus::{EXCEPTION, TCP_HEADER, exception};
use crate::site::bus::{Bus, Endpoint};
use crate::site::rig::Instrument;

/// The bytes, and for Modbus what they mean.
pub fn describe(bus: &Bus, instrument: &Instrument, frame: &Frame) -> String {
    let arrow = if frame.is_sent { '>' } else { '<' };
    if instrument.driver.modbus.is_none() {
        return format!("{} {arrow} {}", instrument.name, frame.bytes.escape_ascii());
    }
    let meaning = modbus_body(bus, frame)
        .and_then(|body| meaning(body, frame.is_sent))
        .unwrap_or_else(|| "not a whole frame".into());
    format!("{} {arrow} {}  ({meaning})", instrument.name, spaced(&frame.bytes))
}

pub fn spaced(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(" ")
}

/// The unit, function and data, without what frames them.
pub fn modbus_body<'a>(bus: &Bus, frame: &'a Frame) -> Option<&'a [u8]> {
    match bus.endpoint {
        Endpoint::ModbusTcp(_) => frame.bytes.get(TCP_HEADER..),
        _ => frame.bytes.get(..frame.bytes.len().checked_sub(2)?),
    }
}

fn meaning(body: &[u8], is_request: bool) -> Option<String> {
    let ([unit, function], data) = body.split_first_chunk()?;
    let word = |index: usize| Some(u16::from_be_bytes([*data.get(index)?, *data.get(index + 1)?]));
    let words = |from: usize| (from..data.len()).step_by(2).filter_map(word).collect::<Vec<_>>();
    let table = match function {
        1 | 5 | 15 => "coil",
        2 => "discrete",
        4 => "input",
        _ => "holding",
    };
    let what = match (*function, is_request) {
        (EXCEPTION.., _) => exception(*data.first()?).to_string(),
        (1..=4, true) => format!("read {} from {table} {}", word(2)?, word(0)?),
        (1 | 2, false) => format!(
            "bits, lowest first: {}",
            data.get(1..)?.iter().map(|byte| format!("{:08b}", byte.reverse_bits())).collect::<String>()
        ),
        (3 | 4, false) => format!("registers {:?}", words(1)),
        (5 | 6, true) => format!("write {} to {table} {}", word(2)?, word(0)?),
        (15, true) => format!("write {} to {table} {}", data.get(5)?, word(0)?),
        (16, true) => format!("write {:?} to {table} {}", words(5), word(0)?),
        (5 | 6 | 15 | 16, false) => format!("{table} {} is written", word(0)?),
        _ => return None,
    };
    Some(format!("unit {unit}: {what}"))
}
