//! Runs scenarios: the real daemon against simulated instruments, with faults, judged by what the instruments saw.
//!
//! A site's files are only ever read. What runs is a scratch site that is rebuilt from them and can reach nothing else.
//!
//! ```text
//! scenario ─► trial ─► processes ─► `sim` and `run`, in a scratch site
//!               ▲                        │
//!           condition ◄─── seen ◄────────┘ state, writes, status, messages ─► timeline ─► outcome
//! ```

mod comparison;
mod condition;
mod judge;
mod outcome;
mod processes;
mod scenario;
mod scratch;
mod seen;
mod stream;
mod timeline;
mod trial;
mod written;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Context, ensure};

use self::outcome::Problem;
pub use self::outcome::{Outcome, Verdict, junit};
use self::scenario::Scenario;
use self::scratch::{Scratch, Subject};
use crate::files;
use crate::site::Files;

const MAX_DEPTH: usize = 8;

pub struct Runner<'a> {
    /// The site that was asked for.
    pub site: Option<&'a Path>,
    /// For a scenario that is in no site's folder and names no rig.
    pub default_site: &'a Path,
    /// Where to leave each scratch site.
    pub keep_in: Option<&'a Path>,
    pub is_interrupted: &'a AtomicBool,
}

/// These files, and the TOML files in and below these folders.
pub fn find(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        ensure!(path.exists(), "there is no file or folder {}", path.display());
        let before = found.len();
        if path.is_dir() {
            gather(path, 0, &mut found)?
        } else {
            found.push(path.clone())
        }
        ensure!(found.len() > before, "{} holds no scenario; their names end in .toml", path.display());
    }
    Ok(found)
}

fn gather(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    ensure!(depth < MAX_DEPTH, "{} is over {MAX_DEPTH} folders deep; name a folder nearer to it", folder.display());
    let mut paths = files::list(folder).with_context(|| format!("can't list {}", folder.display()))?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    for path in paths {
        if path.is_dir() {
            gather(&path, depth + 1, found)?;
        } else if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) {
            found.push(path);
        }
    }
    Ok(())
}

impl Runner<'_> {
    /// Leaves no process behind. They are tied to the thread that calls this.
    pub fn run(&self, file: &Path) -> Outcome {
        let (began, mut outcome) = (Instant::now(), Outcome::of(file));
        let problem = self.attempt(file, &mut outcome).err();
        outcome.conclude(problem, began.elapsed())
    }

    fn attempt(&self, file: &Path, outcome: &mut Outcome) -> Result<(), Problem> {
        let (written, place): (written::File, _) = Files::in_folder("".as_ref()).parse(&file.to_string_lossy())?;
        outcome.description.clone_from(&written.description);
        let mut subject = Subject::choose(self.site, self.default_site, &written, &place)?;
        outcome.site = Some(subject.name.clone());
        let mut simulators = subject.simulators(&written, &place)?;
        let scratch = Scratch::write(&subject, &simulators, &written, &place, self.keep_in)?;
        outcome.kept_in = self.keep_in.map(|_| scratch.path().display().to_string());
        let scenario = Scenario::resolve(written, &place, &subject.site, &mut simulators)?;
        let (timeline, result) = trial::run(&scenario, scratch.path(), simulators.measures(), self.is_interrupted);
        outcome.timeline = timeline;
        result
    }
}
