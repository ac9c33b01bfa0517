//! A scenario as it is written. `docs/hil.md` explains each key.

use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use crate::hcp::WaitingFor;
use crate::site::units::Time;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub description: Option<String>,
    pub rig: Option<String>,
    pub speed: Option<f64>,
    #[serde(default)]
    pub seed: u32,
    pub confirms_loading: Option<bool>,
    /// Buses that have no simulator.
    #[serde(default)]
    pub unplugged: Vec<String>,
    pub timeout: Option<Time>,
    pub always: Option<Loose<Condition>>,
    pub never: Option<Loose<Condition>>,
    #[serde(default)]
    pub steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub at: Option<Time>,
    pub when: Option<Loose<Condition>>,
    pub after: Option<Time>,
    pub within: Option<Time>,

    pub submit: Option<Loose<Task>>,
    pub answer: Option<String>,
    pub saying: Option<String>,
    pub force: Option<IndexMap<String, Value>>,
    pub fault: Option<String>,
    pub value: Option<f64>,
    pub mend: Option<String>,
    pub daemon: Option<DaemonVerb>,
    pub caller: Option<CallerVerb>,
    pub operator: Option<OperatorVerb>,
    pub refused: Option<String>,
    pub retries: Option<bool>,

    pub wait: Option<Time>,
    pub expect: Option<Loose<Condition>>,
    pub check: Option<Loose<Condition>>,
    #[serde(rename = "for")]
    pub lasting: Option<Time>,
    pub always: Option<Loose<Condition>>,
    pub never: Option<Loose<Condition>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DaemonVerb {
    Kill,
    Stop,
    Start,
    Restart,
    Freeze,
    Thaw,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CallerVerb {
    Abort,
}

/// Each is the command of that name.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OperatorVerb {
    Approve,
    Deny,
    Pause,
    Resume,
    Cancel,
    Estop,
    Reset,
    SafeState,
}

impl OperatorVerb {
    pub fn needs_a_task(self) -> bool {
        !matches!(self, Self::Estop | Self::Reset | Self::SafeState)
    }
}

/// A verb or a state, as a file spells it.
pub fn word(of: impl Serialize) -> String {
    serde_json::json!(of).as_str().unwrap_or_default().into()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub capability: String,
    pub intent: Option<String>,
    pub steps: Option<Vec<Call>>,
    #[serde(default)]
    pub inputs: Map<String, Value>,
    pub constraints: Option<Map<String, Value>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub skill: String,
    #[serde(default)]
    pub args: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub wrote: Option<Vec<String>>,
    pub writes: Option<String>,
    pub changes: Option<String>,
    pub are: Option<Vec<Value>>,
    pub dropped: Option<String>,

    pub stage: Option<String>,
    pub event: Option<String>,
    pub result: Option<Ending>,
    pub with: Option<Map<String, Value>>,
    pub saying: Option<String>,

    pub tripped: Option<String>,
    pub latched: Option<Vec<String>>,
    pub unavailable: Option<Vec<String>>,
    pub waiting_for: Option<WaitingFor>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Ending {
    Completed,
    Failed,
    Aborted,
    Rejected,
}

/// Text, a table, or a list of either. Unlike an untagged enum, it keeps the error from inside a table, and its line.
pub enum Loose<T> {
    Text(String),
    Table(Box<T>),
    List(Vec<Self>),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyShape(PhantomData))
    }
}

struct AnyShape<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for AnyShape<T> {
    type Value = Loose<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a table")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Loose<T>, E> {
        Ok(Loose::Text(text.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Loose<T>, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(table)).map(Loose::Table)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Loose<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Loose::List)
    }
}

/// A value that may have been written with or without quotes.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
