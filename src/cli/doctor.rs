//! `labharness doctor`: prints each finding, and fails if any is a failure.

use std::path::Path;

use serde_json::json;

use super::output::{Output, inline};
use crate::doctor::{self, Finding, Level};

pub fn run(folder: &Path, output: Output) -> anyhow::Result<()> {
    let findings = doctor::examine(folder);
    let [warnings, failures] =
        [Level::Warning, Level::Failure].map(|level| findings.iter().filter(|it| it.level == level).count());
    output.report(&json!({"ok": failures == 0, "findings": findings}), || {
        let lines: String = findings.iter().map(describe).collect();
        format!("{lines}\nFailures: {failures}. Warnings: {warnings}.")
    })?;
    anyhow::ensure!(failures == 0, "not every check passed; each failure has a remedy under it");
    Ok(())
}

fn describe(Finding { check, subject, level, message, remedy }: &Finding) -> String {
    let level = match level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Failure => "FAILURE",
    };
    let remedy = remedy.as_ref().map(|remedy| format!("{:24}{}\n", "", inline(remedy))).unwrap_or_default();
    format!("{level:9}{check:15}{}: {}\n{remedy}", inline(subject), inline(message))
}
