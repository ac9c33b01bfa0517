//! Runs a driver's example exchanges against the code that drives real ports.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::link::Link;
use super::{Error, Value, query};
use crate::site::bus::{Bus, Endpoint};
use crate::site::driver::{Bytes, Driver, Example};
use crate::site::lookup;
use crate::site::rig::{Channel, Instrument};

/// Checks every example, and gives the index of the first that fails, with the reason.
pub fn check(driver: &Arc<Driver>) -> Result<(), (usize, String)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.map_err(|fault| (0, fault.to_string()))?;
    driver
        .examples
        .iter()
        .enumerate()
        .try_for_each(|(index, example)| runtime.block_on(run(driver, example)).map_err(|why| (index, why)))
}

async fn run(driver: &Arc<Driver>, example: &Example) -> Result<(), String> {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let link = Link::over(Bus::plain(Endpoint::Serial("example".into()), &driver.line), ours);
    let (played, outcome) =
        tokio::join!(play(theirs, example, driver.modbus.is_some()), perform(link, driver, example));
    let outcome = outcome?;
    played?;
    match (outcome, &example.error) {
        (Err(fault), Some(expected)) if fault.to_string().contains(expected) => Ok(()),
        (Err(fault), _) => Err(format!("it failed: {fault}")),
        (Ok(_), Some(expected)) => Err(format!("it succeeded, but should fail with \"{expected}\"")),
        (Ok(Value::Number(found)), None) if Some(found) == example.value => Ok(()),
        (Ok(Value::Series(points)), None) if Some(points.len() as f64) == example.value => Ok(()),
        (Ok(found), None) => Err(format!("it gave {found:?}, which isn't its `value`")),
    }
}

pub(super) async fn perform(
    mut link: Link,
    driver: &Arc<Driver>,
    example: &Example,
) -> Result<Result<Value, Error>, String> {
    let instrument = instrument_of(driver, example);
    let spec = |name| lookup("channel", &instrument.driver.channels, name);
    let access = match (&example.read, &example.write, &example.pulse) {
        (Some(name), None, None) => {
            return Ok(query::read(&mut link, &instrument, &Channel::of(&instrument, name, spec(name)?)).await);
        }
        (None, Some(name), None) => spec(name)?.writer(example.value.unwrap_or_default()),
        (None, None, Some(name)) => spec(name)?.pulse.as_ref(),
        _ => return Err("give one of `read`, `write` and `pulse`".into()),
    };
    let (access, value) = access.zip(example.value).ok_or("it needs a `value`, and a channel that can do that")?;
    Ok(query::write(&mut link, &instrument, access, value, true, || true).await.map(|()| Value::Number(value)))
}

pub(super) fn instrument_of(driver: &Arc<Driver>, example: &Example) -> Instrument {
    let (driver, address) = (driver.clone(), example.address.clone());
    Instrument { name: "example".into(), driver, bus: String::new(), address, poll: Duration::ZERO }
}

/// What a line of `wire` holds behind its arrow.
pub(super) fn bytes_of(turn: &str, is_hex: bool) -> Result<Vec<u8>, String> {
    let text = turn.get(2..).unwrap_or_default();
    if is_hex {
        hex::decode(text.replace(' ', "")).map_err(|fault| format!("in \"{turn}\": {fault}"))
    } else {
        Bytes::try_from(text.to_owned()).map(|bytes| bytes.0)
    }
}

/// Acts the instrument's part, until the other side hangs up.
async fn play(mut line: DuplexStream, example: &Example, is_hex: bool) -> Result<(), String> {
    let show = |bytes: &[u8]| if is_hex { hex::encode_upper(bytes) } else { bytes.escape_ascii().to_string() };
    for turn in &example.wire {
        let bytes = bytes_of(turn, is_hex)?;
        match turn.get(..2).unwrap_or_default() {
            "< " => {
                line.write_all(&bytes).await.map_err(|_| format!("the driver didn't wait for \"{}\"", show(&bytes)))?
            }
            "> " => {
                let mut sent = Vec::new();
                (&mut line).take(bytes.len() as u64).read_to_end(&mut sent).await.map_err(|fault| fault.to_string())?;
                if sent != bytes {
                    return Err(format!("the driver sent \"{}\", not \"{}\"", show(&sent), show(&bytes)));
                }
            }
            _ => return Err(format!("\"{turn}\" must begin with \"> \" or \"< \"")),
        }
    }
    let mut extra = Vec::new();
    line.read_to_end(&mut extra).await.map_err(|fault| fault.to_string())?;
    if extra.is_empty() { Ok(()) } else { Err(format!("the driver also sent \"{}\"", show(&extra))) }
}
