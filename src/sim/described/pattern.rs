//! Text with slots for variables, such as `SET {chiller.setpoint}`: what a request must look like, or a reply will.

use super::bytes_of;
use super::formula::SENT;
use super::variables::Variables;
use crate::sim::device::scientific;
use crate::sim::panel::Panel;

const MAX_BYTES: usize = 250;

pub struct Pattern(Vec<Piece>);

enum Piece {
    Bytes(Vec<u8>),
    /// Without a variable, it is the number that was sent.
    Slot(Option<usize>, Style),
}

enum Style {
    /// As in `+07.2`: any of a sign, a width to fill with blanks or zeros, and decimals.
    Decimal { has_sign: bool, has_zeros: bool, width: usize, decimals: Option<usize> },
    /// As in `.3E`.
    Scientific { decimals: usize },
    /// As in `OFF|ON`: one for each value from 0.
    Words(Vec<Vec<u8>>),
}

/// What a request holds.
#[derive(Default)]
pub struct Heard {
    pub writes: Vec<(usize, f64)>,
    pub sent: Option<f64>,
}

impl Pattern {
    /// `find` gives a variable's index.
    pub fn new(text: &str, find: impl Fn(&str) -> Result<usize, String>) -> Result<Self, String> {
        if text.chars().count() > MAX_BYTES {
            return Err(format!("a request or a reply may have {MAX_BYTES} characters"));
        }
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            pieces.push(Piece::Bytes(bytes_of(&before.replace("}}", "}"))?));
            if let Some(after) = after.strip_prefix('{') {
                pieces.push(Piece::Bytes(b"{".into()));
                rest = after;
                continue;
            }
            let (slot, after) =
                after.split_once('}').ok_or("a `{` has no `}`; for the character itself, write `{{`")?;
            let (name, style) = slot.split_once(':').unwrap_or((slot, ""));
            pieces.push(Piece::Slot((name != SENT).then(|| find(name)).transpose()?, Style::new(style)?));
            rest = after;
        }
        pieces.push(Piece::Bytes(bytes_of(&rest.replace("}}", "}"))?));
        Ok(Self(pieces))
    }

    pub fn has_sent(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Slot(None, _)))
    }

    /// `None` unless the whole request fits.
    pub fn hear(&self, mut request: &[u8]) -> Option<Heard> {
        let mut heard = Heard::default();
        for piece in &self.0 {
            request = match piece {
                Piece::Bytes(bytes) => request.strip_prefix(&bytes[..])?,
                Piece::Slot(variable, style) => {
                    let (value, length) = style.read(request)?;
                    match variable {
                        Some(index) => heard.writes.push((*index, value)),
                        None => heard.sent = Some(value),
                    }
                    &request[length..]
                }
            };
        }
        request.is_empty().then_some(heard)
    }

    pub fn say(&self, sent: Option<f64>, variables: &mut Variables, panel: &Panel) -> Vec<u8> {
        let say = |piece: &Piece| match piece {
            Piece::Bytes(bytes) => bytes.clone(),
            Piece::Slot(Some(index), style) => style.write(variables.report(*index, panel)),
            Piece::Slot(None, style) => style.write(sent.unwrap_or(f64::NAN)),
        };
        self.0.iter().flat_map(say).collect()
    }
}

impl Style {
    fn new(text: &str) -> Result<Self, String> {
        if text.contains('|') {
            return text.split('|').map(bytes_of).collect::<Result<_, _>>().map(Self::Words);
        }
        let count = |digits: &str| {
            let count = digits.parse().ok().filter(|count| *count <= 40);
            count
                .ok_or_else(|| format!("`:{text}` isn't a format; write one like `:.1`, `:+07.2`, `:.3E` or `:OFF|ON`"))
        };
        if let Some(decimals) = text.strip_prefix('.').and_then(|rest| rest.strip_suffix('E')) {
            return Ok(Self::Scientific { decimals: count(decimals)? });
        }
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let (width, decimals) = unsigned.split_once('.').map_or((unsigned, None), |(width, rest)| (width, Some(rest)));
        Ok(Self::Decimal {
            has_sign: text.starts_with('+'),
            has_zeros: width.starts_with('0'),
            width: if width.is_empty() { 0 } else { count(width)? },
            decimals: decimals.map(count).transpose()?,
        })
    }

    /// The value at the start of `bytes`, and how many of them it takes. A number may be in any form.
    fn read(&self, bytes: &[u8]) -> Option<(f64, usize)> {
        if let Self::Words(words) = self {
            let fitting = words.iter().enumerate().filter(|(_, word)| bytes.starts_with(word));
            return fitting.map(|(value, word)| (value as f64, word.len())).max_by_key(|(_, length)| *length);
        }
        let longest = bytes.iter().take_while(|byte| b"0123456789+-.eE ".contains(byte)).count();
        (1..=longest).rev().find_map(|length| {
            let value: f64 = str::from_utf8(&bytes[..length]).ok()?.trim_start().parse().ok()?;
            value.is_finite().then_some((value, length))
        })
    }

    fn write(&self, value: f64) -> Vec<u8> {
        match *self {
            Self::Words(ref words) => words.get(value.round() as usize).cloned().unwrap_or_else(|| b"?".into()),
            Self::Scientific { decimals } => scientific(value, decimals).into(),
            Self::Decimal { has_sign, has_zeros, width, decimals } => {
                let digits = match decimals {
                    Some(decimals) => format!("{:.decimals$}", value.abs()),
                    None => ((value.abs() * 1e6).round() / 1e6).to_string(),
                };
                let sign = match (value < 0.0, has_sign) {
                    (true, _) => "-",
                    (false, true) => "+",
                    (false, false) => "",
                };
                let zeros = "0".repeat(if has_zeros { width.saturating_sub(sign.len() + digits.len()) } else { 0 });
                format!("{:>width$}", [sign, &zeros, &digits].concat()).into()
            }
        }
    }
}
