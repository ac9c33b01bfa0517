//! Closes in from one side, for amounts that can't be taken back. It grows bolder as the gain becomes known.

use super::{Cause, How, Miss, Move, Sample, Search, Verdict};
use crate::site::units::tidy;

/// The share of the gap that a round aims for while the gain is in doubt.
const MOST: f64 = 0.8;
/// A change of fewer tolerances than this is too small to give a gain.
const TELLING: f64 = 5.0;
/// Two gains that differ by less than this share confirm each other.
const AGREEMENT: f64 = 0.02;
/// An unconfirmed gain is taken to be at least this share of the highest, since air in a line makes it look lower.
const LEAST_BELIEVED: f64 = 0.5;
/// An amount with less than this share of the highest gain has had no effect.
const NO_EFFECT: f64 = 0.05;

/// What one amount did to the reading.
struct Effect {
    change: f64,
    gain: f64,
}

pub(super) fn moves(
    search: &Search,
    [max_gain, max_total]: [f64; 2],
    samples: &[Sample],
    rounds_left: usize,
) -> Result<Vec<Move>, Cause> {
    let last = samples.last().ok_or(Cause::Unreadable)?;
    let again_or = |cause| if last.is_measured_again { Err(cause) } else { Ok(vec![Move::MeasureAgain]) };
    let gap = match (search.judge(&last.trial), last.trial.observed) {
        (Verdict::Missed(Miss::TooLow), Some(observed)) => search.gap(observed),
        (Verdict::Missed(Miss::TooHigh), Some(_)) => return again_or(Cause::Overshot),
        _ => return again_or(Cause::Unreadable),
    };
    // A balance that has lost its zero would otherwise have the whole amount added again.
    let mut earlier_gaps = samples.iter().filter_map(Sample::reading).map(|observed| search.gap(observed));
    if earlier_gaps.any(|earlier| gap - earlier > TELLING * search.tolerance) {
        return again_or(Cause::WentBack);
    }
    let effects = effects(search, samples);
    let is_idle = |effect: &&Effect| effect.gain < NO_EFFECT * max_gain;
    if effects.iter().rev().take_while(is_idle).count() >= 2 {
        return again_or(Cause::NoResponse);
    }
    let telling = effects.iter().filter(|effect| !is_idle(effect) && effect.change >= TELLING * search.tolerance);
    let mut gains: Vec<_> = telling.map(|effect| effect.gain).collect();
    gains.sort_by(|a, b| b.total_cmp(a));
    let (steepest, confirmed) = match gains[..] {
        [first, second, ..] if first - second <= AGREEMENT * first => (first.max(max_gain), Some(first)),
        _ => (gains.first().map_or(max_gain, |first| first.max(max_gain)), None),
    };
    // One gain alone may be that of a line with air in it.
    let likely = confirmed.or((gains.len() > 1).then(|| gains[0].max(LEAST_BELIEVED * max_gain)));

    let used: f64 = samples.iter().filter_map(|sample| sample.trial.value).sum();
    let (least, most) = (search.bounds[0], search.ceiling(used));
    if most < least || (max_total - used) * confirmed.unwrap_or(steepest) < gap - search.tolerance {
        return Err(Cause::BeyondTotal);
    }
    if least * likely.unwrap_or(steepest) > gap + search.tolerance {
        return Err(Cause::TooCoarse);
    }
    let add = |how, amount: f64| {
        let whole = tidy(tidy(amount / search.resolution).floor() * search.resolution);
        Move::Try { how, value: whole.clamp(least, most) }
    };
    let open = [
        confirmed.map(|gain| add(How::AddRest, gap / gain)),
        likely.map(|gain| add(How::AddMost, MOST * gap / gain)),
        Some(add(How::AddSafely, gap / steepest)),
    ];
    let mut moves: Vec<_> = open.into_iter().flatten().collect();
    // The safe amount is a choice only while it is the smaller one.
    moves.dedup_by(|next, before| next.value() >= before.value());
    let rounds_needed = (search.tolerance / gap).log(1.0 - MOST).ceil() as usize;
    if rounds_left <= rounds_needed + 1 {
        moves.truncate(1);
    }
    Ok(moves)
}

/// In order. An amount that was interrupted says nothing, as only part of it may have arrived.
fn effects(search: &Search, samples: &[Sample]) -> Vec<Effect> {
    let effect = |[before, after]: &[Sample; 2]| {
        let amount = after.trial.value.filter(|_| !after.trial.was_interrupted)?;
        let change = search.gap(before.reading()?) - search.gap(after.reading()?);
        Some(Effect { change, gain: change / amount })
    };
    samples.array_windows().filter_map(effect).collect()
}
