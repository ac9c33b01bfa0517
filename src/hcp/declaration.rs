//! A capability declaration: the specification's fields, and then ours, which another callee's won't have.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Risk;
use super::command::IsoDuration;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declaration {
    pub name: String,
    pub version: String,
    pub description: String,
    pub input_schema: Value,
    pub output_schema: Value,
    pub safety: Safety,
    #[serde(default)]
    pub constraints: Bounds,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<Skill>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<Example>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Safety {
    pub risk_ceiling: Risk,
    pub requires_human_approval: bool,
    pub involves_physical_resources: bool,
    #[serde(default)]
    pub resource_types: Vec<String>,
    #[serde(default)]
    pub hazard_categories: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk_floor: Option<Risk>,
    /// The least risk at which a task waits for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_from: Option<Risk>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prohibited_actions: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bounds {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_duration: Option<IsoDuration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrent_limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub params: IndexMap<String, Param>,
}

/// Its numbers are in `unit`. Without a default, it must be given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub unit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Example {
    pub intent: String,
    pub inputs: Value,
}

impl Declaration {
    /// As it is published: `{"capability": …}`.
    pub fn to_json(&self) -> Value {
        json!({"capability": self})
    }

    /// Its risk, approval and limits, in a few sentences.
    pub fn terms(&self) -> String {
        let (safety, ceiling) = (&self.safety, self.safety.risk_ceiling);
        let risk = match safety.risk_floor {
            Some(floor) if floor == ceiling => format!("A task's risk is {ceiling}"),
            Some(floor) => format!("A task's risk is from {floor} to {ceiling}"),
            None => format!("A task's risk is at most {ceiling}"),
        };
        let approval = match safety.approval_from.filter(|from| Some(*from) > safety.risk_floor) {
            _ if !safety.requires_human_approval => "It needs no approval.".into(),
            Some(from) => format!("From {from}, it waits until a person at the lab approves it."),
            None => "It waits until a person at the lab approves it.".into(),
        };
        let equipment = match (self.simulated, safety.involves_physical_resources) {
            (true, _) => " The instruments are simulated.",
            (false, true) => " It works real equipment.",
            (false, false) => "",
        };
        let limit = self.constraints.max_duration.and_then(|limit| jiff::SignedDuration::try_from(limit.0).ok());
        let limit = limit.map(|limit| format!(" It may run for {limit:#}.")).unwrap_or_default();
        format!("{risk}, where R1 only reads and R5 can endanger life. {approval}{limit}{equipment}")
    }

    pub fn from_json(published: &Value) -> Result<Self, String> {
        let inner = published.get("capability").ok_or("a declaration is an object with the key \"capability\"")?;
        serde_path_to_error::deserialize(inner).map_err(|fault| format!("capability: {:.300}", fault.to_string()))
    }
}
