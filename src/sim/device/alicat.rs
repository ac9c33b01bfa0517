//! An Alicat mass flow controller: its ASCII protocol and its valve.

use fastrand::Rng;

use super::{Channel, Device, Reply, command_text};
use crate::sim::panel::{Cause, Panel};
use crate::sim::signal::{lag, noise};

const LAG_S: f64 = 0.3;
const NOISE_SCCM: f64 = 0.05;
/// The share of full scale above which the sensor is out of range.
const OVER_RANGE: f64 = 1.28;
/// The gas in the sensor, in psia and °C.
const CONDITIONS: [f64; 2] = [14.70, 25.0];
const FIRMWARE: &str = "10v20.0-R24 Jan  9 2025,15:04:07";

/// A gas's number and name in the controller's table.
pub type Gas = (u8, &'static str);
pub const ARGON: Gas = (1, "Ar");
pub const HYDROGEN: Gas = (6, "H2");
const GASES: [Gas; 7] = [(0, "Air"), ARGON, (2, "CH4"), HYDROGEN, (7, "He"), (8, "N2"), (11, "O2")];

pub struct Alicat {
    name: &'static str,
    unit: char,
    gas: Gas,
    full_scale_sccm: f64,
    setpoint_sccm: f64,
    flow_sccm: f64,
    held_closed: bool,
    /// As when the setpoint's source is the analog input: serial setpoints get no error and no effect.
    pub ignores_setpoints: bool,
    rng: Rng,
}

impl Alicat {
    pub fn new(name: &'static str, unit: char, gas: Gas, full_scale_sccm: f64, rng: Rng) -> Self {
        Self {
            name,
            unit,
            gas,
            full_scale_sccm,
            setpoint_sccm: 0.0,
            flow_sccm: 0.0,
            held_closed: false,
            ignores_setpoints: false,
            rng,
        }
    }

    pub fn flow_sccm(&self) -> f64 {
        self.flow_sccm
    }

    pub fn step(&mut self, step_s: f64, is_supplied: bool) {
        let target_sccm = if is_supplied && !self.held_closed { self.setpoint_sccm } else { 0.0 };
        lag(&mut self.flow_sccm, target_sccm, LAG_S, step_s);
    }

    /// The reply without its terminator, or `None` for a refusal.
    fn obey(&mut self, command: &str, panel: &mut Panel) -> Option<String> {
        let (verb, argument) =
            command.split_at(command.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(command.len()));
        match (verb, argument.trim()) {
            ("", "") => {}
            ("VE", "") => return Some(format!("{}   {FIRMWARE}", self.unit)),
            ("HC" | "C", "") => {
                self.held_closed = verb == "HC";
                panel.log(&self.channel("held_closed"), self.held_closed, Cause::Write);
            }
            ("S", number) => {
                let sccm: f64 = number.parse().ok().filter(|sccm| (0.0..=self.full_scale_sccm).contains(sccm))?;
                if !self.ignores_setpoints {
                    self.setpoint_sccm = (sccm * 100.0).round() / 100.0;
                    panel.log(&self.channel("setpoint"), self.setpoint_sccm, Cause::Write);
                }
            }
            ("G", number) => {
                self.gas = GASES.into_iter().find(|gas| number.parse() == Ok(gas.0))?;
                panel.log(&self.channel("gas"), self.gas.0, Cause::Write);
            }
            _ => return None,
        }
        Some(self.data_frame(panel))
    }

    fn data_frame(&mut self, panel: &Panel) -> String {
        let flow = panel.report(&self.channel("flow"), self.flow_sccm + noise(&mut self.rng, NOISE_SCCM));
        let setpoint = panel.report(&self.channel("setpoint"), self.setpoint_sccm);
        let [pressure, temperature] = CONDITIONS;
        // At standard conditions the volume flow equals the mass flow.
        let numbers = [pressure, temperature, flow, flow, setpoint].map(|number| format!("{number:+07.2}")).join(" ");
        let over_range = if flow > OVER_RANGE * self.full_scale_sccm { " MOV" } else { "" };
        let held = if panel.report_switch(&self.channel("held_closed"), self.held_closed) { " HLD" } else { "" };
        format!("{} {numbers} {:>6}{over_range}{held}", self.unit, self.gas.1)
    }

    fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

impl Device for Alicat {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        let reply = self.obey(command_text(request).strip_prefix(self.unit)?.trim_start(), panel);
        Some(Reply::at_once(format!("{}\r", reply.as_deref().unwrap_or("?"))))
    }

    fn channels(&self) -> Vec<Channel> {
        vec![
            Channel::number(self.channel("setpoint"), self.setpoint_sccm),
            Channel::number(self.channel("flow"), self.flow_sccm),
            Channel::switch(self.channel("held_closed"), self.held_closed),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::say;

    fn controller() -> (Alicat, Panel) {
        (Alicat::new("argon", 'A', ARGON, 500.0, Rng::with_seed(1)), Panel::default())
    }

    #[test]
    fn a_setpoint_comes_back_in_the_data_frame() {
        let (mut argon, mut panel) = controller();
        panel.force("argon.flow", Some(0.0));
        say(&mut argon, &mut panel, "AG8\r");
        assert_eq!(say(&mut argon, &mut panel, "as78.95\r"), "A +014.70 +025.00 +000.00 +000.00 +078.95     N2\r");
    }

    #[test]
    fn a_hold_stops_the_flow_and_shows_until_it_is_cancelled() {
        let (mut argon, mut panel) = controller();
        say(&mut argon, &mut panel, "AS50\r");
        assert!(say(&mut argon, &mut panel, "AHC\r").ends_with("Ar HLD\r"));
        argon.step(60.0, true);
        assert_eq!(argon.flow_sccm(), 0.0);
        assert!(say(&mut argon, &mut panel, "AC\r").ends_with("Ar\r"));
        argon.step(60.0, true);
        assert_eq!(argon.flow_sccm(), 50.0);
    }

    #[test]
    fn nonsense_is_refused_and_other_units_are_ignored() {
        let (mut argon, mut panel) = controller();
        for request in ["AS501\r", "AS-1\r", "AS\r", "AS5\u{b0}\r", "AG99\r", "AX\r"] {
            assert_eq!(say(&mut argon, &mut panel, request), "?\r", "{request}");
        }
        assert_eq!(say(&mut argon, &mut panel, "BS5\r"), "");
        assert_eq!(panel.logged(), []);
    }
}
