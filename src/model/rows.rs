//! Each token's embedding and row of the output head, at 16 bits. They are read as needed, and take up no memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::manifest::Shape;

pub struct Rows {
    file: File,
    shape: Shape,
}

impl Rows {
    pub fn open(path: &Path, shape: Shape) -> io::Result<Self> {
        Ok(Self { file: File::open(path)?, shape })
    }

    pub fn embed(&self, tokens: &[u32]) -> io::Result<Vec<f32>> {
        Ok(tokens.iter().map(|&token| self.row(token as usize)).collect::<io::Result<Vec<_>>>()?.concat())
    }

    pub fn logit(&self, token: u32, state: &[f32]) -> io::Result<f32> {
        Ok(self.row(self.shape.head_row + token as usize)?.iter().zip(state).map(|(a, b)| a * b).sum())
    }

    fn row(&self, index: usize) -> io::Result<Vec<f32>> {
        let mut halves = vec![[0; 2]; self.shape.width];
        self.file.read_exact_at(halves.as_flattened_mut(), 2 * index as u64 * self.shape.width as u64)?;
        Ok(halves.into_iter().map(|[low, high]| f32::from_le_bytes([0, 0, low, high])).collect())
    }
}
