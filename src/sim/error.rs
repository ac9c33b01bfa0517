//! What can go wrong when starting the simulators or asking something of them.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("simulators already run in {}; stop them first", .0.display())]
    AlreadyRunning(PathBuf),
    #[error("no simulators run in {}; start them with `labharness sim`", .0.display())]
    NotRunning(PathBuf),
    #[error("{0}")]
    Refused(String),
    #[error("can't start a simulator's thread: {0}")]
    Thread(io::Error),
    #[error("can't {action} {}: {error}", path.display())]
    Io { action: &'static str, path: PathBuf, error: io::Error },
}

impl Error {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action, path: path.into(), error }
    }
}

/// Why the simulators turned a control request down.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("can't understand the request: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("there is no {kind} `{name}`; the {kind}s are {}", known.join(", "))]
    Unknown { kind: &'static str, name: String, known: Vec<String> },
    #[error("`{name}` takes {expected}")]
    Value { name: String, expected: String },
}
