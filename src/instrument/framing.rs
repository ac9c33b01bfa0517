//! The frame around a text or binary protocol's data: start, length byte, checksum and end.

use crc::{CRC_16_MODBUS, CRC_16_XMODEM, Crc};

use crate::site::driver::{Checksum, Text};

pub static MODBUS_CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MODBUS);
static XMODEM_CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

pub fn wrap(protocol: &Text, data: &[u8]) -> Result<Vec<u8>, String> {
    let length = protocol.length_byte.map(|extra| u8::try_from(data.len() + usize::from(extra))).transpose();
    let length = length.map_err(|_| "the request is too long for its length byte")?;
    Ok([&protocol.send_start.0, length.as_slice(), data, &checksum(protocol, data), &protocol.send_end.0].concat())
}

/// How many of the bytes received make up the first frame, junk before it included. `data_length` is that of a binary reply.
pub fn length(protocol: &Text, data_length: Option<usize>, received: &[u8]) -> Option<usize> {
    let start = find(received, &protocol.reply_start.0)? + protocol.reply_start.0.len();
    let (body, end, check) = (&received[start..], &protocol.reply_end.0, checksum(protocol, &[]).len());
    let length = match (protocol.length_byte, data_length) {
        (Some(extra), _) => 1 + usize::from(body.first()?.saturating_sub(extra)) + check + end.len(),
        (None, Some(data)) => data + check + end.len(),
        // A raw checksum may look like the end, so the frame ends where the checksum agrees.
        (None, None) if check > 0 && !protocol.checksum_in_hex => {
            let mut ends = (0..=body.len()).filter(|at| body[..*at].ends_with(end));
            ends.find(|at| unwrap(protocol, &received[..start + at]).is_ok())?
        }
        (None, None) => find(body, end)? + end.len(),
    };
    (body.len() >= length && start + length > 0).then_some(start + length)
}

/// The data in a frame of the length that [`length`] gave.
pub fn unwrap(protocol: &Text, frame: &[u8]) -> Result<Vec<u8>, String> {
    let parts = find(frame, &protocol.reply_start.0).and_then(|start| {
        let body = frame.get(start + protocol.reply_start.0.len() + usize::from(protocol.length_byte.is_some())..)?;
        let body = body.strip_suffix(protocol.reply_end.0.as_slice())?;
        body.split_at_checked(body.len().checked_sub(checksum(protocol, &[]).len())?)
    });
    let agrees = |data: &[u8], found: &[u8]| {
        if protocol.checksum_in_hex {
            found.eq_ignore_ascii_case(&checksum(protocol, data))
        } else {
            found == checksum(protocol, data)
        }
    };
    match parts {
        Some((data, found)) if agrees(data, found) => {
            Ok(data.iter().copied().filter(|byte| !protocol.discard.0.contains(byte)).collect())
        }
        parts => {
            let fault = if parts.is_some() { "has a wrong checksum" } else { "isn't a whole frame" };
            Err(format!("the reply \"{:.80}\" {fault}", frame.escape_ascii().to_string()))
        }
    }
}

fn checksum(protocol: &Text, data: &[u8]) -> Vec<u8> {
    let bytes = match protocol.checksum {
        None => Vec::new(),
        Some(Checksum::Crc16Xmodem) => XMODEM_CRC.checksum(data).to_be_bytes().into(),
        Some(Checksum::Crc16Modbus) => MODBUS_CRC.checksum(data).to_le_bytes().into(),
        Some(Checksum::Sum8) => vec![data.iter().fold(0, |sum: u8, byte| sum.wrapping_add(*byte))],
        Some(Checksum::Xor8) => vec![data.iter().fold(0, |sum, byte| sum ^ byte)],
    };
    if protocol.checksum_in_hex { hex::encode_upper(bytes).into() } else { bytes }
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    if part.is_empty() { Some(0) } else { bytes.windows(part.len()).position(|window| window == part) }
}
