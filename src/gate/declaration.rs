//! Declares a site's capabilities, from the same files that the gate judges by.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::hcp::declaration::{Bounds, Example, Param, Safety, Skill};
use crate::hcp::{self, Declaration, IsoDuration, Risk};
use crate::procedure;
use crate::site::Site;
use crate::site::capability::{self, Capability};
use crate::site::skill::{self, Action, Operand};
use crate::site::units::{Quantity, Unit, tidy};

const MAX_EXAMPLES: usize = 3;

pub fn declare(site: &Site) -> Vec<Declaration> {
    let declare = |(name, capability): (&String, &Capability)| {
        let skills: Vec<_> = capability.skills.iter().map(|name| describe(site, name)).collect();
        let examples = capability.examples.iter().filter_map(|example| spell_out(site, capability, example));
        Declaration {
            name: name.clone(),
            version: capability.version.to_string(),
            description: capability.description.clone(),
            input_schema: input_schema(capability, &skills),
            output_schema: capability.output_schema.clone().unwrap_or_else(|| json!({"type": "object"})),
            safety: safety(site, capability),
            constraints: Bounds {
                max_duration: Some(IsoDuration(capability.max_duration.0)),
                concurrent_limit: capability.concurrent_limit.map(Into::into),
            },
            skills,
            examples: examples.take(MAX_EXAMPLES).collect(),
            simulated: site.is_simulated(),
        }
    };
    site.capabilities.iter().map(declare).collect()
}

fn safety(site: &Site, capability: &Capability) -> Safety {
    let (profile, (written, read)) = (&site.profile, channels_behind(site, &capability.skills));
    let hazards = written.iter().filter_map(|channel| profile.outputs.get(*channel)?.hazard.as_ref());
    let categories: BTreeSet<_> = hazards.map(|hazard| profile.hazards[hazard].category.clone()).collect();
    let channels = written.union(&read).filter_map(|channel| site.rig.channels.get(*channel));
    let instruments: BTreeSet<_> = channels.map(|channel| channel.instrument.clone()).collect();
    let floor = capability.risk_floor.unwrap_or(capability.risk_ceiling);
    let approval_from = if capability.requires_human_approval { Risk::R3 } else { Risk::R5 }.max(floor);
    let approval_from = Some(approval_from).filter(|risk| *risk <= capability.risk_ceiling);
    let mut actions = capability.skills.iter().flat_map(|name| skill::actions_in(site, &site.skills[name].steps));
    let delegates = actions.any(|action| matches!(action, Action::Delegate { .. }));
    Safety {
        risk_ceiling: capability.risk_ceiling,
        requires_human_approval: approval_from.is_some(),
        involves_physical_resources: !instruments.is_empty() || delegates,
        resource_types: instruments.into_iter().collect(),
        hazard_categories: categories.into_iter().collect(),
        risk_floor: Some(floor),
        approval_from,
        prohibited_actions: if written.is_empty() { Vec::new() } else { super::envelope(site).prohibited_actions },
    }
}

/// The channels that these skills, and those that they call, may write, and those that they read.
fn channels_behind<'a>(site: &'a Site, skills: &'a [String]) -> (BTreeSet<&'a str>, BTreeSet<&'a str>) {
    let (mut written, mut read) = (BTreeSet::new(), BTreeSet::new());
    for action in skills.iter().flat_map(|name| skill::actions_in(site, &site.skills[name].steps)) {
        match action {
            Action::Set { channel, .. } => _ = written.insert(channel.as_str()),
            Action::Read { channel, .. } => _ = read.insert(channel.as_str()),
            _ => {}
        }
    }
    (written, read)
}

fn describe(site: &Site, name: &str) -> Skill {
    let skill = &site.skills[name];
    let params = skill.params.iter().map(|(name, param)| {
        let (min, max) = range(site, skill, name, &param.unit);
        let finite = |bound: f64| bound.is_finite().then(|| tidy(bound));
        let default = param.admit(None).ok().map(tidy);
        (name.clone(), Param { unit: param.unit.to_string(), min: finite(min), max: finite(max), default })
    });
    Skill { name: name.into(), description: skill.description.clone(), params: params.collect() }
}

/// A parameter's own bounds, narrowed by those of whatever it is always passed to as it is: an output, or another
/// skill. So a value outside them is sure to be refused, and one within them may still be.
fn range(site: &Site, skill: &skill::Skill, name: &str, unit: &Unit) -> (f64, f64) {
    const ANY: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);
    let is_it = |operand: &Operand| matches!(operand, Operand::Expr(expr) if expr.as_name() == Some(name));
    let convert = |bound: &Option<Quantity>| bound.as_ref()?.to(unit).ok();
    let of_output = |channel: &String| {
        let (output, own) = (site.profile.outputs.get(channel)?, site.rig.channels[channel].unit.as_ref()?);
        let convert = |value| Quantity { value, unit: own.clone() }.to(unit).ok();
        let (min, max) = (output.min.as_ref()?.value.min(output.off()), output.max.as_ref()?.value.max(output.off()));
        convert(min).zip(convert(max))
    };
    let narrow = |a: (f64, f64), b: (f64, f64)| (a.0.max(b.0), a.1.min(b.1));
    let of_step = |step: &skill::Step| match &step.action {
        Action::Set { channel, to } if is_it(to) => of_output(channel).unwrap_or(ANY),
        Action::Call { skill, with } => {
            let passed = with.iter().filter(|(_, operand)| is_it(operand));
            passed.map(|(name, _)| range(site, &site.skills[skill], name, unit)).fold(ANY, narrow)
        }
        _ => ANY,
    };
    let own = skill.params.get(name).map(|it| (convert(&it.min).unwrap_or(ANY.0), convert(&it.max).unwrap_or(ANY.1)));
    skill.steps.iter().filter(|step| step.only_if.is_none()).map(of_step).fold(own.unwrap_or(ANY), narrow)
}

/// Staff's schema, with `steps` added unless that forbids them.
fn input_schema(capability: &Capability, skills: &[Skill]) -> Value {
    let mut schema = capability.input_schema.clone().unwrap_or_else(|| json!({"type": "object"}));
    let ours = json!({
        "description": "The plan, run in order. Leave it out to have the intent planned from its words.",
        "type": "array", "minItems": 1, "maxItems": procedure::MAX_STEPS,
        "items": {"anyOf": skills.iter().map(step_schema).collect::<Vec<_>>()},
    });
    match schema.pointer("/properties/steps") {
        Some(theirs) => schema["properties"]["steps"] = json!({"allOf": [theirs, ours]}),
        None if skills.is_empty() || !schema.is_object() || schema["additionalProperties"] == false => {}
        None => schema["properties"]["steps"] = ours,
    }
    schema
}

fn step_schema(skill: &Skill) -> Value {
    let argument = |(name, param): (&String, &Param)| {
        let description = format!("A number in {}, or a text with a number and its unit", param.unit);
        let mut schema = json!({"type": ["number", "string"], "description": description});
        for (key, value) in [("minimum", param.min), ("maximum", param.max), ("default", param.default)] {
            value.into_iter().for_each(|value| schema[key] = value.into());
        }
        (name.clone(), schema)
    };
    let needed: Vec<_> = skill.params.iter().filter(|(_, param)| param.default.is_none()).map(|it| it.0).collect();
    let arguments: Map<_, _> = skill.params.iter().map(argument).collect();
    json!({
        "description": skill.description, "type": "object", "additionalProperties": false,
        "required": if needed.is_empty() { &["skill"][..] } else { &["skill", "args"] },
        "properties": {
            "skill": {"type": "string", "enum": [skill.name]},
            "args": {"type": "object", "additionalProperties": false, "required": needed, "properties": arguments},
        },
    })
}

/// One of the model's examples with its plan as `inputs.steps`, if it is a whole task that the gate would let in.
fn spell_out(site: &Site, capability: &Capability, example: &capability::Example) -> Option<Example> {
    let step = |line: &String| {
        let (skill, values) = line.strip_suffix(')')?.split_once('(')?;
        let values = values.split(',').map(str::trim).filter(|value| !value.is_empty()).map(Value::from);
        let args: Map<_, _> = site.skills.get(skill)?.params.keys().cloned().zip(values).collect();
        Some(json!({"skill": skill, "args": args}))
    };
    let steps: Value = example.plan.iter().map(step).collect::<Option<_>>()?;
    super::assess_for_anyone(site, capability, &procedure::calls_in(&steps, site, capability).ok()?, None).ok()?;
    let mut inputs = example.inputs.as_object().cloned().unwrap_or_default();
    inputs.insert("steps".into(), steps);
    let inputs = inputs.into();
    capability.input_schema.iter().try_for_each(|schema| hcp::conforms(schema, &inputs)).ok()?;
    Some(Example { intent: example.intent.clone(), inputs })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::example;

    #[test]
    fn limits_and_hazards_come_from_the_outputs_behind_the_skills() {
        let [furnace, cvd] = &declare(&example::site(1.0))[..] else { panic!() };
        let temperature = Param { unit: "°C".into(), min: Some(20.0), max: Some(1000.0), default: None };
        assert_eq!([furnace, cvd].map(|it| &it.skills[0].params["temperature"]), [&temperature; 2]);
        assert_eq!([furnace, cvd].map(|it| it.safety.approval_from), [Some(Risk::R3), Some(Risk::R4)]);
        assert!(cvd.safety.hazard_categories.contains(&"high_temperature".into()), "{:?}", cvd.safety);
        assert!(cvd.safety.resource_types.contains(&"spectrometer".into()));
    }

    #[test]
    fn the_input_schema_takes_what_the_gate_takes_and_catches_slips() {
        let schema = &declare(&example::site(1.0))[0].input_schema;
        let takes = |step: Value| hcp::conforms(schema, &json!({"steps": [step]})).is_ok();
        let heats = |args: Value| takes(json!({"skill": "heat_furnace", "args": args}));
        assert!(takes(json!({"skill": "gas_off"})) && heats(json!({"temperature": "1023 K", "rate": 5})));
        assert!(!takes(json!({"skill": "melt"})) && !takes(json!({"skill": "wait"})));
        assert!(!heats(json!({"temperature": 1001})) && !heats(json!({"temperature": 500, "ramp": 5})));
    }

    #[test]
    fn every_shipped_capability_has_examples_that_meet_its_schema() {
        for rig in ["cvd-furnace", "wet-bench", "iv-bench"] {
            for declared in declare(&example::site_of(rig).unwrap()) {
                let declared = Declaration::from_json(&declared.to_json()).unwrap();
                assert!(!declared.examples.is_empty(), "{}", declared.name);
                declared.examples.iter().for_each(|it| hcp::conforms(&declared.input_schema, &it.inputs).unwrap());
            }
        }
    }
}
