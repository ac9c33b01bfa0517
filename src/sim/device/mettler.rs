//! A Mettler Toledo balance that reads to a milligram: MT-SICS, and a pan that takes time to settle.

use fastrand::Rng;

use super::{Channel, Device, Reply};
use crate::sim::panel::{Cause, Panel};
use crate::sim::signal::{lag, noise};

const IDENTITY: &str = "I4 A \"SIM0000001\"";
const CAPACITY_G: f64 = 1200.0;
const LAG_S: f64 = 0.4;
/// The reading is stable once it is this close to a load that isn't changing.
const STABLE_G: f64 = 0.0005;
/// How long a command waits for stability before it gives up.
const PATIENCE_S: f64 = 3.0;
const NOISE_G: f64 = 0.0003;

pub struct Mettler {
    name: &'static str,
    load_g: f64,
    /// Trails the load.
    sensed_g: f64,
    is_load_changing: bool,
    zero_g: f64,
    tare_g: f64,
    rng: Rng,
}

impl Mettler {
    pub fn new(name: &'static str, load_g: f64, rng: Rng) -> Self {
        Self { name, load_g, sensed_g: load_g, is_load_changing: false, zero_g: 0.0, tare_g: 0.0, rng }
    }

    pub fn step(&mut self, step_s: f64, load_g: f64, is_load_changing: bool) {
        (self.load_g, self.is_load_changing) = (load_g, is_load_changing);
        lag(&mut self.sensed_g, load_g, LAG_S, step_s);
    }

    /// Process time until the reading is stable, which is infinite while the load changes.
    fn settles_in_s(&self) -> f64 {
        if self.is_load_changing {
            return f64::INFINITY;
        }
        (LAG_S * ((self.load_g - self.sensed_g).abs() / STABLE_G).ln()).max(0.0)
    }

    /// The reply without its terminator, and the process time that it takes.
    fn obey(&mut self, command: &[u8], panel: &mut Panel) -> (String, f64) {
        let wait_s = self.settles_in_s();
        let status = if wait_s == 0.0 { 'S' } else { 'D' };
        let line = match command {
            &[id @ (b'S' | b'T' | b'Z')] if wait_s > PATIENCE_S => return (format!("{} I", id as char), PATIENCE_S),
            b"S" => return (format!("S {}", self.weigh('S', self.load_g, panel)), wait_s),
            b"T" => return (format!("T {}", self.tare('S', self.load_g, panel)), wait_s),
            b"Z" => return (format!("Z {}", self.zero('A', self.load_g, panel)), wait_s),
            b"SI" => format!("S {}", self.weigh(status, self.sensed_g, panel)),
            b"TI" => format!("TI {}", self.tare(status, self.sensed_g, panel)),
            b"ZI" => format!("ZI {}", self.zero(status, self.sensed_g, panel)),
            b"I4" => IDENTITY.into(),
            b"@" => {
                self.tare_g = 0.0;
                IDENTITY.into()
            }
            _ => "ES".into(),
        };
        (line, 0.0)
    }

    fn weigh(&mut self, status: char, gross_g: f64, panel: &Panel) -> String {
        let offset_g = self.zero_g + self.tare_g;
        let net_g = panel.report(&self.channel("mass"), gross_g - offset_g + noise(&mut self.rng, NOISE_G));
        beyond_range(net_g + offset_g).unwrap_or_else(|| weight(status, net_g))
    }

    fn tare(&mut self, status: char, gross_g: f64, panel: &mut Panel) -> String {
        beyond_range(gross_g).unwrap_or_else(|| {
            self.tare_g = gross_g - self.zero_g;
            panel.log(&self.channel("tare"), to_the_milligram(self.tare_g), Cause::Write);
            weight(status, self.tare_g)
        })
    }

    fn zero(&mut self, status: char, gross_g: f64, panel: &mut Panel) -> String {
        beyond_range(gross_g).unwrap_or_else(|| {
            (self.zero_g, self.tare_g) = (gross_g, 0.0);
            panel.log(&self.channel("zero"), to_the_milligram(gross_g), Cause::Write);
            status.into()
        })
    }

    fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

/// The status that stands in for a weight that the balance can't measure.
fn beyond_range(gross_g: f64) -> Option<String> {
    (gross_g.abs() > CAPACITY_G).then(|| if gross_g > 0.0 { "+" } else { "-" }.into())
}

fn weight(status: char, grams: f64) -> String {
    format!("{status} {:10.3} g", to_the_milligram(grams))
}

fn to_the_milligram(grams: f64) -> f64 {
    // Adding zero turns -0.000 into 0.000.
    (grams * 1e3).round() / 1e3 + 0.0
}

impl Device for Mettler {
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply> {
        let (line, wait_s) = self.obey(request.strip_suffix(b"\r\n").unwrap_or(request), panel);
        Some(Reply { bytes: (line + "\r\n").into(), delay: panel.real_time(wait_s) })
    }

    fn channels(&self) -> Vec<Channel> {
        vec![Channel::number(self.channel("mass"), self.sensed_g - self.zero_g - self.tare_g)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::device::{converse, say};

    fn balance() -> (Mettler, Panel) {
        (Mettler::new("balance", 52.3, Rng::with_seed(1)), Panel::default())
    }

    #[test]
    fn a_tare_is_logged_and_holds_until_a_reset() {
        let (mut balance, mut panel) = balance();
        assert_eq!(say(&mut balance, &mut panel, "T\r\n"), "T S     52.300 g\r\n");
        assert_eq!(panel.logged(), [("balance.tare", 52.3, Cause::Write)]);
        assert_eq!(balance.channels()[0].value, 0.0);
        assert_eq!(say(&mut balance, &mut panel, "@\r\n"), "I4 A \"SIM0000001\"\r\n");
        assert_eq!(balance.channels()[0].value, 52.3);
        converse(&mut balance, &mut panel, &[("Z\r\n", "Z A\r\n"), ("TI\r\n", "TI S      0.000 g\r\n")]);
    }

    #[test]
    fn a_changing_load_gives_only_dynamic_readings() {
        let (mut balance, mut panel) = balance();
        balance.step(0.1, 53.0, true);
        panel.force("balance.mass", Some(1.234));
        let exchanges =
            [("SI\r\n", "S D      1.234 g\r\n"), ("S\r\n", "S I\r\n"), ("T\r\n", "T I\r\n"), ("ZI\r\n", "ZI D\r\n")];
        converse(&mut balance, &mut panel, &exchanges);
    }

    #[test]
    fn a_stable_command_waits_for_the_pan_in_process_time() {
        for (speed, delay_ms) in [(1.0, 2119), (100.0, 21)] {
            let (mut balance, _) = balance();
            balance.step(0.0, 52.4, false);
            let reply = balance.answer(b"T\r\n", &mut Panel::new(speed)).unwrap();
            assert_eq!(reply.bytes, b"T S     52.400 g\r\n");
            assert_eq!(reply.delay.as_millis(), delay_ms);
        }
    }

    #[test]
    fn nonsense_and_overloads_are_refused() {
        let (mut balance, mut panel) = balance();
        balance.step(60.0, 1201.0, false);
        let exchanges = [("si\r\n", "ES\r\n"), ("SI\n", "ES\r\n"), ("SI\r\n", "S +\r\n"), ("T\r\n", "T +\r\n")];
        converse(&mut balance, &mut panel, &exchanges);
        assert_eq!(panel.logged(), []);
    }
}
