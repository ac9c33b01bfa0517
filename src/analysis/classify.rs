//! Which class a measured spacing belongs to, and how probable that is.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

/// The prior probability that a sample belongs to none of the listed classes.
const UNLISTED_PRIOR: f64 = 0.05;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Class {
    pub value: i64,
    pub spacing: f64,
}

/// The nearest class and its posterior probability, for a `spacing` with standard deviation `sigma`.
///
/// The classes are equally likely beforehand. An unlisted sample could have any spacing in a range of
/// width `range`, so a spacing far from every class gets a low probability even for the nearest.
pub fn classify(classes: &[Class], spacing: f64, sigma: f64, range: f64) -> Option<(i64, f64)> {
    let miss = |class: &Class| (spacing - class.spacing).abs();
    let prior = (1.0 - UNLISTED_PRIOR) / classes.len() as f64;
    let weight = |class: &Class| prior * (-0.5 * (miss(class) / sigma).powi(2)).exp() / (sigma * TAU.sqrt());
    let nearest = classes.iter().min_by(|a, b| miss(a).total_cmp(&miss(b)))?;
    let total = classes.iter().map(weight).sum::<f64>() + UNLISTED_PRIOR / range;
    Some((nearest.value, weight(nearest) / total))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spacing_is_convincing_only_near_one_class() {
        let classes = [Class { value: 1, spacing: 10.0 }, Class { value: 2, spacing: 12.0 }];
        let at = |spacing| classify(&classes, spacing, 0.4, 20.0).unwrap();
        assert!(matches!(at(10.1), (1, 0.99..)));
        assert!(matches!(at(11.01), (2, 0.4..0.6)));
        assert!(matches!(at(15.0), (2, ..0.001)));
    }
}
