//! A New Era NE-1000 syringe pump in basic mode, with a program of one phase.
//!
//! ```text
//!           RUN             STP, or a stall
//! Stopped ───────► Running ────────────────► Paused ── STP, or a setting ──► Stopped
//!         ◄───────         ◄────────────────
//!        dose given              RUN
//! ```

use super::{Channel, Device, Reply, command_text};
use crate::sim::panel::{Cause, Panel};

const VERSION: &str = "NE1000V3.928";
const DIGITS: usize = 4;
/// Volumes are in microlitres up to this diameter.
const SMALL_SYRINGE_MM: f64 = 14.0;

/// A unit's name, and its size in mL or in mL/min.
type Unit = (&'static str, f64);
const RATE_UNITS: [Unit; 4] = [("MM", 1.0), ("MH", 1.0 / 60.0), ("UM", 1e-3), ("UH", 1e-3 / 60.0)];

const RESET: &str = "A?R";
const STALL: &str = "A?S";

type Refusal = &'static str;
const UNKNOWN: Refusal = "?";
const NOT_NOW: Refusal = "?NA";
const OUT_OF_RANGE: Refusal = "?OOR";

#[derive(Clone, Copy, PartialEq)]
enum State {
    Stopped,
    Running,
    Paused,
}

pub struct NewEra {
    name: &'static str,
    address: u8,
    diameter_mm: f64,
    rate: f64,
    rate_unit: Unit,
    /// In the unit that the diameter implies. Zero means no end.
    volume: f64,
    withdraws: bool,
    state: State,
    alarm: Option<&'static str>,
    /// Moved so far in this dose, and in each direction since power-up.
    dosed_ml: f64,
    infused_ml: f64,
    withdrawn_ml: f64,
    pub is_jammed: bool,
    pub ignores_volume: bool,
}

impl NewEra {
    pub fn new(name: &'static str, address: u8) -> Self {
        Self {
            name,
            address,
            diameter_mm: 14.43,
            rate: 1.0,
            rate_unit: RATE_UNITS[0],
            volume: 0.0,
            withdraws: false,
            state: State::Stopped,
            alarm: Some(RESET),
            dosed_ml: 0.0,
            infused_ml: 0.0,
            withdrawn_ml: 0.0,
            is_jammed: false,
            ignores_volume: false,
        }
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// The settings survive.
    pub fn lose_power(&mut self) {
        *self = Self { state: State::Stopped, alarm: Some(RESET), infused_ml: 0.0, withdrawn_ml: 0.0, ..*self };
    }

    /// Moves the plunger, and returns the millilitres pushed out, which are negative when it withdraws.
    pub fn step(&mut self, step_s: f64) -> f64 {
        if self.is_running() && self.is_jammed {
            (self.state, self.alarm) = (State::Paused, Some(STALL));
        }
        if !self.is_running() {
            return 0.0;
        }
        let mut moved_ml = self.rate_ml_per_min() * step_s / 60.0;
        let left_ml = self.volume_ml() - self.dosed_ml;
        if self.volume > 0.0 && !self.ignores_volume && moved_ml >= left_ml {
            (self.state, moved_ml) = (State::Stopped, left_ml.max(0.0));
        }
        self.dosed_ml += moved_ml;
        let total_ml = if self.withdraws { &mut self.withdrawn_ml } else { &mut self.infused_ml };
        *total_ml += moved_ml;
        self.signed(moved_ml)
    }

    /// The data that follows the prompt.
    fn obey(&mut self, command: &str, panel: &mut Panel) -> Result<String, Refusal> {
        match command {
            "" => {}
            "RUN" => self.run(panel),
            "STP" => self.stop(panel)?,
            _ => match command.split_at_checked(3).ok_or(UNKNOWN)? {
                (verb, "") => return self.query(verb, panel),
                (verb, argument) => self.set(verb, argument, panel)?,
            },
        }
        Ok(String::new())
    }

    fn run(&mut self, panel: &mut Panel) {
        if self.state == State::Stopped {
            self.dosed_ml = 0.0;
            panel.log(&self.channel("dose"), self.signed(self.volume_ml()), Cause::Write);
        }
        self.state = State::Running;
        panel.log(&self.channel("running"), true, Cause::Write);
    }

    fn stop(&mut self, panel: &mut Panel) -> Result<(), Refusal> {
        self.state = match self.state {
            State::Running => State::Paused,
            State::Paused => State::Stopped,
            State::Stopped => return Err(NOT_NOW),
        };
        panel.log(&self.channel("running"), false, Cause::Write);
        Ok(())
    }

    fn set(&mut self, verb: &str, argument: &str, panel: &mut Panel) -> Result<(), Refusal> {
        let (channel, value) = match (verb, argument) {
            ("DIA" | "VOL" | "DIR", _) if self.is_running() => return Err(NOT_NOW),
            ("DIA", _) => {
                self.diameter_mm =
                    Some(number(argument)?).filter(|mm| (0.1..=50.0).contains(mm)).ok_or(OUT_OF_RANGE)?;
                ("diameter", self.diameter_mm)
            }
            ("VOL", _) => {
                self.volume = number(argument)?;
                ("volume", self.volume_ml())
            }
            ("DIR", "INF" | "WDR") => {
                self.withdraws = argument == "WDR";
                ("withdrawing", self.withdraws.into())
            }
            ("RAT", _) => {
                let with_unit = RATE_UNITS.into_iter().find_map(|unit| Some((argument.strip_suffix(unit.0)?, unit)));
                let (digits, unit) = with_unit.unwrap_or((argument, self.rate_unit));
                (self.rate, self.rate_unit) = (number(digits)?, unit);
                ("rate", self.rate_ml_per_min())
            }
            _ => return Err(UNKNOWN),
        };
        if self.state == State::Paused {
            self.state = State::Stopped;
        }
        panel.log(&self.channel(channel), value, Cause::Write);
        Ok(())
    }

    fn query(&self, verb: &str, panel: &Panel) -> Result<String, Refusal> {
        let with_unit = |value: f64, (name, size): Unit| display(value / size) + name;
        let unit = self.volume_unit();
        Ok(match verb {
            "VER" => VERSION.into(),
            "DIA" => display(self.diameter_mm),
            "DIR" => if self.withdraws { "WDR" } else { "INF" }.into(),
            "RAT" => with_unit(panel.report(&self.channel("rate"), self.rate_ml_per_min()), self.rate_unit),
            "VOL" => with_unit(panel.report(&self.channel("volume"), self.volume_ml()), unit),
            "DIS" => format!("I{}W{}", display(self.infused_ml / unit.1), with_unit(self.withdrawn_ml, unit)),
            _ => return Err(UNKNOWN),
        })
    }

    fn prompt(&self, panel: &Panel) -> char {
        match panel.report_switch(&self.channel("running"), self.is_running()) {
            true if self.withdraws => 'W',
            true => 'I',
            false if self.state == State::Paused => 'P',
            false => 'S',
        }
    }

    fn volume_unit(&self) -> Unit {
        if self.diameter_mm <= SMALL_SYRINGE_MM { ("UL", 1e-3) } else { ("ML", 1.0) }
    }

    fn volume_ml(&self) -> f64 {
        self.volume * self.volume_unit().1
    }

    fn rate_ml_per_min(&self) -> f64 {
        self.rate * self.rate_unit.1
    }

    fn signed(&self, volume_ml: f64) -> f64 {
        if self.withdraws { -volume_ml } else { volume_ml }
    }

    fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

/// Reads a number of at most four digits, of which at most three are decimals.
fn number(text: &str) -> Result<f64, Refusal> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(decimals.bytes()).all(|byte| byte.is_ascii_digit()) {
        return Err(UNKNOWN);
    }
    if whole.len().max(1) + decimals.len() > DIGITS {
        return Err(OUT_OF_RANGE);
    }
    text.parse().map_err(|_| UNKNOWN)
}

/// Writes four digits and a point, rolling over as a counter does.
fn display(value: f64) -> String {
    let mut candidates = (1..DIGITS).rev().map(|decimals| format!("{value:.decimals$}"));
    candidates.find(|text| text.len() == DIGITS + 1).unwrap_or_else(|| format!("{:04}.", value.round() % 1e4))
}

impl Device for NewEra {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        let text = command_text(request).replace(' ', "");
        let command = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let address = match text.strip_suffix(command)? {
            "" => 0,
            digits => digits.parse::<u8>().ok()?,
        };
        if address != self.address {
            return None;
        }
        let body = match self.alarm.take() {
            Some(alarm) => alarm.into(),
            None => {
                let data = self.obey(command, panel).unwrap_or_else(String::from);
                format!("{}{data}", self.prompt(panel))
            }
        };
        Some(Reply::at_once(format!("\x02{address:02}{body}\x03")))
    }

    fn channels(&self) -> Vec<Channel> {
        vec![
            Channel::switch(self.channel("running"), self.is_running()),
            Channel::number(self.channel("volume"), self.volume_ml()),
            Channel::number(self.channel("rate"), self.rate_ml_per_min()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::say;

    /// With its power-up alarm already reported.
    fn pump() -> (NewEra, Panel) {
        (NewEra { alarm: None, ..NewEra::new("pump", 0) }, Panel::default())
    }

    /// Checks exchanges with the address and the framing left out.
    #[track_caller]
    fn expect(pump: &mut NewEra, panel: &mut Panel, exchanges: &[(&str, &str)]) {
        for (command, body) in exchanges {
            assert_eq!(say(pump, panel, &format!("0{command}\r")), format!("\x0200{body}\x03"), "{command}");
        }
    }

    #[test]
    fn the_reset_alarm_blocks_one_command() {
        let (mut pump, mut panel) = (NewEra::new("pump", 0), Panel::default());
        assert_eq!(say(&mut pump, &mut panel, "1RUN\r"), "");
        assert_eq!(say(&mut pump, &mut panel, "0RUN\r"), "\x0200A?R\x03");
        assert_eq!(say(&mut pump, &mut panel, "\r"), "\x0200S\x03");
        assert_eq!(say(&mut pump, &mut panel, "00 ver\r"), "\x0200SNE1000V3.928\x03");
        assert_eq!(panel.logged(), []);
    }

    #[test]
    fn settings_read_back_in_four_digits_and_the_diameter_picks_the_unit() {
        let (mut pump, mut panel) = pump();
        expect(&mut pump, &mut panel, &[("RAT 1.5 MM", "S"), ("RAT", "S1.500MM"), ("VOL 2", "S"), ("VOL", "S2.000ML")]);
        expect(&mut pump, &mut panel, &[("RAT 1200 UH", "S"), ("RAT", "S1200.UH"), ("DIA", "S14.43")]);
        expect(&mut pump, &mut panel, &[("DIA 14", "S"), ("VOL 250", "S"), ("VOL", "S250.0UL")]);
        assert_eq!(panel.logged().last(), Some(&("pump.volume", 0.25, Cause::Write)));
    }

    #[test]
    fn nonsense_is_refused_after_the_prompt() {
        let (mut pump, mut panel) = pump();
        expect(&mut pump, &mut panel, &[("VOL 12.345", "S?OOR"), ("VOL .1234", "S?OOR"), ("DIA 51", "S?OOR")]);
        expect(&mut pump, &mut panel, &[("VOL -1", "S?"), ("RAT 1 XX", "S?"), ("GO", "S?"), ("RU\u{b0}", "S?")]);
        assert_eq!(panel.logged(), []);
    }

    #[test]
    fn a_paused_dose_resumes_and_is_logged_once() {
        let (mut pump, mut panel) = pump();
        expect(&mut pump, &mut panel, &[("VOL 2", "S"), ("RUN", "I"), ("VOL 3", "I?NA")]);
        assert_eq!(pump.step(30.0), 0.5);
        expect(&mut pump, &mut panel, &[("STP", "P"), ("DIS", "PI0.500W0.000ML"), ("RUN", "I")]);
        assert_eq!(pump.step(600.0), 1.5);
        expect(&mut pump, &mut panel, &[("DIS", "SI2.000W0.000ML")]);
        let doses: Vec<_> = panel.logged().into_iter().filter(|entry| entry.0 == "pump.dose").collect();
        assert_eq!(doses, [("pump.dose", 2.0, Cause::Write)]);
    }

    #[test]
    fn without_a_volume_it_runs_until_it_is_stopped() {
        let (mut pump, mut panel) = pump();
        expect(&mut pump, &mut panel, &[("DIR WDR", "S"), ("VOL 0", "S"), ("RUN", "W")]);
        assert_eq!(pump.step(6000.0), -100.0);
        expect(&mut pump, &mut panel, &[("DIS", "WI0.000W100.0ML"), ("STP", "P"), ("STP", "S"), ("STP", "S?NA")]);
    }

    #[test]
    fn a_stall_pauses_the_dose_and_a_setting_abandons_it() {
        let (mut pump, mut panel) = pump();
        expect(&mut pump, &mut panel, &[("RUN", "I")]);
        pump.is_jammed = true;
        assert_eq!(pump.step(1.0), 0.0);
        expect(&mut pump, &mut panel, &[("", "A?S"), ("", "P"), ("VOL 1", "S")]);
    }
}
