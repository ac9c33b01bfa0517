//! A Waveshare Modbus RTU relay board with eight relays and eight inputs.
//!
//! Its flash timer runs in real time. A repeated flash restarts the timer and a plain command
//! cancels it, which the vendor's documents don't confirm.

use std::time::Duration;

use super::modbus::{self, Exception, Request, Response, read_each};
use super::{Channel, Device, Reply};
use crate::sim::panel::{Cause, Panel};

const COUNT: usize = 8;

/// Coil addresses, whose low byte is the relay.
const SWITCH: u8 = 0x00;
const FLASH_ON: u8 = 0x02;
const FLASH_OFF: u8 = 0x04;
const EVERY_RELAY: u8 = 0xFF;

const ON: u16 = 0xFF00;
const OFF: u16 = 0x0000;
const TOGGLE: u16 = 0x5500;
const FLASH_TICK: Duration = Duration::from_millis(100);

const MODES: u16 = 0x1000;
const UNIT_ID: u16 = 0x4000;
const VERSION: u16 = 0x8000;

/// What a relay's own input does to it.
const FOLLOW_INPUT: u16 = 1;
const TOGGLE_ON_RISE: u16 = 2;
const TOGGLE_ON_EDGE: u16 = 3;

pub struct RelayBoard {
    unit: u8,
    /// Channel names, in order. Terminals beyond them are not wired.
    relay_names: &'static [&'static str],
    input_names: &'static [&'static str],
    relays: [Relay; COUNT],
    inputs: [bool; COUNT],
}

#[derive(Clone, Copy, Default)]
struct Relay {
    on: bool,
    flash_ends: Option<Duration>,
    mode: u16,
}

impl RelayBoard {
    pub fn new(unit: u8, relay_names: &'static [&'static str], input_names: &'static [&'static str]) -> Self {
        Self { unit, relay_names, input_names, relays: Default::default(), inputs: Default::default() }
    }

    pub fn is_on(&self, relay: usize) -> bool {
        self.relays[relay].on
    }

    pub fn set_input(&mut self, input: usize, on: bool) {
        let changed = std::mem::replace(&mut self.inputs[input], on) != on;
        let relay = &mut self.relays[input];
        match relay.mode {
            FOLLOW_INPUT => relay.on = on,
            TOGGLE_ON_RISE => relay.on ^= changed && on,
            TOGGLE_ON_EDGE => relay.on ^= changed,
            _ => {}
        }
    }

    pub fn lose_power(&mut self) {
        self.relays = self.relays.map(|relay| Relay { mode: relay.mode, ..Relay::default() });
    }

    pub fn run_timers(&mut self, panel: &mut Panel) {
        for index in 0..COUNT {
            if self.relays[index].flash_ends.is_some_and(|end| end <= panel.now) {
                self.drive(index, !self.is_on(index), None, Cause::Watchdog, panel);
            }
        }
    }

    fn obey(&mut self, request: Request, panel: &mut Panel) -> Result<Response, Exception> {
        let report = |names: &[&str], states: [bool; COUNT], span| {
            let read = |index: usize| {
                let &on = states.get(index)?;
                Some(names.get(index).map_or(on, |name| panel.report_switch(name, on)))
            };
            read_each(span, |address| read(address.into())).map(Response::Bits)
        };
        match request {
            Request::ReadCoils(span) => return report(self.relay_names, self.relays.map(|relay| relay.on), span),
            Request::ReadInputs(span) => return report(self.input_names, self.inputs, span),
            Request::ReadHolding(span) => return read_each(span, |address| self.setting(address)).map(Response::Words),
            Request::WriteCoil { address, value } => self.write_coil(address, value, panel)?,
            Request::WriteCoils { start, values } => {
                if usize::from(start) + values.len() > COUNT {
                    return Err(Exception::Address);
                }
                for (index, on) in (start.into()..).zip(values) {
                    self.drive(index, on, None, Cause::Write, panel);
                }
            }
            Request::WriteRegister { address, value } => {
                let relay = self.relays.get_mut(usize::from(address.wrapping_sub(MODES))).ok_or(Exception::Address)?;
                relay.mode = (value <= TOGGLE_ON_EDGE).then_some(value).ok_or(Exception::Value)?;
                relay.flash_ends.take_if(|_| value == FOLLOW_INPUT);
            }
            _ => return Err(Exception::Function),
        }
        Ok(Response::Written)
    }

    fn setting(&self, address: u16) -> Option<u16> {
        match address {
            UNIT_ID => Some(self.unit.into()),
            VERSION => Some(200),
            _ => self.relays.get(usize::from(address.wrapping_sub(MODES))).map(|relay| relay.mode),
        }
    }

    fn write_coil(&mut self, address: u16, value: u16, panel: &mut Panel) -> Result<(), Exception> {
        let [action, relay] = address.to_be_bytes();
        let indices = match usize::from(relay) {
            index @ ..COUNT => index..index + 1,
            _ if [action, relay] == [SWITCH, EVERY_RELAY] => 0..COUNT,
            _ => return Err(Exception::Address),
        };
        for index in indices {
            let relay = self.relays[index];
            let (on, flash_ends) = match (action, value) {
                (SWITCH, ON | OFF) => (value == ON, None),
                (SWITCH, TOGGLE) => (!relay.on, None),
                (FLASH_ON | FLASH_OFF, 1..=0x7FFF) => (action == FLASH_ON, Some(panel.now + FLASH_TICK * value.into())),
                (SWITCH | FLASH_ON | FLASH_OFF, _) => return Err(Exception::Value),
                _ => return Err(Exception::Address),
            };
            let is_repeat = flash_ends.is_some() && relay.flash_ends.is_some() && relay.on == on;
            self.drive(index, on, flash_ends, if is_repeat { Cause::KeepAlive } else { Cause::Write }, panel);
        }
        Ok(())
    }

    fn drive(&mut self, index: usize, on: bool, flash_ends: Option<Duration>, cause: Cause, panel: &mut Panel) {
        let relay = &mut self.relays[index];
        // Such a relay ignores commands, yet the board echoes them.
        if relay.mode == FOLLOW_INPUT {
            return;
        }
        *relay = Relay { on, flash_ends, ..*relay };
        if let Some(name) = self.relay_names.get(index) {
            panel.log(name, on, cause);
        }
    }
}

impl Device for RelayBoard {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        modbus::serve(self.unit, request, |request| self.obey(request, panel))
    }

    fn channels(&self) -> Vec<Channel> {
        let relays = self.relay_names.iter().zip(self.relays.map(|relay| relay.on));
        let inputs = self.input_names.iter().zip(self.inputs);
        relays.chain(inputs).map(|(&name, on)| Channel::switch(name, on)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::modbus::ask;

    const FLASH_FOR_700_MS: &str = "01 05 02 00 00 07";

    fn board() -> (RelayBoard, Panel) {
        (RelayBoard::new(1, &["lamp"], &["door"]), Panel::default())
    }

    fn is_on_at(board: &mut RelayBoard, panel: &mut Panel, time_ms: u64) -> bool {
        panel.now = Duration::from_millis(time_ms);
        board.run_timers(panel);
        board.is_on(0)
    }

    #[test]
    fn relays_and_inputs_read_back_as_bits() {
        let (mut board, mut panel) = board();
        assert_eq!(ask(&mut board, &mut panel, "01 0F 00 00 00 08 01 41"), "01 0F 00 00 00 08");
        assert_eq!(ask(&mut board, &mut panel, "01 01 00 00 00 08"), "01 01 01 41");
        ask(&mut board, &mut panel, "01 05 00 FF 55 00");
        assert_eq!(ask(&mut board, &mut panel, "01 01 00 00 00 08"), "01 01 01 BE");
        board.set_input(2, true);
        assert_eq!(ask(&mut board, &mut panel, "01 02 00 00 00 08"), "01 02 01 04");
        assert_eq!(ask(&mut board, &mut panel, "01 05 00 00 12 34"), "01 85 03");
    }

    #[test]
    fn a_repeated_flash_restarts_the_timer() {
        let (mut board, mut panel) = board();
        assert_eq!(ask(&mut board, &mut panel, FLASH_FOR_700_MS), FLASH_FOR_700_MS);
        assert!(is_on_at(&mut board, &mut panel, 600));
        ask(&mut board, &mut panel, FLASH_FOR_700_MS);
        assert!(is_on_at(&mut board, &mut panel, 1299));
        assert!(!is_on_at(&mut board, &mut panel, 1300));
        let expected = [("lamp", 1.0, Cause::Write), ("lamp", 1.0, Cause::KeepAlive), ("lamp", 0.0, Cause::Watchdog)];
        assert_eq!(panel.logged(), expected);
    }

    #[test]
    fn a_plain_command_cancels_the_timer() {
        let (mut board, mut panel) = board();
        ask(&mut board, &mut panel, FLASH_FOR_700_MS);
        ask(&mut board, &mut panel, "01 05 00 00 FF 00");
        assert!(is_on_at(&mut board, &mut panel, 5000));
    }

    #[test]
    fn a_relay_that_follows_its_input_echoes_commands_and_ignores_them() {
        let (mut board, mut panel) = board();
        ask(&mut board, &mut panel, "01 06 10 00 00 01");
        assert_eq!(ask(&mut board, &mut panel, "01 05 00 00 FF 00"), "01 05 00 00 FF 00");
        assert!(!board.is_on(0));
    }
}
