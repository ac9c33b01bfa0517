//! `labharness tools`: starts each of the site's MCP servers, confined, and compares its tools with the site's.

use std::path::Path;

use anyhow::ensure;
use serde_json::json;

use super::output::{Output, inline};
use crate::daemon::check;
use crate::tools::{self, Survey};

pub fn run(folder: &Path, output: Output) -> anyhow::Result<()> {
    let site = check::load(folder)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let names = site.config.tool_servers.keys();
    let surveys: Vec<_> = names.map(|name| runtime.block_on(tools::survey(&site, name))).collect();
    let is_sound = surveys.iter().all(Survey::is_sound);
    output.report(&json!({"ok": is_sound, "servers": surveys}), || match surveys.is_empty() {
        true => "The site has no `[tool_servers]`.".into(),
        false => surveys.iter().map(describe).collect(),
    })?;
    ensure!(is_sound, "not every tool that the site allows can be used");
    Ok(())
}

fn describe(survey: &Survey) -> String {
    let mut lines = vec![format!("{}:", survey.server)];
    lines.extend(survey.problem.iter().flat_map(|problem| problem.lines()).map(|line| format!("  {line}")));
    for entry in &survey.tools {
        let standing = entry.skill.as_ref().map_or("isn't allowed".into(), |skill| format!("is the skill {skill}"));
        lines.push(format!("  {}({}) {standing}", entry.tool, entry.arguments.join(", ")));
        lines.extend(entry.problems.iter().map(|problem| format!("    but {problem}")));
    }
    lines.iter().map(|line| inline(line) + "\n").collect()
}
