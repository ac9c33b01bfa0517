//! Measures the guard on the real binary. `docs/performance.md` has the method and the figures.
//!
//! ```text
//! cargo bench --bench safety -- idle [TRIPS]      response times, beside a bare loop
//! cargo bench --bench safety -- loaded [TRIPS]    the same while the model uses every core
//! cargo bench --bench safety -- soak [MINUTES]    a long task with noise and lost frames
//! cargo bench --bench safety -- footprint [SECONDS]    start-up, processor and memory
//! ```

mod footprint;
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../../hil-tests/lab/mod.rs"]
mod lab;
mod soak;
mod trips;
#[path = "../usage.rs"]
mod usage;

use std::time::Duration;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let count = |default| arguments.get(1).map_or(default, |count| count.parse().expect("a whole number"));
    match arguments.first().map(String::as_str) {
        Some("idle") => trips::measure(count(1000), false),
        Some("loaded") => trips::measure(count(1000), true),
        Some("soak") => soak::run(Duration::from_secs(60 * count(30) as u64)),
        Some("footprint") => footprint::measure(Duration::from_secs(count(30) as u64)),
        _ => println!("give one of: idle [TRIPS], loaded [TRIPS], soak [MINUTES], footprint [SECONDS]"),
    }
}
