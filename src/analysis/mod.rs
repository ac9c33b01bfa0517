//! Analyses that a skill calls by name on a measured series, and the searches by which goals are sought.
//!
//! They do no I/O and know nothing of any rig or material: positions and classes come from the site.

mod classify;
mod fit;
mod peak_spacing;
pub mod search;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use classify::Class;
use peak_spacing::PeakSpacing;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case", deny_unknown_fields)]
pub enum Analysis {
    /// Fits two peaks and classifies the sample by the distance between them.
    PeakSpacing {
        /// Where the peaks are expected, in the unit of the series' x axis.
        near: [f64; 2],
        /// How far from there each may lie.
        within: f64,
        classes: Vec<Class>,
        /// The standard deviation of a real sample's spacing about its class's, calibration included.
        tolerance: f64,
        /// The name of the result's field that holds the class.
        class_name: String,
    },
}

impl Analysis {
    /// Says what is wrong with the parameters, if anything.
    pub fn check(&self) -> Result<(), String> {
        self.method().check()
    }

    /// Analyses `[x, y]` points, in any order.
    pub fn run(&self, series: &[[f64; 2]]) -> Result<Map<String, Value>, String> {
        self.check()?;
        self.method().run(series).map_err(|error| error.to_string())
    }

    /// The names in its result.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        peak_spacing::FIELDS.into_iter().chain([self.method().class_name])
    }

    fn method(&self) -> PeakSpacing<'_> {
        let Self::PeakSpacing { near, within, classes, tolerance, class_name } = self;
        let near = if near[0] > near[1] { [near[1], near[0]] } else { *near };
        PeakSpacing { near, within: *within, classes, tolerance: *tolerance, class_name }
    }
}
