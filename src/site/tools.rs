//! The `[tool_servers]` of `labharness.toml`: MCP servers, and those of their tools that become skills.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::bus::Endpoint;
use super::driver::Kind;
use super::skill::{Action, Param, Skill};
use super::units::Time;
use super::{Error, Place, Site};
use crate::hcp::{DataClass, Risk};

/// The one output under which every tool's result goes.
pub const OUTPUT: &str = "tools";
const TIMEOUTS: [Time; 2] = [Time::seconds(1), Time(Duration::from_secs(3600))];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub command: PathBuf,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Files and folders that it may read and run, besides the system's.
    #[serde(default)]
    pub reads: Vec<PathBuf>,
    /// The only network that it has.
    #[serde(default)]
    pub tcp_ports: Vec<u16>,
    #[serde(default)]
    pub max_data_class: DataClass,
    /// The allow-list, by the names that the skills get.
    pub tools: IndexMap<String, Tool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// The server's name for it, if that isn't the skill's.
    tool: Option<String>,
    description: String,
    pub risk: Risk,
    /// In real time.
    pub timeout: Time,
    #[serde(default)]
    params: IndexMap<String, Param>,
    #[serde(default)]
    pub fixed: Map<String, Value>,
    /// Arguments that each list the task's readings of one name.
    #[serde(default)]
    pub readings: IndexMap<String, String>,
}

impl Tool {
    /// What the server calls the tool behind this skill.
    pub fn name<'a>(&'a self, skill: &'a str) -> &'a str {
        self.tool.as_deref().unwrap_or(skill)
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.params.keys().chain(self.fixed.keys()).chain(self.readings.keys()).map(String::as_str)
    }

    fn check(&self, site: &Site, place: &Place) -> Result<(), Error> {
        let [shortest, longest] = TIMEOUTS;
        place.key("timeout").require(
            (shortest.0..=longest.0).contains(&self.timeout.0),
            format_args!("the timeout must be from {shortest} to {longest}"),
        )?;
        let mut seen = BTreeSet::new();
        if let Some(name) = self.arguments().find(|name| !seen.insert(*name)) {
            return Err(place
                .error(format_args!("`{name}` is given twice; keep it in one of `params`, `fixed` and `readings`")));
        }
        let mut sources = IndexMap::<String, Vec<_>>::new();
        for step in site.skills.values().flat_map(Skill::all_steps) {
            if let Action::Read { channel, name, .. } = &step.action {
                sources.entry(name.clone()).or_default().push(&site.rig.channels[channel]);
            }
        }
        for (argument, name) in &self.readings {
            let place = place.key("readings").key(argument);
            let channels = place.find("reading", &sources, name)?;
            place.require(
                channels.iter().all(|channel| channel.spec.kind != Kind::Series),
                format_args!("`{name}` is a series; a tool takes only readings that are numbers"),
            )?;
            place.require(
                channels.iter().all(|channel| channel.unit == channels[0].unit),
                format_args!("`{name}` is read in several units; give each its own name in `as`"),
            )?;
        }
        Ok(())
    }
}

impl Site {
    /// Where a server is written.
    pub fn place_of_server(&self, name: &str) -> Place {
        self.place.key("tool_servers").key(name)
    }

    /// Adds a skill of one step for each allowed tool.
    pub(super) fn adopt_tools(&mut self) -> Result<(), Error> {
        for (server, Server { tools, .. }) in &self.config.tool_servers {
            for (name, tool) in tools {
                let place = self.place_of_server(server).key("tools").key(name);
                let action = Action::Tool { server: server.clone(), skill: name.clone() };
                let skill = Skill::of_one_step(&tool.description, &tool.params, action, &place);
                place.define(&mut self.skills, name.clone(), skill)?;
            }
        }
        Ok(())
    }

    /// Once the skills are known to be sound.
    pub(super) fn check_tools(&self) -> Result<(), Error> {
        for (name, server) in &self.config.tool_servers {
            let place = self.place_of_server(name);
            place.identifier(name)?;
            if let Some((port, user)) = self.tcp_ports().find(|(port, _)| server.tcp_ports.contains(port)) {
                return Err(place.key("tcp_ports").error(format_args!(
                    "{user} uses port {port}, and a port is granted on every host; move one of the two to another"
                )));
            }
            server.tools.iter().try_for_each(|(name, tool)| tool.check(self, &place.key("tools").key(name)))?;
            self.reserve_output(OUTPUT, "the tools' results")?;
        }
        Ok(())
    }

    /// The ports through which the rig can be reached, each with what uses it.
    fn tcp_ports(&self) -> impl Iterator<Item = (u16, String)> {
        let buses = self.rig.buses.iter().filter_map(|(name, bus)| match &bus.endpoint {
            Endpoint::Tcp(host) | Endpoint::ModbusTcp(host) | Endpoint::Mqtt { broker: host, .. } => {
                Some((host.port, format!("the bus `{name}`")))
            }
            Endpoint::Serial(_) | Endpoint::Usb(_) => None,
        });
        let urls = self.config.broker.iter().flat_map(|broker| broker.url.all());
        buses.chain(urls.map(|url| (url.0.authority.port, "the broker".into())))
    }
}

/// For tests: the site of [`super::skill::trial`], with a tool `look_up` that its steps may call.
#[cfg(test)]
pub fn trial(steps: &str, server: &str, tool: &str) -> Result<Site, Error> {
    let tables = format!(
        "[tool_servers.library]\ncommand = 'serve'\n{server}\n\
         [tool_servers.library.tools.look_up]\ndescription = 'Look it up'\nrisk = 'R2'\ntimeout = '5 s'\n{tool}\n\
         [files]"
    );
    super::skill::trial::load(steps, &[(super::MAIN_FILE, "[files]", &tables)])
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: &str = "{ call = 'look_up' }";

    #[test]
    fn a_faulty_tool_is_refused_with_a_remedy() {
        let twice = "{ read = 'tube.temperature', as = 'x' }, { read = 'gauge.pressure', as = 'x' }";
        let namesake = "[tool_servers.library.tools.wait]\ndescription = ''\nrisk = 'R1'\ntimeout = '1 s'";
        let patient = "[tool_servers.library.tools.other]\ndescription = ''\nrisk = 'R1'\ntimeout = '2 h'";
        for (steps, tool, remedy) in [
            (CALL, "fixed.x = 1\nparams.x = { unit = 'V', default = '1 V' }", "`x` is given twice"),
            (CALL, "params.x = { unit = 'V' }", "look_up needs `x`"),
            (CALL, "readings.x = 'temprature'", "did you mean `temperature`"),
            (CALL, "readings.x = 'spectrum'", "is a series"),
            (twice, "readings.x = 'x'", "several units"),
            ("{ read = 'gauge.pressure', as = 'tools' }", "", "another name"),
            ("{ if = 'look_up > 1', hold = '1 s' }", "", "no parameter `look_up`"),
            (CALL, namesake, "`wait` is defined twice"),
            (CALL, patient, "from 1 s to 1 h"),
        ] {
            let fault = trial(steps, "", tool).unwrap_err();
            assert!(fault.message.contains(remedy), "{tool}: {fault}");
        }
    }

    #[test]
    fn the_port_of_a_bus_or_of_the_broker_cannot_be_granted() {
        let texts = crate::site::example::texts_of("blank");
        let load = |port: u16| {
            let server = format!("\n[tool_servers.library]\ncommand = 'serve'\ntools = {{}}\ntcp_ports = [{port}]");
            let main = texts[crate::site::MAIN_FILE].to_string() + &server;
            let rig = "buses.line = { tcp = 'meter.invalid:5025' }\n\
                       instruments.meter = { driver = 'instruments/keithley-2000.toml', bus = 'line' }";
            crate::site::example::rig_with("blank", &[(crate::site::MAIN_FILE, &main), ("rig.toml", rig)])
        };
        load(443).unwrap();
        assert!(load(5025).unwrap_err().message.contains("the bus `line` uses port 5025"));
        assert!(load(5672).unwrap_err().message.contains("the broker uses port 5672"));
    }
}
