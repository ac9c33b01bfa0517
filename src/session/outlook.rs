//! A dry run's plan, as a person is shown it before they submit it.

use serde::Deserialize;
use serde_json::Value;

use crate::procedure::{self, Call};
use crate::site::Site;

pub struct Outlook {
    pub plan: Vec<String>,
    /// In process time.
    pub takes_s: f64,
}

impl Outlook {
    /// `steps` are from the dry run's outputs.
    pub fn of(site: &Site, steps: &Value) -> Result<Self, String> {
        let calls = Vec::<Call>::deserialize(steps).map_err(|fault| fault.to_string())?;
        let program = procedure::compile(site, &calls)?;
        let show = |(step, call): (usize, &Call)| {
            let goals = program.goals.iter().filter(|goal| goal.step == step);
            goals.fold(call.show(site), |text, goal| format!("{text}, which {}", goal.terms()))
        };
        Ok(Self { plan: calls.iter().enumerate().map(show).collect(), takes_s: program.takes_s() })
    }
}
