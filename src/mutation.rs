//! Random damage to bytes, for property tests. A seed replays it.

use fastrand::Rng;

/// Makes from one to three changes, some of which put in one of `tokens`.
pub fn mutate(original: &[u8], tokens: &[&str], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let start = rng.usize(..=bytes.len());
        let end = rng.usize(start..=bytes.len().min(start + 12));
        let (span, new) = match rng.u8(..5) {
            0 => (start..end, Vec::new()),
            1 => (start..start, bytes[start..end].to_vec()),
            2 => (start..end, (start..end).map(|_| rng.u8(..)).collect()),
            3 => (start..start, vec![rng.u8(..)]),
            _ => (start..end, tokens[rng.usize(..tokens.len())].into()),
        };
        bytes.splice(span, new);
    }
    bytes
}
