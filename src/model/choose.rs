//! Greedy decoding, constrained to a list of token sequences.
//!
//! Tokens that all the remaining options share are forced, so the model is consulted only where they part.

use std::collections::BTreeMap;

use super::protocol::Choice;

/// By token. Those that are left out are too unlikely to matter.
pub type Logits = BTreeMap<u32, f32>;

/// Picks one of `options`, or `None` if there are none. `logits` scores the given tokens, and others, after a prefix.
pub fn choose<E>(
    options: &[Vec<u32>],
    mut logits: impl FnMut(&[u32], &[u32]) -> Result<Logits, E>,
) -> Result<Option<Choice>, E> {
    let mut alive: Vec<usize> = (0..options.len()).collect();
    let mut confidence = 1.0;
    loop {
        let Some(&index) = alive.first() else { return Ok(None) };
        let fork = alive.iter().map(|&other| shared_prefix(&options[index], &options[other])).min().unwrap_or(0);
        if let Some(&index) = alive.iter().find(|&&option| options[option].len() == fork) {
            return Ok(Some(Choice { index, confidence, tokens: 0 }));
        }
        let candidates: Vec<_> = alive.iter().map(|&option| options[option][fork]).collect();
        let logits = logits(&options[index][..fork], &candidates)?;
        let Some(&best) = candidates.iter().max_by(|a, b| logits[a].total_cmp(&logits[b])) else { return Ok(None) };
        confidence /= logits.values().map(|logit| (logit - logits[&best]).exp()).sum::<f32>();
        alive.retain(|&option| options[option][fork] == best);
    }
}

pub fn shared_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chooses with a model that always gives these probabilities, and lists the prefixes that it was asked about.
    fn run(options: &[&[u32]], probabilities: &[f32]) -> (Choice, Vec<Vec<u32>>) {
        let options: Vec<_> = options.iter().map(|option| option.to_vec()).collect();
        let mut asked = Vec::new();
        let choice = choose(&options, |prefix, _| {
            asked.push(prefix.to_vec());
            Ok::<_, ()>((0..).zip(probabilities.iter().map(|p| p.ln())).collect())
        });
        (choice.unwrap().unwrap(), asked)
    }

    #[test]
    fn the_model_runs_only_where_options_part() {
        let (choice, asked) = run(&[&[0, 1, 0], &[0, 2, 0, 1, 0], &[0, 2, 0, 2, 0]], &[0.2, 0.3, 0.5]);
        assert_eq!(choice.index, 2);
        assert_eq!(asked, [vec![0], vec![0, 2, 0]]);
        assert!((choice.confidence - 0.25).abs() < 1e-6);
    }

    #[test]
    fn a_lone_option_costs_nothing() {
        assert_eq!(run(&[&[1, 2]], &[]), (Choice { index: 0, confidence: 1.0, tokens: 0 }, vec![]));
    }

    #[test]
    fn a_favourite_outside_the_options_shows_as_low_confidence() {
        let (choice, _) = run(&[&[0], &[1]], &[0.001, 0.009, 0.99]);
        assert_eq!(choice.index, 1);
        assert!(choice.confidence < 0.01);
    }
}
