//! Rounds weights to 4 or 8 bits, in the layout of ONNX Runtime's `MatMulNBits`.
//!
//! A block shares one scale, and a weight is `(code - midpoint) * scale`. The scale's sign puts the
//! block's largest weight on code 0, since there is one more code below the midpoint than above.
//!
//! The inner loops use indices because debug builds convert the model too, and without optimisation
//! each step of an iterator is several calls, two billion times over.

pub const BLOCK: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Bits {
    Four = 4,
    Eight = 8,
}

impl Bits {
    pub fn block_bytes(self) -> usize {
        BLOCK * self as usize / 8
    }
}

/// Returns the packed codes of whole blocks, and appends each block's scale to `scales`.
pub fn quantize(weights: &[f32], bits: Bits, scales: &mut Vec<f32>) -> Vec<u8> {
    let blocks = weights.as_chunks::<BLOCK>().0;
    let mut packed = vec![0; blocks.len() * bits.block_bytes()];
    for (block, codes) in blocks.iter().zip(packed.chunks_exact_mut(bits.block_bytes())) {
        scales.push(quantize_block(block, bits, codes));
    }
    packed
}

fn quantize_block(block: &[f32; BLOCK], bits: Bits, packed: &mut [u8]) -> f32 {
    let width = bits as usize;
    let midpoint = (1u8 << (width - 1)) as f32;
    let top = 2.0 * midpoint - 1.0;
    let scale = extreme(block) / -midpoint;
    let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
    let mut at = 0;
    while at < BLOCK {
        let code = block[at] * inverse + midpoint + 0.5;
        let bit = at * width;
        packed[bit / 8] |= (if code > top { top } else { code } as u8) << (bit % 8);
        at += 1;
    }
    scale
}

/// The weight of greatest magnitude, with its sign.
fn extreme(block: &[f32; BLOCK]) -> f32 {
    let (mut low, mut high, mut at) = (0.0, 0.0, 0);
    while at < BLOCK {
        let weight = block[at];
        low = if weight < low { weight } else { low };
        high = if weight > high { weight } else { high };
        at += 1;
    }
    if -low > high { low } else { high }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_weight_comes_back_within_half_a_step() {
        let weights: Vec<f32> = (0..2 * BLOCK).map(|n| (n as f32).sin() + if n < BLOCK { 0.3 } else { -0.3 }).collect();
        for (bits, midpoint) in [(Bits::Four, 8.0), (Bits::Eight, 128.0)] {
            let mut scales = Vec::new();
            let mut codes = quantize(&weights, bits, &mut scales);
            if bits == Bits::Four {
                codes = codes.iter().flat_map(|pair| [pair & 15, pair >> 4]).collect();
            }
            for (at, weight) in weights.iter().enumerate() {
                let scale = scales[at / BLOCK];
                assert!(((f32::from(codes[at]) - midpoint) * scale - weight).abs() <= scale.abs() * 0.501);
            }
        }
    }

    #[test]
    fn the_opposite_of_the_extreme_does_not_spill_into_its_neighbour() {
        let mut block = [0.0; BLOCK];
        (block[0], block[2]) = (1.0, -1.0);
        assert_eq!(quantize(&block, Bits::Four, &mut Vec::new())[..2], [0x80, 0x8f]);
    }

    #[test]
    fn a_block_of_zeros_stays_zero() {
        let mut scales = Vec::new();
        assert_eq!(quantize(&[0.0; BLOCK], Bits::Four, &mut scales), [0x88; 16]);
        assert_eq!(scales, [0.0]);
    }
}
