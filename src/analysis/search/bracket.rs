//! Bisection, for independent trials. No value is tried twice, and none that a trial has ruled out.

use super::{How, Miss, Move, Sample, Search, Verdict};
use crate::site::units::tidy;

/// A reading within this many tolerances of the target is worth a second look.
const BORDERLINE: f64 = 2.0;

/// Empty once nothing is left to try.
pub(super) fn moves(search: &Search, samples: &[Sample], rounds_left: usize) -> Vec<Move> {
    let open = open_levels(search, samples);
    let Some(Sample { trial, is_measured_again }) = samples.last() else {
        return pick(How::Start, &open, 0.5).into_iter().collect();
    };
    let (below, above) = open.split_at(open.partition_point(|level| Some(*level) < trial.value));
    let (higher, lower) = (pick(How::Higher, above, 0.5), pick(How::Lower, below, 0.5));
    let again = (!is_measured_again).then_some(Move::MeasureAgain);
    let mut moves = match search.judge(trial) {
        Verdict::Missed(miss) => {
            let is_near = |observed| search.gap(observed).abs() <= BORDERLINE * search.tolerance;
            let has_a_round_to_spare = rounds_left > (open.len() + 1).next_power_of_two().ilog2() as usize;
            let (halfway, slightly) = match miss {
                Miss::TooLow => (higher, pick(How::SlightlyHigher, above, 0.25)),
                Miss::TooHigh => (lower, pick(How::SlightlyLower, below, 0.75)),
            };
            let [slightly, again] = [slightly, again].map(|slower| slower.filter(|_| has_a_round_to_spare));
            let moves = match trial.observed {
                // One blank reading is little to rule out half of the range on.
                None => [again, halfway, slightly],
                Some(observed) => [halfway, slightly, again.filter(|_| is_near(observed))],
            };
            moves.into_iter().flatten().collect::<Vec<_>>()
        }
        _ if above.len() >= below.len() => [again, higher, lower].into_iter().flatten().collect(),
        _ => [again, lower, higher].into_iter().flatten().collect(),
    };
    moves.dedup_by_key(|it| it.value());
    moves
}

/// In ascending order.
fn open_levels(search: &Search, samples: &[Sample]) -> Vec<f64> {
    let [low, high] = search.bounds;
    let count = tidy((high - low) / search.resolution).ceil() as u32;
    let rules_out = |Sample { trial, .. }: &Sample, level: f64| {
        trial.value.is_some_and(|tried| match search.judge(trial) {
            Verdict::Missed(Miss::TooLow) => level <= tried,
            Verdict::Missed(Miss::TooHigh) => level >= tried,
            Verdict::Met | Verdict::Doubtful => level == tried,
        })
    };
    let levels = (0..=count).map(|index| tidy(low + f64::from(index) * search.resolution).clamp(low, high));
    levels.filter(|level| !samples.iter().any(|sample| rules_out(sample, *level))).collect()
}

/// The level that lies this share of the way up `levels`.
fn pick(how: How, levels: &[f64], share: f64) -> Option<Move> {
    levels.get((share * levels.len() as f64) as usize).map(|value| Move::Try { how, value: *value })
}
