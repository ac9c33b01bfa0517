//! Numbers as raw bytes within a frame, such as `i16be`, or as those bytes in hexadecimal, such as `hex_i16be`.

use serde::Serialize;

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
        let (whole, span) = (value.round() as i64, 1_i64 << (8 * self.bytes));
        let raw = match self.kind {
            'f' => Some(value as f32).filter(|number| number.is_finite())?.to_bits(),
            'i' if value.is_finite() && (-span / 2..span / 2).contains(&whole) => whole as u32,
            'u' if value.is_finite() && (0..span).contains(&whole) => whole as u32,
            _ => return None,
        };
        let bytes = self.in_order(raw.to_be_bytes()[4 - self.bytes..].to_vec());
        Some(if self.is_hex { hex::encode_upper(bytes).into() } else { bytes })
    }

    pub fn unpack(self, wire: &[u8]) -> Option<f64> {
        let bytes = self.in_order(if self.is_hex { hex::decode(wire).ok()? } else { wire.to_vec() });
        let (raw, spare_bits) = (bytes.iter().fold(0, |raw, byte| raw << 8 | u32::from(*byte)), 32 - 8 * self.bytes);
        Some(match self.kind {
            'f' => widen(f32::from_bits(raw)),
            'i' => ((raw << spare_bits) as i32 >> spare_bits).into(),
            _ => raw.into(),
        })
    }

    fn in_order(self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.is_little_endian {
            bytes.reverse();
        }
        bytes
    }
}

/// By way of its shortest decimal, so that 600.1 doesn't become 600.0999755859375.
pub fn widen(number: f32) -> f64 {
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
