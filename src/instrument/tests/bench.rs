//! A real bus thread on a site of its own, and everything that it reports.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::device::Device;
use crate::instrument::{Bus, Error, Order, Permit, Report, Verb};
use crate::site::{self, Site, example};

/// The time-out of a driver whose test has it run out.
pub const TIMEOUT: Duration = Duration::from_millis(250);
/// The time-out of a driver whose test must never see it run out.
pub const AMPLE: Duration = Duration::from_secs(20);
const DEADLINE: Duration = Duration::from_secs(60);

/// Two registers that are read one at a time, so that their replies look alike.
pub const TWO_REGISTERS: &str = "modbus.max_block = 1
    channels.one = { unit = 'V', read.holding = 1 }
    channels.two = { unit = 'V', read.holding = 2, write.holding = 2 }";
pub const LINES: &str = r#"text.send_end = "\n"
    text.reply_end = "\n""#;

pub fn driver(timeout: Duration, parts: &[&str]) -> String {
    let (timeout, body) = (timeout.as_millis(), parts.join("\n"));
    format!("model = 'test'\nstatus = 'simulated-only'\nsources = ['test']\nline.timeout = '{timeout} ms'\n{body}")
}

/// A driver of `instruments/`, with its time-out of 100 ms made ample or not.
pub fn shipped(name: &str, timeout: Duration) -> String {
    let (_, text) = example::drivers().find(|(file, _)| *file == format!("instruments/{name}.toml")).unwrap();
    text.replace("timeout = \"100 ms\"", &format!("timeout = \"{} ms\"", timeout.as_millis()))
}

/// One bus with instruments of one kind, named `a` and `b`.
pub struct Setup<'a> {
    pub driver: String,
    pub addresses: &'a [&'a str],
    /// The bus's keys, besides its endpoint.
    pub bus: &'a str,
    pub polled: &'a [&'a str],
}

impl<'a> Setup<'a> {
    pub fn new(driver: String, polled: &'a [&'a str]) -> Self {
        Self { driver, addresses: &["1"], bus: "", polled }
    }

    pub fn load(&self, endpoint: &str) -> Result<Site, site::Error> {
        let unit = |(name, address)| {
            format!("{name} = {{ driver = 'driver.toml', bus = 'line', address = '{address}', poll = '10 ms' }}\n")
        };
        let units: String = ["a", "b"].into_iter().zip(self.addresses).map(unit).collect();
        let sensors: String = self.polled.iter().map(|channel| format!("[sensors.'{channel}']\n")).collect();
        example::rig_with(
            "blank",
            &[
                ("driver.toml", &self.driver),
                ("rig.toml", &format!("[buses.line]\n{endpoint}\n{}\n[instruments]\n{units}", self.bus)),
                ("safety-profiles/blank.toml", &format!("stale_after = '5 s'\n{sensors}")),
            ],
        )
    }

    pub fn start(&self, device: &Device) -> Bench {
        let (site, (sender, inbox)) = (Arc::new(self.load(&device.endpoint).unwrap()), mpsc::channel());
        let bus = Bus::start(site, "line", false, move |report| drop(sender.send(report))).unwrap();
        Bench { bus, inbox, reports: Vec::new() }
    }
}

pub struct Bench {
    bus: Bus,
    inbox: mpsc::Receiver<Report>,
    pub reports: Vec<Report>,
}

impl Bench {
    /// Takes in reports until the condition holds.
    #[track_caller]
    pub fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + DEADLINE;
        while !holds(self) {
            assert!(Instant::now() < deadline, "gave up after {:#?}", self.reports.rchunks(8).next());
            // A condition may be on the device, whose changes bring no report.
            self.reports.extend(self.inbox.recv_timeout(Duration::from_millis(20)));
        }
    }

    /// Waits for three more good readings, and requires every good one so far to be `value`.
    #[track_caller]
    pub fn reads_only(&mut self, channel: &str, value: f64) {
        self.reports.extend(self.inbox.try_iter());
        let before = self.good(channel).len();
        self.until(|bench| bench.good(channel).len() >= before + 3);
        let good = self.good(channel);
        assert!(good.iter().all(|found| *found == value), "{channel} is {value}, but read as {good:?}");
    }

    pub fn readings(&self, channel: &str) -> Vec<Result<f64, String>> {
        let batches = self.reports.iter().filter_map(|report| match report {
            Report::Readings { values, .. } => Some(values),
            _ => None,
        });
        batches.flatten().filter(|(name, _)| name == channel).map(|(_, value)| value.clone()).collect()
    }

    pub fn good(&self, channel: &str) -> Vec<f64> {
        self.readings(channel).into_iter().flatten().collect()
    }

    /// `"lost"` or `"regained"` for each report of contact.
    pub fn contacts(&self, name: &str) -> Vec<&'static str> {
        let contact = |report: &Report| match report {
            Report::Contact { instrument, lost } if instrument == name => {
                Some(if lost.is_some() { "lost" } else { "regained" })
            }
            _ => None,
        };
        self.reports.iter().filter_map(contact).collect()
    }

    pub fn restarts(&self) -> usize {
        self.reports.iter().filter(|report| matches!(report, Report::Restarted { .. })).count()
    }

    pub fn read(&mut self, channel: &str) -> Result<f64, Error> {
        self.order(channel, |_| Verb::Read)
    }

    pub fn write(&mut self, channel: &str, value: f64) -> Result<f64, Error> {
        self.order(channel, |permit| Verb::Write(value, permit))
    }

    /// Gives an order, and waits for its result.
    pub fn order(&mut self, channel: &str, verb: impl FnOnce(Permit) -> Verb) -> Result<f64, Error> {
        let (own, (permit, _revoker)) = (self.reports.len() as u64, Permit::until(Instant::now() + DEADLINE));
        self.bus.send(Order { ticket: own, channel: channel.into(), verb: verb(permit) });
        let result = |bench: &Self| match bench.reports.last() {
            Some(Report::Done { ticket, result, .. }) if *ticket == own => Some(result.clone()),
            _ => None,
        };
        self.until(|bench| result(bench).is_some());
        result(self).unwrap().map(|value| value.number().unwrap())
    }
}
