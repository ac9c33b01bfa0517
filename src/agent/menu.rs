//! What a capability offers the model: its skills, and worked examples. All of it comes from the site's files.

use super::decode::Draft;
use super::request::Request;
use crate::site::Site;
use crate::site::capability::{Capability, Example};
use crate::site::units::{Quantity, Unit};

/// All that the model is told about a capability.
#[derive(Clone, Debug)]
pub struct Menu {
    pub description: String,
    pub skills: Vec<Offer>,
    pub examples: Vec<Example>,
}

/// A skill that a plan may call.
#[derive(Clone, Debug)]
pub struct Offer {
    pub name: String,
    pub description: String,
    pub params: Vec<Slot>,
}

/// A skill's parameter. It takes any quantity that converts to its unit.
#[derive(Clone, Debug)]
pub struct Slot {
    pub name: String,
    pub unit: Unit,
    pub required: bool,
}

/// A request, with the plan that the model should give for it.
impl Menu {
    pub fn of(site: &Site, capability: &Capability) -> Self {
        let offer = |name: &String| {
            let skill = &site.skills[name];
            let slots = skill.params.iter().map(|(name, param)| Slot {
                name: name.clone(),
                unit: param.unit.clone(),
                required: param.default.is_none(),
            });
            Offer { name: name.clone(), description: skill.description.clone(), params: slots.collect() }
        };
        let skills = capability.skills.iter().map(offer).collect();
        Self { description: capability.description.clone(), skills, examples: capability.examples.clone() }
    }

    /// Checks that each example shows a plan that the model could give and the agent would accept.
    /// The error holds the index of the first that doesn't, and why.
    pub fn check(&self) -> Result<(), (usize, String)> {
        self.worked_examples().map(drop)
    }

    pub(super) fn worked_examples(&self) -> Result<Vec<(Request, Draft<'_>)>, (usize, String)> {
        self.examples
            .iter()
            .enumerate()
            .map(|(index, example)| self.work(example).map_err(|why| (index, why)))
            .collect()
    }

    pub(super) fn read(&self, intent: &str, inputs: &serde_json::Value) -> Result<Request, String> {
        let units: Vec<_> = self.skills.iter().flat_map(|skill| &skill.params).map(|slot| &slot.unit).collect();
        Request::read(intent, inputs, &units)
    }

    fn work(&self, example: &Example) -> Result<(Request, Draft<'_>), String> {
        let request = self.read(&example.intent, &example.inputs)?;
        let mut draft = Draft::default();
        for line in &example.plan {
            self.replay(line, &request, &mut draft).map_err(|why| format!("in \"{line}\": {why}"))?;
        }
        if let Some(unused) = draft.unused(&request).next().filter(|_| !example.plan.is_empty()) {
            return Err(format!("the plan leaves out {}; use it or remove it", unused.words));
        }
        Ok((request, draft))
    }

    /// Adds a line of an example to `draft`, by the same moves that are open to the model.
    fn replay<'m>(&'m self, line: &str, request: &Request, draft: &mut Draft<'m>) -> Result<(), String> {
        let call = line.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (name, arguments) = call.ok_or("write a step as skill(quantity, quantity)")?;
        let skill = self.skills.iter().find(|skill| skill.name == name.trim());
        draft.begin(skill.ok_or_else(|| format!("{name} isn't one of the capability's skills"))?);
        for text in arguments.split(',').filter(|text| !text.trim().is_empty()) {
            let given: Quantity = text.parse()?;
            let mut candidates = draft.candidates(request).into_iter();
            let argument = candidates.find(|argument| argument.quantity.to(&given.unit) == Ok(given.value));
            draft.fill(argument.ok_or_else(|| {
                format!("{given} must be stated in the request, fit the next parameter and serve no other skill")
            })?);
        }
        draft.missing().map_or(Ok(()), |slot| Err(format!("{} is required", slot.name)))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn oven() -> Menu {
        let slot = |name: &str, unit: &str, required| Slot { name: name.into(), unit: unit.parse().unwrap(), required };
        let skill = |name: &str, params| Offer { name: name.into(), description: format!("Does {name}"), params };
        let skills = vec![
            skill("heat", vec![slot("temperature", "°C", true), slot("rate", "°C/min", false)]),
            skill("argon", vec![slot("flow", "sccm", true)]),
            skill("oxygen", vec![slot("flow", "sccm", true)]),
            skill("wait", vec![slot("duration", "s", true)]),
            skill("off", vec![]),
        ];
        Menu { description: "An oven".into(), skills, examples: Vec::new() }
    }

    pub fn example(intent: &str, plan: &[&str]) -> Example {
        Example {
            intent: intent.into(),
            inputs: serde_json::Value::Null,
            plan: plan.iter().map(|&l| l.into()).collect(),
        }
    }

    #[test]
    fn an_example_may_use_any_unit_or_teach_a_refusal() {
        let examples =
            vec![example("Hold for an hour, then stop", &["wait(3600 s)", "off()"]), example("Fly 5 s", &[])];
        assert_eq!(Menu { examples, ..oven() }.check(), Ok(()));
    }

    #[test]
    fn an_example_that_the_model_could_not_follow_is_reported_by_index() {
        for (line, cause) in [
            ("heat 90 °C", "write a step"),
            ("boil(90 °C)", "isn't one of"),
            ("heat(95 °C)", "must be stated"),
            ("heat(5 min)", "fit the next parameter"),
            ("heat()", "temperature is required"),
            ("heat(90 °C)", "leaves out \"5 min\""),
        ] {
            let examples = vec![example("Stop", &["off()"]), example("90 °C for 5 min", &[line])];
            let (index, why) = Menu { examples, ..oven() }.check().unwrap_err();
            assert!(index == 1 && why.contains(cause), "{why}");
        }
    }
}
