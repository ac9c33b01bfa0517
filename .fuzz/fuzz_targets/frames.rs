//! Arbitrary replies to the shipped drivers: `cargo +nightly fuzz run --fuzz-dir .fuzz frames --sanitizer none`.

#![no_main]

use labharness::fuzzing::{frame_seeds, frames, sow};

libfuzzer_sys::fuzz_target!(init: sow("frames", frame_seeds()), |input: &[u8]| frames(input));
