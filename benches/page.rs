//! The figures, and the page that holds them.

use std::fmt::{self, Write};
use std::fs;
use std::time::Duration;

use crate::{Benchmark, Length};

#[derive(Default)]
pub struct Row {
    measure: String,
    figure: String,
    beside: String,
    target: String,
}

impl Row {
    pub fn new(measure: impl ToString, figure: impl ToString) -> Self {
        Self { measure: measure.to_string(), figure: figure.to_string(), ..Self::default() }
    }

    pub fn beside(self, peer: &str, figure: impl fmt::Display) -> Self {
        Self { beside: format!("{peer}: {figure}"), ..self }
    }

    pub fn target(self, target: impl fmt::Display, is_met: bool) -> Self {
        Self { target: format!("{target}: {}", if is_met { "met" } else { "**missed**" }), ..self }
    }
}

pub struct Outcome {
    pub benchmark: &'static Benchmark,
    /// `None` if it failed.
    pub rows: Option<Vec<Row>>,
    /// The share of the cores' time that a virtual machine's host took meanwhile.
    pub stolen: f64,
}

/// Its lines of the table.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut heads =
            [(format!("[{0}](#{0})", self.benchmark.name), format!("{:.0} %", 100.0 * self.stolen))].into_iter();
        let failure = [Row::new("**It failed to run**", "")];
        self.rows.as_deref().unwrap_or(&failure).iter().try_for_each(|Row { measure, figure, beside, target }| {
            let (name, stolen) = heads.next().unwrap_or_default();
            writeln!(f, "| {name} | {measure} | {figure} | {beside} | {target} | {stolen} |")
        })
    }
}

/// Times in milliseconds. It shows as their median, p99 and worst.
pub struct Spread(Vec<f64>);

impl Spread {
    pub fn of(times: impl IntoIterator<Item = Duration>) -> Self {
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort();
        Self(times.iter().map(|time| time.as_secs_f64() * 1000.0).collect())
    }

    pub fn at(&self, share: f64) -> f64 {
        self.0[(self.0.len() as f64 * share).ceil() as usize - 1]
    }

    pub fn median(&self) -> f64 {
        self.at(0.5)
    }

    pub fn worst(&self) -> f64 {
        self.at(1.0)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [median, p99, worst] = [self.median(), self.at(0.99), self.worst()].map(short);
        write!(f, "{median}, {p99}, {worst} ms")
    }
}

/// To two or three figures.
pub fn short(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

pub fn write(outcomes: &[Outcome], length: Length) -> String {
    let mut page = format!(
        "# Performance\n\n\
         `scripts/bench` prints this page, in about 80 minutes. `scripts/bench NAME…` runs some of it.\n\n\
         The figures are from a release build on {}, against simulated instruments and a private RabbitMQ on the same\n\
         machine. Each peer is measured in the same run. Three times in a cell are the median, the p99 and the worst.\n\
         *Stolen* is the share of the cores' time that the machine's host took meanwhile. It lengthens every wait for another\n\
         thread, so even a few percent show in a p99.\n{}\n\
         | Name | Measure | labharness | Beside | Target | Stolen |\n|---|---|--:|--:|---|--:|\n",
        hardware(),
        length.pick("", "\n**This was a brief run, to which the methods' counts and times don't apply.**\n"),
    );
    page.extend(outcomes.iter().map(Outcome::to_string));
    page += "\n## Methods\n";
    for Outcome { benchmark, .. } in outcomes {
        write!(page, "\n### {}\n\n{}\n", benchmark.name, benchmark.method).unwrap();
    }
    page
}

fn hardware() -> String {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = processor.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": ")).unzip().1;
    let virtually = if processor.contains(" hypervisor") { " (a virtual machine)" } else { "" };
    let cores = std::thread::available_parallelism().unwrap();
    format!("{cores} cores of {}{virtually}", model.unwrap_or(std::env::consts::ARCH))
}
