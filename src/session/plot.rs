//! Draws a task's numbers as SVG.

use std::error::Error;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::table::{Column, Table};
use crate::site::capability::Plot;

const WIDTH: u32 = 800;
const PANEL_HEIGHT: u32 = 400;
const INK: RGBColor = RGBColor(0, 90, 160);
pub const GRID: RGBColor = RGBColor(225, 225, 225);
/// Larger numbers are left out, since the arithmetic on their axis could overflow.
pub const MAX_MAGNITUDE: f64 = 1e100;

struct Panel {
    labels: [String; 2],
    points: Vec<(f64, f64)>,
}

/// One reading against another if the rows have such pairs, and else a panel for each against time.
pub(super) fn plot(table: &Table, axes: Option<&Plot>, is_simulated: bool) -> Result<String, Box<dyn Error>> {
    let panels = match axes.and_then(|axes| Panel::of_pairs(table, axes)) {
        Some(panel) => vec![panel],
        None => table.columns.iter().map(|column| Panel::against_time(table, *column)).collect(),
    };
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, PANEL_HEIGHT * panels.len() as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        for (panel, area) in panels.iter().zip(page.split_evenly((panels.len(), 1))) {
            panel.draw(&area)?;
        }
        // The file may travel without the result, which says so too.
        if is_simulated {
            page.draw_text("simulated data", &("sans-serif", 16).into(), (105, 3))?;
        }
        page.present()?;
    }
    Ok(svg)
}

impl Panel {
    fn of_pairs(table: &Table, axes: &Plot) -> Option<Self> {
        let column = |name: &str| table.columns.iter().copied().find(|column| column.name == name);
        let (x, y) = (column(&axes.x)?, column(&axes.y)?);
        let pairs = table.rows.iter().filter_map(|row| Some((row.cell(x)?.value, row.cell(y)?.value)));
        Some(Self::new([label(x), label(y)], pairs)).filter(|panel| !panel.points.is_empty())
    }

    fn against_time(table: &Table, column: Column) -> Self {
        let points = table.rows.iter().filter_map(|row| row.cell(column)).map(|point| (point.elapsed_s, point.value));
        Self::new(["elapsed (s)".into(), label(column)], points)
    }

    fn new(labels: [String; 2], points: impl Iterator<Item = (f64, f64)>) -> Self {
        Self { labels, points: points.filter(|(x, y)| x.abs().max(y.abs()) < MAX_MAGNITUDE).collect() }
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Result<(), Box<dyn Error>> {
        let points = || self.points.iter().copied();
        let (across, up) = (span(points().map(|(x, _)| x)), span(points().map(|(_, y)| y)));
        let mut chart = ChartBuilder::on(area)
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(85)
            .build_cartesian_2d(across.clone(), up.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(("sans-serif", 16))
            .x_desc(&self.labels[0])
            .y_desc(&self.labels[1])
            .x_label_formatter(&|x| tick(*x, &across))
            .y_label_formatter(&|y| tick(*y, &up))
            .draw()?;
        chart.draw_series(LineSeries::new(points(), INK.filled()).point_size(2))?;
        Ok(())
    }
}

fn label(Column { name, unit }: Column) -> String {
    unit.map_or_else(|| name.into(), |unit| format!("{name} ({unit})"))
}

/// An axis with some room around the values, even if they are all alike.
pub fn span(values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    let [low, high] = [f64::min, f64::max].map(|extreme| values.clone().reduce(extreme).unwrap_or_default());
    let size = low.abs().max(high.abs());
    let room = if size < 1.0 / MAX_MAGNITUDE { 1.0 } else { (0.05 * (high - low)).max(1e-6 * size) };
    low - room..high + room
}

/// With the digits that matter on this axis, and an exponent if it is very small or very large.
pub fn tick(value: f64, axis: &Range<f64>) -> String {
    let grain = 10_f64.powf((axis.end - axis.start).log10().floor() - 3.0);
    let value = crate::site::units::tidy((value / grain).round() * grain) + 0.0;
    let is_plain = value == 0.0 || (1e-3..1e6).contains(&axis.start.abs().max(axis.end.abs()));
    if is_plain { value.to_string() } else { format!("{value:e}") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::table::Point;
    use crate::site::units::Unit;

    /// The texts in a plot of `current` against `y`, where each of the values is read as `level` and as `current`.
    fn texts(values: &[f64], unit: &str, y: &str) -> Vec<String> {
        let unit: Unit = unit.parse().unwrap();
        let columns = ["level", "current"].map(|name| Column { name, unit: Some(&unit) });
        let points =
            values.iter().flat_map(|&value| columns.map(|column| Point { column, elapsed_s: 1.0, step: 1, value }));
        let axes = Plot { x: "level".into(), y: y.into() };
        let svg = plot(&Table::of(&points.collect::<Vec<_>>()), Some(&axes), false).unwrap();
        let inner = svg.split("<text").skip(1).map(|text| text.split(['>', '<']).nth(1).unwrap().trim().to_owned());
        inner.collect()
    }

    #[test]
    fn a_pair_that_was_not_read_gives_way_to_time() {
        let labels = |y| texts(&[1.0, 2.0], "A", y).into_iter().filter(|text| text.contains('(')).collect::<Vec<_>>();
        assert_eq!(labels("current"), ["current (A)", "level (A)"]);
        assert_eq!(labels("mass"), ["level (A)", "elapsed (s)", "current (A)", "elapsed (s)"]);
    }

    #[test]
    fn a_unit_stays_text() {
        assert!(texts(&[1.0, 2.0], "<b>&", "current").contains(&"current (&lt;b&gt;&amp;)".into()));
    }

    #[test]
    fn tiny_constant_and_huge_values_get_readable_axes() {
        for (values, shown) in [
            (&[-3e-12, 3e-12][..], "2e-12"),
            (&[-0.3, 0.3], "0"),
            (&[0.0, 0.0], "0"),
            (&[21.5, 21.5], "21.5"),
            (&[1.0, 3.0, f64::MAX, f64::MIN], "2"),
        ] {
            let texts = texts(values, "A", "current");
            assert!(texts.contains(&shown.into()), "{texts:?}");
        }
    }
}
