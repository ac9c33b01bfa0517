//! A task as it is asked for. Whether it makes sense is for the callee to say.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::Error;
use super::journal::Handle;
use crate::hcp::{self, Envelope, PeerId};

/// Well below the 4 MiB past which a labharness box doesn't answer at all.
const MAX_BYTES: usize = 1 << 20;

/// The payload of a `task_submit`, and optionally its message id.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    id: Option<String>,
    payload: Map<String, Value>,
}

impl Request {
    /// A request in words.
    pub fn new(capability: &str, intent: &str) -> Self {
        Self { id: None, payload: Map::new() }.field("capability", capability).field("intent", intent)
    }

    /// From a `task_submit`'s payload. Its `caller_id` is replaced.
    pub fn from_json(payload: Value) -> Result<Self, Error> {
        let Value::Object(payload) = payload else {
            return Err(Error::Invalid("a task is a JSON object, with `capability`, `intent` and `inputs`".into()));
        };
        if payload.contains_key("dry_run") {
            return Err(Error::Invalid("`dry_run` would be ignored there; move it into `constraints`".into()));
        }
        let is_wrong = |name: &&str| payload.get(*name).is_some_and(|value| !value.is_object() && !value.is_null());
        match ["inputs", "constraints"].into_iter().find(is_wrong) {
            Some(name) => Err(Error::Invalid(format!("a task's `{name}` must be a JSON object"))),
            None => Ok(Self { id: None, payload }),
        }
    }

    /// The message id, which is also the task's handle: up to 128 letters, digits, `_`, `-` or `:`. It is a new UUID
    /// by default. However often a request with one id is submitted, it runs once.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Sets a field of the payload, such as `capability_version`, `expected_output` or `context`.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.payload.insert(name.into(), value.into());
        self
    }

    /// Sets one of the `inputs`, such as `steps`.
    pub fn input(self, name: &str, value: impl Into<Value>) -> Self {
        self.within("inputs", name, value.into())
    }

    /// Sets one of the `constraints`, such as `priority` or `data_classification`.
    pub fn constraint(self, name: &str, value: impl Into<Value>) -> Self {
        self.within("constraints", name, value.into())
    }

    /// The longest that the task may run.
    pub fn max_duration(self, limit: Duration) -> Self {
        self.constraint("max_duration", hcp::duration::format(limit))
    }

    /// Asks for the plan, its risk and its duration, and for nothing to be moved.
    pub fn dry_run(self) -> Self {
        self.constraint("dry_run", true)
    }

    fn within(mut self, group: &str, name: &str, value: Value) -> Self {
        match self.payload.entry(group).or_insert(Value::Null) {
            Value::Object(fields) => _ = fields.insert(name.into(), value),
            other => *other = json!({name: value}),
        }
        self
    }

    /// Whatever may have been meant as one is taken for one.
    pub(super) fn is_dry_run(&self) -> bool {
        let flag = self.payload.get("constraints").and_then(|constraints| constraints.get("dry_run"));
        !matches!(flag, None | Some(Value::Null | Value::Bool(false)))
    }

    pub(super) fn into_command(self, caller: &PeerId) -> Result<(Handle, Envelope), Error> {
        let mut command = submission(caller, self.payload.into());
        if let Some(name) = ["capability", "intent"].into_iter().find(|name| !command.payload[name].is_string()) {
            return Err(Error::Invalid(format!("the task has no `{name}`; give it one, as text")));
        }
        if command.payload["inputs"].is_null() {
            command.payload["inputs"] = json!({});
        }
        // Two levels more, as in its journal, from which it must be read back.
        let text = json!([[command.payload]]).to_string();
        if text.len() > MAX_BYTES || serde_json::from_str::<Value>(&format!("[{text}]")).is_err() {
            return Err(Error::Invalid("the task is over 1 MiB, or nested too deeply; pass large data by URI".into()));
        }
        command.message_id = self.id.unwrap_or(command.message_id);
        Ok((command.message_id.parse().map_err(Error::Invalid)?, command))
    }
}

/// A `task_submit` from `caller`, with a new message id.
pub fn submission(caller: &PeerId, mut task: Value) -> Envelope {
    task["caller_id"] = caller.as_str().into();
    Envelope::new(Uuid::new_v4(), Timestamp::now(), None, "task_submit", task)
}
