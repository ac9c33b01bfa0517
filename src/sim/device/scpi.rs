//! What SCPI instruments have in common: the shape of a command, and the error queue.
//!
//! A line holds one command, in its short form. A refused command gets no reply.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

const MAX_ERRORS: usize = 10;

#[derive(Clone, Copy)]
pub struct Error(i16, &'static str);

const NO_ERROR: Error = Error(0, "No error");
const DATA_TYPE: Error = Error(-104, "Data type error");
pub const UNDEFINED_HEADER: Error = Error(-113, "Undefined header");
pub const INIT_IGNORED: Error = Error(-213, "Init ignored");
const OUT_OF_RANGE: Error = Error(-222, "Data out of range");
pub const ILLEGAL_VALUE: Error = Error(-224, "Illegal parameter value");
const QUEUE_OVERFLOW: Error = Error(350, "Queue overflow");

/// The reply to a query without its terminator, or `None` for a setting.
pub type Outcome = Result<Option<String>, Error>;

#[derive(Default)]
pub struct ErrorQueue(VecDeque<Error>);

impl ErrorQueue {
    /// Takes the commands that an instrument has no use for itself.
    pub fn obey(&mut self, header: &str) -> Outcome {
        match header {
            "SYST:ERR?" => {
                let Error(code, text) = self.0.pop_front().unwrap_or(NO_ERROR);
                return Ok(Some(format!("{code},\"{text}\"")));
            }
            "*CLS" => self.0.clear(),
            "" => {}
            _ => return Err(UNDEFINED_HEADER),
        }
        Ok(None)
    }

    /// Passes a reply on, and keeps an error back until it is asked for.
    pub fn sift(&mut self, outcome: Outcome) -> Option<String> {
        outcome.unwrap_or_else(|error| {
            if self.0.len() < MAX_ERRORS {
                self.0.push_back(error);
            } else {
                self.0[MAX_ERRORS - 1] = QUEUE_OVERFLOW;
            }
            None
        })
    }
}

/// A command's header, without the leading colon, and its argument.
pub fn split(command: &str) -> (&str, &str) {
    super::split_at_blank(command.strip_prefix(':').unwrap_or(command))
}

pub fn number(argument: &str, range: RangeInclusive<f64>) -> Result<f64, Error> {
    let number = argument.parse().map_err(|_| DATA_TYPE)?;
    if range.contains(&number) { Ok(number) } else { Err(OUT_OF_RANGE) }
}

pub fn boolean(argument: &str) -> Result<bool, Error> {
    match argument {
        "ON" | "1" => Ok(true),
        "OFF" | "0" => Ok(false),
        _ => Err(ILLEGAL_VALUE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_keeps_its_oldest_errors_and_marks_the_loss() {
        let mut errors = ErrorQueue::default();
        errors.sift(Err(OUT_OF_RANGE));
        for _ in 0..20 {
            errors.sift(Err(UNDEFINED_HEADER));
        }
        let read: Vec<_> = (0..11).filter_map(|_| errors.obey("SYST:ERR?").ok()?).collect();
        assert_eq!(read[0], "-222,\"Data out of range\"");
        assert_eq!(read[8..], ["-113,\"Undefined header\"", "350,\"Queue overflow\"", "0,\"No error\""]);
    }
}
