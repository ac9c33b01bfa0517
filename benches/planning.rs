//! Times the planner beside llama.cpp. The scripts in `planning/` do the work.

use serde::Deserialize;

use crate::page::Row;
use crate::{Benchmark, Length, figures_of, script};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "planning",
    method: "\
The default model plans the last 120 requests of `evals/tuning.jsonl`. llama.cpp, built for the same processor and given the same model as Q4_0 and the
same cached prompt, then reads each request that gave a plan and writes its steps. The first run builds llama.cpp and converts the model for it.
[The model](model.md#measurements) has its accuracy.",
    run,
};

#[derive(Deserialize)]
struct Figures {
    ours: Speed,
    theirs: Speed,
    peak_gb: f64,
}

#[derive(Deserialize)]
struct Speed {
    median_s: f64,
    p90_s: f64,
    prefill: f64,
    decode: f64,
}

fn run(length: Length) -> Vec<Row> {
    let arguments = [env!("CARGO_BIN_EXE_labharness"), length.pick("120", "12")];
    let Figures { ours, theirs, peak_gb } = figures_of(script("benches/planning/run").args(arguments));
    let plan = |it: &Speed| format!("{:.2}, {:.2} s", it.median_s, it.p90_s);
    let rates = |it: &Speed| format!("{:.0}, {:.1}", it.prefill, it.decode);
    vec![
        Row::new("A plan from words: median and p90", plan(&ours))
            .beside("llama.cpp", plan(&theirs))
            .target("under 3 s, and at most half", ours.median_s < 3.0 && ours.median_s <= theirs.median_s / 2.0),
        Row::new("Tokens a second: prefill and decode", rates(&ours)).beside("llama.cpp", rates(&theirs)),
        Row::new("The model's peak memory", format!("{peak_gb:.2} GB")).target("under 2 GB", peak_gb < 2.0),
    ]
}
