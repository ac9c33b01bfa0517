//! How a scenario went, as text, JSON and JUnit XML.

use std::path::Path;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;

use super::timeline::Entry;
use crate::site::{self, Place};

/// Of the timeline, in a terminal. JSON and JUnit have all of it.
const SHOWN_ENTRIES: usize = 80;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    /// The rig didn't do as expected.
    Failed,
    /// The scenario couldn't be run to its end.
    Error,
}

#[derive(Serialize)]
pub struct Problem {
    file: Option<String>,
    line: Option<usize>,
    /// Or else the cause of an error.
    message: String,
    /// For a failure, whose `message` says what was expected.
    seen: Option<String>,
}

impl Problem {
    pub fn failure(place: &Place, expected: String, seen: String) -> Self {
        Self { seen: Some(seen), ..place.error(format_args!("expected {expected}")).into() }
    }

    pub fn error(message: impl Into<String>) -> Self {
        Self { file: None, line: None, message: message.into(), seen: None }
    }

    pub fn summary(&self) -> String {
        let seen = self.seen.as_ref().map(|seen| format!("; saw {seen}")).unwrap_or_default();
        format!("{}{seen}", self.message)
    }

    fn describe(&self) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let place = self.file.as_ref().map(|file| format!("{file}{line}: ")).unwrap_or_default();
        let seen = self.seen.as_ref().map(|seen| format!("\n  saw: {}", one_line(seen))).unwrap_or_default();
        format!("  {}{seen}\n", one_line(&(place + &self.message)))
    }
}

impl From<site::Error> for Problem {
    fn from(site::Error { file, line, message }: site::Error) -> Self {
        Self { file: Some(file.display().to_string()), line, message, seen: None }
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Self::error(format!("{error:#}"))
    }
}

#[derive(Serialize)]
pub struct Outcome {
    file: String,
    pub description: Option<String>,
    /// Whose profile was tested.
    pub site: Option<String>,
    pub verdict: Verdict,
    seconds: f64,
    problem: Option<Problem>,
    pub kept_in: Option<String>,
    pub timeline: Vec<Entry>,
}

impl Outcome {
    pub(super) fn of(file: &Path) -> Self {
        let (file, verdict, timeline) = (file.display().to_string(), Verdict::Error, Vec::new());
        Self { file, description: None, site: None, verdict, seconds: 0.0, problem: None, kept_in: None, timeline }
    }

    pub(super) fn conclude(self, problem: Option<Problem>, took: Duration) -> Self {
        let verdict = match &problem {
            None => Verdict::Passed,
            Some(Problem { seen: Some(_), .. }) => Verdict::Failed,
            Some(_) => Verdict::Error,
        };
        Self { verdict, problem, seconds: took.as_millis() as f64 / 1000.0, ..self }
    }

    /// A line, and then the details of anything but a pass.
    pub fn describe(&self, with_timeline: bool) -> String {
        let word = match self.verdict {
            Verdict::Passed => "pass ",
            Verdict::Failed => "FAIL ",
            Verdict::Error => "ERROR",
        };
        let site = self.site.as_ref().map(|site| format!(" on {site}")).unwrap_or_default();
        let mut text = one_line(&format!("{word} {}{site} ({:.1} s)", self.file, self.seconds)) + "\n";
        if let Some(problem) = &self.problem {
            text.extend(self.description.iter().map(|words| format!("  {}\n", one_line(words))));
            text += &problem.describe();
        }
        text.extend(self.kept_in.iter().map(|folder| format!("  its scratch site is {}\n", one_line(folder))));
        if with_timeline || self.problem.is_some() {
            let skipped = if with_timeline { 0 } else { self.timeline.len().saturating_sub(SHOWN_ENTRIES) };
            text.extend((skipped > 0).then(|| format!("  ({skipped} earlier entries; --timeline shows them)\n")));
            text.extend(self.timeline[skipped..].iter().map(|entry| format!("{entry}\n")));
        }
        text
    }

    fn test_case(&self) -> TestCase {
        let mut status = match self.verdict {
            Verdict::Passed => TestCaseStatus::success(),
            Verdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Verdict::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        if let Some(problem) = &self.problem {
            status.set_message(for_xml(&problem.summary())).set_description(for_xml(&problem.describe()));
        }
        let file = Path::new(&self.file);
        let mut case = TestCase::new(for_xml(&file.file_stem().unwrap_or_default().to_string_lossy()), status);
        case.set_classname(for_xml(&file.parent().unwrap_or(file).to_string_lossy()));
        case.set_time(Duration::from_secs_f64(self.seconds)).set_system_out(for_xml(&self.describe(true)));
        case
    }
}

pub fn junit(outcomes: &[Outcome], took: Duration) -> Result<String, SerializeError> {
    let (mut report, mut suite) = (Report::new("labharness hil"), TestSuite::new("scenarios"));
    suite.set_time(took).add_test_cases(outcomes.iter().map(Outcome::test_case));
    report.set_time(took).add_test_suite(suite);
    report.to_string()
}

fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

/// The writer drops control characters, but not these two, which XML forbids as well.
fn for_xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
