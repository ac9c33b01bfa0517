//! A Eurotherm 3200 temperature controller on Modbus RTU, at full resolution with one decimal.

use fastrand::Rng;

use super::modbus::{self, Exception, Request, Response, Span};
use super::temperature_loop::{TemperatureLoop, Tuning};
use super::{Channel, Device, Reply};
use crate::sim::panel::{Cause, Panel};
use crate::sim::signal::noise;

const PROCESS_VALUE: u16 = 1;
const TARGET_SETPOINT: u16 = 2;
const MANUAL_OUTPUT: u16 = 3;
const WORKING_OUTPUT: u16 = 4;
const WORKING_SETPOINT: u16 = 5;
const SETPOINT_1: u16 = 24;
const RAMP_RATE: u16 = 35;
const STATUS: u16 = 75;
const SETPOINT_HIGH: u16 = 111;
const SETPOINT_LOW: u16 = 112;
const DECIMAL_PLACES: u16 = 525;
const RAMP_UNIT: u16 = 531;
const RESOLUTION: u16 = 12550;
/// Register `n` appears again as two words at `IEEE + 2n`.
const IEEE: u16 = 0x8000;
/// Pads an enumeration to two words, and fills the gaps in a block.
const FILLER: u16 = 0x8000;

const SENSOR_BREAK: u16 = 1 << 5;
const RAMPING: u16 = 1 << 13;
/// Minutes, hours and seconds, in the order of `RAMP_UNIT`'s values.
const RAMP_UNITS_S: [f64; 3] = [60.0, 3600.0, 1.0];
const RANGE_C: [f64; 2] = [0.0, 1200.0];
const MAX_RAMP: f64 = 3000.0;
const NOISE_C: f64 = 0.1;

pub struct Eurotherm {
    name: &'static str,
    unit: u8,
    control: TemperatureLoop,
    measured_c: f64,
    sensor_break: bool,
    output: f64,
    limits_c: [f64; 2],
    /// In degrees per `ramp_unit`.
    ramp: f64,
    ramp_unit: u16,
    rng: Rng,
}

enum Parameter {
    Real(f64),
    Enumerated(u16),
}

impl Eurotherm {
    pub fn new(name: &'static str, unit: u8, tuning: Tuning, rng: Rng) -> Self {
        Self {
            name,
            unit,
            control: TemperatureLoop::new(tuning),
            measured_c: 0.0,
            sensor_break: false,
            output: 0.0,
            limits_c: RANGE_C,
            ramp: 0.0,
            ramp_unit: 0,
            rng,
        }
    }

    /// Returns the output from 0 to 1. With the thermocouple open (`None`) the last reading stays on show.
    pub fn step(&mut self, step_s: f64, thermocouple_c: Option<f64>) -> f64 {
        self.sensor_break = thermocouple_c.is_none();
        self.measured_c = thermocouple_c.unwrap_or(self.measured_c);
        self.control.ramp_c_per_s = self.ramp / self.ramp_unit_s();
        let demand = self.control.step(step_s, self.measured_c);
        self.output = if self.sensor_break { 0.0 } else { demand };
        self.output
    }

    fn obey(&mut self, request: Request, panel: &mut Panel) -> Result<Response, Exception> {
        match request {
            Request::ReadHolding(span) => return self.read_block(span, panel).map(Response::Words),
            Request::WriteRegister { address, value } => self.write_word(address, value, panel)?,
            Request::WriteRegisters { start: start @ IEEE.., values } => self.write_ieee(start, &values, panel)?,
            Request::WriteRegisters { start, values } => {
                (start..).zip(values).try_for_each(|(register, word)| self.write_word(register, word, panel))?;
            }
            _ => return Err(Exception::Function),
        }
        Ok(Response::Written)
    }

    fn read_block(&mut self, span: Span, panel: &Panel) -> Result<Vec<u16>, Exception> {
        let is_ieee = *span.start() >= IEEE;
        let first = if is_ieee { ieee_register(*span.start(), span.len())? } else { *span.start() };
        let mut words = Vec::new();
        for register in (first..).take(if is_ieee { span.len() / 2 } else { span.len() }) {
            let parameter = match self.read(register, panel) {
                None if register == first => return Err(Exception::Address),
                parameter => parameter.unwrap_or(Parameter::Enumerated(FILLER)),
            };
            match parameter {
                Parameter::Real(value) if is_ieee => {
                    let bits = (value as f32).to_bits();
                    words.extend([(bits >> 16) as u16, bits as u16]);
                }
                Parameter::Real(value) => words.push(((value * 10.0).round() as i16).cast_unsigned()),
                Parameter::Enumerated(word) if is_ieee => words.extend([word, FILLER]),
                Parameter::Enumerated(word) => words.push(word),
            }
        }
        Ok(words)
    }

    fn read(&mut self, register: u16, panel: &Panel) -> Option<Parameter> {
        use Parameter::{Enumerated, Real};
        Some(match register {
            PROCESS_VALUE => {
                Real(panel.report(&self.channel("temperature"), self.measured_c + noise(&mut self.rng, NOISE_C)))
            }
            TARGET_SETPOINT | SETPOINT_1 => Real(panel.report(&self.channel("setpoint"), self.control.target_c())),
            MANUAL_OUTPUT | WORKING_OUTPUT => Real(100.0 * self.output),
            WORKING_SETPOINT => Real(self.control.working_c()),
            RAMP_RATE => {
                Real(panel.report(&self.channel("ramp_rate"), self.ramp_c_per_min()) * self.ramp_unit_s() / 60.0)
            }
            STATUS => {
                let ramping = self.control.working_c() != self.control.target_c();
                Enumerated((SENSOR_BREAK * u16::from(self.sensor_break)) | (RAMPING * u16::from(ramping)))
            }
            SETPOINT_HIGH => Real(self.limits_c[1]),
            SETPOINT_LOW => Real(self.limits_c[0]),
            DECIMAL_PLACES => Enumerated(1),
            RAMP_UNIT => Enumerated(self.ramp_unit),
            RESOLUTION => Enumerated(0),
            _ => return None,
        })
    }

    fn write_ieee(&mut self, start: u16, words: &[u16], panel: &mut Panel) -> Result<(), Exception> {
        let first = ieee_register(start, words.len())?;
        (first..).zip(words.as_chunks().0).try_for_each(|(register, &[high, low])| match register {
            RAMP_UNIT => self.write_word(register, high, panel),
            _ => self.write_real(register, f32::from_bits(u32::from(high) << 16 | u32::from(low)).into(), panel),
        })
    }

    fn write_word(&mut self, register: u16, word: u16, panel: &mut Panel) -> Result<(), Exception> {
        match register {
            RAMP_UNIT if usize::from(word) >= RAMP_UNITS_S.len() => Err(Exception::Value),
            RAMP_UNIT => {
                self.ramp_unit = word;
                panel.log(&self.channel("ramp_unit"), word, Cause::Write);
                Ok(())
            }
            _ => self.write_real(register, f64::from(word.cast_signed()) / 10.0, panel),
        }
    }

    fn write_real(&mut self, register: u16, value: f64, panel: &mut Panel) -> Result<(), Exception> {
        let value = (value * 10.0).round() / 10.0;
        let within = |low, high| (low..=high).contains(&value).then_some(value).ok_or(Exception::Value);
        let [low_c, high_c] = self.limits_c;
        let (channel, applied) = match register {
            TARGET_SETPOINT | SETPOINT_1 => {
                self.control.set_target(within(low_c, high_c)?, self.measured_c);
                ("setpoint", value)
            }
            RAMP_RATE => {
                self.ramp = within(0.0, MAX_RAMP)?;
                ("ramp_rate", self.ramp_c_per_min())
            }
            SETPOINT_HIGH => {
                self.limits_c[1] = within(low_c, RANGE_C[1])?;
                ("setpoint_high", value)
            }
            SETPOINT_LOW => {
                self.limits_c[0] = within(RANGE_C[0], high_c)?;
                ("setpoint_low", value)
            }
            _ => return Err(Exception::Address),
        };
        panel.log(&self.channel(channel), applied, Cause::Write);
        Ok(())
    }

    fn ramp_unit_s(&self) -> f64 {
        RAMP_UNITS_S[usize::from(self.ramp_unit)]
    }

    fn ramp_c_per_min(&self) -> f64 {
        self.ramp * (60.0 / self.ramp_unit_s())
    }

    fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

/// The register at `address` of the IEEE region, where only whole pairs of words can be reached.
fn ieee_register(address: u16, words: usize) -> Result<u16, Exception> {
    (address.is_multiple_of(2) && words.is_multiple_of(2)).then(|| (address - IEEE) / 2).ok_or(Exception::Address)
}

impl Device for Eurotherm {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        modbus::serve(self.unit, request, |request| self.obey(request, panel))
    }

    fn channels(&self) -> Vec<Channel> {
        vec![
            Channel::number(self.channel("temperature"), self.measured_c),
            Channel::number(self.channel("setpoint"), self.control.target_c()),
            Channel::number(self.channel("ramp_rate"), self.ramp_c_per_min()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::modbus::ask;

    fn controller() -> (Eurotherm, Panel) {
        let tuning = Tuning { band_c: 10.0, settles_c: [20.0, 1300.0], cold_rate_c_per_s: 1.0 };
        let mut controller = Eurotherm::new("oven", 1, tuning, Rng::with_seed(1));
        controller.step(0.0, Some(100.0));
        (controller, Panel::default())
    }

    #[test]
    fn a_forced_temperature_is_reported_in_both_regions_but_never_reaches_the_loop() {
        let (mut oven, mut panel) = controller();
        panel.force("oven.temperature", Some(25.0));
        assert_eq!(ask(&mut oven, &mut panel, "01 03 00 01 00 01"), "01 03 02 00 FA");
        assert_eq!(ask(&mut oven, &mut panel, "01 03 80 02 00 02"), "01 03 04 41 C8 00 00");
        ask(&mut oven, &mut panel, "01 06 00 02 01 F4");
        assert_eq!(oven.step(1.0, Some(100.0)), 0.0);
    }

    #[test]
    fn a_new_setpoint_ramps_from_the_present_temperature() {
        let (mut oven, mut panel) = controller();
        ask(&mut oven, &mut panel, "01 06 00 23 00 C8");
        assert_eq!(ask(&mut oven, &mut panel, "01 10 80 04 00 02 04 43 C8 00 00"), "01 10 80 04 00 02");
        oven.step(60.0, Some(100.0));
        assert_eq!(ask(&mut oven, &mut panel, "01 03 00 02 00 04"), "01 03 08 0F A0 03 E8 03 E8 04 B0");
        assert_eq!(panel.logged(), [("oven.ramp_rate", 20.0, Cause::Write), ("oven.setpoint", 400.0, Cause::Write)]);
    }

    #[test]
    fn refused_writes_change_nothing() {
        let (mut oven, mut panel) = controller();
        assert_eq!(ask(&mut oven, &mut panel, "01 06 00 02 2E E1"), "01 86 03");
        assert_eq!(ask(&mut oven, &mut panel, "01 06 00 01 00 00"), "01 86 02");
        assert_eq!(ask(&mut oven, &mut panel, "01 06 80 04 00 00"), "01 86 02");
        assert_eq!(ask(&mut oven, &mut panel, "01 10 80 04 00 02 04 7F C0 00 00"), "01 90 03");
        assert_eq!(panel.logged(), []);
    }

    #[test]
    fn a_sensor_break_sets_its_bit_and_cuts_the_output() {
        let (mut oven, mut panel) = controller();
        ask(&mut oven, &mut panel, "01 06 00 02 0F A0");
        assert_eq!(oven.step(1.0, None), 0.0);
        assert_eq!(ask(&mut oven, &mut panel, "01 03 00 4B 00 01"), "01 03 02 00 20");
    }
}
