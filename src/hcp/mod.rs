//! The Harness Communication Protocol's wire types and their validation. No I/O.

mod command;
pub mod declaration;
pub mod duration;
pub mod enquiry;
mod lineage;
mod message;
mod terms;

pub use command::{Abort, Command, Constraints, IsoDuration, Submission, Task};
pub use declaration::Declaration;
pub use lineage::Lineage;
pub use message::{
    Accepted, Artifact, Body, Completed, Envelope, Event, Failed, FailureDetails, Granted, Interruption, Limit,
    Message, Rejection, SafetyEnvelope, Summary,
};
pub use terms::{DataClass, ErrorCode, Mode, PeerId, Priority, ReasonCode, Risk, State, WaitingFor};

pub const VERSION: &str = "1.0";
pub const COMMAND_EXCHANGE: &str = "hcp.commands";
pub const EVENT_EXCHANGE: &str = "hcp.events";
/// The AMQP header with which a caller asks for `task_pending` messages and answers in any order.
pub const NOTICES_HEADER: &str = "x-hcp-notices";

/// Whether data from a tool or another box is small enough to keep with a task. A fault reads on from the data's name.
pub fn check_size(value: &serde_json::Value) -> Result<(), String> {
    const MAX_BYTES: usize = 16_000;
    const MAX_DEPTH: usize = 8;
    match value.to_string().len() {
        bytes if bytes > MAX_BYTES => Err(format!("has {bytes} bytes, and the limit is {MAX_BYTES}")),
        _ if command::nesting(value) > MAX_DEPTH => Err(format!("is nested over {MAX_DEPTH} deep")),
        _ => Ok(()),
    }
}

/// Checks `value` against a JSON Schema, and names the first few places where it fails.
pub fn conforms(schema: &serde_json::Value, value: &serde_json::Value) -> Result<(), String> {
    let faults: Vec<_> = validator(schema)?
        .iter_errors(value)
        .take(3)
        .map(|fault| match fault.instance_path().as_str() {
            "" => fault.masked().to_string(),
            path => format!("at {path}, {}", fault.masked()),
        })
        .collect();
    if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
}

/// Compiles a schema. Callers supply some, so references are never fetched and patterns run in linear time.
pub fn validator(schema: &serde_json::Value) -> Result<jsonschema::Validator, String> {
    jsonschema::options()
        .offline()
        .with_pattern_options(jsonschema::PatternOptions::regex())
        .build(schema)
        .map_err(|fault| format!("not a usable JSON Schema: {fault}"))
}
