//! Draws a report's plots as SVG: the samples against time, and each series that the task read.

use std::error::Error;
use std::ops::Range;

use indexmap::IndexMap;
use plotters::prelude::*;

use super::Record;
use super::series::{Channel, Series, channels};
use crate::session::plot::{GRID, MAX_MAGNITUDE, span, tick};

const WIDTH: u32 = 800;
const HEIGHT: u32 = 230;
const LANE_HEIGHT: u32 = 26;
/// The same in every plot, so that their time axes line up.
const LABELS_WIDTH: u32 = 80;
const FONT: (&str, u32) = ("sans-serif", 16);
/// Okabe and Ito's, which colour-blind readers can tell apart. Red is kept for trips. `report.css` dashes them.
const INKS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];
const TRIP: RGBColor = RGBColor(200, 0, 0);
const SHADE: RGBColor = RGBColor(120, 120, 120);

type Drawn = Result<String, Box<dyn Error>>;
/// `None` breaks the line.
type Line = Vec<(f64, Option<f64>)>;

pub struct Figure {
    /// Each line's name, and its colour in CSS.
    pub legend: Vec<(String, String)>,
    pub svg: Drawn,
}

/// What every plot of one task's samples shares.
struct Timeline<'a> {
    record: &'a Record,
    label: String,
    seconds_per_unit: f64,
    axis: Range<f64>,
    interruptions: Vec<Range<f64>>,
}

/// One for each unit, and then one for the switches.
pub fn of_samples(record: &Record, series: &Series) -> Vec<Figure> {
    let timeline = Timeline::new(record, series);
    let mut by_unit: IndexMap<_, Vec<_>> = IndexMap::new();
    for (index, channel) in series.channels.iter().enumerate() {
        let times = series.times().map(|when| when.elapsed_s / timeline.seconds_per_unit);
        let values = series.values(index).map(|value| value.filter(|value| value.abs() < MAX_MAGNITUDE));
        by_unit.entry(channel.unit.as_deref()).or_default().push((channel.name.as_str(), times.zip(values).collect()));
    }
    let switches = by_unit.shift_remove(&None);
    // What the task drove or tripped on moved the most for its size, and is what a reader looks for first.
    by_unit.sort_by(|_, a, _, b| timeline.interest(b).total_cmp(&timeline.interest(a)));
    let groups = by_unit.iter().flat_map(|(unit, lines)| lines.chunks(INKS.len()).map(move |lines| (unit, lines)));
    let figures = groups.map(|(unit, lines)| {
        let legend = lines
            .iter()
            .zip(INKS)
            .map(|((name, _), RGBColor(r, g, b))| (name.to_string(), format!("#{r:02x}{g:02x}{b:02x}")));
        Figure { legend: legend.collect(), svg: timeline.draw(unit.unwrap_or_default(), lines) }
    });
    figures.chain(switches.map(|lines| Figure { legend: Vec::new(), svg: timeline.draw_switches(&lines) })).collect()
}

impl<'a> Timeline<'a> {
    fn new(record: &'a Record, series: &Series) -> Self {
        let ends = series.times().map(|when| when.elapsed_s).chain(record.trips.iter().map(|trip| trip.elapsed_s));
        let end_s = ends.fold(1.0, f64::max).min(MAX_MAGNITUDE);
        let units = [("h", 3600.0), ("min", 60.0)].into_iter();
        let (unit, seconds_per_unit) = units.into_iter().find(|(_, size)| end_s >= 3.0 * size).unwrap_or(("s", 1.0));
        let speed = record.setups.first().and_then(|setup| setup.speed).unwrap_or(1.0);
        let interruptions = record.interruptions.iter().filter_map(|it| {
            let at_s = it.at.as_millisecond() as f64 / 1000.0;
            let near = series.times().take_while(|when| when.unix_s <= at_s).last().or(series.times().next())?;
            let from_s = near.elapsed_s + (at_s - near.unix_s) * speed;
            Some(from_s / seconds_per_unit..(from_s + it.duration.as_secs_f64() * speed) / seconds_per_unit)
        });
        let clock = if record.simulated == Some(true) { "simulated time" } else { "time" };
        Self {
            record,
            label: format!("{clock} since the start ({unit})"),
            seconds_per_unit,
            axis: 0.0..end_s * 1.02 / seconds_per_unit,
            interruptions: interruptions.collect(),
        }
    }

    fn interest(&self, lines: &[(&str, Line)]) -> f64 {
        let of_line = |(name, line): &(&str, Line)| {
            let values = line.iter().filter_map(|(_, value)| *value);
            let [low, high] = [f64::min, f64::max].map(|extreme| values.clone().reduce(extreme).unwrap_or_default());
            let has_tripped = self.record.trips.iter().any(|trip| trip.channel.as_deref() == Some(name));
            f64::from(has_tripped) + (high - low) / (low.abs() + high.abs() + 1.0)
        };
        lines.iter().map(of_line).fold(0.0, f64::max)
    }

    fn draw(&self, unit: &str, lines: &[(&str, Line)]) -> Drawn {
        let is_here = |channel: &String| lines.iter().any(|(name, _)| name == channel);
        let causes = self.record.trips.iter().filter(|trip| trip.channel.as_ref().is_some_and(is_here));
        let causes = causes.filter_map(|trip| Some((trip.elapsed_s / self.seconds_per_unit, trip.reading?)));
        let causes: Vec<_> = causes.filter(|(_, reading)| reading.abs() < MAX_MAGNITUDE).collect();
        let values = lines.iter().flat_map(|(_, line)| line).filter_map(|(_, value)| *value);
        let up = span(values.chain(causes.iter().map(|(_, reading)| *reading)));
        frame(HEIGHT, [&self.label, unit], [&self.axis, &up], |chart| {
            self.mark(chart, &up)?;
            for ((_, line), ink) in lines.iter().zip(INKS) {
                trace(chart, line, ink)?;
            }
            chart.draw_series(causes.iter().map(|cause| Circle::new(*cause, 5, TRIP.filled())))?;
            Ok(())
        })
    }

    /// Each has a lane, in which its line is high while it is on.
    fn draw_switches(&self, lines: &[(&str, Line)]) -> Drawn {
        let up = 0.0..lines.len() as f64;
        frame(60 + 2 * LANE_HEIGHT * lines.len() as u32 * 3 / 4, [&self.label, ""], [&self.axis, &up], |chart| {
            self.mark(chart, &up)?;
            for ((name, line), lane) in lines.iter().rev().zip(0..) {
                let (floor, height) = (f64::from(lane) + 0.1, 0.4);
                let spells = line.windows(2).filter(|pair| pair[0].1 == Some(1.0)).map(|pair| pair[0].0..pair[1].0);
                let mut joined: Vec<Range<f64>> = Vec::new();
                for spell in spells {
                    match joined.last_mut().filter(|last| last.end >= spell.start) {
                        Some(last) => last.end = spell.end,
                        None => joined.push(spell),
                    }
                }
                let known: Line = line.iter().map(|(at, value)| (*at, value.map(|_| floor))).collect();
                trace(chart, &known, INKS[0])?;
                let bar =
                    |on: &Range<f64>| Rectangle::new([(on.start, floor), (on.end, floor + height)], INKS[0].filled());
                chart.draw_series(joined.iter().map(bar))?;
                chart.draw_series([Text::new(name.to_string(), (self.axis.end / 200.0, floor + 0.8), FONT)])?;
            }
            Ok(())
        })
    }

    fn mark(&self, chart: &mut Chart, up: &Range<f64>) -> Result<(), Box<dyn Error>> {
        let band = |it: &Range<f64>| Rectangle::new([(it.start, up.start), (it.end, up.end)], SHADE.mix(0.2).filled());
        chart.draw_series(self.interruptions.iter().map(band))?;
        for at in self.record.trips.iter().map(|trip| trip.elapsed_s / self.seconds_per_unit) {
            chart.draw_series(LineSeries::new([(at, up.start), (at, up.end)], TRIP.stroke_width(2)))?;
        }
        Ok(())
    }
}

/// Draws a file of two columns, such as a spectrum.
pub fn of_series(csv: &str) -> Drawn {
    let mut lines = csv.lines();
    let labels: Vec<_> = channels(lines.next().unwrap_or_default()).into_iter().map(label).collect();
    let [across, up] = &labels[..] else { return Err("it hasn't two columns".into()) };
    let number = |cell: &str| cell.parse().ok().filter(|number: &f64| number.abs() < MAX_MAGNITUDE);
    let line: Line =
        lines.filter_map(|line| line.split_once(',').and_then(|(x, y)| Some((number(x)?, number(y))))).collect();
    let axes = [span(line.iter().map(|(x, _)| *x)), span(line.iter().filter_map(|(_, y)| *y))];
    frame(HEIGHT + 70, [across, up], axes.each_ref(), |chart| trace(chart, &line, INKS[0]))
}

fn label(Channel { name, unit }: Channel) -> String {
    unit.unwrap_or(name)
}

type Axis = plotters::coord::types::RangedCoordf64;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

/// Without a label, the upright axis has no scale.
fn frame(
    height: u32,
    labels: [&str; 2],
    [across, up]: [&Range<f64>; 2],
    fill: impl FnOnce(&mut Chart) -> Result<(), Box<dyn Error>>,
) -> Drawn {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(20)
            .x_label_area_size(42)
            .y_label_area_size(LABELS_WIDTH)
            .build_cartesian_2d(across.clone(), up.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_desc(labels[0])
            .y_desc(labels[1])
            .y_labels(if labels[1].is_empty() { 0 } else { 7 })
            .x_label_formatter(&|x| tick(*x, across))
            .y_label_formatter(&|y| tick(*y, up))
            .draw()?;
        fill(&mut chart)?;
        area.present()?;
    }
    Ok(svg)
}

fn trace(chart: &mut Chart, line: &Line, ink: RGBColor) -> Result<(), Box<dyn Error>> {
    for stretch in line.split(|(_, value)| value.is_none()).filter(|stretch| !stretch.is_empty()) {
        let points = stretch.iter().filter_map(|(at, value)| Some((*at, (*value)?)));
        // A line of one point would be invisible.
        let dot = if stretch.len() == 1 { 2 } else { 0 };
        chart.draw_series(LineSeries::new(points, ink.filled().stroke_width(2)).point_size(dot))?;
    }
    Ok(())
}
