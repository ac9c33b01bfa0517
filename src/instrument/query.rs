//! Reads and writes on one instrument, whichever protocol it speaks.

use super::link::Link;
use super::modbus::{self, Block};
use super::text::{Dialogue, Fields};
use super::{Error, Value, decode};
use crate::site::driver::{Access, Field, Route, Step};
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
        link.prepare().await?;
        let answer = match self {
            Self::Block(block) => {
                let data = modbus::read(link, unit(instrument), *block, instrument.driver.line.timeout.0).await;
                data.map(|data| Answer::Block(*block, data))
            }
            Self::Exchange(steps) => {
                talk(link, instrument, steps, None).await.map(|fields| Answer::Exchange(steps.clone(), fields))
            }
        };
        resynchronise(link, instrument, answer)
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

/// Checks that the instrument is the one, and set up in the way, that its driver expects.
pub async fn confirm(link: &mut Link, instrument: &Instrument) -> Result<(), Error> {
    let expects = &instrument.driver.expects;
    let answers =
        ask_all(link, instrument, Query::plan(instrument, expects.iter().flat_map(|check| &check.read))).await?;
    match expects.iter().find(|check| decode::passes(check, &answers) != Ok(true)) {
        Some(failed) => Err(Error::Unexpected(failed.means.clone())),
        None => Ok(()),
    }
}

/// Writes if `may_send` still agrees once nothing stands between it and the wire.
pub async fn write(
    link: &mut Link,
    instrument: &Instrument,
    access: &Access,
    value: f64,
    may_send: impl Fn() -> bool,
) -> Result<(), Error> {
    let word = access.words.iter().find(|(_, meaning)| **meaning == value);
    let raw = crate::site::units::tidy((value - access.offset) / access.scale);
    let field = match word {
        Some((word, _)) => Field::Text(word.clone()),
        None if access.words.is_empty() => Field::Number(raw),
        None => return Err(Error::Refused(format!("its driver has no word for {value}"))),
    };
    link.prepare().await?;
    if !may_send() {
        return Err(Error::NoPermit);
    }
    let written = match &access.route {
        Route::Register(register) => {
            modbus::write(link, unit(instrument), register, raw, instrument.driver.line.timeout.0).await
        }
        Route::Exchange { steps, .. } => talk(link, instrument, steps, Some(&field)).await.map(drop),
    };
    resynchronise(link, instrument, written)
}

async fn talk(
    link: &mut Link,
    instrument: &Instrument,
    steps: &[Step],
    value: Option<&Field>,
) -> Result<Fields, Error> {
    let protocol = instrument.driver.text.as_ref().expect("only a text driver loads with exchanges");
    Dialogue { protocol, address: &instrument.address.0, patience: instrument.driver.line.timeout.0 }
        .run(link, steps, value)
        .await
}

fn unit(instrument: &Instrument) -> u8 {
    instrument.address.0.parse().unwrap_or(1)
}

fn resynchronise<T>(link: &mut Link, instrument: &Instrument, outcome: Result<T, Error>) -> Result<T, Error> {
    if outcome.as_ref().is_err_and(Error::is_transient) {
        link.distrust_until_silent_for(instrument.driver.line.timeout.0);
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
            assert_eq!(write(&mut link, instrument, access, 50.0, || false).await, Err(Error::NoPermit));
            drop(link);
            assert_eq!(theirs.read_to_end(&mut Vec::new()).await.unwrap(), 0);
        }
    }
}
