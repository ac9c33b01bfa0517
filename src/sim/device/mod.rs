//! Models of real instruments: their protocols and their own behaviour.
//!
//! A device knows nothing of any rig. The rig names its channels, reads its outputs and feeds its inputs.

pub mod alicat;
pub mod analog_input;
pub mod eurotherm;
pub mod ika;
pub mod julabo;
pub mod keithley;
pub mod mettler;
pub mod modbus;
pub mod new_era;
pub mod pfeiffer;
pub mod relay_board;
pub mod rigol;
mod scpi;
pub mod spectrometer;
pub mod temperature_loop;

use std::time::Duration;

use super::panel::Panel;

pub trait Device {
    /// Acts on a whole frame from the line, which may be damaged or meant for another device.
    fn answer(&mut self, request: &[u8], panel: &mut Panel) -> Option<Reply>;

    /// What the device sends by itself. Called once a second.
    fn unasked(&mut self, _panel: &Panel) -> Option<Vec<u8>> {
        None
    }

    /// The channels that can be forced, with the values that they have without forcing or noise.
    fn channels(&self) -> Vec<Channel>;
}

pub struct Reply {
    pub bytes: Vec<u8>,
    /// Real time that the device works before replying, on top of the usual latency.
    pub delay: Duration,
}

impl Reply {
    fn at_once(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), delay: Duration::ZERO }
    }
}

pub struct Channel {
    pub name: String,
    pub value: f64,
    pub is_switch: bool,
}

impl Channel {
    fn number(name: impl Into<String>, value: f64) -> Self {
        Self { name: name.into(), value, is_switch: false }
    }

    fn switch(name: impl Into<String>, on: bool) -> Self {
        Self { name: name.into(), value: on.into(), is_switch: true }
    }
}

/// A text request as a device that ignores case and surrounding blanks reads it.
fn command_text(request: &[u8]) -> String {
    String::from_utf8_lossy(request.trim_ascii()).to_ascii_uppercase()
}

/// A command's first word and the rest, which may be empty.
fn split_at_blank(command: &str) -> (&str, &str) {
    command.split_once(' ').map_or((command, ""), |(word, rest)| (word, rest.trim_start()))
}

/// Rust writes `+1.7377E0` where instruments write `+1.7377E+00`.
pub fn scientific(value: f64, decimals: usize) -> String {
    let text = format!("{value:+.decimals$E}");
    let Some((mantissa, exponent)) = text.split_once('E') else { return text };
    format!("{mantissa}E{:+03}", exponent.parse().unwrap_or(0))
}

/// The device's reply as text, which is empty if it kept silent.
#[cfg(test)]
fn say(device: &mut dyn Device, panel: &mut Panel, request: &str) -> String {
    device.answer(request.as_bytes(), panel).map(|reply| String::from_utf8(reply.bytes).unwrap()).unwrap_or_default()
}

/// Checks that each request in turn gets its reply.
#[cfg(test)]
#[track_caller]
fn converse(device: &mut dyn Device, panel: &mut Panel, exchanges: &[(&str, &str)]) {
    for (request, reply) in exchanges {
        assert_eq!(say(device, panel, request), *reply, "{request:?}");
    }
}
