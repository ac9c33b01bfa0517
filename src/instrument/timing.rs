//! Worst-case times on a bus, computed from poll rates, baud rates and time-outs.

use std::time::Duration;

use super::modbus::Block;
use super::query::{self, Query};
use super::unit::round_of;
use crate::site::Site;
use crate::site::driver::{Access, Route, Table};
use crate::site::rig::{Channel, Instrument};
use crate::site::skill::Action;

/// Timers and thread wake-ups, for each exchange.
const SCHEDULING: Duration = Duration::from_millis(2);

/// From a change at a sensor to the last byte of the reply that shows it, when no frame is lost.
pub fn detection(site: &Site, channel: &str) -> Duration {
    let instrument = site.rig.instrument_of(channel);
    let rounds: Duration = on_bus_of(site, instrument).map(|unit| total(site, unit, &round(site, unit))).sum();
    // An order is a read and a write. Every watchdog may be due, and one other order can come between polls.
    let order = |output: &Channel| read_time(site, output) + write_time(site, output);
    let outputs = || outputs_on_bus_of(site, instrument);
    let feeds: Duration =
        outputs().filter(|output| site.profile.outputs[&output.name].watchdog.is_some()).map(order).sum();
    let longest = outputs().map(order).chain(reads_on_bus_of(site, instrument)).max().unwrap_or_default();
    instrument.poll.max(rounds) + rounds + feeds + longest
}

/// From deciding on a safe command to its first byte: the longest exchange that may be under way.
pub fn access(site: &Site, output: &str) -> Duration {
    let instrument = site.rig.instrument_of(output);
    let polls = on_bus_of(site, instrument)
        .flat_map(|unit| round(site, unit).into_iter().map(move |query| total(site, unit, &[query])));
    let orders =
        outputs_on_bus_of(site, instrument).map(|output| read_time(site, output).max(write_time(site, output)));
    polls.chain(orders).chain(reads_on_bus_of(site, instrument)).max().unwrap_or_default()
}

/// What one lost frame on a channel's bus adds: the wait for the reply, the silence after it, the retry,
/// the silence after that, and the repeat of the retry's first query.
pub fn lost_frame(site: &Site, channel: &str) -> Duration {
    let cost = |unit: &Instrument| {
        let round = round(site, unit);
        let repeat = round.chunks(1).map(|query| total(site, unit, query)).max().unwrap_or_default();
        unit.driver.line.timeout.0 * 3 + total(site, unit, &round) + repeat
    };
    on_bus_of(site, site.rig.instrument_of(channel)).map(cost).max().unwrap_or_default()
}

/// What is asked of an instrument each time round, its watchdog included.
fn round(site: &Site, instrument: &Instrument) -> Vec<Query> {
    let feed = instrument.driver.watchdog.iter().map(|watchdog| like(&watchdog.feed.write));
    round_of(site, &site.polled(), instrument).into_iter().map(|poll| poll.query).chain(feed).collect()
}

fn on_bus_of<'a>(site: &'a Site, instrument: &'a Instrument) -> impl Iterator<Item = &'a Instrument> {
    site.rig.instruments.values().filter(|unit| unit.bus == instrument.bus)
}

fn outputs_on_bus_of<'a>(site: &'a Site, instrument: &'a Instrument) -> impl Iterator<Item = &'a Channel> {
    let on_bus = |name: &&String| site.rig.instrument_of(name).bus == instrument.bus;
    site.profile.outputs.keys().filter(on_bus).map(|name| &site.rig.channels[name])
}

/// How long each read that a skill can ask for takes.
fn reads_on_bus_of<'a>(site: &'a Site, instrument: &'a Instrument) -> impl Iterator<Item = Duration> {
    site.skills.values().flat_map(|skill| skill.all_steps()).filter_map(|step| match &step.action {
        Action::Read { channel, .. } if site.rig.instrument_of(channel).bus == instrument.bus => {
            Some(read_time(site, &site.rig.channels[channel]))
        }
        _ => None,
    })
}

fn read_time(site: &Site, channel: &Channel) -> Duration {
    let instrument = site.rig.instrument_of(&channel.name);
    total(site, instrument, &Query::plan(instrument, query::accesses(channel)))
}

fn write_time(site: &Site, channel: &Channel) -> Duration {
    let instrument = site.rig.instrument_of(&channel.name);
    let errors =
        instrument.driver.text.iter().flat_map(|text| &text.errors).map(|queue| Query::Exchange(vec![queue.step()]));
    let longest = [&channel.spec.write, &channel.spec.stop, &channel.spec.pulse]
        .into_iter()
        .flatten()
        .map(|access| total(site, instrument, &[like(access)]))
        .max();
    longest.unwrap_or_default() + total(site, instrument, &errors.collect::<Vec<_>>())
}

/// A read that takes as long as this write.
fn like(write: &Access) -> Query {
    match &write.route {
        // A write and its echo are no longer than a read of two more registers.
        Route::Register(register) => {
            Query::Block(Block { count: register.count() + 2, table: Table::Holding, start: 0 })
        }
        Route::Exchange { steps, .. } => Query::Exchange(steps.clone()),
    }
}

fn total(site: &Site, instrument: &Instrument, queries: &[Query]) -> Duration {
    const MODBUS_FRAMING_BYTES: usize = 8 + 5;
    const TEXT_REQUEST_BYTES: usize = 16;
    let bus = &site.rig.buses[&instrument.bus];
    let exchange = |bytes| {
        bus.transit(bytes) + instrument.driver.line.latency.0 + bus.gap.max(instrument.driver.line.pause.0) + SCHEDULING
    };
    let time = |query: &Query| match query {
        Query::Block(block) => exchange(MODBUS_FRAMING_BYTES + block.data_length()),
        Query::Exchange(steps) => {
            // A step has a time-out of its own because it is slow.
            let slowness = steps.iter().flat_map(|step| [step.timeout, step.pause]).flatten().map(|time| time.0);
            let bytes = steps
                .iter()
                .map(|step| TEXT_REQUEST_BYTES + step.reply.as_ref().map_or(0, |reply| reply.typical_length()));
            bytes.map(exchange).chain(slowness).sum()
        }
    };
    queries.iter().map(time).sum()
}
