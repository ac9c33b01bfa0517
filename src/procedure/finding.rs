//! What a read brings: outputs, an entry for the task's list of readings and, for a series, a file.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::{Op, OpKind, Program};
use crate::site::Site;
use crate::site::driver::{Channel, Value};
use crate::site::units::{Unit, heading};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measurement {
    /// Process time since the task was accepted.
    pub elapsed_s: f64,
    /// Counting from 1.
    pub step: usize,
    pub name: String,
    /// A number, or the name of a series' file.
    pub value: Json,
    pub unit: Option<Unit>,
}

pub struct Finding {
    pub measurement: Measurement,
    /// What it adds to the outputs, or why its analysis failed.
    pub results: Result<Map<String, Json>, String>,
    /// A series as a file's name and contents.
    pub table: Option<(String, String)>,
}

impl Finding {
    /// `None` unless the operation at `index` is a read.
    pub(super) fn of(program: &Program, index: usize, site: &Site, value: Value, elapsed_s: f64) -> Option<Self> {
        let Op { step, kind: OpKind::Read { channel, name, analysis }, .. } = &program.ops[index] else { return None };
        let channel = &site.rig.channels[channel];
        let (value, analysed, table) = match value {
            Value::Number(number) => (json!(number), Ok(Map::new()), None),
            Value::Series(points) => {
                let earlier = program.ops[..index]
                    .iter()
                    .filter(|op| matches!(&op.kind, OpKind::Read { name: other, .. } if other == name));
                let file = format!("{name}-{}.csv", earlier.count() + 1);
                let analysed = analysis.as_ref().map_or(Ok(Map::new()), |analysis| analysis.run(&points));
                (json!(file), analysed, Some((file, table(&channel.spec, &points))))
            }
        };
        let results = analysed.map(|results| results.into_iter().chain([(name.clone(), value.clone())]).collect());
        let measurement =
            Measurement { elapsed_s, step: step + 1, name: name.clone(), value, unit: channel.unit.clone() };
        Some(Self { measurement, results, table })
    }
}

fn table(spec: &Channel, points: &[[f64; 2]]) -> String {
    let headings = format!("{},{}\n", heading("x", spec.axis_unit.as_ref()), heading("y", spec.unit.as_ref()));
    std::iter::once(headings).chain(points.iter().map(|[x, y]| format!("{x},{y}\n"))).collect()
}
