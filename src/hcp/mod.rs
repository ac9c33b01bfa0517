//! The Harness Communication Protocol's wire types and their validation. No I/O.

mod command;
pub mod declaration;
pub mod duration;
pub mod enquiry;
mod message;
mod terms;

pub use command::{Abort, Command, Constraints, IsoDuration, Submission, Task};
pub use declaration::Declaration;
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
