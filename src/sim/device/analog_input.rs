//! A Waveshare eight-channel analog input on Modbus RTU, with a 4 to 20 mA transmitter on each
//! wired input.

use fastrand::Rng;

use super::modbus::{self, Exception, Request, Response, read_each};
use super::{Channel, Device, Reply};
use crate::sim::panel::Panel;
use crate::sim::signal::noise;

const COUNT: usize = 8;
const LIVE_ZERO_UA: f64 = 4000.0;
const FULL_SCALE_UA: f64 = 20_000.0;
const FULL_SCALE_CODE: f64 = 4095.0;
const NOISE_UA: f64 = 3.0;
const SHUNT_KOHM: f64 = 0.25;

const RANGES: u16 = 0x1000;
const UNIT_ID: u16 = 0x4000;
const VERSION: u16 = 0x8000;

/// Values of a range register. The two below these are in millivolts.
const FROM_0_MA: u16 = 2;
const FROM_4_MA: u16 = 3;
const RAW: u16 = 4;

pub struct Transmitter {
    channel: &'static str,
    /// The value that gives 20 mA. Zero gives 4 mA.
    span: f64,
    pub value: f64,
    pub is_loop_broken: bool,
}

pub struct AnalogInput<const WIRED: usize> {
    unit: u8,
    pub transmitters: [Transmitter; WIRED],
    ranges: [u16; COUNT],
    rng: Rng,
}

impl<const WIRED: usize> AnalogInput<WIRED> {
    /// Takes each transmitter's channel and span, in the order of the inputs.
    pub fn new(unit: u8, wiring: [(&'static str, f64); WIRED], rng: Rng) -> Self {
        let transmitters =
            wiring.map(|(channel, span)| Transmitter { channel, span, value: 0.0, is_loop_broken: false });
        Self { unit, transmitters, ranges: [FROM_0_MA; COUNT], rng }
    }

    fn obey(&mut self, request: Request, panel: &Panel) -> Result<Response, Exception> {
        match request {
            Request::ReadInputRegisters(span) => {
                read_each(span, |input| self.convert(input.into(), panel)).map(Response::Words)
            }
            Request::ReadHolding(span) => read_each(span, |address| self.setting(address)).map(Response::Words),
            Request::WriteRegister { address, value } => self.set_ranges(address, &[value]),
            Request::WriteRegisters { start, values } => self.set_ranges(start, &values),
            _ => Err(Exception::Function),
        }
    }

    fn convert(&mut self, input: usize, panel: &Panel) -> Option<u16> {
        let &range = self.ranges.get(input)?;
        let code = (self.current_ua(input, panel) / FULL_SCALE_UA).clamp(0.0, 1.0) * FULL_SCALE_CODE;
        let current_ua = code.round() / FULL_SCALE_CODE * FULL_SCALE_UA;
        let reading = match range {
            FROM_0_MA => current_ua,
            // Unconfirmed, so the worst case: this range hides a broken loop.
            FROM_4_MA => current_ua.max(LIVE_ZERO_UA),
            RAW => code,
            _ => current_ua * SHUNT_KOHM,
        };
        Some(reading.round() as u16)
    }

    fn current_ua(&mut self, input: usize, panel: &Panel) -> f64 {
        let Some(transmitter) = self.transmitters.get(input).filter(|wired| !wired.is_loop_broken) else { return 0.0 };
        let ua_per_unit = (FULL_SCALE_UA - LIVE_ZERO_UA) / transmitter.span;
        let measured = transmitter.value + noise(&mut self.rng, NOISE_UA / ua_per_unit);
        LIVE_ZERO_UA + ua_per_unit * panel.report(transmitter.channel, measured)
    }

    fn setting(&self, address: u16) -> Option<u16> {
        match address {
            UNIT_ID => Some(self.unit.into()),
            VERSION => Some(100),
            _ => self.ranges.get(usize::from(address.wrapping_sub(RANGES))).copied(),
        }
    }

    fn set_ranges(&mut self, start: u16, values: &[u16]) -> Result<Response, Exception> {
        let first = usize::from(start.wrapping_sub(RANGES));
        let ranges = self.ranges.get_mut(first..first + values.len()).ok_or(Exception::Address)?;
        if values.iter().any(|&range| range > RAW) {
            return Err(Exception::Value);
        }
        ranges.copy_from_slice(values);
        Ok(Response::Written)
    }
}

impl<const WIRED: usize> Device for AnalogInput<WIRED> {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        modbus::serve(self.unit, request, |request| self.obey(request, panel))
    }

    fn channels(&self) -> Vec<Channel> {
        self.transmitters.iter().map(|transmitter| Channel::number(transmitter.channel, transmitter.value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::modbus::ask;

    #[test]
    fn a_loop_gives_four_to_twenty_milliamps_or_nothing_when_broken() {
        let (mut module, mut panel) = (AnalogInput::new(1, [("level", 100.0)], Rng::with_seed(1)), Panel::default());
        for (level, reply) in [(0.0, "01 04 02 0F A0"), (50.0, "01 04 02 2E E0"), (500.0, "01 04 02 4E 20")] {
            panel.force("level", Some(level));
            assert_eq!(ask(&mut module, &mut panel, "01 04 00 00 00 01"), reply);
        }
        module.transmitters[0].is_loop_broken = true;
        assert_eq!(ask(&mut module, &mut panel, "01 04 00 00 00 02"), "01 04 04 00 00 00 00");
        assert_eq!(ask(&mut module, &mut panel, "01 04 00 07 00 02"), "01 84 02");
    }
}
