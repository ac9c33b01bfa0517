//! What callers send, parsed in two stages.
//!
//! [`Command::parse`] reads just enough to know whom to answer. The rest is checked by
//! [`Submission::task`], whose faults can go back to the caller as a rejection.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::enquiry::{ARTIFACT_REQUEST, CAPABILITIES_REQUEST, MAX_ENQUIRY_BYTES};
use super::{DataClass, Lineage, PeerId, Priority, ReasonCode, Rejection, duration};

/// A larger submission is rejected.
const MAX_SUBMISSION_BYTES: usize = 256 << 10;
/// A larger message isn't even parsed.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// Well below what serde_json reads, so that a stored task can always be read back.
const MAX_NESTING: usize = 32;
/// Far below what can be stored and read back.
const MAX_DURATION: Duration = Duration::from_hours(1000 * 366 * 24);
/// References can make the work of validating grow exponentially with a schema's size.
const MAX_SCHEMA_REFERENCES: usize = 24;

#[derive(Clone, Debug)]
pub enum Command {
    Submit(Submission),
    Abort(Abort),
}

/// Why a message can get no reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unanswerable(String);

#[derive(Clone, Debug)]
pub struct Submission {
    pub message_id: String,
    pub caller: PeerId,
    envelope: Value,
    size_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Abort {
    pub session_id: Uuid,
    pub token: Option<String>,
    pub reason: Option<String>,
}

/// The payload of `task_submit`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Task {
    pub capability: String,
    pub capability_version: Option<String>,
    pub intent: String,
    pub inputs: Value,
    #[serde(default)]
    pub constraints: Constraints,
    #[serde(default)]
    pub expected_output: ExpectedOutput,
    #[serde(default)]
    pub context: Value,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Constraints {
    pub max_duration: Option<IsoDuration>,
    pub confidence_threshold: Option<f64>,
    pub data_classification: DataClass,
    pub priority: Priority,
    pub dry_run: bool,
    pub fail_on_interruption: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IsoDuration(#[serde(with = "duration")] pub Duration);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExpectedOutput {
    pub required_fields: Vec<String>,
    pub schema: Option<Value>,
}

impl Command {
    pub fn is_abort(body: &[u8]) -> bool {
        type_of(body).is_some_and(|kind| kind == "abort")
    }

    pub fn parse(body: &[u8]) -> Result<Self, Unanswerable> {
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(Unanswerable(format!("its {} bytes are over the limit of {MAX_MESSAGE_BYTES}", body.len())));
        }
        let json = without_bom(body);
        let envelope: Value = serde_json::from_slice(json).map_err(|e| Unanswerable(format!("it isn't JSON: {e}")))?;
        let optional = |pointer| envelope.pointer(pointer).and_then(Value::as_str);
        let text = |pointer| optional(pointer).ok_or_else(|| Unanswerable(format!("it has no text at {pointer}")));
        match text("/type")? {
            "task_submit" => {
                let message_id = text("/message_id")?.to_owned();
                if !(1..=255).contains(&message_id.len()) {
                    return Err(Unanswerable("its message_id isn't 1 to 255 bytes long".into()));
                }
                let caller = text("/payload/caller_id")?.parse().map_err(Unanswerable)?;
                Ok(Self::Submit(Submission { message_id, caller, envelope, size_bytes: body.len() }))
            }
            "abort" => Ok(Self::Abort(Abort {
                session_id: text("/session_id")?
                    .parse()
                    .map_err(|_| Unanswerable("its session_id isn't a UUID".into()))?,
                token: optional("/payload/session_token").map(Into::into),
                reason: optional("/payload/reason").map(|reason| format!("{reason:.500}")),
            })),
            CAPABILITIES_REQUEST | ARTIFACT_REQUEST => Err(Unanswerable(format!(
                "a request needs a message_id and a valid caller_id, in at most {MAX_ENQUIRY_BYTES} bytes"
            ))),
            _ => Err(Unanswerable("its type isn't one that a callee takes".into())),
        }
    }
}

impl Submission {
    /// Identifies the payload, however its keys were ordered or spaced.
    pub fn fingerprint(&self) -> String {
        let mut payload = self.envelope["payload"].clone();
        payload.sort_all_objects();
        hex::encode(Sha256::digest(payload.to_string()))
    }

    /// The task, and when it was sent.
    pub fn task(&self) -> Result<(Task, Timestamp), Rejection> {
        let invalid = |cause: String| Rejection::new(ReasonCode::InvalidInput, cause);
        check_version(&self.envelope)?;
        if self.size_bytes > MAX_SUBMISSION_BYTES || nesting(&self.envelope) > MAX_NESTING {
            let limits =
                format!("a submission may have {MAX_SUBMISSION_BYTES} bytes and {MAX_NESTING} levels of nesting");
            return Err(invalid(limits).suggesting("pass large data by URI"));
        }
        let sent = time_sent(&self.envelope)?;
        let task: Task = serde_path_to_error::deserialize(without_nulls(&self.envelope["payload"]))
            .map_err(|fault| invalid(format!("payload: {:.300}", fault.to_string())))?;
        task.check().map_err(invalid)?;
        Ok((task, sent))
    }
}

pub(super) fn check_version(envelope: &Value) -> Result<(), Rejection> {
    match envelope["hcp_version"].as_str().and_then(|version| version.split_once('.')) {
        Some(("1", minor)) if minor.parse::<u32>().is_ok() => Ok(()),
        _ => Err(Rejection::new(ReasonCode::UnsupportedVersion, "this callee speaks HCP 1.x")
            .suggesting("set hcp_version to \"1.0\"")),
    }
}

/// Looks no further than the type, and only at a message that is small enough to look at quickly.
pub(super) fn type_of(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Typed {
        r#type: String,
    }
    let small = (body.len() <= MAX_SUBMISSION_BYTES).then(|| without_bom(body))?;
    serde_json::from_slice(small).ok().map(|Typed { r#type }| r#type)
}

pub(super) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// HCP's times are UTC, so one without an offset is taken as that.
pub(super) fn time_sent(envelope: &Value) -> Result<Timestamp, Rejection> {
    let text = envelope["timestamp"].as_str().unwrap_or_default();
    text.parse().or_else(|_| format!("{text}Z").parse()).map_err(|_| {
        Rejection::new(ReasonCode::InvalidInput, "timestamp isn't an ISO 8601 time")
            .suggesting("write it like 2030-01-31T12:00:00Z")
    })
}

pub(super) fn nesting(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(nesting).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(nesting).max().unwrap_or(0),
        _ => 0,
    }
}

fn references(schema: &Value) -> usize {
    match schema {
        Value::Array(items) => items.iter().map(references).sum(),
        Value::Object(fields) => {
            let is_reference = |key: &str| matches!(key, "$ref" | "$dynamicRef" | "$recursiveRef");
            fields.iter().map(|(key, value)| usize::from(is_reference(key)) + references(value)).sum()
        }
        _ => 0,
    }
}

/// Many serialisers write `null` for an optional field that isn't set.
fn without_nulls(payload: &Value) -> Value {
    let mut payload = payload.clone();
    for pointer in ["", "/constraints", "/expected_output"] {
        if let Some(Value::Object(fields)) = payload.pointer_mut(pointer) {
            fields.retain(|_, value| !value.is_null());
        }
    }
    payload
}

impl Task {
    fn check(&self) -> Result<(), String> {
        if !self.inputs.is_object() {
            return Err("inputs must be a JSON object; send {} if there are none".into());
        }
        if self.constraints.confidence_threshold.is_some_and(|threshold| !(0.0..=1.0).contains(&threshold)) {
            return Err("constraints.confidence_threshold must be from 0 to 1".into());
        }
        if self.constraints.max_duration.is_some_and(|limit| limit.0.is_zero() || limit.0 > MAX_DURATION) {
            return Err("constraints.max_duration must be longer than zero, and at most a thousand years".into());
        }
        Lineage::in_context(&self.context)?;
        match &self.expected_output.schema {
            Some(schema) if references(schema) > MAX_SCHEMA_REFERENCES => Err(format!(
                "expected_output.schema may have {MAX_SCHEMA_REFERENCES} references; write some of them out"
            )),
            Some(schema) => {
                super::validator(schema).map(drop).map_err(|fault| format!("expected_output.schema is {fault}"))
            }
            None => Ok(()),
        }
    }

    /// If another box has delegated it.
    pub fn lineage(&self) -> Option<Lineage> {
        Lineage::in_context(&self.context).ok()?
    }

    /// Whether `outputs` are what the caller asked for.
    pub fn is_met_by(&self, outputs: &Map<String, Value>) -> Result<(), String> {
        if let Some(field) = self.expected_output.required_fields.iter().find(|field| !outputs.contains_key(*field)) {
            return Err(format!("the outputs lack the required field \"{field}\""));
        }
        if let Some(schema) = &self.expected_output.schema {
            super::conforms(schema, &outputs.clone().into())
                .map_err(|fault| format!("the outputs don't meet expected_output.schema: {fault}"))?;
        }
        match (outputs.get("confidence").and_then(Value::as_f64), self.constraints.confidence_threshold) {
            (Some(confidence), Some(threshold)) if confidence < threshold => {
                Err(format!("the confidence of {confidence} is below the threshold of {threshold}"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn submission(change: impl FnOnce(&mut Value)) -> Submission {
        let mut envelope = json!({
            "hcp_version": "1.0", "message_id": "msg-001", "timestamp": "2030-01-01T00:00:00Z", "type": "task_submit",
            "payload": {"capability": "c", "caller_id": "a", "intent": "i", "inputs": {}},
        });
        change(&mut envelope);
        match Command::parse(envelope.to_string().as_bytes()).unwrap() {
            Command::Submit(submission) => submission,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn garbage_is_unanswerable() {
        let dotted = br#"{"type":"task_submit","message_id":"m","payload":{"caller_id":"a.b"}}"#;
        for body in [&b""[..], b"{", b"[]", b"\xff\xfe", br#"{"type":"task_submit"}"#, &[b'['; 100_000], dotted] {
            assert!(Command::parse(body).is_err());
        }
    }

    #[test]
    fn nulls_unknown_fields_and_later_minor_versions_are_accepted() {
        let lenient = submission(|envelope| {
            envelope["hcp_version"] = json!("1.7");
            envelope["timestamp"] = json!("2030-01-01T00:00:00.123456");
            envelope["payload"]["constraints"] = json!({"priority": null, "later": 1});
            envelope["payload"]["expected_output"] = Value::Null;
        });
        assert_eq!(lenient.task().unwrap().0.constraints.priority, Priority::Normal);
    }

    #[test]
    fn a_bad_field_is_named() {
        let bad = submission(|envelope| envelope["payload"]["constraints"] = json!({"max_duration": "2 hours"}));
        assert!(bad.task().unwrap_err().reason_message.contains("constraints.max_duration"));
    }

    #[test]
    fn any_duration_that_is_let_in_can_be_stored_and_read_back() {
        let task = |text: &str| submission(|it| it["payload"]["constraints"] = json!({"max_duration": text})).task();
        serde_json::from_value::<Task>(json!(task("P366000D").unwrap().0)).unwrap();
        assert!(task("P1000000W7000000DT800000000H").is_err() && task("P366001D").is_err());
    }

    #[test]
    fn a_schema_may_not_refer_to_the_outside() {
        let schema = json!({"schema": {"$ref": "file:///schema.json"}});
        let bad = submission(|envelope| envelope["payload"]["expected_output"] = schema);
        assert_eq!(bad.task().unwrap_err().reason_code, ReasonCode::InvalidInput);
    }

    #[test]
    fn a_schema_that_refers_to_itself_terminates() {
        for schema in [json!({"$ref": "#"}), json!({"allOf": [{"$ref": "#"}]})] {
            let task = Task {
                expected_output: ExpectedOutput { schema: Some(schema), ..Default::default() },
                ..Task::default()
            };
            assert_eq!(task.is_met_by(&Map::new()), Ok(()));
        }
    }

    #[test]
    fn oversized_and_deep_submissions_are_rejected() {
        let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
        for context in [deep, json!("x".repeat(MAX_SUBMISSION_BYTES))] {
            let bad = submission(|envelope| envelope["payload"]["context"] = context);
            assert!(bad.task().unwrap_err().reason_message.contains("levels of nesting"));
        }
    }

    #[test]
    fn the_fingerprint_ignores_key_order_but_not_values() {
        let with = |inputs: Value| submission(|envelope| envelope["payload"]["inputs"] = inputs).fingerprint();
        assert_eq!(with(json!({"a": 1, "b": 2})), with(json!({"b": 2, "a": 1})));
        assert_ne!(with(json!({"a": 1})), with(json!({"a": 2})));
    }
}
