//! Keeps what a task reads, and turns it into the task's outputs and files.

use serde_json::{Map, Value, json};

use super::Turn;
use super::effects::File;
use super::plot::plot;
use super::record::Session;
use super::table::{Point, Table};
use crate::procedure::Measurement;
use crate::site::tools;

/// Every checkpoint rewrites the recent readings, so once there are this many they move to the brief.
const MAX_RECENT: usize = 64;

impl Session {
    pub fn keep(&mut self, reading: Measurement) {
        self.progress.recent_readings.push(reading);
        if self.progress.recent_readings.len() >= MAX_RECENT {
            self.brief.earlier_readings.append(&mut self.progress.recent_readings);
            self.brief_changed = true;
        }
    }

    pub fn readings(&self) -> impl Iterator<Item = &Measurement> {
        self.brief.earlier_readings.iter().chain(&self.progress.recent_readings)
    }

    /// What the result gives as its outputs.
    pub fn findings(&self) -> Map<String, Value> {
        let mut outputs = self.progress.run.outputs.clone();
        outputs.extend(self.goal_reports());
        for Measurement { step, name, value, unit, .. } in self.readings() {
            if let Value::Array(all) = outputs.entry("readings").or_insert(json!([])) {
                all.push(json!({"step": step, "name": name, "value": value, "unit": unit}));
            }
        }
        let results = Some(&self.progress.run.tool_results).filter(|results| !results.is_empty());
        outputs.extend(results.map(|results| (tools::OUTPUT.into(), json!(results))));
        outputs.extend(self.child_reports());
        outputs
    }

    /// Files a table and a plot, if it has read more than one number.
    pub fn file_readings(&mut self, turn: &mut Turn) {
        let points: Vec<_> = self.readings().filter_map(Point::of).collect();
        if points.len() < 2 {
            return;
        }
        let table = Table::of(&points);
        let axes = turn.site.capabilities.get(&self.brief.task.capability).and_then(|it| it.plot.as_ref());
        self.file("readings.csv".into(), table.csv(), turn);
        match plot(&table, axes, turn.site.is_simulated()) {
            Ok(svg) => self.file("plot.svg".into(), svg, turn),
            Err(fault) => self.warn("no_plot", format!("the readings couldn't be plotted: {fault}"), turn),
        }
    }

    pub fn file(&self, name: String, contents: String, turn: &mut Turn) {
        turn.effects.files.push(File { session: self.brief.id, name, contents, is_secret: self.is_secret() });
    }
}
