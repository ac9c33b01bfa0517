//! Times the console's plot of a long run. `plot/plot.js` does the work.

use crate::page::Row;
use crate::{Benchmark, figures_of, script};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "plot",
    method: "\
72 hours of the furnace rig's samples, 259,200 rows, are opened five times in headless Chromium. The time runs from the tap to the frame that shows the plots.",
    run: |_| {
        let times_ms: Vec<f64> =
            figures_of(script("node").args(["benches/plot/plot.js", env!("CARGO_BIN_EXE_labharness")]));
        let worst_ms = times_ms.into_iter().fold(0.0, f64::max);
        vec![
            Row::new("Opening a 72-hour run's plot, at worst", format!("{worst_ms:.0} ms"))
                .target("under 1 s", worst_ms < 1000.0),
        ]
    },
};
