//! One step of a plan, and reading the steps that a caller spells out.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::site::capability::Capability;
use crate::site::skill::{Action, Skill, actions_in};
use crate::site::units::{Quantity, Unit};
use crate::site::{Site, lookup};

pub const MAX_STEPS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub skill: String,
    /// Each in its parameter's unit. Those that are left to their defaults are absent.
    pub args: IndexMap<String, f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a step such as {\"skill\": \"wait\", \"args\": {\"duration\": 60}}")]
struct WrittenCall {
    skill: String,
    args: Option<Map<String, Value>>,
}

/// The calls in `inputs.steps`, where a value is a number in its parameter's unit or a text such as `"1023 K"`.
pub fn calls_in(steps: &Value, site: &Site, capability: &Capability) -> Result<Vec<Call>, String> {
    let steps = steps.as_array().filter(|steps| (1..=MAX_STEPS).contains(&steps.len()));
    let steps = steps.ok_or_else(|| format!("inputs.steps must be a list of 1 to {MAX_STEPS} steps"))?;
    let offered: IndexMap<_, _> = capability.skills.iter().map(|name| (name.clone(), &site.skills[name])).collect();
    let call = |step: &Value| {
        let written = WrittenCall::deserialize(step).map_err(|fault| format!("{:.200}", fault.to_string()))?;
        let skill = lookup("skill", &offered, &written.skill)?;
        let given = written.args.iter().flatten().filter(|(_, value)| !value.is_null());
        let args = given
            .map(|(name, value)| Ok((name.clone(), argument(skill, name, value)?)))
            .collect::<Result<_, String>>()?;
        Ok(Call { skill: written.skill, args })
    };
    steps
        .iter()
        .zip(1..)
        .map(|(step, number)| call(step).map_err(|fault: String| format!("step {number}: {fault}")))
        .collect()
}

fn argument(skill: &Skill, name: &str, value: &Value) -> Result<f64, String> {
    let unit = &lookup("parameter", &skill.params, name)?.unit;
    match (value.as_f64(), value.as_str()) {
        (Some(number), _) => Ok(number),
        (_, Some(text)) => format!("{text:.80}").parse::<Quantity>().and_then(|quantity| quantity.to(unit)),
        _ => Err(format!("`{name}` must be a number in {unit}, or a text with its unit")),
    }
}

impl Call {
    /// As people read it: `heat_furnace(temperature = 750 °C)`, and whatever it asks of other boxes.
    pub fn show(&self, site: &Site) -> String {
        let unit =
            |name: &str| site.skills.get(&self.skill).and_then(|skill| skill.params.get(name)).map(|param| &param.unit);
        let show = |(name, value): (&String, &f64)| match unit(name) {
            Some(unit) if *unit == Unit::second() && value % 3600.0 == 0.0 => format!("{name} = {} h", value / 3600.0),
            Some(unit) if *unit == Unit::second() && value % 60.0 == 0.0 => format!("{name} = {} min", value / 60.0),
            Some(unit) => format!("{name} = {value} {unit}"),
            None => format!("{name} = {value}"),
        };
        let args = self.args.iter().map(show).collect::<Vec<_>>().join(", ");
        format!("{}({args}){}", self.skill, self.show_delegations(site))
    }

    fn show_delegations(&self, site: &Site) -> String {
        let skill = site.skills.get(&self.skill).filter(|_| !site.config.delegates.is_empty());
        let asks = skill.into_iter().flat_map(|skill| actions_in(site, &skill.steps)).filter_map(|action| {
            let Action::Delegate { callee, skill } = action else { return None };
            let commission = &site.config.delegates[callee].skills[skill];
            Some(format!(", which asks the box `{callee}` for {} at up to {}", commission.capability, commission.risk))
        });
        asks.collect::<BTreeSet<_>>().into_iter().collect()
    }
}
