//! A Julabo FP50 circulator in remote mode: its protocol and its bath.
//!
//! An `OUT` command is never answered. Only the next `STATUS` tells whether it was rejected.

use std::time::Duration;

use fastrand::Rng;

use super::{Channel, Device, Reply, command_text, split_at_blank};
use crate::sim::panel::{Cause, Panel};
use crate::sim::signal::{lag, noise};

const VERSION: &str = "JULABO FP50-HP VERSION 7.0";
/// Real time after an `OUT` command in which the circulator hears nothing.
const DEAF_FOR: Duration = Duration::from_millis(250);
const MIN_C: f64 = -20.0;
const MAX_C: f64 = 150.0;

const HEATING_C_PER_S: f64 = 3.0 / 60.0;
const COOLING_C_PER_S: f64 = 1.5 / 60.0;
/// The loop's time constant, once it is close enough to ease off.
const APPROACH_S: f64 = 15.0;
const STOPPED_LAG_S: f64 = 3600.0;
const NOISE_C: f64 = 0.01;

const LOW_LEVEL: &str = "-01 LOW LEVEL ALARM";
const INVALID_COMMAND: &str = "-08 INVALID COMMAND";
const WRONG_MODE: &str = "-09 COMMAND NOT ALLOWED IN CURRENT OPERATING MODE";
const TOO_SMALL: &str = "-10 VALUE TOO SMALL";
const TOO_LARGE: &str = "-11 VALUE TOO LARGE";

pub struct Julabo {
    name: &'static str,
    ambient_c: f64,
    temperature_c: f64,
    setpoint_c: f64,
    is_running: bool,
    is_level_low: bool,
    rejection: Option<&'static str>,
    deaf_until: Duration,
    rng: Rng,
}

impl Julabo {
    pub fn new(name: &'static str, ambient_c: f64, rng: Rng) -> Self {
        Self {
            name,
            ambient_c,
            temperature_c: ambient_c,
            setpoint_c: ambient_c,
            is_running: false,
            is_level_low: false,
            rejection: None,
            deaf_until: Duration::ZERO,
            rng,
        }
    }

    pub fn temperature_c(&self) -> f64 {
        self.temperature_c
    }

    pub fn step(&mut self, step_s: f64, is_level_low: bool) {
        self.is_level_low = is_level_low;
        self.is_running &= !is_level_low;
        if self.is_running {
            let wanted_c_per_s = (self.setpoint_c - self.temperature_c) / APPROACH_S;
            self.temperature_c += step_s * wanted_c_per_s.clamp(-COOLING_C_PER_S, HEATING_C_PER_S);
        } else {
            lag(&mut self.temperature_c, self.ambient_c, STOPPED_LAG_S, step_s);
        }
    }

    /// Applies an `OUT` command, or says why not.
    fn set(&mut self, command: &str, panel: &mut Panel) -> Result<(), &'static str> {
        match split_at_blank(command) {
            ("OUT_SP_00", number) => {
                self.setpoint_c = match number.parse() {
                    Ok(celsius @ MIN_C..=MAX_C) => celsius,
                    Ok(..MIN_C) => return Err(TOO_SMALL),
                    Ok(MAX_C..) => return Err(TOO_LARGE),
                    _ => return Err(INVALID_COMMAND),
                };
                panel.log(&self.channel("setpoint"), self.setpoint_c, Cause::Write);
            }
            ("OUT_MODE_05", "1") if self.is_level_low => return Err(WRONG_MODE),
            ("OUT_MODE_05", mode @ ("0" | "1")) => {
                self.is_running = mode == "1";
                panel.log(&self.channel("running"), self.is_running, Cause::Write);
            }
            _ => return Err(INVALID_COMMAND),
        }
        Ok(())
    }

    fn query(&mut self, command: &str, panel: &Panel) -> Option<String> {
        let is_running = panel.report_switch(&self.channel("running"), self.is_running);
        Some(match command {
            "VERSION" => VERSION.into(),
            "IN_PV_00" => {
                let measured_c = self.temperature_c + noise(&mut self.rng, NOISE_C);
                format!("{:.2}", panel.report(&self.channel("temperature"), measured_c))
            }
            "IN_SP_00" => format!("{:.2}", panel.report(&self.channel("setpoint"), self.setpoint_c)),
            "IN_MODE_05" => u8::from(is_running).to_string(),
            "STATUS" => {
                let state = if is_running { "03 REMOTE START" } else { "02 REMOTE STOP" };
                self.rejection.take().unwrap_or(if self.is_level_low { LOW_LEVEL } else { state }).into()
            }
            "" => return None,
            _ => {
                self.rejection = Some(INVALID_COMMAND);
                return None;
            }
        })
    }

    fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

impl Device for Julabo {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        if panel.now < self.deaf_until {
            return None;
        }
        let command = command_text(request);
        if command.starts_with("OUT_") {
            self.deaf_until = panel.now + DEAF_FOR;
            self.rejection = self.set(&command, panel).err().or(self.rejection);
            return None;
        }
        Some(Reply::at_once(self.query(&command, panel)? + "\r\n"))
    }

    fn channels(&self) -> Vec<Channel> {
        vec![
            Channel::number(self.channel("temperature"), self.temperature_c),
            Channel::number(self.channel("setpoint"), self.setpoint_c),
            Channel::switch(self.channel("running"), self.is_running),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::say;

    fn bath() -> (Julabo, Panel) {
        (Julabo::new("bath", 22.0, Rng::with_seed(1)), Panel::default())
    }

    fn set_and_wait(bath: &mut Julabo, panel: &mut Panel, request: &str) {
        assert_eq!(say(bath, panel, request), "");
        panel.now += DEAF_FOR;
    }

    #[test]
    fn settings_get_no_reply_and_read_back() {
        let (mut bath, mut panel) = bath();
        assert_eq!(say(&mut bath, &mut panel, "STATUS\r"), "02 REMOTE STOP\r\n");
        set_and_wait(&mut bath, &mut panel, "out_sp_00 55.5\r");
        set_and_wait(&mut bath, &mut panel, "OUT_MODE_05 1\r");
        assert_eq!(say(&mut bath, &mut panel, "IN_SP_00\r"), "55.50\r\n");
        assert_eq!(say(&mut bath, &mut panel, "IN_MODE_05\r"), "1\r\n");
        assert_eq!(say(&mut bath, &mut panel, "STATUS\r"), "03 REMOTE START\r\n");
        assert_eq!(panel.logged(), [("bath.setpoint", 55.5, Cause::Write), ("bath.running", 1.0, Cause::Write)]);
    }

    #[test]
    fn a_command_too_soon_after_a_setting_is_lost() {
        let (mut bath, mut panel) = bath();
        say(&mut bath, &mut panel, "OUT_SP_00 30\r");
        panel.now = Duration::from_millis(249);
        say(&mut bath, &mut panel, "OUT_SP_00 40\r");
        assert_eq!(say(&mut bath, &mut panel, "IN_SP_00\r"), "");
        panel.now = Duration::from_millis(250);
        assert_eq!(say(&mut bath, &mut panel, "IN_SP_00\r"), "30.00\r\n");
    }

    #[test]
    fn a_rejection_shows_in_one_status() {
        let (mut bath, mut panel) = bath();
        for (request, status) in [
            ("OUT_SP_00 -20.1\r", "-10 VALUE TOO SMALL\r\n"),
            ("OUT_SP_00 150.1\r", "-11 VALUE TOO LARGE\r\n"),
            ("OUT_SP_00 NaN\r", "-08 INVALID COMMAND\r\n"),
            ("IN_PV_99\r", "-08 INVALID COMMAND\r\n"),
        ] {
            set_and_wait(&mut bath, &mut panel, request);
            assert_eq!(say(&mut bath, &mut panel, "STATUS\r"), status);
            assert_eq!(say(&mut bath, &mut panel, "STATUS\r"), "02 REMOTE STOP\r\n");
        }
        assert_eq!(panel.logged(), []);
    }

    #[test]
    fn a_low_level_stops_the_bath_and_refilling_does_not_restart_it() {
        let (mut bath, mut panel) = bath();
        set_and_wait(&mut bath, &mut panel, "OUT_MODE_05 1\r");
        bath.step(0.0, true);
        set_and_wait(&mut bath, &mut panel, "OUT_MODE_05 1\r");
        assert!(say(&mut bath, &mut panel, "STATUS\r").starts_with("-09 "));
        assert_eq!(say(&mut bath, &mut panel, "STATUS\r"), "-01 LOW LEVEL ALARM\r\n");
        bath.step(0.0, false);
        assert_eq!(say(&mut bath, &mut panel, "STATUS\r"), "02 REMOTE STOP\r\n");
    }
}
