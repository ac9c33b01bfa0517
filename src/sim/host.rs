//! The host's side of a rig's tests. It sends whole frames, and time passes only when it waits.

use std::time::Duration;

use fastrand::Rng;

use super::bench::Bench;
use super::device::modbus::with_crc;
use super::line::Cable;
use super::rig::Rig;

pub struct Host {
    pub bench: Bench,
    pub now: Duration,
    pub cables: &'static [Cable],
}

impl Host {
    pub fn of<R: Rig + 'static>(build: fn(&mut Rng) -> R) -> Self {
        let mut seeds = Rng::with_seed(1);
        let rig = Box::new(build(&mut seeds));
        Self { cables: rig.cables(), bench: Bench::new(rig, 1.0, seeds), now: Duration::ZERO }
    }

    pub fn say(&mut self, cable: &Cable, text: &str) -> Option<Vec<u8>> {
        self.bench.exchange(cable, text.into()).map(|reply| reply.bytes)
    }

    /// For a request that must be answered in text.
    pub fn ask(&mut self, cable: &Cable, text: &str) -> String {
        String::from_utf8(self.say(cable, text).unwrap()).unwrap()
    }

    /// For a Modbus write that must be echoed.
    pub fn write(&mut self, cable: &Cable, function: u8, address: u16, value: u16) {
        let frame = with_crc([[1, function], address.to_be_bytes(), value.to_be_bytes()].concat());
        assert_eq!(self.bench.exchange(cable, frame.clone()).unwrap().bytes, frame);
    }

    pub fn switch(&mut self, relay: usize, on: bool) {
        let relays = self.cables.iter().find(|cable| cable.name == "relays").unwrap();
        self.write(relays, 5, relay as u16, if on { 0xFF00 } else { 0 });
    }

    pub fn fault(&mut self, name: &str) {
        self.bench.set_fault(name, true, None).unwrap();
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.bench.advance_to(self.now);
    }

    pub fn get(&mut self, name: &str) -> f64 {
        self.bench.state()[name].as_f64().unwrap()
    }
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}
