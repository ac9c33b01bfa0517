//! The safety profile: what may be written, what is watched, and what safe means.

mod catalogue;
mod resolve;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::catalogue::{Category, Need, Protection};
use super::units::Time;
use super::{Level, Place, Test};
use crate::hcp::Risk;

/// The sequence for start-up, the e-stop, `safe-state`, and any trip that names no other.
pub const DEFAULT_SEQUENCE: &str = "default";
/// The sequence that ends a task, if the profile has one.
const FINISH_SEQUENCE: &str = "finish";

/// Values for several outputs.
pub type Settings = IndexMap<String, Level>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// A reading older than this is unsafe.
    pub stale_after: Time,
    #[serde(default)]
    pub hazards: IndexMap<String, Hazard>,
    /// The envelope. A channel that isn't here can't be written.
    #[serde(default)]
    pub outputs: IndexMap<String, Output>,
    #[serde(default)]
    pub sensors: IndexMap<String, Sensor>,
    #[serde(default)]
    pub interlocks: IndexMap<String, Interlock>,
    #[serde(default)]
    pub permissives: IndexMap<String, Permissive>,
    #[serde(default)]
    pub steps: IndexMap<String, SafeStep>,
    /// In order of precedence, for when several causes are latched.
    #[serde(default = "nothing_to_do")]
    pub sequences: IndexMap<String, Sequence>,
    #[serde(default)]
    pub rest: Rest,
    #[serde(skip)]
    pub catalogue: IndexMap<String, Category>,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hazard {
    pub category: String,
    /// The output that removes the hazard whatever the others do.
    pub cutoff: Option<String>,
    /// How long the rig must be purged once the hazard has been live.
    pub purge: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub hazard: Option<String>,
    /// For an output without a hazard.
    pub risk: Option<Risk>,
    pub min: Option<Level>,
    pub max: Option<Level>,
    /// The value at which it does nothing. The default is zero.
    pub off: Option<Level>,
    /// The reading that follows it, and how closely it must for a hold to count.
    pub measured_by: Option<String>,
    pub band: Option<Level>,
    /// The instrument drops the output unless it hears from the box within this time.
    pub watchdog: Option<Time>,
    /// A mere setting, such as a dose's volume, which needs no shutting down.
    #[serde(default)]
    pub keeps: bool,
    /// It only serves recovery, so proofs don't cover it.
    #[serde(skip_serializing)]
    pub tally: Option<Tally>,
}

/// How an instrument can say what became of a write that acts once, such as a dose.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tally {
    /// A reading that adds up what has been done, and starts from zero when the instrument is reset.
    pub counter: String,
    /// The output that says how much one write does.
    pub amount: String,
    /// The counter's accuracy.
    pub within: Level,
}

impl Output {
    pub fn off(&self) -> f64 {
        self.off.as_ref().map_or(0.0, |level| level.value)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sensor {
    /// What the catalogue knows it as, such as `temperature`.
    pub senses: Option<String>,
    pub stale_after: Option<Time>,
    /// After start-up, its readings are disregarded for this long, and its hazards stay off.
    #[serde(default)]
    pub warm_up: Time,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interlock {
    pub protects: Vec<String>,
    pub trips_on: Condition,
    /// It is armed only while all of these hold.
    #[serde(default, rename = "while")]
    pub armed_while: Vec<Test>,
    /// How far back past the limit the reading must come before the cause counts as cleared.
    pub hysteresis: Option<Level>,
    #[serde(default)]
    pub debounce: Time,
    #[serde(default = "default_sequence")]
    pub sequence: String,
    #[serde(default, skip_serializing)]
    pub proof: Proof,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Condition {
    Limit(Test),
    /// Once loaded, `above` is per second.
    Rate {
        channel: String,
        above: Level,
        over: Time,
    },
    Disagreement {
        between: [String; 2],
        above: Level,
    },
    NoEffect {
        channel: String,
        rises_by: Level,
        within: Time,
    },
    RunTime(Time),
    /// Once loaded, `above` is in the channel's unit times seconds.
    Total {
        channel: String,
        above: Level,
    },
}

/// What must hold before a hazard is switched on, and for as long as it is live.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Permissive {
    pub allows: String,
    pub needs: Vec<Test>,
    /// How long the needs must already have held, as for a purge.
    #[serde(default)]
    pub held_for: Time,
    #[serde(default)]
    pub debounce: Time,
    #[serde(default = "default_sequence")]
    pub sequence: String,
    #[serde(default, skip_serializing)]
    pub proof: Proof,
}

fn nothing_to_do() -> IndexMap<String, Sequence> {
    [(default_sequence(), Sequence { steps: Vec::new(), until_at_rest: Vec::new(), purge: Vec::new() })].into()
}

fn default_sequence() -> String {
    DEFAULT_SEQUENCE.into()
}

/// How staff make a protection act, in a proof test.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub how: Option<String>,
    /// Outputs to set first, in order.
    #[serde(default)]
    pub with: Settings,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SafeStep {
    pub set: Settings,
    /// The effect that shows the step to have worked. The default is that its writes were read back.
    #[serde(default)]
    pub verify: Vec<Test>,
    pub within: Time,
    /// Further means, each tried when the one before has run out of time.
    #[serde(default)]
    pub otherwise: Vec<Settings>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sequence {
    pub steps: Vec<String>,
    /// Steps that follow if the rig isn't at rest, such as gas to cool under.
    #[serde(default)]
    pub until_at_rest: Vec<String>,
    /// Steps that follow if a hazard has left something to purge.
    #[serde(default)]
    pub purge: Vec<String>,
}

/// When a safe sequence's tail is over, and what makes the rig idle then.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rest {
    pub when: Vec<Test>,
    pub at_most: Time,
    #[serde(default)]
    pub then: Vec<String>,
}

impl Condition {
    pub fn channels(&self) -> &[String] {
        match self {
            Self::Limit(Test { channel, .. })
            | Self::Rate { channel, .. }
            | Self::NoEffect { channel, .. }
            | Self::Total { channel, .. } => std::slice::from_ref(channel),
            Self::Disagreement { between, .. } => between,
            Self::RunTime(_) => &[],
        }
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Limit(test) => test.fmt(f),
            Self::Rate { channel, above, over } => write!(f, "{channel} rises faster than {above} over {over}"),
            Self::Disagreement { between: [a, b], above } => write!(f, "{a} and {b} differ by more than {above}"),
            Self::NoEffect { channel, rises_by, within } => {
                write!(f, "{channel} rises by less than {rises_by} in {within}")
            }
            Self::RunTime(limit) => write!(f, "on for longer than {limit}"),
            Self::Total { channel, above } => write!(f, "{channel} adds up to more than {above}"),
        }
    }
}

impl Interlock {
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        let armed_by = self.armed_while.iter().map(|test| &test.channel);
        self.trips_on.channels().iter().chain(armed_by).map(String::as_str)
    }

    /// The channels that it trips on or, if it only keeps time, those that run its clock.
    pub fn sensors(&self) -> impl Iterator<Item = &str> {
        let count = self.trips_on.channels().len();
        self.channels().take(if count == 0 { usize::MAX } else { count })
    }

    /// When it trips, in words.
    pub fn condition(&self) -> String {
        let armed =
            if self.armed_while.is_empty() { String::new() } else { format!(" while {}", all_of(&self.armed_while)) };
        format!("{}{armed}", self.trips_on)
    }
}

impl Permissive {
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.needs.iter().map(|need| need.channel.as_str())
    }

    /// What it needs, in words.
    pub fn condition(&self) -> String {
        let history = if self.held_for.0.is_zero() { String::new() } else { format!(" for {}", self.held_for) };
        format!("{}{history}", all_of(&self.needs))
    }
}

pub fn all_of(tests: &[Test]) -> String {
    tests.iter().map(Test::to_string).collect::<Vec<_>>().join(" and ")
}

impl SafeStep {
    pub fn means(&self) -> impl Iterator<Item = &Settings> {
        std::iter::once(&self.set).chain(&self.otherwise)
    }
}

impl Profile {
    pub fn stale_after(&self, channel: &str) -> std::time::Duration {
        self.sensors.get(channel).and_then(|sensor| sensor.stale_after).unwrap_or(self.stale_after).0
    }

    pub fn hazard_risk(&self, hazard: &str) -> Risk {
        self.catalogue[&self.hazards[hazard].category].risk
    }

    pub fn outputs_of<'a>(&'a self, hazard: &'a str) -> impl Iterator<Item = (&'a str, &'a Output)> {
        let own = self.outputs.iter().filter(move |(_, output)| output.hazard.as_deref() == Some(hazard));
        own.map(|(name, output)| (name.as_str(), output))
    }

    /// The outputs that must all be off for the hazard to be off: its cut-off, or else every one.
    pub fn switches_of<'a>(&'a self, hazard: &'a str) -> impl Iterator<Item = (&'a str, &'a Output)> {
        let cutoff = self.hazards[hazard].cutoff.as_deref();
        self.outputs_of(hazard).filter(move |(name, _)| cutoff.is_none_or(|cutoff| cutoff == *name))
    }

    /// The hazard that writing `value` to `channel` would feed.
    pub fn hazard_fed_by(&self, channel: &str, value: f64) -> Option<&str> {
        self.outputs.get(channel).filter(|output| value != output.off())?.hazard.as_deref()
    }

    /// The output that decides what a channel reads: the channel itself, or the one that it measures.
    pub fn output_behind(&self, channel: &str) -> Option<(&str, &Output)> {
        let found = self
            .outputs
            .iter()
            .find(|(name, output)| *name == channel || output.measured_by.as_deref() == Some(channel));
        found.map(|(name, output)| (name.as_str(), output))
    }

    /// The outputs that these steps set by their first means.
    pub fn outputs_in<'a>(&'a self, steps: &'a [String]) -> impl Iterator<Item = &'a str> {
        steps.iter().flat_map(|step| self.steps[step].set.keys()).map(String::as_str)
    }

    pub fn finish_sequence(&self) -> &'static str {
        if self.sequences.contains_key(FINISH_SEQUENCE) { FINISH_SEQUENCE } else { DEFAULT_SEQUENCE }
    }

    /// Every channel that the profile mentions.
    pub(super) fn channels(&self) -> impl Iterator<Item = &str> {
        let needs = self.permissives.values().flat_map(|permissive| &permissive.needs);
        let tests = needs.chain(self.steps.values().flat_map(|step| &step.verify)).chain(&self.rest.when);
        let measured = self
            .outputs
            .values()
            .flat_map(|output| output.measured_by.iter().chain(output.tally.as_ref().map(|tally| &tally.counter)));
        let named =
            self.outputs.keys().chain(self.sensors.keys()).chain(measured).chain(tests.map(|test| &test.channel));
        named.map(String::as_str).chain(self.interlocks.values().flat_map(Interlock::channels))
    }
}
