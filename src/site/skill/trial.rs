//! For tests: the demo rig with one more skill, `trial`, which `furnace-process` offers.

use crate::site::{Error, Site, example};

/// The line of `skills.toml` on which the steps begin.
pub const LINE: usize = 5;

/// Makes `pump.running` a dose, and `argon_valve.open`, which has no hazard, something like a tare.
pub const ONCE_ONLY: &[(&str, &str, &str)] = &[
    ("instruments/waveshare-relay-d.toml", "relay_4 = {", "relay_4 = { repeatable = false,"),
    ("instruments/waveshare-relay-d.toml", "relay_2 = {", "relay_2 = { repeatable = false,"),
];

pub fn load(steps: &str, edits: &[(&str, &str, &str)]) -> Result<Site, Error> {
    let skill = format!(
        "[skills.trial]\n\
         description = 'A trial'\n\
         params.flow = {{ unit = 'sccm', default = '30 sccm' }}\n\
         params.count = {{ unit = 'times', default = '2 times' }}\n\
         steps = [{steps}]\n"
    );
    let own = [("skills.toml", "", skill.as_str()), ("skills.toml", "\nskills = [", "\nskills = ['trial',")];
    example::load(1.0, &[&own, edits].concat())
}
