//! A Pfeiffer TPG 26x gauge controller with one sensor. A command is acknowledged, and its data
//! follows each enquiry.

use fastrand::Rng;

use super::{Channel, Device, Reply, command_text, scientific};
use crate::sim::panel::{Cause, Panel};
use crate::sim::signal::noise;

/// The bytes that end a request: CR, ENQ and ETX.
pub const TERMINATORS: &[u8] = b"\r\x05\x03";
const ETX: u8 = 0x03;
const ENQ: u8 = 0x05;
const ACK: &str = "\x06";
const NAK: &str = "\x15";

/// Bits of the error word.
const SYNTAX: u8 = 0b0001;
const PARAMETER: u8 = 0b0010;

/// A millibar in mbar, Torr and Pa, in the order of `UNI`'s values.
const UNITS: [f64; 3] = [1.0, 0.750_062, 100.0];
/// A bad status still comes with a plausible number.
const NO_SENSOR: &str = "5,2.0000E-2";
const RELATIVE_NOISE: f64 = 2e-4;

pub struct Pfeiffer {
    name: &'static str,
    pub pressure_mbar: f64,
    unit: usize,
    selected: Query,
    errors: u8,
    is_streaming: bool,
    rng: Rng,
}

#[derive(Clone, Copy)]
enum Query {
    Pressure,
    BothPressures,
    Unit,
    Errors,
    Fixed(&'static str),
}

impl Pfeiffer {
    pub fn new(name: &'static str, rng: Rng) -> Self {
        Self { name, pressure_mbar: 0.0, unit: 0, selected: Query::Errors, errors: 0, is_streaming: true, rng }
    }

    /// The data that the next enquiry gets, or the error bit that the command earns.
    fn obey(&mut self, command: &str, panel: &mut Panel) -> Result<Query, u8> {
        Ok(match command {
            "PR1" => Query::Pressure,
            "PR2" => Query::Fixed(NO_SENSOR),
            "PRX" => Query::BothPressures,
            "UNI" => Query::Unit,
            "TID" => Query::Fixed("PKR,noSEn"),
            "PNR" => Query::Fixed("302-510-A"),
            "ERR" => Query::Errors,
            "COM" => {
                self.is_streaming = true;
                Query::BothPressures
            }
            _ => {
                let unit = command.strip_prefix("UNI,").ok_or(SYNTAX)?;
                self.unit = unit.parse().ok().filter(|&unit| unit < UNITS.len()).ok_or(PARAMETER)?;
                panel.log(&format!("{}.unit", self.name), self.unit as f64, Cause::Write);
                Query::Unit
            }
        })
    }

    fn data(&mut self, query: Query, panel: &Panel) -> String {
        match query {
            Query::Pressure => {
                let measured = self.pressure_mbar * (1.0 + noise(&mut self.rng, RELATIVE_NOISE));
                format!("0,{}", scientific(panel.report(&self.channel(), measured) * UNITS[self.unit], 4))
            }
            Query::BothPressures => format!("{},{NO_SENSOR}", self.data(Query::Pressure, panel)),
            Query::Unit => self.unit.to_string(),
            Query::Errors => format!("{:04b}", std::mem::take(&mut self.errors)),
            Query::Fixed(text) => text.into(),
        }
    }

    fn channel(&self) -> String {
        format!("{}.pressure", self.name)
    }
}

impl Device for Pfeiffer {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        self.is_streaming = false;
        let line = match request.last() {
            Some(&ETX) => return None,
            Some(&ENQ) => self.data(self.selected, panel),
            _ => {
                let outcome = self.obey(&command_text(request).replace(' ', ""), panel);
                self.selected = outcome.unwrap_or(Query::Errors);
                self.errors |= outcome.err().unwrap_or(0);
                if outcome.is_ok() { ACK } else { NAK }.into()
            }
        };
        Some(Reply::at_once(line + "\r\n"))
    }

    fn unasked(&mut self, panel: &Panel) -> Option<Vec<u8>> {
        self.is_streaming.then(|| (self.data(Query::BothPressures, panel) + "\r\n").into())
    }

    fn channels(&self) -> Vec<Channel> {
        vec![Channel::number(self.channel(), self.pressure_mbar)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::say;

    fn gauge() -> (Pfeiffer, Panel) {
        let mut panel = Panel::default();
        panel.force("gauge.pressure", Some(1.7377));
        (Pfeiffer::new("gauge", Rng::with_seed(1)), panel)
    }

    #[test]
    fn readings_come_unasked_until_the_host_speaks() {
        let (mut gauge, mut panel) = gauge();
        assert_eq!(gauge.unasked(&panel).unwrap(), b"0,+1.7377E+00,5,2.0000E-2\r\n");
        assert_eq!(say(&mut gauge, &mut panel, "PR1\r\n"), "\x06\r\n");
        assert_eq!(say(&mut gauge, &mut panel, "\x05"), "0,+1.7377E+00\r\n");
        assert_eq!(gauge.unasked(&panel), None);
    }

    #[test]
    fn the_unit_changes_the_number() {
        let (mut gauge, mut panel) = gauge();
        say(&mut gauge, &mut panel, "UNI,2\r\n");
        say(&mut gauge, &mut panel, "PR1\r\n");
        assert_eq!(say(&mut gauge, &mut panel, "\x05"), "0,+1.7377E+02\r\n");
    }

    #[test]
    fn a_refused_command_leaves_an_error_that_reading_clears() {
        let (mut gauge, mut panel) = gauge();
        assert_eq!(say(&mut gauge, &mut panel, "PR9\r\n"), "\x15\r\n");
        assert_eq!(say(&mut gauge, &mut panel, "\x05"), "0001\r\n");
        assert_eq!(say(&mut gauge, &mut panel, "\x05"), "0000\r\n");
    }
}
