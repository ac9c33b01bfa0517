//! Compares the tools that a server offers with those that the site allows.

use serde::Serialize;
use serde_json::{Map, Value};

use super::connection::{Connection, Fault};
use crate::site::Site;
use crate::site::tools::{Server, Tool};
use crate::site::units::Time;

const PATIENCE: Time = Time::seconds(60);

#[derive(Serialize)]
pub struct Survey {
    pub server: String,
    /// Why it couldn't be asked.
    pub problem: Option<String>,
    pub tools: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    pub tool: String,
    /// `None` if the site doesn't allow it.
    pub skill: Option<String>,
    /// The server's own.
    pub description: String,
    /// As the server lists them.
    pub arguments: Vec<String>,
    pub problems: Vec<String>,
}

impl Survey {
    pub fn is_sound(&self) -> bool {
        self.problem.is_none() && self.tools.iter().all(|entry| entry.problems.is_empty())
    }
}

/// Starts the server as the daemon would, and calls no tool.
pub async fn survey(site: &Site, name: &str) -> Survey {
    let listing = async { Connection::open(site, name).await?.list().await };
    let (problem, tools) = match tokio::time::timeout(PATIENCE.0, listing).await {
        Ok(Ok(offered)) => (None, compare(&site.config.tool_servers[name], &offered)),
        Ok(Err(Fault { cause, details })) => (Some(format!("it {cause}: {details}")), Vec::new()),
        Err(_) => (Some(format!("no answer in {PATIENCE}; check that it speaks MCP on standard input")), Vec::new()),
    };
    Survey { server: name.into(), problem, tools }
}

fn compare(server: &Server, offered: &[rmcp::model::Tool]) -> Vec<Entry> {
    let entry = |tool: &str, offer: Option<&rmcp::model::Tool>| Entry {
        tool: tool.into(),
        skill: None,
        description: offer.and_then(|offer| offer.description.as_deref()).unwrap_or_default().into(),
        arguments: offer.iter().flat_map(|offer| properties(&offer.input_schema)).map(String::from).collect(),
        problems: Vec::new(),
    };
    let allowed = server.tools.iter().map(|(skill, tool)| {
        let offer = offered.iter().find(|offer| offer.name == tool.name(skill));
        let missing = || vec!["the server has no such tool; put its name in `tool`".into()];
        let problems = offer.map_or_else(missing, |offer| mismatches(tool, &offer.input_schema));
        Entry { skill: Some(skill.clone()), problems, ..entry(tool.name(skill), offer) }
    });
    let is_allowed = |name: &str| server.tools.iter().any(|(skill, tool)| tool.name(skill) == name);
    let others = offered.iter().filter(|offer| !is_allowed(&offer.name));
    allowed.chain(others.map(|offer| entry(&offer.name, Some(offer)))).collect()
}

fn properties(schema: &Map<String, Value>) -> impl Iterator<Item = &str> {
    schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys).map(String::as_str)
}

fn mismatches(tool: &Tool, schema: &Map<String, Value>) -> Vec<String> {
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let lacking = required.filter(|name| !tool.arguments().any(|given| given == *name));
    let unknown = tool.arguments().filter(|name| !properties(schema).any(|known| known == *name));
    let lacking = lacking.map(|name| format!("it needs `{name}`; add that to `params`, `fixed` or `readings`"));
    lacking.chain(unknown.map(|name| format!("it takes no `{name}`; rename or remove that"))).collect()
}
