//! An IKA RCT digital hotplate and stirrer: its NAMUR commands, its loop and its watchdog.
//!
//! It has no way to refuse, so what it can't understand or accept it ignores.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

use super::temperature_loop::{TemperatureLoop, Tuning};
use super::{Channel, Device, Reply, command_text, split_at_blank};
use crate::sim::panel::{Cause, Panel};
use crate::sim::signal::{lag, noise};

const NAME: &str = "RCT digital";
const SETPOINTS_C: RangeInclusive<f64> = 0.0..=310.0;
const SETPOINTS_RPM: RangeInclusive<f64> = 0.0..=1500.0;
const WATCHDOG_S: RangeInclusive<u64> = 20..=1500;
const SAFETY_LIMIT_C: f64 = 360.0;

const MAX_RATE_C_PER_S: f64 = 25.0 / 60.0;
const MOTOR_LAG_S: f64 = 2.0;
const NOISE_C: f64 = 0.05;
const RELATIVE_SPEED_NOISE: f64 = 0.001;

pub struct Ika {
    heater: Function,
    motor: Function,
    control: TemperatureLoop,
    /// The loop aims at most this far above the plate, which limits how fast it heats.
    lead_c: f64,
    plate_c: f64,
    /// The external probe, which takes no part in the loop.
    pub probe_c: f64,
    speed_rpm: f64,
    watchdog_ends: Option<Duration>,
    /// As one driver reports of real plates.
    pub start_clears_setpoint: bool,
    rng: Rng,
}

/// The heater or the motor.
struct Function {
    name: &'static str,
    /// What its switch's channel is called.
    activity: &'static str,
    setpoint: f64,
    is_on: bool,
}

impl Function {
    fn set(&mut self, number: &str, range: RangeInclusive<f64>, panel: &mut Panel) {
        if let Some(setpoint) = number.parse().ok().filter(|setpoint| range.contains(setpoint)) {
            self.setpoint = setpoint;
            panel.log(&self.channel("setpoint"), setpoint, Cause::Write);
        }
    }

    fn switch(&mut self, on: bool, cause: Cause, panel: &mut Panel) {
        self.is_on = on;
        panel.log(&self.channel(self.activity), on, cause);
    }

    fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

impl Ika {
    pub fn new(heater: &'static str, motor: &'static str, tuning: Tuning, rng: Rng) -> Self {
        Self {
            heater: Function { name: heater, activity: "heating", setpoint: 0.0, is_on: false },
            motor: Function { name: motor, activity: "running", setpoint: 0.0, is_on: false },
            control: TemperatureLoop::new(tuning),
            lead_c: tuning.band_c * MAX_RATE_C_PER_S / tuning.cold_rate_c_per_s,
            plate_c: 0.0,
            probe_c: 0.0,
            speed_rpm: 0.0,
            watchdog_ends: None,
            start_clears_setpoint: false,
            rng,
        }
    }

    pub fn run_watchdog(&mut self, panel: &mut Panel) {
        if self.watchdog_ends.take_if(|end| *end <= panel.now).is_some() {
            self.heater.switch(false, Cause::Watchdog, panel);
            self.motor.switch(false, Cause::Watchdog, panel);
        }
    }

    /// Turns the motor, and returns the heater's duty from 0 to 1.
    pub fn step(&mut self, step_s: f64, plate_c: f64) -> f64 {
        lag(&mut self.speed_rpm, if self.motor.is_on { self.motor.setpoint } else { 0.0 }, MOTOR_LAG_S, step_s);
        self.plate_c = plate_c;
        self.control.set_target(self.heater.setpoint.min(plate_c + self.lead_c), plate_c);
        if self.heater.is_on { self.control.step(step_s, plate_c) } else { 0.0 }
    }

    /// The reply without its terminator, if there is one.
    fn obey(&mut self, command: &str, panel: &mut Panel) -> Option<String> {
        if let Some(seconds) = command.strip_prefix("OUT_WD1@") {
            let seconds = seconds.parse().ok().filter(|seconds| WATCHDOG_S.contains(seconds))?;
            self.watchdog_ends = Some(panel.now + Duration::from_secs(seconds));
            return Some(command.into());
        }
        match split_at_blank(command) {
            ("OUT_SP_1", number) => self.heater.set(number, SETPOINTS_C, panel),
            ("OUT_SP_4", number) => self.motor.set(number, SETPOINTS_RPM, panel),
            ("START_1", "") => {
                self.heater.switch(true, Cause::Write, panel);
                if self.start_clears_setpoint {
                    self.heater.setpoint = 0.0;
                }
            }
            ("STOP_1", "") => self.heater.switch(false, Cause::Write, panel),
            ("START_4", "") => self.motor.switch(true, Cause::Write, panel),
            ("STOP_4", "") => self.motor.switch(false, Cause::Write, panel),
            ("IN_NAME", "") => return Some(NAME.into()),
            _ => return self.read(command, panel),
        }
        None
    }

    /// A value, followed by the number that ends its query.
    fn read(&mut self, query: &str, panel: &Panel) -> Option<String> {
        let value = match query {
            "IN_PV_1" => self.probe_c + noise(&mut self.rng, NOISE_C),
            "IN_PV_2" => {
                panel.report(&self.heater.channel("temperature"), self.plate_c + noise(&mut self.rng, NOISE_C))
            }
            "IN_PV_4" => {
                let measured_rpm = self.speed_rpm * (1.0 + noise(&mut self.rng, RELATIVE_SPEED_NOISE));
                panel.report(&self.motor.channel("speed"), measured_rpm.round())
            }
            "IN_SP_1" => panel.report(&self.heater.channel("setpoint"), self.heater.setpoint),
            "IN_SP_3" => SAFETY_LIMIT_C,
            "IN_SP_4" => panel.report(&self.motor.channel("setpoint"), self.motor.setpoint),
            _ => return None,
        };
        Some(format!("{value:.1} {}", query.chars().last()?))
    }
}

impl Device for Ika {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        Some(Reply::at_once(self.obey(&command_text(request), panel)? + "\r\n"))
    }

    fn channels(&self) -> Vec<Channel> {
        let functions = [(&self.heater, "temperature", self.plate_c), (&self.motor, "speed", self.speed_rpm)];
        let channels = functions.into_iter().flat_map(|(function, quantity, measured)| {
            [
                Channel::number(function.channel(quantity), measured),
                Channel::number(function.channel("setpoint"), function.setpoint),
                Channel::switch(function.channel(function.activity), function.is_on),
            ]
        });
        channels.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::{converse, say};

    fn plate() -> (Ika, Panel) {
        let tuning = Tuning { band_c: 10.0, settles_c: [20.0, 400.0], cold_rate_c_per_s: 1.0 };
        (Ika::new("plate", "stirrer", tuning, Rng::with_seed(1)), Panel::default())
    }

    #[test]
    fn a_reading_ends_in_its_channel_number() {
        let (mut plate, mut panel) = plate();
        panel.force("plate.temperature", Some(25.3));
        let exchanges = [
            ("IN_NAME\r\n", "RCT digital\r\n"),
            ("IN_PV_2\r\n", "25.3 2\r\n"),
            ("OUT_SP_1 60\r\n", ""),
            ("OUT_SP_4 300 \r \n", ""),
            ("START_1\r\n", ""),
            ("IN_SP_1\r\n", "60.0 1\r\n"),
            ("IN_SP_3\r\n", "360.0 3\r\n"),
            ("IN_SP_4\r\n", "300.0 4\r\n"),
            ("IN_PV_4\r\n", "0.0 4\r\n"),
        ];
        converse(&mut plate, &mut panel, &exchanges);
    }

    #[test]
    fn nonsense_is_ignored() {
        let (mut plate, mut panel) = plate();
        for request in ["OUT_SP_1 311\r\n", "OUT_SP_4 -1\r\n", "OUT_WD1@19\r\n", "OUT_SP_WD1@20\r\n", "STATUS\r\n"] {
            assert_eq!(say(&mut plate, &mut panel, request), "", "{request}");
        }
        assert_eq!(panel.logged(), []);
    }

    #[test]
    fn only_its_own_command_feeds_the_watchdog() {
        let (mut plate, mut panel) = plate();
        let feed = ("OUT_WD1@20\r\n", "OUT_WD1@20\r\n");
        converse(&mut plate, &mut panel, &[feed, ("START_1\r\n", ""), ("START_4\r\n", "")]);
        panel.take_log();
        for (time_s, exchange) in [(19, feed), (38, ("IN_SP_1\r\n", "0.0 1\r\n"))] {
            panel.now = Duration::from_secs(time_s);
            plate.run_watchdog(&mut panel);
            converse(&mut plate, &mut panel, &[exchange]);
        }
        assert_eq!(panel.logged(), []);
        panel.now = Duration::from_secs(39);
        plate.run_watchdog(&mut panel);
        assert_eq!(
            panel.logged(),
            [("plate.heating", 0.0, Cause::Watchdog), ("stirrer.running", 0.0, Cause::Watchdog)]
        );
    }
}
