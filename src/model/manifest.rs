//! A converted model's folder: the names of its files, and the manifest that vouches for them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::checksum::Checksum;

pub const MANIFEST: &str = "manifest.json";
pub const GRAPH: &str = "model.onnx";
pub const WEIGHTS: &str = "model.onnx.data";
pub const TOKENIZER: &str = "tokenizer.json";
pub const ROWS: &str = "rows.bf16";
pub const FILES: [&str; 4] = [GRAPH, WEIGHTS, TOKENIZER, ROWS];

/// Raised whenever the graph's inputs or outputs change, so that an old conversion is redone.
const FORMAT: u32 = 2;

/// The sizes that the engine needs for its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub width: usize,
    pub layers: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    /// Where the output head begins among the rows. It may be the embedding itself.
    pub head_row: usize,
    /// The most tokens that the model can hold.
    pub context: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// The checkpoint that was converted.
    pub source: String,
    pub shape: Shape,
    pub files: BTreeMap<String, Checksum>,
}

impl Manifest {
    /// Records the files that are in `folder` now.
    pub fn write(folder: &Path, source: String, shape: Shape) -> io::Result<()> {
        let entry = |name: &&str| Ok((name.to_string(), Checksum::of_file(&folder.join(name))?));
        let files = FILES.iter().map(entry).collect::<io::Result<_>>()?;
        fs::write(folder.join(MANIFEST), serde_json::to_vec_pretty(&Self { format: FORMAT, source, shape, files })?)
    }

    /// Reads the manifest, and checks that each file is there at its full length.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let manifest: serde_json::Value = serde_json::from_slice(&fs::read(folder.join(MANIFEST))?)?;
        if manifest["format"] != FORMAT {
            let format = &manifest["format"];
            return Err(io::Error::other(format!("it has format {format}, and this version reads {FORMAT}")));
        }
        let manifest = Self::deserialize(manifest)?;
        manifest.check(|name, recorded| fs::metadata(folder.join(name)).is_ok_and(|m| m.len() == recorded.bytes))?;
        Ok(manifest)
    }

    /// Checks every byte.
    pub fn verify(&self, folder: &Path) -> io::Result<()> {
        self.check(|name, recorded| Checksum::of_file(&folder.join(name)).is_ok_and(|found| found == *recorded))
    }

    fn check(&self, is_sound: impl Fn(&str, &Checksum) -> bool) -> io::Result<()> {
        match FILES.iter().find(|name| !self.files.get(**name).is_some_and(|recorded| is_sound(name, recorded))) {
            Some(name) => Err(io::Error::other(format!("{name} is missing or damaged"))),
            None => Ok(()),
        }
    }
}
