//! A Rigol DP832 power supply on RS-232. Only the first of its three outputs is wired.

use fastrand::Rng;

use super::scpi::{self, ErrorQueue, Outcome};
use super::{Channel, Device, Reply, command_text};
use crate::sim::panel::{Cause, Panel};
use crate::sim::signal::noise;

const IDENTITY: &str = "RIGOL TECHNOLOGIES,DP832,DP8SIM0000001,00.01.16";
const WIRED: usize = 0;
const MAX_VOLTS: [f64; 3] = [32.0, 32.0, 5.3];
const MAX_AMPS: f64 = 3.2;
const NOISE_VOLTS: f64 = 2e-4;
const NOISE_AMPS: f64 = 2e-5;

/// A point on a current-voltage curve.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub volts: f64,
    pub amps: f64,
}

#[derive(Clone, Copy)]
struct Output {
    settings: Point,
    is_on: bool,
}

impl Output {
    fn limits(&self) -> Point {
        if self.is_on { self.settings } else { Point::default() }
    }
}

pub struct Rigol {
    name: &'static str,
    outputs: [Output; 3],
    /// The output that a command acts on unless it names one.
    selected: usize,
    /// Where the load has put the wired output.
    pub terminals: Point,
    /// A command to switch off gets no error and has no effect.
    pub is_stuck_on: bool,
    errors: ErrorQueue,
    rng: Rng,
}

impl Rigol {
    pub fn new(name: &'static str, rng: Rng) -> Self {
        Self {
            name,
            outputs: [Output { settings: Point { volts: 0.0, amps: 3.0 }, is_on: false }; 3],
            selected: WIRED,
            terminals: Point::default(),
            is_stuck_on: false,
            errors: ErrorQueue::default(),
            rng,
        }
    }

    /// The wired output rises until it meets one of these.
    pub fn limits(&self) -> Point {
        self.outputs[WIRED].limits()
    }

    fn obey(&mut self, command: &str, panel: &mut Panel) -> Outcome {
        let (header, argument) = scpi::split(command);
        if let Some((suffix, quantity)) = header.strip_prefix("SOUR").and_then(|rest| rest.split_once(':')) {
            let output = if suffix.is_empty() { self.selected } else { output_index(suffix)? };
            return self.source(output, quantity, argument, panel);
        }
        let (output, argument) = match argument.strip_prefix("CH") {
            Some(rest) => {
                let (number, argument) = rest.split_once(',').unwrap_or((rest, ""));
                (output_index(number)?, argument.trim())
            }
            None => (self.selected, argument),
        };
        match (header, argument) {
            ("INST:NSEL", number) => self.selected = output_index(number)?,
            ("OUTP", state) => self.switch(output, scpi::boolean(state)?, panel),
            (_, "") => return self.query(output, header, panel),
            _ => return self.errors.obey(header),
        }
        Ok(None)
    }

    /// The commands under `:SOUR`.
    fn source(&mut self, output: usize, quantity: &str, argument: &str, panel: &mut Panel) -> Outcome {
        let Point { volts, amps } = &mut self.outputs[output].settings;
        let (setting, max, channel, decimals) = match quantity {
            "VOLT" | "VOLT?" => (volts, MAX_VOLTS[output], "voltage_setpoint", 3),
            "CURR" | "CURR?" => (amps, MAX_AMPS, "current_limit", 4),
            _ => return Err(scpi::UNDEFINED_HEADER),
        };
        if quantity.ends_with('?') {
            let value = *setting;
            return Ok(Some(format!("{:.decimals$}", self.report(output, channel, value, panel))));
        }
        let value = scpi::number(argument, 0.0..=max)?;
        *setting = value;
        self.log(output, channel, value, panel);
        Ok(None)
    }

    fn switch(&mut self, output: usize, on: bool, panel: &mut Panel) {
        if on || !self.is_stuck_on {
            self.outputs[output].is_on = on;
            self.log(output, "output", on.into(), panel);
        }
    }

    fn query(&mut self, output: usize, header: &str, panel: &Panel) -> Outcome {
        let is_on = self.report(output, "output", self.outputs[output].is_on.into(), panel) != 0.0;
        let is_limiting = self.delivered(output).volts < self.outputs[output].limits().volts;
        Ok(Some(match header {
            "*IDN?" => IDENTITY.into(),
            "INST:NSEL?" => (self.selected + 1).to_string(),
            "OUTP?" => if is_on { "ON" } else { "OFF" }.into(),
            "OUTP:MODE?" => if is_limiting { "CC" } else { "CV" }.into(),
            "MEAS:VOLT?" => format!("{:.4}", self.measure(output, panel).volts),
            "MEAS:CURR?" => format!("{:.4}", self.measure(output, panel).amps),
            "MEAS:ALL?" => {
                let Point { volts, amps } = self.measure(output, panel);
                format!("{volts:.4},{amps:.4},{:.4}", volts * amps)
            }
            _ => return self.errors.obey(header),
        }))
    }

    fn delivered(&self, output: usize) -> Point {
        if output == WIRED { self.terminals } else { Point { amps: 0.0, ..self.outputs[output].limits() } }
    }

    fn measure(&mut self, output: usize, panel: &Panel) -> Point {
        let Point { volts, amps } = self.delivered(output);
        let volts = (volts + noise(&mut self.rng, NOISE_VOLTS)).max(0.0);
        let amps = (amps + noise(&mut self.rng, NOISE_AMPS)).max(0.0);
        Point { volts: self.report(output, "voltage", volts, panel), amps: self.report(output, "current", amps, panel) }
    }

    fn report(&self, output: usize, channel: &str, measured: f64, panel: &Panel) -> f64 {
        if output == WIRED { panel.report(&self.channel(channel), measured) } else { measured }
    }

    fn log(&self, output: usize, channel: &str, value: f64, panel: &mut Panel) {
        if output == WIRED {
            panel.log(&self.channel(channel), value, Cause::Write);
        }
    }

    fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

fn output_index(number: &str) -> Result<usize, scpi::Error> {
    ["1", "2", "3"].into_iter().position(|known| known == number).ok_or(scpi::ILLEGAL_VALUE)
}

impl Device for Rigol {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        let outcome = self.obey(&command_text(request.strip_suffix(b"\r\n")?), panel);
        Some(Reply::at_once(self.errors.sift(outcome)? + "\r\n"))
    }

    fn channels(&self) -> Vec<Channel> {
        let Output { settings, is_on } = self.outputs[WIRED];
        vec![
            Channel::number(self.channel("voltage_setpoint"), settings.volts),
            Channel::number(self.channel("current_limit"), settings.amps),
            Channel::switch(self.channel("output"), is_on),
            Channel::number(self.channel("voltage"), self.terminals.volts),
            Channel::number(self.channel("current"), self.terminals.amps),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::{converse, say};

    fn supply() -> (Rigol, Panel) {
        (Rigol::new("supply", Rng::with_seed(1)), Panel::default())
    }

    #[test]
    fn settings_get_no_reply_and_read_back() {
        let (mut supply, mut panel) = supply();
        panel.force("supply.voltage", Some(12.0));
        panel.force("supply.current", Some(1.5023));
        let exchanges = [
            (":SOUR1:VOLT 1.5\r\n", ""),
            (":sour:curr 0.02\r\n", ""),
            (":OUTP? CH1\r\n", "OFF\r\n"),
            (":OUTP CH1,ON\r\n", ""),
            (":SOUR:VOLT?\r\n", "1.500\r\n"),
            (":SOUR1:CURR?\r\n", "0.0200\r\n"),
            (":OUTP?\r\n", "ON\r\n"),
            (":MEAS:ALL? CH1\r\n", "12.0000,1.5023,18.0276\r\n"),
            ("SYST:ERR?\r\n", "0,\"No error\"\r\n"),
        ];
        converse(&mut supply, &mut panel, &exchanges);
    }

    #[test]
    fn a_command_that_names_no_output_goes_to_the_selected_one() {
        let (mut supply, mut panel) = supply();
        for request in [":INST:NSEL 2\r\n", ":SOUR:VOLT 12\r\n", ":OUTP ON\r\n", ":SOUR1:VOLT 3\r\n"] {
            say(&mut supply, &mut panel, request);
        }
        converse(&mut supply, &mut panel, &[(":SOUR2:VOLT?\r\n", "12.000\r\n"), (":OUTP? CH1\r\n", "OFF\r\n")]);
        assert_eq!(panel.logged(), [("supply.voltage_setpoint", 3.0, Cause::Write)]);
    }

    #[test]
    fn a_refused_command_queues_an_error_and_changes_nothing() {
        let (mut supply, mut panel) = supply();
        for (request, error) in [
            (":SOUR1:VOLT 32.1\r\n", "-222,\"Data out of range\"\r\n"),
            (":SOUR1:CURR -1\r\n", "-222,\"Data out of range\"\r\n"),
            (":SOUR1:VOLT HIGH\r\n", "-104,\"Data type error\"\r\n"),
            (":OUTP CH4,ON\r\n", "-224,\"Illegal parameter value\"\r\n"),
            (":SOUR1:POW 1\r\n", "-113,\"Undefined header\"\r\n"),
        ] {
            converse(&mut supply, &mut panel, &[(request, ""), (":SYST:ERR?\r\n", error)]);
        }
        assert_eq!(say(&mut supply, &mut panel, ":OUTP ON\n"), "");
        assert_eq!(panel.logged(), []);
    }
}
