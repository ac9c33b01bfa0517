//! `labharness audit` and `labharness safety trip`: read the records of what happened. They need no daemon.

use std::path::Path;

use anyhow::anyhow;
use serde_json::json;

use super::output::{Output, inline, table};
use crate::daemon::custody::StateFolder;
use crate::daemon::{check, journal};
use crate::store::{Sealer, audit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check that no entry has been changed, removed or reordered
    Verify,
    /// Print the entries. Those of T3 and T4 tasks stay sealed unless you can read the site's key
    Show,
}

pub fn run(folder: &Path, command: &Command, output: Output) -> anyhow::Result<()> {
    let state = StateFolder::of(folder);
    match command {
        Command::Verify => match audit::verify(&state.audit_log(), drop) {
            Ok(head) => output.report(&json!({"ok": true, "entries": head.entries, "hash": head.hash}), || {
                format!("the chain of {} entries is whole, and ends in {}", head.entries, head.hash)
            }),
            Err(fault) if output.is_json => {
                output.report(&json!({"ok": false, "message": fault}), String::new).and(Err(anyhow!(fault)))
            }
            Err(fault) => Err(anyhow!(fault)),
        },
        Command::Show => {
            let sealer = sealer(&state);
            let shown = audit::verify(&state.audit_log(), |mut entry| {
                let _stays_sealed = entry.unseal(&sealer);
                let session = entry.session.map(|id| format!(" {id}")).unwrap_or_default();
                let _ = output.report(&entry, || {
                    format!("{:.3} {} by {}{session} {}", entry.at, entry.event, inline(&entry.by), entry.details)
                });
            });
            shown.map(drop).map_err(|fault| anyhow!(fault))
        }
    }
}

pub fn trip(folder: &Path, name: Option<&str>, output: Output) -> anyhow::Result<()> {
    let state = StateFolder::of(folder);
    let record = journal::trip_record(&state, name, &sealer(&state))?;
    output.report(&record, || {
        let text = |key: &str| inline(record["first_cause"][key].as_str().unwrap_or_default());
        let row = |(channel, readings): (&String, &serde_json::Value)| {
            let ends = readings.as_array().into_iter().flat_map(|all| [all.first(), all.last()]).flatten();
            [channel.clone()]
                .into_iter()
                .chain(ends.map(|reading| format!("{} at {} s", rounded(&reading[1]), reading[0])))
                .collect()
        };
        let rows: Vec<_> = record["readings"].as_object().into_iter().flatten().map(row).collect();
        format!(
            "{} at {}: {}\n\n{}\n--json gives every reading.",
            text("name"),
            text("at"),
            text("message"),
            table(&rows)
        )
    })
}

/// Without the digits that a unit's conversion leaves behind.
fn rounded(value: &serde_json::Value) -> String {
    value.as_f64().map_or_else(|| value.to_string(), |number| (number as f32).to_string())
}

/// One without a key, for a user who may not read the site's.
fn sealer(state: &StateFolder) -> Sealer {
    state.last_good_site().and_then(|site| check::sealer(&site)).unwrap_or_default()
}
