//! The server's side of Modbus RTU: checks a frame, decodes the request and encodes the response.
//!
//! What an address means is left to each device.

use super::Reply;

const BROADCAST: u8 = 0;
const MAX_WORDS: u16 = 125;
const MAX_BITS: u16 = 2000;

pub enum Request {
    ReadCoils(Span),
    ReadInputs(Span),
    ReadHolding(Span),
    ReadInputRegisters(Span),
    /// The value is left raw, since some devices give a meaning to more than on and off.
    WriteCoil {
        address: u16,
        value: u16,
    },
    WriteRegister {
        address: u16,
        value: u16,
    },
    WriteCoils {
        start: u16,
        values: Vec<bool>,
    },
    WriteRegisters {
        start: u16,
        values: Vec<u16>,
    },
}

/// The addresses that a read covers.
pub type Span = std::ops::RangeInclusive<u16>;

pub enum Response {
    Bits(Vec<bool>),
    Words(Vec<u16>),
    Written,
}

/// The standard's "illegal function", "illegal data address", "illegal data value" and "server device failure".
#[derive(Clone, Copy, Debug)]
pub enum Exception {
    Function = 1,
    Address = 2,
    Value = 3,
    Failure = 4,
}

/// Answers `frame` as `unit`, keeping silent on a bad CRC, another unit's frame or a broadcast.
pub fn serve(unit: u8, frame: &[u8], obey: impl FnOnce(Request) -> Result<Response, Exception>) -> Option<Reply> {
    let (body, check) = frame.split_last_chunk()?;
    let &[addressee, function, ref data @ ..] = body else { return None };
    if u16::from_le_bytes(*check) != crc(body) || ![unit, BROADCAST].contains(&addressee) {
        return None;
    }
    let reply = match decode(function, data).and_then(obey) {
        Ok(Response::Bits(bits)) => counted(function, bits.chunks(8).map(pack).collect()),
        Ok(Response::Words(words)) => counted(function, words.into_iter().flat_map(u16::to_be_bytes).collect()),
        Ok(Response::Written) => [&[function], &data[..4]].concat(),
        Err(exception) => vec![function | 0x80, exception as u8],
    };
    (addressee == unit).then(|| Reply::at_once(with_crc([&[unit], &reply[..]].concat())))
}

/// Reads each address of `span`, all of which must exist.
pub fn read_each<T>(span: Span, read: impl FnMut(u16) -> Option<T>) -> Result<Vec<T>, Exception> {
    span.map(read).collect::<Option<_>>().ok_or(Exception::Address)
}

pub fn with_crc(mut body: Vec<u8>) -> Vec<u8> {
    body.extend(crc(&body).to_le_bytes());
    body
}

fn decode(function: u8, data: &[u8]) -> Result<Request, Exception> {
    if !matches!(function, 1..=6 | 15 | 16) {
        return Err(Exception::Function);
    }
    let (&[a, b, c, d], rest) = data.split_first_chunk().ok_or(Exception::Value)?;
    let (start, operand) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
    let span = |max| {
        if !(1..=max).contains(&operand) {
            return Err(Exception::Value);
        }
        start.checked_add(operand - 1).map(|end| start..=end).ok_or(Exception::Address)
    };
    let payload = |length: usize| match rest {
        [count, bytes @ ..] if usize::from(*count) == length && bytes.len() == length => Ok(bytes),
        _ => Err(Exception::Value),
    };
    Ok(match function {
        15 => {
            let count = span(MAX_BITS)?.len();
            let bytes = payload(count.div_ceil(8))?;
            Request::WriteCoils { start, values: (0..count).map(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1).collect() }
        }
        16 => {
            let (words, _) = payload(2 * span(MAX_WORDS)?.len())?.as_chunks();
            Request::WriteRegisters { start, values: words.iter().copied().map(u16::from_be_bytes).collect() }
        }
        _ if !rest.is_empty() => return Err(Exception::Value),
        1 => Request::ReadCoils(span(MAX_BITS)?),
        2 => Request::ReadInputs(span(MAX_BITS)?),
        3 => Request::ReadHolding(span(MAX_WORDS)?),
        4 => Request::ReadInputRegisters(span(MAX_WORDS)?),
        5 => Request::WriteCoil { address: start, value: operand },
        _ => Request::WriteRegister { address: start, value: operand },
    })
}

fn counted(function: u8, bytes: Vec<u8>) -> Vec<u8> {
    [vec![function, bytes.len() as u8], bytes].concat()
}

fn pack(bits: &[bool]) -> u8 {
    bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))
}

fn crc(bytes: &[u8]) -> u16 {
    bytes.iter().fold(0xFFFF, |crc, &byte| {
        (0..8).fold(crc ^ u16::from(byte), |crc, _| if crc & 1 == 1 { crc >> 1 ^ 0xA001 } else { crc >> 1 })
    })
}

/// Sends a frame given in hex without its CRC, and returns the reply in the same form.
#[cfg(test)]
pub fn ask(device: &mut dyn super::Device, panel: &mut super::Panel, request: &str) -> String {
    let request = with_crc(hex::decode(request.replace(' ', "")).unwrap());
    let reply = device.answer(&request, panel).unwrap().bytes;
    reply[..reply.len() - 2].iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(frame: &[u8]) -> Option<String> {
        serve(1, frame, |_| Ok(Response::Words(vec![250]))).map(|reply| hex::encode(reply.bytes))
    }

    #[test]
    fn a_published_exchange_matches_to_the_byte() {
        assert_eq!(reply(&hex::decode("010300010001d5ca").unwrap()).unwrap(), "01030200fa3807");
    }

    #[test]
    fn a_bad_crc_another_unit_and_a_broadcast_get_silence() {
        assert_eq!(reply(&hex::decode("010300010001d5cb").unwrap()), None);
        assert_eq!(reply(&with_crc(vec![2, 3, 0, 1, 0, 1])), None);
        assert_eq!(reply(&with_crc(vec![0, 6, 0, 1, 0, 1])), None);
    }

    #[test]
    fn malformed_requests_get_the_matching_exception() {
        for (request, exception) in [
            (vec![1, 0x2B], "01ab01"),
            (vec![1, 3, 0xFF, 0xFF, 0, 2], "018302"),
            (vec![1, 3, 0, 1, 0, 0], "018303"),
            (vec![1, 16, 0, 1, 0, 2, 4, 0, 0], "019003"),
        ] {
            assert!(reply(&with_crc(request)).unwrap().starts_with(exception));
        }
    }
}
