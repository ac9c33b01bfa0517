//! Reads a furnace's temperature through the library: `cargo run --example submit -- URL CALLER CALLEE`.

use labharness::caller::{Caller, Request, Settings, State};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, id, callee] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give the broker's URL, the caller's id and the callee's".into());
    };
    let caller = Caller::open(Settings::new(url, id)).await?;
    let request = Request::new("furnace-process", "Read the furnace temperature")
        .input("steps", json!([{"skill": "read_temperature", "args": {}}]));

    let mut task = caller.submit(callee, request).await?;
    while let Some(update) = task.next().await? {
        println!("{}: {:?}", update.kind(), update.message().unwrap_or_default());
    }
    let outcome = task.outcome().await?;
    caller.close().await;

    if outcome.state != State::Completed {
        return Err(format!("{}: {}", outcome.state, outcome.message.unwrap_or_default()).into());
    }
    println!("{:#}", outcome.outputs);
    Ok(())
}
