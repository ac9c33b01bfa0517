//! Measures the real binary, each time beside a peer where there is one, and prints `docs/performance.md`.
//! `scripts/bench` runs it.

mod abort;
mod accept;
mod backlog;
mod client;
mod fleet;
mod footprint;
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../hil-tests/lab/mod.rs"]
mod lab;
mod load;
mod meter;
mod page;
mod planning;
mod plot;
mod polling;
mod records;
mod restart;
mod retention;
mod soak;
mod step;
mod trips;
mod usage;

use std::process::{Command, ExitCode};

use self::page::{Outcome, Row};
use self::usage::Theft;

static ALL: [Benchmark; 14] = [
    soak::BENCHMARK,
    trips::IDLE,
    trips::LOADED,
    footprint::BENCHMARK,
    polling::BENCHMARK,
    accept::BENCHMARK,
    step::BENCHMARK,
    abort::BENCHMARK,
    fleet::BENCHMARK,
    backlog::BENCHMARK,
    retention::BENCHMARK,
    records::BENCHMARK,
    plot::BENCHMARK,
    planning::BENCHMARK,
];

pub struct Benchmark {
    name: &'static str,
    /// In Markdown, for a run at full length.
    method: &'static str,
    run: fn(Length) -> Vec<Row>,
}

impl Benchmark {
    /// One that panics doesn't take the others' figures with it.
    fn measure(&'static self, length: Length) -> Outcome {
        eprintln!("Running {}", self.name);
        let theft = Theft::watch();
        let rows = std::panic::catch_unwind(|| (self.run)(length)).ok();
        let outcome = Outcome { benchmark: self, rows, stolen: theft.share() };
        eprint!("{outcome}");
        outcome
    }
}

#[derive(Clone, Copy)]
pub enum Length {
    Full,
    Brief,
}

impl Length {
    fn pick<T>(self, full: T, brief: T) -> T {
        if matches!(self, Self::Full) { full } else { brief }
    }
}

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let length = if flags.iter().any(|flag| flag == "--brief") { Length::Brief } else { Length::Full };
    if let Some(unknown) = names.iter().find(|name| ALL.iter().all(|benchmark| benchmark.name != **name)) {
        eprintln!("there is no benchmark `{unknown}`; give any of: {}", ALL.each_ref().map(|it| it.name).join(", "));
        return ExitCode::FAILURE;
    }
    let chosen = ALL.iter().filter(|benchmark| names.is_empty() || names.iter().any(|name| name == benchmark.name));
    let outcomes: Vec<_> = chosen.map(|benchmark| benchmark.measure(length)).collect();
    print!("{}", page::write(&outcomes, length));
    if outcomes.iter().all(|outcome| outcome.rows.is_some()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A command that runs in the checkout.
fn script(program: &str) -> Command {
    let mut command = Command::new(if program.contains('/') {
        [env!("CARGO_MANIFEST_DIR"), program].join("/")
    } else {
        program.into()
    });
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

/// Runs a script that prints its figures as JSON.
fn figures_of<T: serde::de::DeserializeOwned>(script: &mut Command) -> T {
    serde_json::from_str(&lab::output_of(script)).unwrap()
}
