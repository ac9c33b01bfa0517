//! A scenario that has been checked against its site and simulators, so that it can't pass by testing nothing.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::condition::{Condition, Pattern, Vocabulary};
use super::written::{self, CallerVerb, DaemonVerb, Loose, OperatorVerb, Task, text_of, word};
use crate::sim::Setup;
use crate::site::units::Time;
use crate::site::{self, Error, Place, Site};

const DEFAULT_WITHIN: Time = Time::seconds(60);
const DEFAULT_TIMEOUT: Time = Time::seconds(300);
const MAX_TIMEOUT: Time = Time::seconds(6 * 3600);

pub struct Scenario {
    pub place: Place,
    pub timeout: Duration,
    /// Those that hold from before the daemon starts.
    pub rules: Vec<Rule>,
    pub steps: Vec<Step>,
}

/// A condition that must hold, or mustn't, from now to the end.
pub struct Rule {
    pub condition: Condition,
    pub must_hold: bool,
    pub place: Place,
}

pub struct Step {
    pub place: Place,
    /// From the start of the first step.
    pub at: Option<Duration>,
    pub when: Option<Condition>,
    pub after: Option<Duration>,
    /// Bounds each of its waits.
    pub within: Duration,
    pub work: Work,
}

pub enum Work {
    Act(Action),
    Wait(Duration),
    Expect { condition: Condition, is_at_once: bool, lasting: Option<Duration> },
    Keep(Vec<Rule>),
}

pub enum Action {
    Submit {
        task: Value,
        answer: Pattern,
    },
    /// Each channel, its value or `None` to release it, and that as it was written.
    Force(Vec<(String, Option<f64>, String)>),
    Fault {
        name: String,
        is_on: bool,
        value: Option<f64>,
    },
    Daemon(DaemonVerb),
    Abort,
    Operator {
        verb: OperatorVerb,
        refused: Option<String>,
        retries: bool,
    },
}

impl Scenario {
    pub fn resolve(written: written::File, place: &Place, site: &Site, simulators: &mut Setup) -> Result<Self, Error> {
        let timeout = written.timeout.unwrap_or(DEFAULT_TIMEOUT);
        place.key("timeout").require(timeout <= MAX_TIMEOUT, format_args!("a scenario may take {MAX_TIMEOUT}"))?;
        let names = &mut Vocabulary { site, measures: simulators.measures(), simulators };
        let rules = rules(written.always, written.never, names, place)?;
        let step = |(index, step)| Step::resolve(step, names, place.key("steps").key(index));
        let steps: Vec<_> = written.steps.into_iter().enumerate().map(step).collect::<Result<_, _>>()?;

        let last = steps.last().ok_or_else(|| place.error("a scenario needs `steps`"))?;
        let is_tested = !rules.is_empty() || steps.iter().any(Step::expects);
        place.require(is_tested, "this scenario expects nothing, so it couldn't fail; add an `expect` step")?;
        let has_rules = !rules.is_empty() || steps.iter().any(|step| matches!(step.work, Work::Keep(_)));
        let last_action = steps.iter().rposition(|step| matches!(step.work, Work::Act(_))).unwrap_or(0);
        let is_seen_out = match last.work {
            Work::Wait(_) => has_rules || steps[last_action..].iter().any(Step::expects),
            Work::Keep(_) => false,
            _ => last.expects(),
        };
        let remedy = "the scenario would end before this had any effect that it tests; \
                      add `expect`, or `wait` with an `always` or a `never`";
        last.place.require(is_seen_out, remedy)?;
        let first_task = steps.iter().position(|step| matches!(step.work, Work::Act(Action::Submit { .. })));
        let early = steps[..first_task.unwrap_or(steps.len())].iter().find(|step| step.needs_a_task());
        let orphan = rules.iter().find(|rule| first_task.is_none() && rule.condition.needs_a_task());
        if let Some(place) = early.map(|step| &step.place).or(orphan.map(|rule| &rule.place)) {
            return Err(place.error("this is about a task, and none has been submitted; put a `submit` step first"));
        }
        Ok(Self { place: place.clone(), timeout: timeout.0, rules, steps })
    }
}

type Conditions = Option<Loose<written::Condition>>;

fn rules(always: Conditions, never: Conditions, names: &mut Vocabulary, place: &Place) -> Result<Vec<Rule>, Error> {
    let mut rules = Vec::new();
    for (key, written) in [("always", always), ("never", never)] {
        let Some(written) = written else { continue };
        for (index, condition) in names.conditions(written, &place.key(key))?.into_iter().enumerate() {
            let (must_hold, place) = (key == "always", place.key(key).key(index));
            // One early write out of order would keep it from ever holding.
            let is_ordered = condition.has_any(|it| matches!(it, Condition::Wrote(tests) if tests.len() > 1));
            let remedy = "under `never`, give each `wrote` one test; to test an order, `expect` the right one";
            place.require(must_hold || !is_ordered, remedy)?;
            rules.push(Rule { condition, must_hold, place });
        }
    }
    Ok(rules)
}

impl Step {
    fn resolve(mut written: written::Step, names: &mut Vocabulary, place: Place) -> Result<Self, Error> {
        let mut work: Vec<_> = actions(&mut written, names, &place)?.into_iter().map(Work::Act).collect();
        work.extend(written.wait.map(|time| Work::Wait(time.0)));
        for (key, condition) in [("expect", written.expect), ("check", written.check)] {
            let Some(condition) = condition else { continue };
            let (condition, lasting) = (names.condition(condition, &place.key(key))?, written.lasting.take());
            work.push(Work::Expect { condition, is_at_once: key == "check", lasting: lasting.map(|time| time.0) });
        }
        let rules = rules(written.always, written.never, names, &place)?;
        work.extend((!rules.is_empty()).then_some(Work::Keep(rules)));

        let one = "a step does one thing, such as `submit`, `fault` or `expect`; give each a step of its own";
        let [work] = <[_; 1]>::try_from(work).map_err(|_| place.error(one))?;
        let waits = matches!(work, Work::Expect { is_at_once: false, .. })
            || matches!(work, Work::Act(Action::Submit { .. } | Action::Operator { .. } | Action::Daemon(_)));
        for (key, is_left_over, partner) in [
            ("answer", written.answer.is_some(), "`submit`"),
            ("saying", written.saying.is_some(), "`submit`"),
            ("value", written.value.is_some(), "`fault`"),
            ("refused", written.refused.is_some(), "`operator`"),
            ("retries", written.retries.is_some(), "`operator`"),
            ("for", written.lasting.is_some(), "`expect` or `check`"),
            ("within", written.within.is_some() && !waits && written.when.is_none(), "`when`, or a step that waits"),
        ] {
            place.key(key).require(!is_left_over, format_args!("`{key}` goes with {partner}"))?;
        }
        let when = written.when.map(|when| names.condition(when, &place.key("when"))).transpose()?;
        let [at, after] = [written.at, written.after].map(|time| time.map(|time| time.0));
        Ok(Self { place, at, when, after, within: written.within.unwrap_or(DEFAULT_WITHIN).0, work })
    }

    fn expects(&self) -> bool {
        match &self.work {
            Work::Expect { .. } | Work::Keep(_) | Work::Act(Action::Operator { refused: Some(_), .. }) => true,
            Work::Act(Action::Submit { answer, .. }) => answer.kind != "task_accepted",
            Work::Act(_) | Work::Wait(_) => false,
        }
    }

    fn needs_a_task(&self) -> bool {
        self.when.as_ref().is_some_and(Condition::needs_a_task)
            || match &self.work {
                Work::Expect { condition, .. } => condition.needs_a_task(),
                Work::Keep(rules) => rules.iter().any(|rule| rule.condition.needs_a_task()),
                Work::Act(Action::Operator { verb, .. }) => verb.needs_a_task(),
                Work::Act(action) => matches!(action, Action::Abort),
                Work::Wait(_) => false,
            }
    }
}

/// Takes the keys that it uses.
fn actions(step: &mut written::Step, names: &mut Vocabulary, place: &Place) -> Result<Vec<Action>, Error> {
    let mut actions = Vec::new();
    if let Some(task) = step.submit.take() {
        let (kind, with) = match step.answer.take().as_deref() {
            None | Some("accepted") => ("task_accepted", None),
            Some("pending") => ("task_pending", None),
            Some(code) => ("task_rejected", Some(Map::from_iter([("reason_code".into(), code.into())]))),
        };
        let answer = Pattern::new(kind.into(), with, step.saying.take(), &place.key("answer"))?;
        actions.push(Action::Submit { task: request(task, names.site, &place.key("submit"))?, answer });
    }
    if let Some(readings) = step.force.take() {
        place.key("force").require(!readings.is_empty(), "`force` names no channel")?;
        let force = |(channel, written): (String, Value)| {
            let place = place.key("force").key(&channel);
            place.require(!written.is_object(), "put the channel's whole name in quotes")?;
            let (measure, text) = (place.find("simulated channel", &names.measures, &channel)?, text_of(&written));
            let value = place.check((text != "auto").then(|| measure.parse(&text)).transpose())?;
            place.check(names.simulators.check_forcing(&channel, value)).map(|()| (channel, value, text))
        };
        actions.push(Action::Force(readings.into_iter().map(force).collect::<Result<_, _>>()?));
    }
    for (key, name) in [("fault", step.fault.take()), ("mend", step.mend.take())] {
        let Some(name) = name else { continue };
        let value = step.value.take_if(|_| key == "fault");
        place.key(key).check(names.simulators.check_fault(&name, value))?;
        actions.push(Action::Fault { name, is_on: key == "fault", value });
    }
    actions.extend(step.daemon.map(Action::Daemon));
    actions.extend(step.caller.map(|CallerVerb::Abort| Action::Abort));
    if let Some(verb) = step.operator {
        actions.push(Action::Operator {
            verb,
            refused: step.refused.take(),
            retries: step.retries.take() == Some(true),
        });
    }
    Ok(actions)
}

/// The payload of a `task_submit`.
fn request(written: Loose<Task>, site: &Site, place: &Place) -> Result<Value, Error> {
    let Task { capability, intent, steps, mut inputs, constraints } = match written {
        Loose::Table(task) => *task,
        Loose::List(_) => return Err(place.error("give a request file's name, or a table with `capability`")),
        Loose::Text(name) => {
            let file = place.file().with_file_name(name);
            let task = site::read(&file).and_then(|text| {
                serde_json::from_str::<Map<_, _>>(&text).map_err(|fault| format!("it isn't a JSON object: {fault}"))
            });
            return place.check(task.map(Value::Object).map_err(|why| format!("can't use {}: {why}", file.display())));
        }
    };
    place.key("capability").find("capability", &site.capabilities, &capability)?;
    place.require(intent.is_some() || steps.is_some(), "give the task `steps`, or an `intent` in words")?;
    for (index, call) in steps.iter().flatten().enumerate() {
        let place = place.key("steps").key(index);
        let skill = place.find("skill", &site.skills, &call.skill)?;
        call.args.keys().try_for_each(|name| place.find("parameter", &skill.params, name).map(drop))?;
    }
    inputs.extend(steps.map(|steps| ("steps".into(), json!(steps))));
    let intent = intent.unwrap_or_else(|| "as in the steps".into());
    let mut task = json!({"capability": capability, "intent": intent, "inputs": inputs});
    constraints.into_iter().for_each(|constraints| task["constraints"] = constraints.into());
    Ok(task)
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Submit { task, .. } => write!(f, "submit {}", text_of(&task["capability"])),
            Self::Force(readings) => {
                let each: Vec<_> = readings.iter().map(|(channel, _, text)| format!("{channel} to {text}")).collect();
                write!(f, "force {}", each.join(", "))
            }
            Self::Fault { name, is_on: true, value: Some(value) } => write!(f, "fault {name} {value}"),
            Self::Fault { name, is_on, .. } => write!(f, "{} {name}", if *is_on { "fault" } else { "mend" }),
            Self::Daemon(verb) => write!(f, "{} the daemon", word(verb)),
            Self::Abort => f.write_str("the caller aborts"),
            Self::Operator { verb, .. } => write!(f, "labharness {}", word(verb)),
        }
    }
}
