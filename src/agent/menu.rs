//! What a capability offers the model: its skills, and worked examples. All of it comes from the site's files.

use super::decode::{MISSING, PASS, REFUSE};
use super::draft::{Argument, Draft, IGNORE, Step};
use super::request::Request;
use crate::site::Site;
use crate::site::capability::{Capability, Example};
use crate::site::skill::Action;
use crate::site::units::{Quantity, Unit};

/// All that the model is told about a capability.
#[derive(Clone, Debug)]
pub struct Menu {
    pub description: String,
    /// Staff's standing constraints.
    pub constraints: Vec<String>,
    pub skills: Vec<Offer>,
    pub examples: Vec<Example>,
}

/// A skill that a plan may call.
#[derive(Clone, Debug)]
pub struct Offer {
    pub name: String,
    pub description: String,
    pub params: Vec<Slot>,
    /// It reports something.
    pub reads: bool,
}

/// A skill's parameter. It takes any quantity that converts to its unit.
#[derive(Clone, Debug)]
pub struct Slot {
    pub name: String,
    pub unit: Unit,
    pub required: bool,
}

impl Menu {
    pub fn of(site: &Site, capability: &Capability) -> Self {
        let offer = |name: &String| {
            let skill = &site.skills[name];
            let slots = skill.params.iter().map(|(name, param)| Slot {
                name: name.clone(),
                unit: param.unit.clone(),
                required: param.default.is_none(),
            });
            Offer {
                name: name.clone(),
                description: skill.description.clone(),
                params: slots.collect(),
                reads: reads(site, name),
            }
        };
        let skills = capability.skills.iter().map(offer).collect();
        Self {
            description: capability.description.clone(),
            constraints: site.config.agent.constraints.clone(),
            skills,
            examples: capability.examples.clone(),
        }
    }

    /// Checks that each example shows a plan that the model could give and the agent would accept.
    /// The error holds the index of the first that doesn't, and why.
    pub fn check(&self) -> Result<(), (usize, String)> {
        self.worked_examples().map(drop)
    }

    /// Each example as the model reads it: its words as a comment, and then its lines.
    pub(super) fn worked_examples(&self) -> Result<Vec<String>, (usize, String)> {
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

    /// Whether a quantity in this unit can be what a step is about, and not only a detail of one.
    pub(super) fn can_lead(&self, unit: &Unit) -> bool {
        self.skills.iter().filter_map(|skill| skill.params.first()).any(|slot| slot.unit.measures_same_as(unit))
    }

    /// Whether some skill needs more than `count` quantities in this unit.
    pub(super) fn needs_more(&self, unit: &Unit, count: usize) -> bool {
        let needed =
            |skill: &Offer| skill.params.iter().filter(|it| it.required && it.unit.measures_same_as(unit)).count();
        self.skills.iter().any(|skill| needed(skill) > count)
    }

    /// Another skill that takes the same kind of value, if the words name that one and say nothing of this one.
    pub(super) fn named_instead(&self, skill: &Offer, words: &str) -> Option<&Offer> {
        let alike = |other: &&Offer| {
            other.params.len() == 1
                && skill.params.len() == 1
                && other.params[0].unit.measures_same_as(&skill.params[0].unit)
        };
        let is_named = |it: &Offer| shares_a_word(it.name.rsplit('_').next().unwrap_or_default(), words);
        self.skills
            .iter()
            .filter(alike)
            .find(|other| is_named(other) && !is_named(skill) && !shares_a_word(&skill.description, words))
    }

    /// The skill that only lets time pass, if there is just one.
    pub(super) fn pause(&self) -> Option<&Offer> {
        let mut pauses = self.skills.iter().filter(|skill| skill.is_a_pause());
        pauses.next().filter(|_| pauses.next().is_none())
    }

    pub(super) fn names_a_skill(&self, text: &str) -> bool {
        self.skills.iter().any(|skill| shares_a_word(&skill.name, text))
    }

    pub(super) fn is_about_a_skill(&self, text: &str) -> bool {
        self.skills.iter().any(|skill| skill.is_hinted_at(text))
    }

    pub(super) fn names_a_later_parameter(&self, text: &str) -> bool {
        let mut later = self.skills.iter().flat_map(|skill| skill.params.iter().skip(1).last());
        later.any(|slot| slot.is_named_in(text))
    }

    fn work(&self, example: &Example) -> Result<String, String> {
        let request = self.read(&example.intent, &example.inputs)?;
        let (mut draft, mut lines) = (Draft::default(), String::new());
        for line in example.plan.iter().map(|line| line.trim()) {
            let written = self.replay(line, &request, &mut draft).map_err(|why| format!("in \"{line}\": {why}"))?;
            lines += &(written + "\n");
        }
        if example.plan.is_empty() {
            lines = format!("{REFUSE}\n");
        }
        if let Some(unused) =
            draft.unused(&request).first().filter(|_| !lines.contains(REFUSE) && !lines.contains(MISSING))
        {
            let words = &request.quantities[unused.source].words;
            return Err(format!("the plan leaves out {words}; use it, or add {IGNORE}{})", unused.quantity));
        }
        Ok(super::prompt::comment(&request.show(&(request.intent.clone() + &request.inputs))) + &lines)
    }

    /// Adds a line of an example to `draft`, by the same moves that are open to the model, and gives it as the model would.
    fn replay<'m>(&'m self, line: &str, request: &Request, draft: &mut Draft<'m>) -> Result<String, String> {
        if [PASS, REFUSE].contains(&line) {
            return Ok(line.into());
        }
        let call = line.strip_suffix(')').and_then(|call| call.split_once('('));
        let (name, arguments) = call.ok_or("write a step as skill(quantity, quantity)")?;
        let find = |candidates: Vec<Argument>, text: &str| {
            let given: Quantity = text.parse()?;
            candidates.into_iter().find(|argument| argument.quantity.to(&given.unit) == Ok(given.value)).ok_or_else(
                || format!("{given} must be stated in the request, fit the next parameter and serve no other skill"),
            )
        };
        if line.starts_with(IGNORE) {
            let ignored = find(draft.unused(request), arguments)?;
            draft.set_aside.push(ignored.source);
            return Ok(format!("{IGNORE}{})", ignored.quantity));
        }
        let skill = self.skills.iter().find(|skill| skill.name == name.trim());
        let mut step = Step::new(skill.ok_or_else(|| format!("{name} isn't one of the capability's skills"))?, 0);
        for text in arguments.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            if text == MISSING {
                return Ok(format!("{}{}{MISSING})", step.opening(), step.comma()));
            }
            step.arguments.push(find(draft.candidates(&step, request), text)?);
        }
        step.missing().map_or(Ok(()), |slot| Err(format!("{} is required", slot.name)))?;
        let written = step.opening() + ")";
        draft.steps.push(step);
        Ok(written)
    }
}

impl Offer {
    pub(super) fn is_hinted_at(&self, words: &str) -> bool {
        self.hints_in(words) > 0
    }

    pub(super) fn needs_only(&self, unit: &Unit) -> bool {
        matches!(&self.params[..], [first, rest @ ..] if first.unit.measures_same_as(unit) && rest.iter().all(|it| !it.required))
    }

    pub(super) fn is_spelled_out_in(&self, words: &str) -> bool {
        self.name.split('_').all(|part| shares_a_word(part, words))
    }

    /// How strongly the words point to it.
    pub(super) fn hints_in(&self, words: &str) -> usize {
        2 * shared_words(&self.name, words) + shared_words(&self.description, words)
    }

    pub(super) fn is_a_pause(&self) -> bool {
        matches!(&self.params[..], [only] if only.unit.is_time())
    }
}

impl Slot {
    pub(super) fn is_named_in(&self, words: &str) -> bool {
        shares_a_word(self.name.rsplit('_').next().unwrap_or_default(), words)
    }
}

fn reads(site: &Site, skill: &str) -> bool {
    site.skills[skill].all_steps().any(|step| match &step.action {
        Action::Read { .. } | Action::Tool { .. } => true,
        Action::Delegate { callee, skill } => !site.config.delegates[callee].skills[skill].outputs.is_empty(),
        Action::Call { skill, .. } => reads(site, skill),
        _ => false,
    })
}

fn shares_a_word(a: &str, b: &str) -> bool {
    shared_words(a, b) > 0
}

/// Words count as one if they begin with the same four letters.
fn shared_words(a: &str, b: &str) -> usize {
    const COMMON: [&str; 12] =
        ["the", "and", "for", "with", "from", "then", "that", "this", "let", "all", "one", "how"];
    let stems = |text: &str| {
        let words = text.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase);
        let words = words.filter(|word| word.len() > 2 && !COMMON.contains(&word.as_str()));
        words.map(|word| word.chars().take(4).collect()).collect::<Vec<String>>()
    };
    let others = stems(b);
    stems(a).iter().filter(|stem| others.contains(stem)).count()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn oven() -> Menu {
        let slot = |name: &str, unit: &str, required| Slot { name: name.into(), unit: unit.parse().unwrap(), required };
        let skill = |name: &str, params| Offer {
            name: name.into(),
            description: format!("Does {name}"),
            params,
            reads: name == "probe",
        };
        let skills = vec![
            skill("heat", vec![slot("temperature", "°C", true), slot("rate", "°C/min", false)]),
            skill("argon", vec![slot("flow", "sccm", true)]),
            skill("oxygen", vec![slot("flow", "sccm", true)]),
            skill("wait", vec![slot("duration", "s", true)]),
            skill("off", vec![]),
            skill("probe", vec![]),
        ];
        Menu { description: "An oven".into(), constraints: Vec::new(), skills, examples: Vec::new() }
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
