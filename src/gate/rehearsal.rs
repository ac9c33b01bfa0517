//! Walks through a program on paper, to refuse what the guard would refuse or trip on halfway.
//!
//! It takes each reading to equal the output behind it. Other readings are left to the guard.

use indexmap::IndexMap;

use crate::procedure::{OpKind, Program};
use crate::rules::envelope;
use crate::site::profile::Condition;
use crate::site::{Site, Test};

pub fn rehearse(site: &Site, program: &Program) -> Result<(), String> {
    let mut rig = PaperRig { site, values: IndexMap::new(), accrued: vec![0.0; site.profile.interlocks.len()] };
    for op in &program.ops {
        let outcome = match &op.kind {
            OpKind::Set { channel, value } => rig.set(channel, *value),
            _ => Ok(()),
        };
        outcome
            .and_then(|()| rig.pass(op.takes_s))
            .map_err(|fault| format!("step {}, {}: {fault}", op.step + 1, program.calls[op.step].skill))?;
    }
    Ok(())
}

struct PaperRig<'a> {
    site: &'a Site,
    values: IndexMap<&'a str, f64>,
    /// Each interlock's run time or total.
    accrued: Vec<f64>,
}

impl<'a> PaperRig<'a> {
    fn set(&mut self, channel: &'a str, value: f64) -> Result<(), String> {
        let profile = &self.site.profile;
        self.values.insert(channel, envelope::admit(self.site, channel, value)?);
        for rule in profile.permissives.values() {
            let is_live =
                profile.switches_of(&rule.allows).any(|(name, output)| self.reading(name) != Some(output.off()));
            let is_wanted = is_live || profile.hazard_fed_by(channel, value) == Some(&rule.allows);
            if let Some(need) = rule.needs.iter().find(|need| is_wanted && self.passes(need) == Some(false)) {
                return Err(format!("{} needs {need}, from before it starts until after it stops", rule.allows));
            }
        }
        Ok(())
    }

    fn pass(&mut self, seconds: f64) -> Result<(), String> {
        for (index, (name, rule)) in self.site.profile.interlocks.iter().enumerate() {
            let (rate, limit) = match &rule.trips_on {
                Condition::RunTime(limit) => (1.0, limit.0.as_secs_f64()),
                Condition::Total { channel, above } => (self.reading(channel).unwrap_or(0.0), above.value),
                _ => continue,
            };
            let is_armed = rule.armed_while.iter().all(|test| self.passes(test) == Some(true));
            self.accrued[index] = if is_armed { self.accrued[index] + rate * seconds } else { 0.0 };
            if self.accrued[index] >= limit {
                return Err(format!("it would trip `{name}`: {}", rule.condition()));
            }
        }
        Ok(())
    }

    fn reading(&self, channel: &str) -> Option<f64> {
        self.site
            .profile
            .output_behind(channel)
            .map(|(name, output)| self.values.get(name).copied().unwrap_or(output.off()))
    }

    fn passes(&self, test: &Test) -> Option<bool> {
        self.reading(&test.channel).map(|value| test.passes(value))
    }
}
