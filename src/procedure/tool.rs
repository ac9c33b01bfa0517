//! A step that calls a tool. Its result is kept apart from all that a run reads, so it can decide nothing.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{Measurement, Op, OpKind, Program, Run};
use crate::site::skill::{Scope, json_number};
use crate::site::{Site, tools};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub server: String,
    pub skill: String,
    /// The server's name for it.
    pub tool: String,
    /// Those that are known before the plan starts.
    arguments: Map<String, Json>,
    /// The others, each with the name of the readings that it lists.
    readings: IndexMap<String, String>,
}

impl ToolCall {
    /// The call that follows the operations `earlier`, with the skill's parameters in `scope`.
    pub(super) fn new(site: &Site, server: &str, skill: &str, scope: &Scope, earlier: &[Op]) -> Result<Self, String> {
        let tool = &site.config.tool_servers[server].tools[skill];
        let is_read =
            |wanted: &str| earlier.iter().any(|op| matches!(&op.kind, OpKind::Read { name, .. } if name == wanted));
        if let Some(name) = tool.readings.values().find(|name| !is_read(name)) {
            return Err(format!("{skill} works on readings of `{name}`; put a step that takes them before it"));
        }
        let quantities = scope.values.iter().map(|(name, value)| (name.clone(), json_number(*value)));
        Ok(Self {
            server: server.into(),
            skill: skill.into(),
            tool: tool.name(skill).into(),
            arguments: quantities.chain(tool.fixed.clone()).collect(),
            readings: tool.readings.clone(),
        })
    }

    /// What the site that it was compiled for declares.
    pub fn terms<'a>(&self, site: &'a Site) -> &'a tools::Tool {
        &site.config.tool_servers[&self.server].tools[&self.skill]
    }

    /// All of them, given the task's readings so far.
    pub fn arguments(&self, taken: &[&Measurement]) -> Map<String, Json> {
        let list = |name: &str| taken.iter().filter(|it| it.name == name).map(|it| it.value.clone()).collect();
        let lists = self.readings.iter().map(|(argument, name)| (argument.clone(), list(name)));
        self.arguments.clone().into_iter().chain(lists).collect()
    }
}

impl Op {
    pub fn tool_call(&self) -> Option<&ToolCall> {
        match &self.kind {
            OpKind::Tool(call) => Some(call),
            _ => None,
        }
    }
}

impl Run {
    /// The call at `index`, if it has been asked for and not yet answered.
    pub fn awaited_call<'p>(&self, program: &'p Program, index: usize) -> Option<&'p ToolCall> {
        let mut askers = self.lanes().iter().filter(|cursor| cursor.is_asking && cursor.next == index);
        askers.next()?.op(program)?.tool_call()
    }

    /// Takes the result of [`Self::awaited_call`].
    pub fn tool_answered(&mut self, call: &ToolCall, index: usize, result: Json) {
        if let Some(cursor) = self.lanes_mut().iter_mut().find(|cursor| cursor.is_asking && cursor.next == index) {
            cursor.complete();
            self.tool_results.insert(call.skill.clone(), result);
        }
    }
}
