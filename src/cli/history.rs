//! `labharness history`, `artifact` and `forget`: closed tasks, through the daemon's control socket.

use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use uuid::Uuid;

use super::operator::{ask, order};
use super::output::{Output, inline, table};
use crate::console::{History, Piece, Request};

#[derive(clap::Args)]
pub struct Args {
    /// Each must be in the task's request, caller, capability or outcome, or begin its id
    words: Vec<String>,
    /// Only tasks that closed before this time, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    before: Option<Timestamp>,
}

pub fn run(folder: &Path, args: &Args, output: Output) -> anyhow::Result<()> {
    let request = Request::History { search: args.words.join(" "), before: args.before };
    let history: History = serde_json::from_value(ask(folder, &request)?)?;
    output.report(&history, || describe(&history, folder))
}

fn describe(history: &History, folder: &Path) -> String {
    let rows = history.tasks.iter().map(|task| {
        let cut = if task.intent.chars().count() > 60 { "…" } else { "" };
        vec![
            format!("{:.8}", task.session_id.to_string()),
            format!("{:.0}", task.closed_at),
            task.final_state.to_string(),
            task.caller.to_string(),
            inline(&task.capability),
            format!("\"{}{cut}\"", inline(&format!("{:.60}", task.intent))),
        ]
    });
    let mut text = table(&rows.collect::<Vec<_>>());
    match history.tasks.last() {
        None => text += "No closed task matches.\n",
        Some(last) if history.more => text += &format!("For older ones, add --before {}\n", last.closed_at),
        Some(_) => {}
    }
    if history.unreadable > 0 {
        text += &format!("{} couldn't be read; check `data_key_file`\n", history.unreadable);
    }
    if !history.tasks.is_empty() {
        text += &format!("For a report: labharness --site {} artifact ID report.html > report.html", folder.display());
    }
    text
}

fn find(folder: &Path, id: String) -> anyhow::Result<Uuid> {
    id.trim().parse().or_else(|_| Ok(serde_json::from_value(ask(folder, &Request::Find { id })?)?))
}

pub fn forget(folder: &Path, id: String, output: Output) -> anyhow::Result<()> {
    order(folder, &Request::Forget { session: find(folder, id)? }, output)
}

/// Prints the file byte for byte, so that it matches its checksum.
pub fn artifact(folder: &Path, id: String, name: &str) -> anyhow::Result<()> {
    let (session, mut next) = (find(folder, id)?, Some(0));
    while let Some(from) = next {
        let piece: Piece =
            serde_json::from_value(ask(folder, &Request::Download { session, name: name.into(), from })?)?;
        match io::stdout().write_all(piece.text.as_bytes()) {
            // The reader, such as `head`, has all that it wants.
            Err(fault) if fault.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
        next = piece.next;
    }
    Ok(())
}
