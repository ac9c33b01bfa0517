//! Asks each instrument who it is. A port has one owner, so that goes through the daemon if it runs, and else
//! happens under the site's lock, with the drivers' identity queries and nothing more.

use std::thread;

use super::{Finding, Patient, SLOW, quoted};
use crate::console::{self, Identity, Request};
use crate::daemon::custody::Custody;
use crate::instrument::reader::Reader;
use crate::site::bus::Endpoint;
use crate::site::rig::Instrument;

pub fn check(patient: &Patient) -> Vec<Finding> {
    let (site, folder) = (&patient.site, patient.site.files.root());
    let _custody = match patient.daemon.is_none().then(|| Custody::take(folder)).transpose() {
        Ok(custody) => custody,
        Err(fault) => {
            let message = format!("none was asked: {fault:#}");
            return vec![Finding::failure("instruments", message, format!("sudo fuser -v {}", quoted(folder)))];
        }
    };
    let ask_bus = |bus: &str| {
        let mut reader = patient.daemon.is_none().then(|| Reader::new(site.rig.buses[bus].clone()));
        let ask = |instrument: &Instrument| {
            let identity = match &mut reader {
                None => through_daemon(patient, instrument),
                Some(_) if instrument.driver.identity.is_none() => Ok(Identity::Unasked),
                Some(Err(fault)) => Err(fault.to_string()),
                Some(Ok(reader)) => (reader.identify(instrument).map_err(|fault| fault.to_string()))
                    .map(|answer| Identity::Answered(answer.unwrap_or_default())),
            };
            judge(patient, instrument, identity)
        };
        site.rig.instruments.values().filter(|instrument| instrument.bus == bus).map(ask).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let buses: Vec<_> = site.rig.buses.keys().map(|bus| scope.spawn(|| ask_bus(bus))).collect();
        buses.into_iter().flat_map(|bus| bus.join().unwrap_or_else(|fault| std::panic::resume_unwind(fault))).collect()
    })
}

fn through_daemon(patient: &Patient, instrument: &Instrument) -> Result<Identity, String> {
    let request = Request::Identify { instrument: instrument.name.clone() };
    let reply = console::ask(&patient.state.socket(), &request, SLOW / 2);
    serde_json::from_value(reply.map_err(|fault| format!("the daemon didn't answer: {fault}"))??)
        .map_err(|fault| fault.to_string())
}

fn judge(patient: &Patient, instrument: &Instrument, identity: Result<Identity, String>) -> Finding {
    let (name, model, bus) = (&instrument.name, &instrument.driver.model, &patient.site.rig.buses[&instrument.bus]);
    let mut channels = patient.site.rig.channels.values();
    let channel = channels.find(|it| it.instrument == *name && it.spec.can_be_polled());
    // Frames can be shown only while no daemon has the port.
    let trace = if patient.daemon.is_none() { " --trace" } else { "" };
    let read = channel.map_or("labharness ports".into(), |it| patient.command(&format!("read {}{trace}", it.name)));
    match identity {
        Ok(Identity::Answered(answer)) => Finding::ok(name, format!("{model}, which answers \"{answer}\"")),
        Ok(Identity::Polled) => {
            Finding::ok(name, format!("{model}, whose readings are sound; it has no identity query"))
        }
        Ok(Identity::Unasked) => {
            Finding::warning(name, format!("the driver for {model} has no identity query, so read it to be sure"), read)
        }
        Err(fault) => {
            let is_absent = matches!(&bus.endpoint, Endpoint::Serial(path) if !bus.folder.join(path).exists());
            let remedy = if is_absent && bus.endpoint.is_simulated() { patient.command("sim") } else { read };
            Finding::failure(name, format!("{model} on {}: {fault}", bus.endpoint), remedy)
        }
    }
}
