//! What really happens at the bench, as a site's simulators know it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::{Site, until};

impl Site {
    /// Asks the simulators directly.
    pub fn sim(&self, request: Value) -> Value {
        let mut stream = UnixStream::connect(self.path("sim/control.sock")).unwrap();
        stream.write_all(format!("{request}\n").as_bytes()).unwrap();
        let reply: Value = serde_json::from_str(&BufReader::new(stream).lines().next().unwrap().unwrap()).unwrap();
        assert!(reply.get("error").is_none(), "{reply}");
        reply
    }

    pub fn fault(&self, name: &str, on: bool) {
        self.sim(json!({"op": "fault", "name": name, "on": on}));
    }

    pub fn truth(&self, channel: &str) -> f64 {
        self.sim(json!({"op": "state"}))[channel].as_f64().unwrap_or_else(|| panic!("no channel {channel}"))
    }

    #[track_caller]
    pub fn until_true(&self, channel: &str, holds: impl Fn(f64) -> bool) {
        until(channel, || holds(self.truth(channel)).then_some(()));
    }

    /// Waits until no heat, hydrogen or vacuum is being applied.
    #[track_caller]
    pub fn until_safe(&self) {
        for channel in
            ["heater.contactor", "hydrogen_valve.open", "pump.running", "true.heater_power", "true.hydrogen_flow"]
        {
            self.until_true(channel, |value| value < 0.01);
        }
    }

    /// The simulators' write log.
    pub fn log(&self) -> Vec<Value> {
        // The log is written out before any request is answered.
        self.sim(json!({"op": "state"}));
        self.read("sim/log.jsonl")
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The volume of each dose that was started.
    pub fn doses(&self) -> Vec<f64> {
        let log = self.log();
        log.iter().filter(|line| line["channel"] == "pump.dose").map(|line| line["value"].as_f64().unwrap()).collect()
    }

    /// The values that the daemon has written to a channel, without keep-alives or repeats.
    pub fn written(&self, channel: &str) -> Vec<f64> {
        let is_write = |line: &&Value| line["channel"] == channel && line.as_object().unwrap().len() == 3;
        let mut values: Vec<_> =
            self.log().iter().filter(is_write).map(|line| line["value"].as_f64().unwrap()).collect();
        values.dedup();
        values
    }
}
