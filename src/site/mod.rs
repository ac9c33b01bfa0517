//! Parses a site's files into typed values.

pub mod units;
