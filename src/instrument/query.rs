//! Reads and writes on one instrument, whichever protocol it speaks.

use super::link::{Link, is_only_noise};
use super::modbus::{self, Block};
use super::text::{Dialogue, Fields};
use super::{Error, Value, decode};
use crate::site::bus::Endpoint;
use crate::site::driver::{Access, Check, Field, Route, Setting, Step};
use crate::site::rig::{Channel, Instrument};

/// One read on the wire, which nothing interrupts.
#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Block(Block),
    Exchange(Vec<Step>),
}

#[derive(Debug)]
pub enum Answer {
    Block(Block, Vec<u8>),
    Exchange(Vec<Step>, Fields),
}

impl Query {
    /// The fewest queries that give all these values.
    pub fn plan<'a>(instrument: &Instrument, accesses: impl Iterator<Item = &'a Access>) -> Vec<Self> {
        let (mut blocks, mut queries) = (Vec::new(), Vec::new());
        for access in accesses {
            match &access.route {
                Route::Register(register) => blocks.push(Block::of(register)),
                Route::Exchange { .. } if queries.iter().any(|query: &Self| query.gives(access)) => {}
                Route::Exchange { steps, .. } => queries.push(Self::Exchange(steps.clone())),
            }
        }
        let max_block = instrument.driver.modbus.as_ref().map_or(1, |modbus| modbus.max_block);
        blocks.sort();
        blocks.dedup_by(|next, kept| kept.join(*next, max_block).map(|joined| *kept = joined).is_some());
        queries.extend(blocks.into_iter().map(Self::Block));
        queries
    }

    pub fn gives(&self, access: &Access) -> bool {
        match (self, &access.route) {
            (Self::Block(block), Route::Register(register)) => block.covers(Block::of(register)),
            (Self::Exchange(own), Route::Exchange { steps, .. }) => own == steps,
            _ => false,
        }
    }

    pub async fn ask(&self, link: &mut Link, instrument: &Instrument) -> Result<Answer, Error> {
        let answer = self.ask_in_step(link, instrument).await;
        resynchronise(link, instrument, answer)
    }

    /// An answer in doubt is never used, even if no other follows: a busy instrument may have missed the request.
    async fn ask_in_step(&self, link: &mut Link, instrument: &Instrument) -> Result<Answer, Error> {
        let is_in_doubt = |link: &mut Link| link.take_suspicion(&instrument.name, instrument.driver.modbus.is_some());
        for _ in 0..2 {
            let answer = self.ask_once(link, instrument).await?;
            if !is_in_doubt(link) {
                return Ok(answer);
            }
            link.expect_silence(instrument.driver.line.timeout.0).await?;
            link.settle().await;
        }
        Err(Error::Garbled("unasked lines keep breaking off".into()))
    }

    async fn ask_once(&self, link: &mut Link, instrument: &Instrument) -> Result<Answer, Error> {
        prepare(link, instrument).await?;
        Ok(match self {
            Self::Block(block) => {
                let patience = instrument.driver.line.timeout.0;
                Answer::Block(*block, modbus::read(link, unit(instrument), *block, patience).await?)
            }
            Self::Exchange(steps) => {
                Answer::Exchange(steps.clone(), dialogue(instrument).run(link, steps, None, || true).await?)
            }
        })
    }
}

/// Everything that must be read to give a channel's value and to trust it.
pub fn accesses(channel: &Channel) -> impl Iterator<Item = &Access> {
    channel.spec.read.iter().chain(channel.spec.faults.iter().flat_map(|fault| &fault.read))
}

async fn ask_all(link: &mut Link, instrument: &Instrument, queries: Vec<Query>) -> Result<Vec<Answer>, Error> {
    let mut answers = Vec::new();
    for query in queries {
        link.settle().await;
        answers.push(query.ask(link, instrument).await?);
    }
    Ok(answers)
}

pub async fn read(link: &mut Link, instrument: &Instrument, channel: &Channel) -> Result<Value, Error> {
    let answers = ask_all(link, instrument, Query::plan(instrument, accesses(channel))).await?;
    decode::value(channel, &answers).map_err(Error::Faulted)
}

/// Checks that the instrument is the one that its driver expects, sets it up if that is allowed, and checks the set-up.
pub async fn greet(link: &mut Link, instrument: &Instrument, may_set_up: bool) -> Result<Option<String>, Error> {
    let driver = &instrument.driver;
    let answer = identify(link, instrument).await?;
    for setting in driver.init.iter().filter(|_| may_set_up) {
        link.settle().await;
        configure(link, instrument, setting).await?;
    }
    expect(link, instrument, &driver.expects).await.map(|_| answer).map_err(|fault| match fault {
        Error::Unexpected(cause) => Error::Misconfigured(cause),
        other => other,
    })
}

/// Sends the driver's identity query alone, if it has one, and gives the answer of an instrument that passes.
pub async fn identify(link: &mut Link, instrument: &Instrument) -> Result<Option<String>, Error> {
    let identity = &instrument.driver.identity;
    let answers = expect(link, instrument, identity.as_slice()).await?;
    Ok(identity.as_ref().and_then(|check| decode::words(check, &answers)))
}

pub async fn expect(link: &mut Link, instrument: &Instrument, checks: &[Check]) -> Result<Vec<Answer>, Error> {
    let answers =
        ask_all(link, instrument, Query::plan(instrument, checks.iter().flat_map(|check| &check.read))).await?;
    match checks.iter().find(|check| decode::passes(check, &answers) != Ok(true)) {
        Some(failed) => Err(Error::Unexpected(failed.means.clone())),
        None => Ok(answers),
    }
}

/// Makes one of the driver's own writes, which switch nothing on.
pub async fn configure(link: &mut Link, instrument: &Instrument, setting: &Setting) -> Result<(), Error> {
    write(link, instrument, &setting.write, setting.value.unwrap_or_default(), false, || true).await
}

/// Writes if `may_send` still agrees once nothing stands between it and the wire.
pub async fn write(
    link: &mut Link,
    instrument: &Instrument,
    access: &Access,
    value: f64,
    checks_errors: bool,
    may_send: impl Fn() -> bool,
) -> Result<(), Error> {
    let word = access.words.iter().find(|(_, meaning)| **meaning == value);
    let raw = crate::site::units::tidy((value - access.offset) / access.scale);
    let field = match word {
        Some((word, _)) => Field::Text(word.clone()),
        None if access.words.is_empty() => Field::Number(raw),
        None => return Err(Error::Refused(format!("its driver has no word for {value}"))),
    };
    let written = async {
        prepare(link, instrument).await?;
        match &access.route {
            Route::Register(_) if !may_send() => Err(Error::NoPermit),
            Route::Register(register) => {
                modbus::write(link, unit(instrument), register, raw, instrument.driver.line.timeout.0).await
            }
            Route::Exchange { steps, .. } => {
                dialogue(instrument).run(link, steps, Some(&field), &may_send).await?;
                if checks_errors { dialogue(instrument).check_errors(link).await } else { Ok(()) }
            }
        }
    };
    let written = written.await;
    resynchronise(link, instrument, written)
}

async fn prepare(link: &mut Link, instrument: &Instrument) -> Result<(), Error> {
    let stray = link.prepare().await?;
    if instrument.driver.text.is_some() {
        let unfinished = dialogue(instrument).check_stray(&stray)?;
        if !is_only_noise(unfinished) {
            link.suspect(&instrument.name);
        }
    } else {
        link.pause_for(instrument.driver.line.pause.0);
    }
    Ok(())
}

fn dialogue(instrument: &Instrument) -> Dialogue<'_> {
    let protocol = instrument.driver.text.as_ref().expect("only a text driver loads with exchanges");
    Dialogue { protocol, line: &instrument.driver.line, address: &instrument.address.0 }
}

fn unit(instrument: &Instrument) -> u8 {
    instrument.address.0.parse().unwrap_or(1)
}

pub fn resynchronise<T>(link: &mut Link, instrument: &Instrument, outcome: Result<T, Error>) -> Result<T, Error> {
    match (&outcome, &link.bus.endpoint) {
        // Its replies name their requests, so a late one does no harm. A torn one would put every later frame out of step.
        (Err(Error::Garbled(_)), Endpoint::ModbusTcp(_)) => _ = link.lose(""),
        (_, Endpoint::ModbusTcp(_)) => {}
        (Err(Error::Silent(_) | Error::Garbled(_)), _) => {
            link.distrust_until_silent_for(instrument.driver.line.timeout.0);
            link.suspect(&instrument.name);
        }
        _ => {}
    }
    outcome
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::site::example;

    #[tokio::test(start_paused = true)]
    async fn nothing_reaches_the_wire_without_a_permit() {
        let site = example::site(1.0);
        for channel in ["furnace.setpoint", "hydrogen.setpoint"] {
            let (instrument, (ours, mut theirs)) = (site.rig.instrument_of(channel), tokio::io::duplex(64));
            let mut link = Link::over(site.rig.buses[&instrument.bus].clone(), ours);
            let access = site.rig.channels[channel].spec.write.as_ref().unwrap();
            assert_eq!(write(&mut link, instrument, access, 50.0, true, || false).await, Err(Error::NoPermit));
            drop(link);
            assert_eq!(theirs.read_to_end(&mut Vec::new()).await.unwrap(), 0);
        }
    }
}
