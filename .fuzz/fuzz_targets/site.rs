//! Arbitrary files in the shipped rigs: `cargo +nightly fuzz run --fuzz-dir .fuzz site --sanitizer none`.

#![no_main]

use labharness::fuzzing::{site, site_seeds, sow};

libfuzzer_sys::fuzz_target!(init: sow("site", site_seeds()), |input: &[u8]| site(input));
