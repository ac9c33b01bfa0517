//! What the targets in `.fuzz/` call. Only `cargo fuzz` builds it.

use std::path::Path;

pub use crate::instrument::fuzzing::{frames, seeds as frame_seeds};
pub use crate::site::fuzzing::{seeds as site_seeds, site};

/// Puts the seeds in a target's corpus.
pub fn sow(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join(".fuzz/corpus").join(target);
    std::fs::create_dir_all(&corpus).expect("the corpus can be made");
    for (index, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus can be written");
    }
}
