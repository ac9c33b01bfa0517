//! Units and quantities, as people spell them.
//!
//! A unit that isn't in the table (`pH`, `counts`) is still a unit: it converts only to itself.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Spellings (the first is the one printed), what is measured, and the size in that kind's base unit.
#[rustfmt::skip]
const SIMPLE: &[(&[&str], &str, f64)] = &[
    (&["°C", "℃", "ºC", "C", "degC", "deg C", "oC", "celsius", "degrees C", "degrees celsius"], "temperature", 1.0),
    (&["K", "kelvin"], "temperature", 1.0),
    (&["°F", "℉", "ºF", "F", "degF", "deg F", "fahrenheit", "degrees F", "degrees fahrenheit"], "temperature", 5.0 / 9.0),
    (&["ms", "msec", "millisecond"], "time", 1e-3),
    (&["s", "sec", "second"], "time", 1.0),
    (&["min", "minute"], "time", 60.0),
    (&["h", "hr", "hour"], "time", 3600.0),
    (&["d", "day"], "time", 86400.0),
    (&["Pa", "pascal"], "pressure", 0.01),
    (&["hPa"], "pressure", 1.0),
    (&["kPa"], "pressure", 10.0),
    (&["MPa"], "pressure", 1e4),
    (&["mbar", "millibar"], "pressure", 1.0),
    (&["bar"], "pressure", 1000.0),
    (&["atm"], "pressure", 1013.25),
    (&["Torr", "mmHg"], "pressure", 1013.25 / 760.0),
    (&["mTorr", "millitorr"], "pressure", 1.01325 / 760.0),
    (&["psi", "psia"], "pressure", 68.947_572_931_683_6),
    (&["µL", "μL", "uL", "µl", "μl", "ul", "microlitre", "microliter"], "volume", 1e-3),
    (&["mL", "ml", "cc", "cm3", "cm³", "millilitre", "milliliter"], "volume", 1.0),
    (&["L", "l", "litre", "liter"], "volume", 1e3),
    (&["µg", "μg", "ug", "microgram"], "mass", 1e-6),
    (&["mg", "milligram"], "mass", 1e-3),
    (&["g", "gram"], "mass", 1.0),
    (&["kg", "kilogram"], "mass", 1e3),
    (&["nm", "nanometre", "nanometer"], "length", 1e-9),
    (&["µm", "μm", "um", "micron"], "length", 1e-6),
    (&["mm", "millimetre", "millimeter"], "length", 1e-3),
    (&["cm", "centimetre", "centimeter"], "length", 1e-2),
    (&["m", "metre", "meter"], "length", 1.0),
    (&["µV", "μV", "uV", "microvolt"], "voltage", 1e-6),
    (&["mV", "millivolt"], "voltage", 1e-3),
    (&["V", "VDC", "volt"], "voltage", 1.0),
    (&["kV", "kilovolt"], "voltage", 1e3),
    (&["pA", "picoamp"], "current", 1e-12),
    (&["nA", "nanoamp"], "current", 1e-9),
    (&["µA", "μA", "uA", "microamp"], "current", 1e-6),
    (&["mA", "milliamp"], "current", 1e-3),
    (&["A", "amp", "ampere"], "current", 1.0),
    (&["mW", "milliwatt"], "power", 1e-3),
    (&["W", "watt"], "power", 1.0),
    (&["kW", "kilowatt"], "power", 1e3),
    (&["Hz", "hertz"], "frequency", 1.0),
    (&["kHz"], "frequency", 1e3),
    (&["MHz"], "frequency", 1e6),
    (&["rpm"], "rotation", 1.0),
    (&["%", "percent"], "fraction", 1.0),
    (&["%LEL", "% LEL"], "explosive limit", 1.0),
    (&["cm⁻¹", "cm-1", "cm−1", "cm^-1", "1/cm"], "wavenumber", 1.0),
];

/// Names for what is really one unit per another.
const RATES: &[(&str, &str)] = &[("sccm", "mL/min"), ("slm", "L/min"), ("slpm", "L/min")];

/// A unit of measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Unit {
    symbol: String,
    measures: String,
    size: f64,
    /// Where this unit's zero lies, in the base unit. Only temperatures have one.
    zero: f64,
}

impl Unit {
    /// The unit of this spelling, if the table has it.
    pub fn known(spelling: &str) -> Option<Self> {
        let spelling = spelling.trim();
        Self::simple(spelling).or_else(|| Self::rate(spelling))
    }

    fn simple(spelling: &str) -> Option<Self> {
        // Case tells mV from MV, so only words of three letters or more may vary in case or be plural.
        let names = |known: &str| {
            let singular = spelling.strip_suffix(['s', 'S']).unwrap_or(spelling);
            let is_word = (known.len() >= 3 && !["MPa", "MHz", "µm", "μm"].contains(&known)) || known == "hr";
            known == spelling || is_word && [spelling, singular].iter().any(|s| s.eq_ignore_ascii_case(known))
        };
        let (spellings, measures, size) = SIMPLE.iter().find(|row| row.0.iter().any(|s| names(s)))?;
        let zero = match spellings[0] {
            "K" => -273.15,
            "°F" => -32.0 * 5.0 / 9.0,
            _ => 0.0,
        };
        Some(Self { symbol: spellings[0].into(), measures: (*measures).into(), size: *size, zero })
    }

    fn rate(spelling: &str) -> Option<Self> {
        if let Some((name, meaning)) = RATES.iter().find(|r| r.0.eq_ignore_ascii_case(spelling)) {
            return Some(Self { symbol: (*name).into(), ..Self::rate(meaning)? });
        }
        let inverse = ["⁻¹", "^-1", "-1", "−1"].iter().find_map(|power| spelling.strip_suffix(power));
        let (amount, per) = match inverse {
            Some(product) => product.rsplit_once([' ', '·'])?,
            None => spelling.split_once('/').or_else(|| spelling.split_once(" per "))?,
        };
        Some(Self::simple(amount.trim())?.per(&Self::simple(per.trim())?))
    }

    /// This unit divided by another, such as °C/min.
    pub fn per(&self, other: &Self) -> Self {
        Self {
            symbol: format!("{self}/{other}"),
            measures: format!("{} per {}", self.measures, other.measures),
            size: self.size / other.size,
            zero: 0.0,
        }
    }

    /// The second.
    pub fn second() -> Self {
        Self { symbol: "s".into(), measures: "time".into(), size: 1.0, zero: 0.0 }
    }

    pub fn is_time(&self) -> bool {
        self.measures_same_as(&Self::second())
    }

    /// Whether quantities in the two units can be converted into each other.
    pub fn measures_same_as(&self, other: &Self) -> bool {
        self.measures == other.measures
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(spelling: &str) -> Result<Self, String> {
        let spelling = spelling.trim();
        if spelling.is_empty() {
            return Err("the unit is empty; write one, such as \"°C\"".into());
        }
        let own = || Self { symbol: spelling.into(), measures: spelling.into(), size: 1.0, zero: 0.0 };
        Ok(Self::known(spelling).unwrap_or_else(own))
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.symbol)
    }
}

text_form!(Unit);

/// A finite number with its unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Quantity {
    pub value: f64,
    pub unit: Unit,
}

impl Quantity {
    /// The value in another unit.
    pub fn to(&self, unit: &Unit) -> Result<f64, String> {
        self.convert(unit, self.unit.zero - unit.zero)
    }

    /// The value in another unit, taken as a difference: a band of 5 K is 5 °C, not −268.15.
    pub fn difference_in(&self, unit: &Unit) -> Result<f64, String> {
        self.convert(unit, 0.0)
    }

    /// The rate that gives this amount in one second.
    pub fn spread_over_a_second(&self) -> Self {
        Self { value: self.value, unit: self.unit.per(&Unit::second()) }
    }

    fn convert(&self, unit: &Unit, shift: f64) -> Result<f64, String> {
        if !self.unit.measures_same_as(unit) {
            return Err(format!("{self} can't be expressed in {unit}; use a unit of {}", unit.measures));
        }
        Some(tidy((self.value * self.unit.size + shift) / unit.size))
            .filter(|value| value.is_finite())
            .ok_or_else(|| format!("{:e} {} is too large to be expressed in {unit}", self.value, self.unit))
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().replacen('−', "-", usize::from(text.trim().starts_with('−')));
        let digits = plain.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(plain.len());
        // The longest prefix that is a number, so that the "e" of "5 eV" stays with the unit.
        let number =
            (1..=digits.min(40)).rev().find_map(|end| Some((plain[..end].parse::<f64>().ok()?, &plain[end..])));
        match number {
            Some((_, rest)) if rest.starts_with(',') => {
                Err(format!("the comma in \"{text}\" is ambiguous; use a decimal point and no thousands separator"))
            }
            Some((_, rest)) if rest.trim().is_empty() => {
                Err(format!("\"{text}\" has no unit; add one, as in \"5 min\""))
            }
            Some((value, rest)) if value.is_finite() => Ok(Self { value, unit: rest.parse()? }),
            _ => Err(format!("\"{text}\" isn't a quantity; write a number and a unit, such as \"750 °C\"")),
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.value, self.unit)
    }
}

text_form!(Quantity);

/// Drops the error that binary arithmetic leaves in the last digits, so that 1112 °F is exactly 600 °C.
pub fn tidy(value: f64) -> f64 {
    format!("{value:.13e}").parse().unwrap_or(value)
}

/// A CSV column's heading. `name` is an identifier, so the cell can't begin a formula.
pub fn heading(name: &str, unit: Option<&Unit>) -> String {
    unit.map_or_else(|| name.into(), |unit| format!("\"{name} ({})\"", unit.symbol.replace('"', "\"\"")))
}

/// A length of time in a site file, such as `"90 s"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Time(pub std::time::Duration);

impl Time {
    pub const fn millis(count: u64) -> Self {
        Self(std::time::Duration::from_millis(count))
    }

    pub const fn seconds(count: u64) -> Self {
        Self(std::time::Duration::from_secs(count))
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const TEN_YEARS_S: f64 = 3650.0 * 86400.0;
        let seconds = text.parse::<Quantity>()?.to(&Unit::second())?;
        if !(0.0..=TEN_YEARS_S).contains(&seconds) {
            return Err(format!("\"{text}\" is out of range; give a time from zero to ten years"));
        }
        Ok(Self(std::time::Duration::from_secs_f64(seconds)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = match self.0.as_secs_f64() {
            s if s >= 3600.0 => (s / 3600.0, "h"),
            s if s >= 60.0 => (s / 60.0, "min"),
            s if s >= 1.0 || s == 0.0 => (s, "s"),
            s => (s * 1000.0, "ms"),
        };
        write!(f, "{} {unit}", (count * 100.0).round() / 100.0)
    }
}

text_form!(Time);

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(text: &str, unit: &str) -> Result<f64, String> {
        text.parse::<Quantity>()?.to(&unit.parse()?)
    }

    #[test]
    fn no_conversion_gives_infinity() {
        assert!(convert("1e308 kV", "V").unwrap_err().contains("too large"));
    }

    #[test]
    fn micromolar_is_not_taken_for_a_length() {
        assert!(convert("5 µM", "mm").is_err() && convert("5 μM", "mm").is_err());
    }

    #[test]
    fn converts_between_spellings() {
        for (text, unit, expected) in [
            ("1112 °F", "°C", 600.0),
            ("1023.15K", "degC", 750.0),
            ("250 ℃", "°C", 250.0),
            ("−5 °C", "°C", -5.0),
            ("2 Hours", "s", 7200.0),
            ("3 hrs", "min", 180.0),
            ("0.11 slm", "sccm", 110.0),
            ("9 mL/h", "mL/min", 0.15),
            ("600 K/h", "°C/min", 10.0),
            ("5 °C min−1", "°C/min", 5.0),
            ("250\u{a0}uL", "mL", 0.25),
            ("2e1 Pa", "mbar", 0.2),
            ("7 pH", "pH", 7.0),
            ("5eV", "eV", 5.0),
        ] {
            assert_eq!(convert(text, unit), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_difference_ignores_the_zero_point() {
        let band: Quantity = "5 K".parse().unwrap();
        assert_eq!(band.difference_in(&"°C".parse().unwrap()), Ok(5.0));
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for (text, unit, cause) in [
            ("1,000 °C", "°C", "ambiguous"),
            ("750", "°C", "no unit"),
            ("hot", "°C", "isn't a quantity"),
            ("1e999 °C", "°C", "isn't a quantity"),
            ("5 min", "°C", "unit of temperature"),
            ("5 MV", "mV", "unit of voltage"),
        ] {
            assert!(convert(text, unit).unwrap_err().contains(cause), "{text}");
        }
    }
}
