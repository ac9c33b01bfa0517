//! The `[storage]` table of `labharness.toml`: what is kept for how long, and how much of the disk stays free.

use std::fmt;

use serde::Deserialize;

use super::units::Time;

const MEGABYTE: u64 = 1_000_000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Storage {
    /// New tasks are refused with less than this free.
    pub reserve: Size,
    pub keep_samples: Time,
    pub keep_artifacts: Time,
    /// Whatever is left of a session goes with its result.
    pub keep_results: Time,
    pub audit_size: Size,
}

impl Default for Storage {
    fn default() -> Self {
        const DAY: u64 = 86_400;
        Self {
            reserve: Size(256 * MEGABYTE),
            keep_samples: Time::seconds(90 * DAY),
            keep_artifacts: Time::seconds(365 * DAY),
            keep_results: Time::seconds(365 * DAY),
            audit_size: Size(512 * MEGABYTE),
        }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const UNITS: [(&str, f64); 6] =
            [("kb", 1e3), ("mb", 1e6), ("gb", 1e9), ("kib", 1024.0), ("mib", 1_048_576.0), ("gib", 1_073_741_824.0)];
        let lower = text.trim().to_lowercase();
        let bytes =
            UNITS.iter().find_map(|(unit, bytes)| Some(lower.strip_suffix(unit)?.trim().parse::<f64>().ok()? * bytes));
        let bytes = bytes.filter(|bytes| (1e5..=1e15).contains(bytes));
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("\"{text}\" isn't a size of 100 kB or more; write one such as \"256 MB\""))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} MB", self.0 as f64 / MEGABYTE as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_its_unit() {
        let size = |text: &str| Size::try_from(text.to_owned()).ok().map(|size| size.0);
        assert_eq!(["1.5 GB", " 2MiB", "100 kb"].map(size), [Some(1_500_000_000), Some(2 << 20), Some(100_000)]);
        assert_eq!(["256", "-1 GB", "nan MB", "1 kB", "1e30 GB"].map(size), [None; 5]);
    }
}
