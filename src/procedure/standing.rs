//! What the operations that have run so far have left standing on the rig.

use indexmap::IndexMap;

use super::{Bench, Op, OpKind};
use crate::site::Site;

#[derive(Default)]
pub struct Standing<'p> {
    /// In the order in which they came on.
    on: IndexMap<&'p str, Setting>,
    /// The longest that any output was given to settle.
    pub settling_s: f64,
}

struct Setting {
    value: f64,
    is_settled: bool,
}

impl<'p> Standing<'p> {
    pub fn after(ops: impl Iterator<Item = &'p Op>, site: &Site) -> Self {
        let mut standing = Self::default();
        for op in ops {
            match &op.kind {
                OpKind::Set { channel, value } if *value == site.profile.outputs[channel].off() => {
                    standing.on.shift_remove(channel.as_str());
                }
                OpKind::Set { channel, value } => {
                    standing.on.insert(channel, Setting { value: *value, is_settled: false });
                }
                OpKind::Settle { channel, within_s } => {
                    standing.settling_s = standing.settling_s.max(*within_s);
                    if let Some(setting) = standing.on.get_mut(channel.as_str()) {
                        // What is done once ends by itself, so it has no band to keep.
                        setting.is_settled = site.rig.channels[channel].spec.repeatable;
                    }
                }
                _ => {}
            }
        }
        standing
    }

    /// The outputs that are on, and their values.
    pub fn outputs(&self) -> impl Iterator<Item = (&'p str, f64)> {
        self.on.iter().map(|(output, setting)| (*output, setting.value))
    }

    /// How an output's reading misses the value that it was last given, if it does.
    pub fn out_of_band(&self, output: &str, bench: Bench) -> Option<String> {
        let off = bench.site.profile.outputs[output].off();
        bench.out_of_band(output, self.on.get(output).map_or(off, |setting| setting.value))
    }

    /// How an output that had settled has left its band, if any has.
    pub fn lost_band(&self, bench: Bench) -> Option<String> {
        let mut settled = self.on.iter().filter(|(_, setting)| setting.is_settled);
        settled.find_map(|(output, setting)| bench.out_of_band(output, setting.value))
    }
}
