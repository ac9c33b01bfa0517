//! Searches for the value at which a reading meets a target. From the trials so far, it lists the moves that are open.
//!
//! Every move on a list is sound, so whoever picks among them can't claim a success, leave the bounds or go in circles.

mod approach;
mod bracket;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::site::skill::Miss;
use crate::site::units::tidy;

const MAX_LEVELS: f64 = 10_000.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub method: Method,
    /// The least and the most that one round may use.
    pub bounds: [f64; 2],
    pub resolution: f64,
    pub target: f64,
    pub tolerance: f64,
    /// The reading falls as the value rises.
    pub falls: bool,
    /// What it says of the value when there is nothing to read.
    pub absent: Option<Miss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// For trials that are independent of one another.
    Bracket,
    /// For amounts that add up and can't be taken back. One unit moves the reading by `max_gain` at most.
    Approach { max_gain: f64, max_total: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// `None` if it only measured.
    pub value: Option<f64>,
    pub observed: Option<f64>,
    /// The goal's other requirement holds, or it has none.
    pub is_sound: bool,
    /// So it may have had less than its value.
    pub was_interrupted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Met,
    Missed(Miss),
    /// It doesn't meet the goal, and doesn't show which way to go.
    Doubtful,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "move", rename_all = "snake_case")]
pub enum Move {
    Accept,
    Try { how: How, value: f64 },
    MeasureAgain,
    GiveUp { cause: Cause },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Start,
    Higher,
    Lower,
    SlightlyHigher,
    SlightlyLower,
    /// So little that no gain could overshoot.
    AddSafely,
    AddMost,
    AddRest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    RangeExhausted,
    Overshot,
    TooCoarse,
    BeyondTotal,
    NoResponse,
    WentBack,
    Unreadable,
    OutOfRounds,
    OutOfTime,
}

/// A value that was tried, or the state before any, with the last of its measurements.
#[derive(Clone, Copy)]
struct Sample {
    trial: Trial,
    is_measured_again: bool,
}

impl Sample {
    fn reading(&self) -> Option<f64> {
        self.trial.observed.filter(|_| self.trial.is_sound)
    }
}

impl Search {
    /// Says what is wrong with its bounds, if anything.
    pub fn check(&self) -> Result<(), String> {
        let ([low, high], resolution) = (self.bounds, self.resolution);
        match self.method {
            _ if low > high || resolution <= 0.0 => {
                Err(format!("{low} to {high} in steps of {resolution} is no range"))
            }
            _ if self.tolerance <= 0.0 => Err("the tolerance must be above zero".into()),
            Method::Bracket if (high - low) / resolution > MAX_LEVELS => {
                Err(format!("{low} to {high} is over {MAX_LEVELS} steps of {resolution}; narrow the range"))
            }
            Method::Approach { max_gain, .. } if low <= 0.0 || max_gain <= 0.0 => {
                Err("each round must add something; give `from` and `max_gain` amounts above zero".into())
            }
            _ => Ok(()),
        }
    }

    /// At least one move, and the best first. One that is slower than the best is listed only if the rounds allow for it.
    pub fn moves(&self, trials: &[Trial], rounds_left: usize) -> Vec<Move> {
        let samples = samples(trials);
        if samples.last().is_some_and(|last| self.judge(&last.trial) == Verdict::Met) {
            return vec![Move::Accept];
        }
        let moves = match self.method {
            Method::Bracket => Ok(bracket::moves(self, &samples, rounds_left)),
            Method::Approach { max_gain, max_total } => {
                approach::moves(self, [max_gain, max_total], &samples, rounds_left)
            }
        };
        let cause = match moves {
            Err(cause) => cause,
            Ok(moves) if moves.is_empty() => Cause::RangeExhausted,
            Ok(_) if rounds_left == 0 => Cause::OutOfRounds,
            Ok(moves) => return moves,
        };
        vec![Move::GiveUp { cause }]
    }

    pub fn judge(&self, trial: &Trial) -> Verdict {
        match trial.observed.map(|observed| self.gap(observed)) {
            None => self.absent.map_or(Verdict::Doubtful, Verdict::Missed),
            // An amount can't be taken back, so none is sized from a reading that is in doubt.
            Some(_) if !trial.is_sound && self.method != Method::Bracket => Verdict::Doubtful,
            Some(gap) if gap > self.tolerance => Verdict::Missed(Miss::TooLow),
            Some(gap) if gap < -self.tolerance => Verdict::Missed(Miss::TooHigh),
            Some(_) if trial.is_sound => Verdict::Met,
            Some(_) => Verdict::Doubtful,
        }
    }

    /// What the trials have come to: the last value, or the sum of those that add up.
    pub fn outcome(&self, trials: &[Trial]) -> Option<f64> {
        let mut values = trials.iter().filter_map(|trial| trial.value);
        match self.method {
            Method::Bracket => values.next_back(),
            Method::Approach { .. } => Some(tidy(values.fold(0.0, |sum, value| sum + value))),
        }
    }

    /// The most that a round may use, after rounds whose values come to `used`.
    pub fn ceiling(&self, used: f64) -> f64 {
        match self.method {
            Method::Bracket => self.bounds[1],
            Method::Approach { max_total, .. } => self.bounds[1].min(tidy(max_total - used)),
        }
    }

    /// How far the reading has yet to go, in the direction in which a higher value takes it.
    fn gap(&self, observed: f64) -> f64 {
        tidy(if self.falls { observed - self.target } else { self.target - observed })
    }
}

impl Move {
    pub fn value(self) -> Option<f64> {
        match self {
            Self::Try { value, .. } => Some(value),
            _ => None,
        }
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Accept | Self::GiveUp { .. })
    }
}

fn samples(trials: &[Trial]) -> Vec<Sample> {
    let sample = |measurements: &[Trial]| {
        let Trial { observed, is_sound, .. } = measurements[measurements.len() - 1];
        Sample { trial: Trial { observed, is_sound, ..measurements[0] }, is_measured_again: measurements.len() > 1 }
    };
    trials.chunk_by(|_, next| next.value.is_none()).map(sample).collect()
}
