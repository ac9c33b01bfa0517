//! Reading from one instrument without a guard, for commissioning. It has no way to write.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

use super::link::{Frame, Link};
use super::modbus::{self, Block};
use super::unit::MAX_TRIES;
use super::{Error, Value, query, trace};
use crate::site::bus::Bus;
use crate::site::driver::{Address, Driver, Table};
use crate::site::rig::{Channel, Instrument};

pub struct Reader {
    link: Link,
    /// Whom it last greeted.
    greeted: Option<String>,
    /// Where in the trace the last try at reading began.
    last_try: usize,
    runtime: Runtime,
}

impl Reader {
    pub fn new(bus: Bus) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { link: Link::new(bus), greeted: None, last_try: 0, runtime })
    }

    /// It doesn't set the instrument up, so one that its driver's `init` has never reached may be refused.
    pub fn read(&mut self, instrument: &Instrument, channel: &Channel) -> Result<Value, Error> {
        self.link.trace = Some(Vec::new());
        let mut tries = 0;
        loop {
            tries += 1;
            let outcome = self.runtime.block_on(async {
                if self.greeted.as_ref() != Some(&instrument.name) {
                    query::greet(&mut self.link, instrument, false).await?;
                }
                self.last_try = self.link.trace.as_ref().map_or(0, Vec::len);
                query::read(&mut self.link, instrument, channel).await
            });
            let is_answer = matches!(outcome, Ok(_) | Err(Error::Faulted(_)));
            self.greeted = is_answer.then(|| instrument.name.clone());
            if tries == MAX_TRIES || !outcome.as_ref().is_err_and(Error::is_transient) {
                return outcome;
            }
        }
    }

    /// Sends the instrument's identity query and nothing else, and gives its answer.
    pub fn identify(&mut self, instrument: &Instrument) -> Result<Option<String>, Error> {
        // The first answer may be to what a killed daemon asked last.
        let mut ask = || {
            self.runtime.block_on(async {
                self.link.prepare().await?;
                query::identify(&mut self.link, instrument).await
            })
        };
        ask().or_else(|_| ask())
    }

    /// The last read's frames, decoded.
    pub fn trace(&self, instrument: &Instrument) -> Vec<String> {
        self.link.trace.iter().flatten().map(|frame| trace::describe(&self.link.bus, instrument, frame)).collect()
    }

    /// The last read, as the `wire` of a driver's example. Modbus is always written as RTU there.
    pub fn wire(&self, instrument: &Instrument) -> Vec<String> {
        let frames = self.link.trace.iter().flatten().skip(self.last_try).skip_while(|frame| !frame.is_sent);
        let line = |frame: &Frame| {
            let text = match trace::modbus_body(&self.link.bus, frame).filter(|_| instrument.driver.modbus.is_some()) {
                Some(body) => trace::spaced(&modbus::rtu_frame(body)),
                None => frame.bytes.iter().map(|byte| char::from(*byte)).collect(),
            };
            format!("{} {text}", if frame.is_sent { '>' } else { '<' })
        };
        frames.map(line).collect()
    }

    /// Sends the driver's identity query, and says whether the answer is that model's.
    pub fn identifies_as(&mut self, driver: &Arc<Driver>, address: Address) -> Result<bool, Error> {
        let instrument = Instrument {
            name: "probe".into(),
            driver: driver.clone(),
            bus: String::new(),
            address,
            poll: Duration::ZERO,
        };
        // The first try may only flush out what another protocol's query left in the instrument's buffer.
        let mut ask = || self.runtime.block_on(query::expect(&mut self.link, &instrument, driver.identity.as_slice()));
        match ask().or_else(|_| ask()) {
            Err(fault @ Error::Port(_)) => Err(fault),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// Whether a Modbus unit answers a read, be it with a refusal.
    pub fn finds_modbus_unit(&mut self, unit: u8, patience: Duration) -> Result<bool, Error> {
        let outcome = self.runtime.block_on(async {
            self.link.prepare().await?;
            modbus::read(&mut self.link, unit, Block { table: Table::Holding, start: 0, count: 1 }, patience).await
        });
        match outcome {
            Err(fault @ Error::Port(_)) => Err(fault),
            outcome => Ok(matches!(outcome, Ok(_) | Err(Error::Refused(_)))),
        }
    }
}
