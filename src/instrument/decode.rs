//! From answers to a channel's value: faults first, then words, scaling and the transmitter's span.

use super::Value;
use super::modbus::Block;
use super::query::Answer;
use crate::site::driver::{Access, Check, Field, Kind, Route};
use crate::site::rig::{Channel, Transmitter};
use crate::site::units::tidy;

/// The channel's value, or why it must not be believed.
pub fn value(channel: &Channel, answers: &[Answer]) -> Result<Value, String> {
    for fault in &channel.spec.faults {
        if passes(fault, answers)? {
            return Err(fault.means.clone());
        }
    }
    let access = channel.spec.read.as_ref().ok_or("the channel can't be read")?;
    let finite = |number: f64| Some(number).filter(|number| number.is_finite()).ok_or("it isn't a finite number");
    let scaled = |raw: f64| finite(tidy(raw * access.scale + access.offset));
    let number = match (field(access, answers)?, channel.spec.kind) {
        (Field::Numbers(numbers), Kind::Series) if numbers.len() % 2 == 0 => {
            return numbers
                .chunks(2)
                .map(|pair| Ok([finite(pair[0])?, scaled(pair[1])?]))
                .collect::<Result<_, _>>()
                .map(Value::Series);
        }
        (Field::Number(raw), Kind::Number | Kind::Switch) => scaled(raw)?,
        (other, _) => return Err(format!("its driver gives no meaning to {:.60}", format!("{other:?}"))),
    };
    match &channel.transmitter {
        Some(transmitter) => through(transmitter, number, channel).map(Value::Number),
        None if channel.spec.kind == Kind::Switch && number != 0.0 && number != 1.0 => {
            Err(format!("{number} is neither on nor off"))
        }
        None => Ok(Value::Number(number)),
    }
}

pub fn passes(check: &Check, answers: &[Answer]) -> Result<bool, String> {
    let read = check.read.as_ref().ok_or("the check reads nothing")?;
    match (field(read, answers)?, &check.contains) {
        (Field::Text(text), Some(part)) => Ok(text.contains(part)),
        (Field::Number(raw), None) => Ok(check.equals == Some(raw)
            || check.above.is_some_and(|limit| raw > limit)
            || check.below.is_some_and(|limit| raw < limit)),
        _ => Err(format!("the driver's check for \"{}\" mixes text and numbers", check.means)),
    }
}

/// What was answered to a check, for people. A serial number may be in another field than the one that is judged.
pub fn words(check: &Check, answers: &[Answer]) -> Option<String> {
    let show = |field: &Field| match field {
        Field::Text(text) => text.trim().into(),
        Field::Number(number) => number.to_string(),
        Field::Numbers(numbers) => format!("{numbers:?}"),
    };
    let words = match answers {
        [Answer::Exchange(_, fields)] => fields.values().map(show).collect::<Vec<_>>().join(" "),
        _ => show(&field(check.read.as_ref()?, answers).ok()?),
    };
    Some(format!("{words:.200}"))
}

fn field(access: &Access, answers: &[Answer]) -> Result<Field, String> {
    let found = answers.iter().find_map(|answer| match (answer, &access.route) {
        (Answer::Block(block, data), Route::Register(register)) if block.covers(Block::of(register)) => {
            Some(Field::Number(block.extract(data, register)))
        }
        (Answer::Exchange(asked, fields), Route::Exchange { steps, field }) if asked == steps => {
            fields.get(field).cloned()
        }
        _ => None,
    });
    Ok(match (found.ok_or("the reply lacks the value")?, &access.contains) {
        (Field::Text(text), Some(part)) => Field::Number(text.contains(part).into()),
        (Field::Text(text), None) => {
            access.words.get(&text).map_or(Field::Text(text), |meaning| Field::Number(*meaning))
        }
        (Field::Number(raw), _) => Field::Number(select(access, raw)?),
        (Field::Numbers(numbers), _) => {
            Field::Numbers(numbers.into_iter().map(|raw| select(access, raw)).collect::<Result<_, _>>()?)
        }
    })
}

/// The number's own bits, unless it is a sentinel.
fn select(access: &Access, raw: f64) -> Result<f64, String> {
    // Manuals write a signed register's sentinel unsigned, as 0x8000.
    let unsigned = match &access.route {
        Route::Register(register) if raw < 0.0 => raw + 65536_f64.powi(register.count().into()),
        _ => raw,
    };
    if access.sentinels.iter().any(|sentinel| [raw, unsigned].contains(sentinel)) {
        return Err(format!("it sent {raw}, which means that it has no valid reading"));
    }
    match access.bits {
        Some(_) if unsigned.fract() != 0.0 || !(0.0..=u32::MAX.into()).contains(&unsigned) => {
            Err(format!("{raw} isn't a set of flags"))
        }
        Some([low, high]) => Ok(((unsigned as u32) << (31 - high) >> (31 - high + low)).into()),
        None => Ok(raw),
    }
}

fn through(Transmitter { signal, means, valid }: &Transmitter, input: f64, channel: &Channel) -> Result<f64, String> {
    if !(valid[0]..=valid[1]).contains(&input) {
        let unit = channel.spec.unit.as_ref().map(ToString::to_string).unwrap_or_default();
        return Err(format!(
            "its signal of {input} {unit} is outside {} to {} {unit}, as from a broken or shorted loop",
            valid[0], valid[1]
        ));
    }
    Ok(tidy(means[0] + (input - signal[0]) * (means[1] - means[0]) / (signal[1] - signal[0])))
}
