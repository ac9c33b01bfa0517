//! A task's numbers in rows and columns, and as CSV.

use crate::procedure::Measurement;
use crate::site::units::{Unit, heading};

/// Readings of one name in different units don't share a column.
#[derive(Clone, Copy, PartialEq)]
pub struct Column<'a> {
    pub name: &'a str,
    pub unit: Option<&'a Unit>,
}

/// A reading that is a number.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub column: Column<'a>,
    pub elapsed_s: f64,
    pub step: usize,
    pub value: f64,
}

impl<'a> Point<'a> {
    pub fn of(Measurement { elapsed_s, step, name, value, unit }: &'a Measurement) -> Option<Self> {
        let column = Column { name, unit: unit.as_ref() };
        Some(Self { column, elapsed_s: *elapsed_s, step: *step, value: value.as_f64()? })
    }
}

/// Readings that belong together: at least one, and at most one for each column.
pub struct Row<'a>(Vec<Point<'a>>);

impl<'a> Row<'a> {
    pub fn cell(&self, column: Column) -> Option<&Point<'a>> {
        self.0.iter().find(|point| point.column == column)
    }
}

#[derive(Default)]
pub struct Table<'a> {
    pub columns: Vec<Column<'a>>,
    pub rows: Vec<Row<'a>>,
}

impl<'a> Table<'a> {
    /// A new row begins whenever a name repeats.
    pub fn of(points: &[Point<'a>]) -> Self {
        let mut table = Self::default();
        for step in points.chunk_by(|a, b| a.step == b.step) {
            for (index, point) in step.iter().enumerate() {
                if !table.columns.contains(&point.column) {
                    table.columns.push(point.column);
                }
                // A step joins the row before it only if all its names fit, or one stray reading would shift a sweep's pairs.
                let joining = if index == 0 { step } else { std::slice::from_ref(point) };
                match table.rows.last_mut() {
                    Some(row) if joining.iter().all(|point| row.cell(point.column).is_none()) => row.0.push(*point),
                    _ => table.rows.push(Row(vec![*point])),
                }
            }
        }
        table
    }

    /// A row's time and step are those of its first reading.
    pub fn csv(&self) -> String {
        let headings: Vec<_> = self.columns.iter().map(|column| heading(column.name, column.unit)).collect();
        let lines = self.rows.iter().map(|row| {
            let cell = |column: &Column| row.cell(*column).map(|point| point.value.to_string()).unwrap_or_default();
            let cells: Vec<_> = self.columns.iter().map(cell).collect();
            format!("{:.3},{},{}\n", row.0[0].elapsed_s, row.0[0].step, cells.join(","))
        });
        std::iter::once(format!("elapsed (s),step,{}\n", headings.join(","))).chain(lines).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_reading_does_not_shift_the_pairs_of_a_sweep() {
        let (volt, amp) = (Unit::known("V"), Unit::known("A"));
        let (v, i) = (Column { name: "v", unit: volt.as_ref() }, Column { name: "i", unit: amp.as_ref() });
        let read = [(1, i, 9.0), (2, v, 1.0), (2, i, 0.1), (2, v, 2.0), (2, i, 0.2), (3, v, 3.0), (4, i, 0.3)];
        let points = read.map(|(step, column, value)| Point { column, elapsed_s: value, step, value });
        assert_eq!(
            Table::of(&points).csv(),
            "elapsed (s),step,\"i (A)\",\"v (V)\"\n9.000,1,9,\n1.000,2,0.1,1\n2.000,2,0.2,2\n3.000,3,0.3,3\n"
        );
    }
}
