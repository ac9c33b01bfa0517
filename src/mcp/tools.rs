//! The tools as a client sees them: their descriptions and schemas, and the reading of their arguments.

use std::time::Duration;

use rmcp::model::{Tool, ToolAnnotations};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Fault;
use super::catalogue::Offered;
use crate::hcp::{Declaration, Risk};

pub const PREVIEW: &str = "preview";
pub const STATUS: &str = "status";
pub const ABORT: &str = "abort";

/// Unknown arguments are refused, since one that was ignored might have been meant to hold the task back.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskCall {
    intent: String,
    inputs: Option<Map<String, Value>>,
    constraints: Option<Map<String, Value>>,
    pub request_id: Option<String>,
    pub wait_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatusCall {
    pub handle: Option<String>,
    pub wait_seconds: Option<f64>,
}

/// Nothing beside it keeps an abort from being sent.
#[derive(Deserialize)]
pub struct AbortCall {
    pub handle: String,
    pub reason: Option<String>,
}

pub fn read<T: DeserializeOwned>(arguments: Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(arguments)
        .map_err(|fault| Fault(format!("nothing was done, as the arguments are wrong: {:.300}", fault.to_string())))
}

impl TaskCall {
    /// Of a `task_submit`.
    pub fn payload(&self, capability: &str) -> Result<Value, Fault> {
        let (known, given) = (constraints_schema(), self.constraints.clone().unwrap_or_default());
        if let Some(name) = given.keys().find(|name| known["properties"].get(name).is_none()) {
            return Err(Fault(format!(
                "nothing was done, as there is no constraint `{name:.80}`; see the tool's schema, and use `{PREVIEW}` \
                 for a dry run"
            )));
        }
        let inputs = self.inputs.clone().unwrap_or_default();
        Ok(json!({"capability": capability, "intent": self.intent, "inputs": inputs, "constraints": given}))
    }
}

pub fn instructions(callee: &str) -> String {
    format!(
        "These tools run tasks at the lab `{callee}`. Check a task with `{PREVIEW}` first. A task can take days, and may \
         wait for a person there to approve it, which can't be done from here. A call that returns before the task has \
         ended gives a handle: follow it with `{STATUS}`, and don't start it again. Only `{ABORT}` stops a task."
    )
}

/// `offered` may instead say why no capability is known.
pub fn list(offered: Result<&Offered, &str>, longest_wait: Duration) -> Vec<Tool> {
    let wait = |default: &str| {
        let most = longest_wait.as_secs_f64();
        let description = format!("How long to wait for the task's end, up to {most} s. The default is {default}.");
        json!({"type": "number", "minimum": 0, "description": description})
    };
    let handle = json!({"type": "string", "description": "As the call that started the task gave it"});
    let capabilities = || offered.into_iter().flatten();
    let mut tools: Vec<_> = capabilities().map(|(name, it)| capability(name, it, wait("all of that"))).collect();

    let mut named = json!({"type": "string", "description": "The capability's name"});
    if capabilities().next().is_some() {
        named["enum"] = capabilities().map(|(_, declared)| declared.name.as_str()).collect();
    }
    let inputs = json!({"type": "object", "description": "As for the capability's own tool"});
    let mut properties = task_properties(inputs, wait("all of that"));
    properties["capability"] = named;
    let lack = offered.err().map(|cause| format!(" No tool for running a task is listed, since {cause}."));
    let preview = format!(
        "Checks a task and moves nothing. Gives its steps, its risk, whether it needs approval and how long it would \
         take, or else why it would be refused.{}",
        lack.unwrap_or_default()
    );
    let status = "Tells how a task stands, with its result once it has ended. Without a handle, lists the tasks.";
    let abort = "Stops a task for good, or withdraws one that hasn't started. The lab shuts the task's outputs down.";
    let reads = || ToolAnnotations::new().read_only(true);
    tools.extend([
        tool(PREVIEW, preview, properties, &["capability", "intent"]).annotate(reads()),
        tool(STATUS, status.into(), json!({"handle": handle, "wait_seconds": wait("0")}), &[]).annotate(reads()),
        tool(ABORT, abort.into(), json!({"handle": handle, "reason": {"type": "string"}}), &["handle"])
            .annotate(ToolAnnotations::new().read_only(false).destructive(true).idempotent(true)),
    ]);
    tools
}

fn tool(name: &str, description: String, properties: Value, required: &[&str]) -> Tool {
    let schema = [
        ("type", json!("object")),
        ("properties", properties),
        ("required", json!(required)),
        ("additionalProperties", json!(false)),
    ];
    Tool::new(name.to_owned(), description, Map::from_iter(schema.map(|(key, value)| (key.to_owned(), value))))
}

fn capability(name: &str, declared: &Declaration, wait: Value) -> Tool {
    let mut inputs = declared.input_schema.clone();
    nest(&mut inputs);
    let needs_inputs = inputs["required"].as_array().is_some_and(|names| !names.is_empty());
    let mut properties = task_properties(inputs, wait);
    properties["request_id"] = json!({
        "type": "string", "pattern": "^[A-Za-z0-9_:][A-Za-z0-9_:-]{0,127}$",
        "description": "A new, unique name for this run, which becomes its handle. Calls with the same one run it once.",
    });
    let safety = &declared.safety;
    let description = [
        Some(declared.description.clone()),
        Some(declared.terms()),
        (!safety.prohibited_actions.is_empty()).then(|| format!("Refused: {}.", safety.prohibited_actions.join("; "))),
        declared.examples.first().map(|example| format!("An example: {}", json!(example))),
        Some(format!(
            "If it hasn't ended when the call returns, it goes on: give its handle to `{STATUS}` or `{ABORT}`."
        )),
    ];
    let description = description.into_iter().flatten().collect::<Vec<_>>().join("\n");
    let hints = ToolAnnotations::new().read_only(safety.risk_ceiling == Risk::R1).idempotent(false);
    tool(name, description, properties, if needs_inputs { &["intent", "inputs"] } else { &["intent"] })
        .annotate(hints.destructive(safety.risk_ceiling >= Risk::R3))
}

fn task_properties(inputs: Value, wait: Value) -> Value {
    json!({
        "intent": {"type": "string", "description": "What is wanted, in words, with every quantity and its unit"},
        "inputs": inputs, "constraints": constraints_schema(), "wait_seconds": wait,
    })
}

fn constraints_schema() -> Value {
    json!({"type": "object", "additionalProperties": false, "properties": {
        "max_duration": {"type": "string", "description": "The task fails after this ISO 8601 duration, such as PT2H"},
        "priority": {"type": "string", "enum": ["low", "normal", "high", "urgent"]},
        "data_classification": {"type": "string", "enum": ["T1", "T2", "T3", "T4"], "description": "T1 is public"},
        "confidence_threshold": {"type": "number", "minimum": 0, "maximum": 1},
        "fail_on_interruption": {"type": "boolean", "description": "Fail after an outage, instead of resuming"},
    }})
}

/// Keeps a schema's references to itself true once it is the property `inputs` of another.
fn nest(schema: &mut Value) {
    match schema {
        // With an id, it is the root of its own references.
        Value::Object(fields) if fields.get("$id").is_some_and(Value::is_string) => {}
        Value::Object(fields) => {
            for (key, value) in fields {
                match value.as_str().filter(|to| key == "$ref" && (*to == "#" || to.starts_with("#/"))) {
                    Some(to) => *value = format!("#/properties/inputs{}", &to[1..]).into(),
                    None => nest(value),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(nest),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hcp;

    #[test]
    fn a_schema_that_refers_to_its_own_parts_means_the_same_within_a_tool() {
        let mut inputs = json!({"$defs": {"n": {"type": "number"}}, "properties": {"x": {"$ref": "#/$defs/n"}}});
        nest(&mut inputs);
        let schema = json!({"properties": {"inputs": inputs}});
        let takes = |x: Value| hcp::conforms(&schema, &json!({"inputs": {"x": x}})).is_ok();
        assert!(takes(json!(1)) && !takes(json!("one")));
    }

    #[test]
    fn a_misplaced_wish_for_a_dry_run_starts_nothing() {
        let payload = |arguments| read::<TaskCall>(arguments).and_then(|call| call.payload("c"));
        assert!(payload(json!({"intent": "i", "inputs": null, "constraints": {"priority": "low"}})).is_ok());
        assert!(payload(json!({"intent": "i", "dry_run": true})).is_err());
        assert!(payload(json!({"intent": "i", "constraints": {"dryRun": true}})).is_err());
    }
}
