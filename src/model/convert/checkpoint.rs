//! Reads tensors from safetensors files piece by piece, so that no whole tensor is ever in memory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use half::f16;
use safetensors::tensor::{Dtype, Metadata};

use super::ConvertError;

const MAX_HEADER_BYTES: u64 = 16 << 20;
/// A multiple of every element size times the quantiser's block, so that no block is split.
const PIECE_BYTES: usize = 4 << 20;

pub struct Checkpoint {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    index: Metadata,
    data_start: u64,
}

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub rows: usize,
    pub columns: usize,
    shard: &'a Shard,
    precision: Precision,
    offsets: (usize, usize),
}

#[derive(Clone, Copy)]
enum Precision {
    Bf16,
    F16,
    F32,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self, ConvertError> {
        let mut shards = Vec::new();
        for entry in fs::read_dir(folder).map_err(|cause| ConvertError::at(folder, cause))? {
            let path = entry.map_err(|cause| ConvertError::at(folder, cause))?.path();
            if path.extension() == Some("safetensors".as_ref()) {
                shards.push(Shard::open(&path).map_err(|cause| ConvertError::at(&path, cause))?);
            }
        }
        Ok(Self { folder: folder.into(), shards })
    }

    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.index.data_len() as u64).sum()
    }

    /// The weight of the module `name`, which must have this shape.
    pub fn weight(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>, ConvertError> {
        let name = format!("{name}.weight");
        let fault = |cause: String| ConvertError::at(&self.folder, format!("{name} {cause}"));
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.index.info(&name)?)));
        let (shard, info) = found.ok_or_else(|| fault("is missing".into()))?;
        if info.shape != shape {
            return Err(fault(format!("has shape {:?} where config.json implies {shape:?}", info.shape)));
        }
        let precision = match info.dtype {
            Dtype::BF16 => Precision::Bf16,
            Dtype::F16 => Precision::F16,
            Dtype::F32 => Precision::F32,
            other => return Err(fault(format!("is {other:?}, not 16- or 32-bit floating point"))),
        };
        let (rows, columns) = (shape[0], shape[1..].iter().product());
        Ok(Tensor { rows, columns, shard, precision, offsets: info.data_offsets })
    }
}

impl Shard {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > MAX_HEADER_BYTES {
            return Err(io::Error::other("it isn't a safetensors file (a Git LFS pointer, perhaps)"));
        }
        let mut header = vec![0; length as usize];
        file.read_exact(&mut header)?;
        let index: Metadata = serde_json::from_slice(&header)?;
        let data_start = 8 + length;
        if file.metadata()?.len().saturating_sub(data_start) < index.data_len() as u64 {
            return Err(io::Error::other("the file is cut short"));
        }
        Ok(Self { path: path.into(), file, index, data_start })
    }
}

impl Tensor<'_> {
    /// Cuts it into parts of at most this many rows.
    pub fn split(self, most: usize) -> impl Iterator<Item = Self> {
        let offset = move |row| self.offsets.0 + row * ((self.offsets.1 - self.offsets.0) / self.rows);
        (0..self.rows).step_by(most).map(move |first| {
            let rows = most.min(self.rows - first);
            Self { rows, offsets: (offset(first), offset(first + rows)), ..self }
        })
    }

    /// The values in order, a piece at a time, each with the number of bytes that it took up.
    pub fn pieces(&self) -> impl Iterator<Item = Result<(Vec<f32>, u64), ConvertError>> {
        let (start, end) = self.offsets;
        (start..end).step_by(PIECE_BYTES).map(move |offset| {
            let mut bytes = vec![0; PIECE_BYTES.min(end - offset)];
            let read = self.shard.file.read_exact_at(&mut bytes, self.shard.data_start + offset as u64);
            read.map_err(|cause| ConvertError::at(&self.shard.path, cause))?;
            Ok((self.precision.widen(&bytes), bytes.len() as u64))
        })
    }
}

impl Precision {
    fn widen(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F32 => bytes.as_chunks().0.iter().map(|value| f32::from_le_bytes(*value)).collect(),
            Self::F16 => bytes.as_chunks().0.iter().map(|value| f16::from_le_bytes(*value).to_f32()).collect(),
            // The usual case, and so a plain loop: see the note on speed in `quantize`.
            Self::Bf16 => {
                let mut widened = vec![0.0; bytes.len() / 2];
                let (values, count, mut at) = (widened.as_mut_slice(), bytes.len() / 2, 0);
                while at < count {
                    values[at] = f32::from_bits((bytes[2 * at] as u32) << 16 | (bytes[2 * at + 1] as u32) << 24);
                    at += 1;
                }
                widened
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_precision_widens_exactly() {
        assert_eq!(Precision::Bf16.widen(&half::bf16::from_f32(-1.5).to_le_bytes()), [-1.5]);
        assert_eq!(Precision::F16.widen(&f16::from_f32(-1.5).to_le_bytes()), [-1.5]);
        assert_eq!(Precision::F32.widen(&(-1.5f32).to_le_bytes()), [-1.5]);
    }
}
