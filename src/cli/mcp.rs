//! `labharness mcp`: reads any declarations that it is given, and serves MCP on standard input and output.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;

use super::capabilities::DECLARATION_FILE;
use super::log;
use super::remote::Remote;
use crate::hcp::{Declaration, PeerId};
use crate::site::units::Time;
use crate::{files, mcp, site};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_WAIT: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
pub struct Args {
    /// A declaration's JSON file, or a folder from `capabilities --export`, in place of asking the callee. Repeatable
    #[arg(long, value_name = "PATH")]
    declarations: Vec<PathBuf>,
    /// The longest that a call waits for its task, before it returns the handle. Keep it below the client's timeout
    #[arg(long, value_name = "TIME", default_value = "45 s")]
    wait: Time,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(site: Option<&Path>, Args { declarations, wait, remote }: Args) -> anyhow::Result<()> {
    ensure!(wait.0 <= MAX_WAIT, "--wait may be up to 24 h; longer tasks are followed by their handle");
    let declared = declarations.iter().map(|path| read_all(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let declared = (!declared.is_empty()).then(|| declared.concat());
    let _log = log::start();
    remote.run(site, async |line| {
        let callee: PeerId = line.callee()?.parse().map_err(|fault: String| anyhow!(fault))?;
        mcp::serve(line.caller.clone(), callee.into(), declared, wait.0).await
    })
}

/// From a file, a capability's folder, or a folder of those.
fn read_all(path: &Path) -> anyhow::Result<Vec<Declaration>> {
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        paths.extend(files::list(path).with_context(|| format!("can't read {}", path.display()))?);
        paths = paths.iter().map(|folder| folder.join(DECLARATION_FILE)).filter(|file| file.is_file()).collect();
        ensure!(
            !paths.is_empty(),
            "{} has no {DECLARATION_FILE}; write it with `capabilities --export`",
            path.display()
        );
    }
    let read = |path: &PathBuf| read(path).with_context(|| format!("can't take declarations from {}", path.display()));
    Ok(paths.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?.concat())
}

/// One declaration, a list of them, or what `capabilities --json` prints.
fn read(path: &Path) -> anyhow::Result<Vec<Declaration>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over {MAX_FILE_BYTES} bytes");
    let json: Value = serde_json::from_str(&site::decode(&bytes)).context("it isn't plain JSON")?;
    let listed =
        json.get("capabilities").unwrap_or(&json).as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
    listed.iter().map(|published| Declaration::from_json(published).map_err(|fault| anyhow!(fault))).collect()
}
