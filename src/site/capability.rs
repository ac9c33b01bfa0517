//! Capabilities: what the box offers to callers, and on what terms.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::skill::{Action, Skill};
use super::units::Time;
use super::{Error, Place, Site};
use crate::hcp::{self, Risk};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capability {
    pub version: semver::Version,
    pub description: String,
    pub skills: Vec<String>,
    pub risk_ceiling: Risk,
    /// The default is the ceiling.
    pub risk_floor: Option<Risk>,
    pub requires_human_approval: bool,
    pub max_duration: Time,
    pub concurrent_limit: Option<std::num::NonZeroUsize>,
    /// After a longer outage, a task waits for a person.
    #[serde(default)]
    pub tolerated_outage: Time,
    /// What a person confirms before the first step.
    pub confirm_loading: Option<String>,
    /// What a person confirms before the rig is free again.
    pub confirm_unloading: Option<String>,
    pub input_schema: Option<Value>,
    pub output_schema: Option<Value>,
    /// Without it, each reading is plotted against time.
    pub plot: Option<Plot>,
    /// Worked requests, for the model's prompt.
    #[serde(default)]
    pub examples: Vec<Example>,
    #[serde(skip)]
    pub place: Place,
}

/// The readings on a plot's axes, by the names that `read` steps give them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plot {
    pub x: String,
    pub y: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Example {
    pub intent: String,
    #[serde(default)]
    pub inputs: Value,
    /// One call a line. Empty for a request that must be refused.
    pub plan: Vec<String>,
}

impl Capability {
    pub(super) fn check(&self, site: &Site) -> Result<(), Error> {
        for (index, skill) in self.skills.iter().enumerate() {
            self.place.key("skills").key(index).find("skill", &site.skills, skill)?;
        }
        let ordered = self.risk_floor.is_none_or(|floor| floor <= self.risk_ceiling);
        self.place.key("risk_floor").require(ordered, "the floor is above `risk_ceiling`; lower it")?;
        for (key, schema) in [("input_schema", &self.input_schema), ("output_schema", &self.output_schema)] {
            schema.iter().try_for_each(|schema| self.place.key(key).check(hcp::validator(schema).map(drop)))?;
        }
        if let Some(Plot { x, y }) = &self.plot {
            let names = site.skills.values().flat_map(Skill::all_steps).filter_map(|step| match &step.action {
                Action::Read { name, .. } => Some((name.clone(), ())),
                _ => None,
            });
            let names: IndexMap<_, _> = names.collect();
            for name in [x, y] {
                self.place.key("plot").find("reading", &names, name)?;
            }
        }
        Ok(())
    }
}
