//! Rounds a matrix to 4 or 8 bits, in the layout of ONNX Runtime's `MatMulNBits`.
//!
//! A block of a row shares a scale and a zero, and a weight is `(code - zero) * scale`. The runtime keeps 8 bytes for
//! each block and works block by block, so large ones save both memory and time.
//!
//! The inner loops use indices because debug builds convert the model too, and without optimisation
//! each step of an iterator is several calls, three billion times over.

pub const SMALLEST_BLOCK: usize = 32;

/// How closely a matrix is kept.
#[derive(Clone, Copy)]
pub struct Grain {
    pub bits: usize,
    largest_block: usize,
    /// The share of a block's range that the codes span. With only 16, clipping the extremes gains more than it costs.
    reach: f32,
}

impl Grain {
    pub const FINE: Self = Self { bits: 8, largest_block: 128, reach: 1.0 };
    pub const PLAIN: Self = Self { bits: 4, largest_block: 128, reach: 0.93 };
    pub const COARSE: Self = Self { bits: 4, largest_block: 256, reach: 0.89 };
}

pub struct Quantizer {
    grain: Grain,
    pub block: usize,
    pub blocks_per_row: usize,
    pub scales: Vec<f32>,
    zeros: Vec<u8>,
}

impl Quantizer {
    /// `columns` is a multiple of the smallest block.
    pub fn new(grain: Grain, columns: usize) -> Self {
        let block = grain.largest_block.min(1 << columns.trailing_zeros());
        Self { grain, block, blocks_per_row: columns / block, scales: Vec::new(), zeros: Vec::new() }
    }

    /// How many bytes hold this many codes.
    pub fn bytes(&self, codes: usize) -> usize {
        (codes * self.grain.bits).div_ceil(8)
    }

    /// The packed codes of the next whole blocks.
    pub fn codes(&mut self, weights: &[f32]) -> Vec<u8> {
        let (mut packed, block_bytes) = (vec![0; self.bytes(weights.len())], self.bytes(self.block));
        for (block, packed) in weights.chunks_exact(self.block).zip(packed.chunks_exact_mut(block_bytes)) {
            self.round(block, packed);
        }
        packed
    }

    /// The zeros so far, packed like codes, with each row starting on a byte.
    pub fn zeros(&self) -> Vec<u8> {
        let pack = |some: &[u8]| some[0] | some.get(1).map_or(0, |second| second << 4);
        self.zeros.chunks(self.blocks_per_row).flat_map(|row| row.chunks(8 / self.grain.bits).map(pack)).collect()
    }

    fn round(&mut self, block: &[f32], packed: &mut [u8]) {
        let (width, (low, high)) = (self.grain.bits, extremes(block));
        let top = ((1 << width) - 1) as f32;
        let inverse = if high > low { top / ((high - low) * self.grain.reach) } else { 0.0 };
        let zero = ((top - (high + low) * inverse) / 2.0).round().clamp(0.0, top);
        let (mut products, mut squares, mut at, count) = (0.0, 0.0, 0, block.len());
        while at < count {
            let (weight, bit) = (block[at], at * width);
            let code = weight * inverse + zero + 0.5;
            let code = if code > top { top } else { code } as u8;
            packed[bit / 8] |= code << (bit % 8);
            let level = code as f32 - zero;
            (products, squares, at) = (products + level * weight, squares + level * level, at + 1);
        }
        // The least-squares scale for the codes that were chosen.
        self.scales.push(if squares > 0.0 { products / squares } else { 0.0 });
        self.zeros.push(zero as u8);
    }
}

/// They always take in zero, which must have a code.
fn extremes(block: &[f32]) -> (f32, f32) {
    let (mut low, mut high, mut at, count) = (0.0, 0.0, 0, block.len());
    while at < count {
        let weight = block[at];
        low = if weight < low { weight } else { low };
        high = if weight > high { weight } else { high };
        at += 1;
    }
    (low, high)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a matrix back as the runtime would.
    fn round_trip(weights: &[f32], grain: Grain, columns: usize) -> Vec<f32> {
        let mut quantizer = Quantizer::new(grain, columns);
        let (codes, zeros) = (quantizer.codes(weights), quantizer.zeros());
        let code = |packed: &[u8], at: usize| match grain.bits {
            4 => f32::from(packed[at / 2] >> (at % 2 * 4) & 15),
            _ => f32::from(packed[at]),
        };
        let weight = |at: usize| {
            let row = &zeros[at / columns * quantizer.bytes(quantizer.blocks_per_row)..];
            (code(&codes, at) - code(row, at % columns / quantizer.block)) * quantizer.scales[at / quantizer.block]
        };
        (0..weights.len()).map(weight).collect()
    }

    #[test]
    fn a_matrix_comes_back_within_a_step_whatever_its_width() {
        for (grain, step) in [(Grain::PLAIN, 2.0 / 15.0), (Grain::FINE, 2.0 / 255.0)] {
            for columns in [96, 192, 256] {
                let weights: Vec<_> = (0..3 * columns).map(|n| (n as f32).sin() + (n / columns) as f32 * 0.3).collect();
                let back = round_trip(&weights, grain, columns);
                let errors: Vec<_> = weights.iter().zip(back).map(|(weight, back)| (weight - back).abs()).collect();
                assert!(errors.iter().all(|error| *error < 1.1 * step), "{errors:?}");
                assert!(errors.iter().sum::<f32>() < 0.3 * step * errors.len() as f32);
            }
        }
    }

    #[test]
    fn a_block_of_zeros_stays_zero() {
        assert_eq!(round_trip(&[0.0; 32], Grain::PLAIN, 32), [0.0; 32]);
    }
}
