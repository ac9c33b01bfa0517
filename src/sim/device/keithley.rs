//! A Keithley 2000 multimeter on RS-232, as a DC voltmeter.

use std::time::Duration;

use fastrand::Rng;

use super::scpi::{self, ErrorQueue, Outcome};
use super::{Channel, Device, Reply, command_text, scientific};
use crate::sim::panel::Panel;
use crate::sim::signal::noise;

const IDENTITY: &str = "KEITHLEY INSTRUMENTS INC.,MODEL 2000,0000001,A20 /A02";
const OVERLOAD: &str = "+9.9E37";
const MAX_VOLTS: f64 = 1000.0;
const NOISE_VOLTS: f64 = 5e-6;
const MAINS_CYCLE: Duration = Duration::from_millis(20);

pub struct Keithley {
    name: &'static str,
    pub input_volts: f64,
    pub is_overloaded: bool,
    /// As at power-up: the meter triggers itself, and so can't be told to take a reading.
    is_free_running: bool,
    integration_cycles: f64,
    errors: ErrorQueue,
    rng: Rng,
}

impl Keithley {
    pub fn new(name: &'static str, rng: Rng) -> Self {
        Self {
            name,
            input_volts: 0.0,
            is_overloaded: false,
            is_free_running: true,
            integration_cycles: 1.0,
            errors: ErrorQueue::default(),
            rng,
        }
    }

    fn obey(&mut self, header: &str, argument: &str, panel: &Panel) -> Outcome {
        match header {
            "*IDN?" => return Ok(Some(IDENTITY.into())),
            "*RST" => self.reset(),
            "INIT:CONT" => self.is_free_running = scpi::boolean(argument)?,
            "SENS:FUNC" if matches!(argument, "\"VOLT:DC\"" | "'VOLT:DC'") => {}
            "SENS:FUNC" => return Err(scpi::ILLEGAL_VALUE),
            "SENS:FUNC?" => return Ok(Some("\"VOLT:DC\"".into())),
            "SENS:VOLT:NPLC" | "SENS:VOLT:DC:NPLC" => self.integration_cycles = scpi::number(argument, 0.01..=10.0)?,
            "READ?" if self.is_free_running => return Err(scpi::INIT_IGNORED),
            "READ?" => return Ok(Some(self.measure(panel))),
            "MEAS:VOLT:DC?" => {
                self.reset();
                return Ok(Some(self.measure(panel)));
            }
            _ => return self.errors.obey(header),
        }
        Ok(None)
    }

    fn reset(&mut self) {
        (self.is_free_running, self.integration_cycles) = (false, 1.0);
    }

    fn measure(&mut self, panel: &Panel) -> String {
        let measured = self.input_volts + noise(&mut self.rng, NOISE_VOLTS / self.integration_cycles.sqrt());
        let volts = panel.report(&self.channel(), measured);
        if self.is_overloaded || volts.abs() > MAX_VOLTS { OVERLOAD.into() } else { scientific(volts, 8) }
    }

    fn channel(&self) -> String {
        format!("{}.voltage", self.name)
    }
}

impl Device for Keithley {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        let command = command_text(request);
        let (header, argument) = scpi::split(&command);
        let outcome = self.obey(header, argument, panel);
        let line = self.errors.sift(outcome)?;
        // A reading integrates twice: once on the input and once on the meter's own zero.
        let cycles = if matches!(header, "READ?" | "MEAS:VOLT:DC?") { 2.0 * self.integration_cycles } else { 0.0 };
        Some(Reply { bytes: (line + "\n").into(), delay: MAINS_CYCLE.mul_f64(cycles) })
    }

    fn channels(&self) -> Vec<Channel> {
        vec![Channel::number(self.channel(), self.input_volts)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::converse;

    fn meter() -> (Keithley, Panel) {
        let mut panel = Panel::default();
        panel.force("meter.voltage", Some(0.6543));
        (Keithley::new("meter", Rng::with_seed(1)), panel)
    }

    #[test]
    fn a_free_running_meter_refuses_to_read() {
        let (mut meter, mut panel) = meter();
        let exchanges = [
            (":SENS:FUNC \"VOLT:DC\"\r", ""),
            (":READ?\r", ""),
            (":SYST:ERR?\r", "-213,\"Init ignored\"\n"),
            (":INIT:CONT OFF\n", ""),
            (":READ?\n", "+6.54300000E-01\n"),
            ("SYST:ERR?\r\n", "0,\"No error\"\n"),
        ];
        converse(&mut meter, &mut panel, &exchanges);
    }

    #[test]
    fn a_measurement_needs_no_set_up_and_takes_two_mains_cycles() {
        let (mut meter, mut panel) = meter();
        let reply = meter.answer(b":MEAS:VOLT:DC?\r", &mut panel).unwrap();
        assert_eq!(reply.bytes, b"+6.54300000E-01\n");
        assert_eq!(reply.delay, Duration::from_millis(40));
    }

    #[test]
    fn an_overload_reads_as_a_huge_number() {
        let (mut meter, mut panel) = meter();
        panel.force("meter.voltage", Some(-1001.0));
        converse(&mut meter, &mut panel, &[("*RST\r", ""), (":READ?\r", "+9.9E37\n")]);
    }
}
