//! ISO 8601 durations, such as `PT2H15M`, as a `#[serde(with)]` module.

use std::time::Duration;

use jiff::{SignedDuration, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serializer, de};

pub fn parse(text: &str) -> Result<Duration, String> {
    jiff::fmt::temporal::SpanParser::new()
        .parse_span(text)
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| format!("\"{text:.40}\" isn't an ISO 8601 duration in weeks or less, such as \"PT2H15M\""))
}

/// Writes a duration to the millisecond.
pub fn format(duration: Duration) -> String {
    SignedDuration::from_millis(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)).to_string()
}

pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format(*duration))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_iso_8601() {
        assert_eq!(parse("P1DT0.5S"), Ok(Duration::from_millis(86_400_500)));
        assert_eq!(parse("P1W"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(format(Duration::from_secs(8100)), "PT2H15M");
    }

    #[test]
    fn refuses_months_negatives_and_other_notations() {
        for text in ["P1M", "-PT1H", "2h", ""] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
