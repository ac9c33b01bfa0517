//! What a scenario can wait for or expect, with every name checked, since a misspelt thing never happens.

use std::fmt;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::comparison::{Comparison, Measures, Test};
use super::written::{self, Ending, Loose, text_of, word};
use crate::hcp::{DataClass, ErrorCode, ReasonCode, Risk, State, WaitingFor};
use crate::sim::Setup;
use crate::site::{Error, Place, Site};

/// Each message that a caller gets, by its type or its event's, with the fields that a scenario may ask about.
const MESSAGES: [(&str, &[&str]); 14] = [
    ("task_pending", &["waiting_for", "message"]),
    ("task_accepted", &["risk_level", "data_classification", "safety_envelope", "constraints"]),
    ("task_rejected", &["reason_code", "reason_message", "assessed_risk_level", "suggestion"]),
    ("task_completed", &["outputs", "execution_summary"]),
    ("task_failed", &["error_code", "error_message", "partial_outputs", "execution_summary"]),
    ("session_created", &["state", "risk_level"]),
    ("state_changed", &["from_state", "to_state", "reason"]),
    ("progress", &["stage", "message", "percent"]),
    ("intermediate_result", &["result_type", "data"]),
    ("log", &["level", "message", "details"]),
    ("warning", &["code", "message"]),
    ("error", &["code", "message", "recoverable"]),
    ("checkpoint_created", &["description"]),
    ("session_closed", &["final_state", "reason"]),
];

pub enum Condition {
    All(Vec<Self>),
    State(Test),
    /// The first write that passes each test, in this order.
    Wrote(Vec<Test>),
    /// Every write to a channel since the start.
    History {
        channel: String,
        are: Vec<(Comparison, String)>,
        merges_repeats: bool,
    },
    /// By a device's own timer.
    Dropped(String),
    Message(Pattern),
    Ended(Ending, Pattern),
    Tripped(String),
    Latched(Vec<String>),
    Unavailable(Vec<String>),
    Waiting {
        whom: WaitingFor,
        saying: Option<String>,
    },
}

/// What a message must be like.
pub struct Pattern {
    pub kind: String,
    pub with: Map<String, Value>,
    pub saying: Option<String>,
}

/// The names that a condition may use.
pub struct Vocabulary<'a> {
    pub site: &'a Site,
    pub simulators: &'a mut Setup,
    pub measures: Measures,
}

impl Vocabulary<'_> {
    /// Each member of a list by itself.
    pub fn conditions(&mut self, written: Loose<written::Condition>, place: &Place) -> Result<Vec<Condition>, Error> {
        match self.condition(written, place)? {
            Condition::All(all) => Ok(all),
            one => Ok(vec![one]),
        }
    }

    pub fn condition(&mut self, written: Loose<written::Condition>, place: &Place) -> Result<Condition, Error> {
        match written {
            Loose::Text(text) => {
                let test = place.check(Test::parse(&text, &self.measures))?;
                let remedy = format_args!("`{}` is only in the write log; use `wrote` or `writes`", test.channel);
                place.require(self.simulators.is_in_state(&test.channel), remedy)?;
                Ok(Condition::State(test))
            }
            Loose::Table(table) => self.table(*table, place),
            Loose::List(list) => {
                place.require(!list.is_empty(), "this list is empty, so it tests nothing")?;
                let all = list.into_iter().enumerate().map(|(index, one)| self.condition(one, &place.key(index)));
                all.collect::<Result<_, _>>().map(Condition::All)
            }
        }
    }

    fn table(&self, written: written::Condition, place: &Place) -> Result<Condition, Error> {
        let (mut are, mut with, mut saying) = (written.are, written.with, written.saying);
        let mut found = Vec::new();
        if let Some(tests) = written.wrote {
            place.require(!tests.is_empty(), "`wrote` is empty, so it tests nothing")?;
            let test = |text: &String| {
                let test = place.check(Test::parse(text, &self.measures))?;
                self.output(&test.channel, place).map(|()| test)
            };
            found.push(Condition::Wrote(tests.iter().map(test).collect::<Result<_, _>>()?));
        }
        for (channel, merges_repeats) in [(written.writes, false), (written.changes, true)] {
            let Some(channel) = channel else { continue };
            self.output(&channel, place)?;
            let values = are.take().ok_or_else(|| place.error("list the values in `are`"))?;
            let value = |text: String| Ok((Comparison::equal_to(&text, &self.measures[&channel])?, text));
            let are = place.key("are").check(values.iter().map(text_of).map(value).collect())?;
            found.push(Condition::History { channel, are, merges_repeats });
        }
        if let Some(channel) = written.dropped {
            found.push(self.output(&channel, place).map(|()| Condition::Dropped(channel))?);
        }
        if let Some(stage) = written.stage {
            place.find("skill", &self.site.skills, &stage)?;
            let with = Map::from_iter([("stage".into(), stage.into())]);
            found.push(Condition::Message(Pattern { kind: "progress".into(), with, saying: saying.take() }));
        }
        if let Some(kind) = written.event {
            if let Some(stage) = with.as_ref().and_then(|with| with.get("stage")) {
                place.find("skill", &self.site.skills, &text_of(stage))?;
            }
            found.push(Condition::Message(Pattern::new(kind, with.take(), saying.take(), place)?));
        }
        if let Some(ending) = written.result {
            let kind = match ending {
                Ending::Completed => "task_completed",
                Ending::Failed => "task_failed",
                Ending::Aborted => "session_closed",
                Ending::Rejected => "task_rejected",
            };
            found.push(Condition::Ended(ending, Pattern::new(kind.into(), with.take(), saying.take(), place)?));
        }
        let causes = self.causes();
        let cause = |name: &String| place.find("cause of a trip", &causes, name).map(drop);
        written.tripped.iter().chain(written.latched.iter().flatten()).try_for_each(cause)?;
        found.extend(written.tripped.map(Condition::Tripped));
        found.extend(written.latched.map(Condition::Latched));
        let hazard = |name: &String| place.find("hazard", &self.site.profile.hazards, name).map(drop);
        written.unavailable.iter().flatten().try_for_each(hazard)?;
        found.extend(written.unavailable.map(Condition::Unavailable));
        found.extend(written.waiting_for.map(|whom| Condition::Waiting { whom, saying: saying.take() }));

        let is_all_used = are.is_none() && with.is_none() && saying.is_none();
        place.require(
            is_all_used,
            "`are`, `with` or `saying` has nothing here to go with; docs/hil.md lists the keys",
        )?;
        place.require(found.len() == 1, "a condition tests one thing; put several in a list")?;
        Ok(found.remove(0))
    }

    /// Requires a name that can appear in the write log.
    fn output(&self, channel: &str, place: &Place) -> Result<(), Error> {
        place.find("simulated channel", &self.measures, channel)?;
        let is_read_only = self.site.rig.channels.get(channel).is_some_and(|it| it.spec.write.is_none());
        let is_physics = channel.starts_with("true.") || channel == "time";
        place.require(!is_read_only && !is_physics, format_args!("`{channel}` is never written; name an output"))
    }

    fn causes(&self) -> IndexMap<String, ()> {
        let profile = &self.site.profile;
        let rules = profile.interlocks.keys().chain(profile.permissives.keys()).cloned();
        let of_output = |output| ["watchdog", "lost", "uncommanded"].map(|cause| format!("{cause}.{output}"));
        let steps = profile.steps.keys().map(|step| format!("safe_step.{step}"));
        let others =
            ["estop", "latch_file"].map(String::from).into_iter().chain(profile.outputs.keys().flat_map(of_output));
        rules.chain(steps).chain(others).map(|name| (name, ())).collect()
    }
}

impl Pattern {
    pub fn new(
        kind: String,
        with: Option<Map<String, Value>>,
        saying: Option<String>,
        place: &Place,
    ) -> Result<Self, Error> {
        let kinds = MESSAGES.iter().map(|(kind, fields)| ((*kind).to_owned(), *fields)).collect();
        let fields = place.find("event", &kinds, &kind)?.iter().map(|field| ((*field).to_owned(), ())).collect();
        let with = with.unwrap_or_default();
        for (field, value) in &with {
            place.find(&format!("field in {kind} named"), &fields, field)?;
            let known = match field.as_str() {
                "error_code" => serde_json::from_value::<ErrorCode>(value.clone()).map(drop),
                "reason_code" => serde_json::from_value::<ReasonCode>(value.clone()).map(drop),
                "waiting_for" => serde_json::from_value::<WaitingFor>(value.clone()).map(drop),
                "data_classification" => serde_json::from_value::<DataClass>(value.clone()).map(drop),
                risk if risk.ends_with("risk_level") => serde_json::from_value::<Risk>(value.clone()).map(drop),
                state if state.ends_with("state") => serde_json::from_value::<State>(value.clone()).map(drop),
                _ => Ok(()),
            };
            place.check(known.map_err(|fault| fault.to_string()))?;
        }
        Ok(Self { kind, with, saying })
    }
}

impl Condition {
    /// Those of a list, however deep, or else itself.
    pub fn members(&self) -> Vec<&Self> {
        if let Self::All(all) = self { all.iter().flat_map(Self::members).collect() } else { vec![self] }
    }

    pub fn has_any(&self, is_wanted: fn(&Self) -> bool) -> bool {
        self.members().into_iter().any(is_wanted)
    }

    pub fn needs_the_status(&self) -> bool {
        self.has_any(|it| {
            matches!(it, Self::Tripped(_) | Self::Latched(_) | Self::Unavailable(_) | Self::Waiting { .. })
        })
    }

    pub fn needs_a_task(&self) -> bool {
        self.has_any(|it| matches!(it, Self::Message(_) | Self::Ended(..) | Self::Waiting { .. }))
    }
}

pub fn listed<T: fmt::Display>(things: impl IntoIterator<Item = T>, between: &str) -> String {
    let things: Vec<_> = things.into_iter().map(|thing| thing.to_string()).collect();
    if things.is_empty() { "nothing".into() } else { things.join(between) }
}

fn quoting(saying: Option<&String>) -> String {
    saying.map(|words| format!(" saying \"{words}\"")).unwrap_or_default()
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = if self.with.is_empty() { String::new() } else { format!(" with {}", json!(self.with)) };
        write!(f, "{}{with}{}", self.kind, quoting(self.saying.as_ref()))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All(all) => f.write_str(&listed(all, ", and ")),
            Self::State(test) => test.fmt(f),
            Self::Wrote(tests) => write!(f, "a write of {}", listed(tests, ", then ")),
            Self::History { channel, are, .. } => {
                write!(f, "{channel} was written {}", listed(are.iter().map(|(_, text)| text), ", "))
            }
            Self::Dropped(channel) => write!(f, "its instrument's watchdog drops {channel}"),
            Self::Message(pattern) => write!(f, "the caller gets {pattern}"),
            Self::Ended(ending, pattern) => write!(f, "the task ends {}, in {pattern}", word(ending)),
            Self::Tripped(cause) => write!(f, "the first cause latched is {cause}"),
            Self::Latched(causes) => write!(f, "the latch holds {}", listed(causes, ", ")),
            Self::Unavailable(hazards) => write!(f, "the guard holds off {}", listed(hazards, ", ")),
            Self::Waiting { whom, saying } => {
                write!(f, "the task waits for {}{}", word(whom), quoting(saying.as_ref()))
            }
        }
    }
}
