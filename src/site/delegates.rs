//! The `[delegates]` of `labharness.toml`: other boxes, and the tasks for them that become skills here.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::skill::{Action, Param, Skill, json_number};
use super::units::Time;
use super::{Error, Place, Site, lookup};
use crate::hcp::{self, DataClass, PeerId, Risk};

/// The one output under which every child is listed.
pub const OUTPUT: &str = "delegated";
const LIMITS: [Time; 2] = [Time::seconds(1), Time::seconds(366 * 86_400)];

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\s*([A-Za-z][\w.]*)\s*\}").expect("the pattern is sound"));

/// Another box.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delegate {
    #[serde(default)]
    pub max_data_class: DataClass,
    /// By the names that they get here.
    pub skills: IndexMap<String, Commission>,
}

/// A task for another box, with gaps for a skill's parameters.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commission {
    description: String,
    pub capability: String,
    pub version: Option<String>,
    pub risk: Risk,
    pub takes: Option<Time>,
    pub within: Time,
    #[serde(default)]
    params: IndexMap<String, Param>,
    intent: Option<String>,
    steps: Option<Vec<ForeignStep>>,
    #[serde(default)]
    inputs: Map<String, Value>,
    /// Those of the child's that come back.
    #[serde(default)]
    pub outputs: Vec<String>,
}

/// A step in the other box's own skills, which only that box can check.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a step such as { skill = \"wait\", args.duration = \"1 min\" }")]
struct ForeignStep {
    skill: String,
    #[serde(default)]
    args: Map<String, Value>,
}

impl Commission {
    /// The task's intent and inputs, given each parameter's value in its own unit.
    pub fn fill(&self, value_of: &dyn Fn(&str) -> f64) -> Result<(String, Value), String> {
        let mut inputs = self.inputs.clone();
        inputs.extend(self.steps.as_ref().map(|steps| ("steps".into(), json!(steps))));
        let intent = match &self.intent {
            Some(intent) => self.fill_text(intent, value_of)?,
            None => self.description.clone(),
        };
        Ok((intent, self.fill_value(inputs.into(), value_of)?))
    }

    fn fill_value(&self, value: Value, value_of: &dyn Fn(&str) -> f64) -> Result<Value, String> {
        let fill = |value| self.fill_value(value, value_of);
        Ok(match value {
            Value::String(text) => match self.params.keys().find(|name| text == format!("{{{name}.value}}")) {
                Some(name) => json_number(value_of(name)),
                None => self.fill_text(&text, value_of)?.into(),
            },
            Value::Array(items) => items.into_iter().map(fill).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| Ok((key, fill(value)?))).collect::<Result<_, String>>()?
            }
            other => other,
        })
    }

    fn fill_text(&self, text: &str, value_of: &dyn Fn(&str) -> f64) -> Result<String, String> {
        let (mut filled, mut from) = (String::new(), 0);
        for found in PLACEHOLDER.captures_iter(text) {
            let (gap, bare) = (found.get_match(), found[1].strip_suffix(".value"));
            let name = bare.unwrap_or(&found[1]);
            let (unit, value) = (&lookup("parameter", &self.params, name)?.unit, value_of(name));
            filled += &text[std::mem::replace(&mut from, gap.end())..gap.start()];
            filled += &if bare.is_some() { value.to_string() } else { format!("{value} {unit}") };
        }
        Ok(filled + &text[from..])
    }

    fn check(&self, place: &Place) -> Result<(), Error> {
        let [shortest, longest] = LIMITS;
        place.key("within").require(
            (shortest.0..=longest.0).contains(&self.within.0),
            format_args!("the limit must be from {shortest} to a year"),
        )?;
        let is_in_time = self.takes.is_none_or(|takes| takes.0 <= self.within.0);
        place.key("takes").require(is_in_time, "the estimate is above the limit; raise `within`")?;
        place
            .key("capability")
            .require(!self.capability.trim().is_empty(), "name one of the other box's capabilities")?;
        place.require(
            self.steps.as_ref().map_or(self.intent.is_some(), |steps| !steps.is_empty()),
            "there is nothing to ask for; give `steps`, or words in `intent`",
        )?;
        place.key("inputs").require(!self.inputs.contains_key("steps"), "write `steps` beside `inputs`, not in it")?;

        let used = RefCell::new(BTreeSet::new());
        let note_use = |name: &str| {
            used.borrow_mut().insert(name.to_owned());
            0.0
        };
        let (intent, inputs) = place.check(self.fill(&note_use))?;
        place.check(hcp::check_size(&json!([intent, inputs])).map_err(|fault| format!("the task {fault}")))?;
        self.params.keys().try_for_each(|name| {
            place.key("params").key(name).require(
                used.borrow().contains(name),
                format_args!("`{name}` is never sent; write \"{{{name}}}\" in `steps`, `inputs` or `intent`"),
            )
        })
    }
}

impl Site {
    /// Adds a skill of one step for each task that another box may be asked for.
    pub(super) fn adopt_commissions(&mut self) -> Result<(), Error> {
        for (callee, delegate) in &self.config.delegates {
            for (name, commission) in &delegate.skills {
                let place = self.place.key("delegates").key(callee).key("skills").key(name);
                let action = Action::Delegate { callee: callee.clone(), skill: name.clone() };
                let skill = Skill::of_one_step(&commission.description, &commission.params, action, &place);
                place.define(&mut self.skills, name.clone(), skill)?;
            }
        }
        Ok(())
    }

    pub(super) fn check_delegates(&self) -> Result<(), Error> {
        let own = &self.config.callee;
        for (callee, delegate) in &self.config.delegates {
            let place = self.place.key("delegates").key(callee);
            place
                .require(self.config.broker.is_some(), "other boxes are reached through the broker; add `[broker]`")?;
            place.require(callee != own, "that is this box's own id; use its skills with `call`")?;
            // Each would take the other's events from their one queue.
            self.place.key("callee").require(
                *own != PeerId::local() && !self.config.callers.contains_key(own),
                format_args!("this box calls others as `{own}`, which is also a caller's id here; rename one of them"),
            )?;
            delegate.skills.iter().try_for_each(|(name, it)| it.check(&place.key("skills").key(name)))?;
            self.reserve_output(OUTPUT, "what other boxes report")?;
        }
        Ok(())
    }
}

/// For tests: the site of [`super::skill::trial`], with a skill `probe` on the box `prober` that its steps may call.
/// `edits` are made to the declaration.
#[cfg(test)]
pub fn trial(steps: &str, edits: &[(&str, &str)]) -> Result<Site, Error> {
    let tables = "[broker]\nurl = 'amqps://box@localhost/lab'\n\
                  [delegates.prober]\nmax_data_class = 'T4'\n\
                  [delegates.prober.skills.probe]\ndescription = 'Probe it'\ncapability = 'electrical-test'\n\
                  risk = 'R2'\ntakes = '1 min'\nwithin = '10 min'\nparams.bias = { unit = 'V', default = '2 V' }\n\
                  steps = [{ skill = 'set_voltage', args.voltage = '{bias}' }]\noutputs = ['current']\n\
                  [files]";
    let edits = [("[files]", tables)].into_iter().chain(edits.iter().copied());
    super::skill::trial::load(steps, &edits.map(|(from, to)| (super::MAIN_FILE, from, to)).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: &str = "{ call = 'probe' }";

    #[test]
    fn a_parameter_is_sent_with_its_unit_or_as_a_bare_number() {
        let more =
            "intent = 'At { bias }, or {bias.value} volts {}'\ninputs.range = { max = ['{bias.value}', true] }\nrisk";
        let site = trial(CALL, &[("\nrisk", &format!("\n{more}"))]).unwrap();
        let (intent, inputs) = site.config.delegates[0].skills["probe"].fill(&|_| 0.25).unwrap();
        assert_eq!(intent, "At 0.25 V, or 0.25 volts {}");
        let steps = json!([{"skill": "set_voltage", "args": {"voltage": "0.25 V"}}]);
        assert_eq!(inputs, json!({"range": {"max": [0.25, true]}, "steps": steps}));
    }

    #[test]
    fn a_faulty_declaration_is_refused_with_its_line_and_a_remedy() {
        let steps = "steps = [{ skill = 'set_voltage', args.voltage = '{bias}' }]";
        for (from, to, remedy) in [
            ("{bias}", "{bais}", "did you mean `bias`"),
            ("{bias}", "2 V", "`bias` is never sent"),
            (steps, "", "nothing to ask for"),
            (steps, "steps = []", "nothing to ask for"),
            (steps, "intent = '{bias}'\ninputs.steps = []", "beside `inputs`"),
            ("args.voltage", "with.voltage", "unknown field `with`"),
            ("risk = 'R2'\n", "", "missing field `risk`"),
            ("'10 min'", "'30 s'", "raise `within`"),
            ("'10 min'", "'0 s'", "from 1 s to a year"),
            ("{bias}", &"{bias}".repeat(6000), "the limit is 16000"),
            ("skills.probe]", "skills.wait]", "`wait` is defined twice"),
            ("[broker]\nurl = 'amqps://box@localhost/lab'", "", "add `[broker]`"),
            ("callee = \"box\"", "callee = 'prober'", "own id"),
            ("callee = \"box\"", "callee = 'alpha'", "also a caller's id"),
            ("[delegates.prober]", "[delegates.'a.b']", "isn't a valid id"),
        ] {
            let fault = trial(CALL, &[(from, to)]).unwrap_err();
            assert!(fault.message.contains(remedy) && fault.line.is_some(), "{to:.80}: {fault}");
        }
        let fault = trial("{ read = 'gauge.pressure', as = 'delegated' }", &[]).unwrap_err();
        assert!(fault.message.contains("another name"), "{fault}");
    }
}
