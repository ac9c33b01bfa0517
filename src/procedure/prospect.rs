//! What can be known of the outputs before a plan runs, when readings will decide which way it goes.

use indexmap::IndexMap;

use crate::site::Site;

/// The lowest and the highest value that each output may have at one point in a program.
#[derive(Clone, Debug)]
pub struct Prospect<'a>(IndexMap<&'a str, [f64; 2]>);

impl<'a> Prospect<'a> {
    pub fn all_off(site: &'a Site) -> Self {
        Self(site.profile.outputs.iter().map(|(name, output)| (name.as_str(), [output.off(); 2])).collect())
    }

    pub fn of(&self, output: &str) -> [f64; 2] {
        self.0[output]
    }

    pub fn set(&mut self, output: &str, extremes: [f64; 2]) {
        self.0[output] = extremes;
    }

    /// The output may have this value too.
    pub fn allow(&mut self, output: &str, value: f64) {
        let [low, high] = self.of(output);
        self.set(output, [low.min(value), high.max(value)]);
    }

    /// The program may also have come here by a way that leaves `other`.
    pub fn merge(&mut self, other: &Self) {
        for (output, extremes) in &other.0 {
            extremes.iter().for_each(|value| self.allow(output, *value));
        }
    }
}
