//! Numbers as bytes: in Modbus registers, raw within a frame (`i16be`), or there in hexadecimal (`hex_i16be`).

use serde::Serialize;

use super::access::NumberType;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Packing {
    /// `u`, `i` or `f`.
    kind: char,
    bytes: usize,
    is_little_endian: bool,
    pub is_hex: bool,
}

impl Packing {
    pub fn named(name: &str) -> Option<Self> {
        let (is_hex, name) = name.strip_prefix("hex_").map_or((false, name), |rest| (true, rest));
        let (kind, size) = name.split_at_checked(1)?;
        let bytes = match (kind, size) {
            ("u" | "i", "8") => 1,
            ("u" | "i", "16be" | "16le") => 2,
            ("u" | "i" | "f", "32be" | "32le") => 4,
            _ => return None,
        };
        Some(Self { kind: kind.chars().next()?, bytes, is_little_endian: size.ends_with("le"), is_hex })
    }

    /// On the wire.
    pub fn length(self) -> usize {
        if self.is_hex { self.bytes * 2 } else { self.bytes }
    }

    /// `None` if the value doesn't fit.
    pub fn pack(self, value: f64) -> Option<Vec<u8>> {
        let bytes = self.in_order(to_bytes(self.kind, self.bytes, value)?);
        Some(if self.is_hex { hex::encode_upper(bytes).into() } else { bytes })
    }

    pub fn unpack(self, wire: &[u8]) -> Option<f64> {
        let bytes = self.in_order(if self.is_hex { hex::decode(wire).ok()? } else { wire.to_vec() });
        Some(from_bytes(self.kind, &bytes))
    }

    fn in_order(self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.is_little_endian {
            bytes.reverse();
        }
        bytes
    }
}

impl NumberType {
    /// Its big-endian bytes, or `None` if the value doesn't fit.
    pub fn pack(self, value: f64) -> Option<Vec<u8>> {
        to_bytes(self.kind(), usize::from(self.registers()) * 2, value)
    }

    pub fn unpack(self, big_endian: &[u8]) -> f64 {
        from_bytes(self.kind(), big_endian)
    }

    fn kind(self) -> char {
        match self {
            Self::U16 | Self::U32 | Self::U64 => 'u',
            Self::I16 | Self::I32 | Self::I64 => 'i',
            Self::F32 | Self::F64 => 'f',
        }
    }
}

fn to_bytes(kind: char, bytes: usize, value: f64) -> Option<Vec<u8>> {
    let (whole, span) = (value.round() as i128, 1_i128 << (8 * bytes));
    let raw: u64 = match kind {
        _ if !value.is_finite() => return None,
        'f' if bytes == 8 => value.to_bits(),
        'f' => Some(value as f32).filter(|number| number.is_finite())?.to_bits().into(),
        'i' if (-span / 2..span / 2).contains(&whole) => whole as u64,
        'u' if (0..span).contains(&whole) => whole as u64,
        _ => return None,
    };
    Some(raw.to_be_bytes()[8 - bytes..].to_vec())
}

fn from_bytes(kind: char, big_endian: &[u8]) -> f64 {
    let raw = big_endian.iter().fold(0_u64, |raw, byte| raw << 8 | u64::from(*byte));
    let spare_bits = 64 - 8 * big_endian.len();
    match kind {
        'f' if spare_bits == 0 => f64::from_bits(raw),
        'f' => widen(f32::from_bits(raw as u32)),
        'i' => ((raw << spare_bits).cast_signed() >> spare_bits) as f64,
        _ => raw as f64,
    }
}

/// By way of its shortest decimal, so that 600.1 doesn't become 600.0999755859375.
fn widen(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_go_to_bytes_and_back_or_are_refused() {
        for (name, value, wire) in [
            ("i16be", -2.0, &b"\xff\xfe"[..]),
            ("u16le", 258.0, b"\x02\x01"),
            ("hex_i16be", -1960.0, b"F858"),
            ("f32be", 25.1, b"\x41\xc8\xcc\xcd"),
        ] {
            let packing = Packing::named(name).unwrap();
            assert_eq!((packing.pack(value).as_deref(), packing.unpack(wire)), (Some(wire), Some(value)), "{name}");
        }
        for (name, value) in [("u8", 256.0), ("u8", -1.0), ("i8", 128.0), ("f32le", 1e40), ("i32be", f64::NAN)] {
            assert_eq!(Packing::named(name).unwrap().pack(value), None, "{name}");
        }
    }
}
