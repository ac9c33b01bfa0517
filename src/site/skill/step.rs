//! The kinds of step, and how each is written.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, de};

use super::rounds::{Count, Sweep};
use super::{Operand, Seek};
use crate::hcp::PeerId;
use crate::site::Place;
use crate::site::expr::Expr;

#[derive(Debug)]
pub struct Step {
    /// Decided when the plan is compiled, unless it names a channel.
    pub only_if: Option<Expr>,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Set {
        channel: String,
        to: Operand,
    },
    /// Waits until an output's reading is in its band. `takes` is an estimate, and `within` a limit.
    Settle {
        channel: String,
        within: Operand,
        takes: Option<Operand>,
    },
    WaitUntil {
        condition: Expr,
        within: Operand,
        takes: Option<Operand>,
    },
    /// Counts only the time in which the task's outputs are in their bands.
    Hold {
        duration: Operand,
    },
    Read {
        channel: String,
        name: String,
        analyse: Option<serde_json::Value>,
    },
    Ask {
        prompt: String,
    },
    Call {
        skill: String,
        with: IndexMap<String, Operand>,
    },
    /// The one step of a tool's skill. It can't be written, so only an allowed tool is ever called.
    Tool {
        server: String,
        skill: String,
    },
    /// Likewise, the one step of a skill that another box carries out.
    Delegate {
        callee: PeerId,
        skill: String,
    },
    Block {
        steps: Vec<Step>,
    },
    /// With `until`, the count is a limit, and running into it is a failure.
    Repeat {
        count: Count,
        until: Option<Expr>,
        steps: Vec<Step>,
    },
    For {
        sweep: Box<Sweep>,
        steps: Vec<Step>,
    },
    Parallel {
        branches: Vec<Vec<Step>>,
    },
    /// The bodies are a round's `steps`, which act on its value, and `measure`.
    Seek {
        seek: Box<Seek>,
        bodies: [Vec<Step>; 2],
    },
}

impl Step {
    /// Its expressions that may name channels.
    pub(super) fn conditions(&self) -> impl Iterator<Item = &Expr> {
        let own = match &self.action {
            Action::WaitUntil { condition, .. } => Some(condition),
            Action::Repeat { until, .. } => until.as_ref(),
            _ => None,
        };
        self.only_if.iter().chain(own)
    }
}

impl Action {
    /// The lists of steps within it.
    pub(super) fn bodies(&self) -> &[Vec<Step>] {
        match self {
            Self::Block { steps } | Self::Repeat { steps, .. } | Self::For { steps, .. } => std::slice::from_ref(steps),
            Self::Parallel { branches } => branches,
            Self::Seek { bodies, .. } => bodies,
            _ => &[],
        }
    }

    /// The same lists, each with where it is written if the step is at `place`.
    pub(super) fn placed_bodies(&self, place: &Place) -> impl Iterator<Item = (Place, &[Step])> {
        self.bodies().iter().enumerate().map(move |(index, steps)| match self {
            Self::Parallel { .. } => (place.key("parallel").key(index), steps.as_slice()),
            Self::Seek { .. } if index == 1 => (place.key("measure"), steps.as_slice()),
            _ => (place.key("steps"), steps.as_slice()),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    #[serde(rename = "if")]
    only_if: Option<Expr>,
    set: Option<String>,
    to: Option<Operand>,
    settle: Option<String>,
    takes: Option<Operand>,
    wait_until: Option<Expr>,
    within: Option<Operand>,
    hold: Option<Operand>,
    read: Option<String>,
    #[serde(rename = "as")]
    name: Option<String>,
    analyse: Option<serde_json::Value>,
    ask: Option<String>,
    call: Option<String>,
    with: Option<IndexMap<String, Operand>>,
    repeat: Option<Count>,
    until: Option<Expr>,
    #[serde(rename = "for")]
    variable: Option<String>,
    from: Option<Operand>,
    step: Option<Operand>,
    parallel: Option<Vec<Vec<Step>>>,
    seek: Option<Box<Seek>>,
    measure: Option<Vec<Step>>,
    steps: Option<Vec<Step>>,
}

/// Converts while the parser is still within the step, so that a fault gets the step's line and not its list's.
impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Step;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a step such as { hold = \"5 min\" }")
            }

            fn visit_map<M: de::MapAccess<'de>>(self, keys: M) -> Result<Step, M::Error> {
                WrittenStep::deserialize(de::value::MapAccessDeserializer::new(keys))?
                    .try_into()
                    .map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_map(Visitor)
    }
}

impl TryFrom<WrittenStep> for Step {
    type Error = String;

    fn try_from(mut step: WrittenStep) -> Result<Self, String> {
        const UNBOUNDED: &str = "every wait is bounded; add `within`";
        const EMPTY: &str = "a loop needs `steps`";
        let action = if let Some(channel) = step.set.take() {
            Action::Set { channel, to: step.to.take().ok_or("`set` needs `to`")? }
        } else if let Some(channel) = step.settle.take() {
            Action::Settle { channel, within: step.within.take().ok_or(UNBOUNDED)?, takes: step.takes.take() }
        } else if let Some(condition) = step.wait_until.take() {
            Action::WaitUntil { condition, within: step.within.take().ok_or(UNBOUNDED)?, takes: step.takes.take() }
        } else if let Some(duration) = step.hold.take() {
            Action::Hold { duration }
        } else if let Some(channel) = step.read.take() {
            Action::Read {
                channel,
                name: step.name.take().ok_or("`read` needs `as`, the output's name")?,
                analyse: step.analyse.take(),
            }
        } else if let Some(prompt) = step.ask.take() {
            Action::Ask { prompt }
        } else if let Some(skill) = step.call.take() {
            Action::Call { skill, with: step.with.take().unwrap_or_default() }
        } else if let Some(count) = step.repeat.take() {
            Action::Repeat { count, until: step.until.take(), steps: step.steps.take().ok_or(EMPTY)? }
        } else if let Some(name) = step.variable.take() {
            let (Some(from), Some(to), Some(size)) = (step.from.take(), step.to.take(), step.step.take()) else {
                return Err("`for` needs `from`, `to` and `step`".into());
            };
            Action::For {
                sweep: Box::new(Sweep { name, from, to, step: size }),
                steps: step.steps.take().ok_or(EMPTY)?,
            }
        } else if let Some(branches) = step.parallel.take() {
            Action::Parallel { branches }
        } else if let Some(seek) = step.seek.take() {
            let bodies = step.steps.take().zip(step.measure.take()).ok_or("`seek` needs `steps` and `measure`")?;
            Action::Seek { seek, bodies: bodies.into() }
        } else if step.until.is_some() {
            return Err("every loop is bounded; add `repeat`, the most rounds that it may take".into());
        } else if let Some(steps) = step.steps.take() {
            Action::Block { steps }
        } else {
            return Err("a step needs one of `set`, `settle`, `wait_until`, `hold`, `read`, `ask`, `call`, `repeat`, \
                        `for`, `parallel`, `seek` and `steps`"
                .into());
        };
        let unused = [
            ("to", step.to.is_some()),
            ("settle", step.settle.is_some()),
            ("takes", step.takes.is_some()),
            ("wait_until", step.wait_until.is_some()),
            ("within", step.within.is_some()),
            ("hold", step.hold.is_some()),
            ("read", step.read.is_some()),
            ("as", step.name.is_some()),
            ("analyse", step.analyse.is_some()),
            ("ask", step.ask.is_some()),
            ("call", step.call.is_some()),
            ("with", step.with.is_some()),
            ("repeat", step.repeat.is_some()),
            ("until", step.until.is_some()),
            ("for", step.variable.is_some()),
            ("from", step.from.is_some()),
            ("step", step.step.is_some()),
            ("parallel", step.parallel.is_some()),
            ("seek", step.seek.is_some()),
            ("measure", step.measure.is_some()),
            ("steps", step.steps.is_some()),
        ];
        match unused.iter().find(|(_, present)| *present) {
            Some((key, _)) => {
                Err(format!("`{key}` doesn't belong in this kind of step; remove it, or give it a step of its own"))
            }
            None => Ok(Self { only_if: step.only_if, action }),
        }
    }
}
