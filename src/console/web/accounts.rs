//! The file of accounts. `labharness user` changes it, and the daemon only reads it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fmt, fs, io};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::password::Password;
use crate::files;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// In lower case, since tablets capitalise what is typed. It is safe to put in a log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name(String);

impl std::str::FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.len() <= 32
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let remedy = "a name has up to 32 letters, digits, `.`, `_` or `-`, and begins with a letter or digit";
        if is_plain { Ok(Self(text.to_ascii_lowercase())) } else { Err(remedy.into()) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

text_form!(Name);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub role: Role,
    pub argon2id: Password,
}

pub type Roll = BTreeMap<Name, Account>;

pub struct Accounts {
    path: PathBuf,
}

impl Accounts {
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn read(&self) -> anyhow::Result<Roll> {
        let path = self.path.display();
        match fs::read(&self.path) {
            Err(fault) if fault.kind() == io::ErrorKind::NotFound => Ok(Roll::new()),
            json => serde_json::from_slice(&json.with_context(|| format!("can't read {path}; use sudo"))?)
                .with_context(|| format!("{path} is damaged; delete it, and add the accounts again")),
        }
    }

    /// Writes nothing if `edit` fails. Two commands at once take turns.
    pub fn change(&self, edit: impl FnOnce(&mut Roll) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let cannot = || format!("can't write {}", self.path.display());
        self.path.parent().into_iter().try_for_each(fs::create_dir_all).with_context(cannot)?;
        let turn = files::private().append(true).open(self.path.with_extension("lock")).with_context(cannot)?;
        turn.lock().with_context(cannot)?;
        let mut roll = self.read()?;
        edit(&mut roll)?;
        files::replace(&self.path, &serde_json::to_vec_pretty(&roll)?).with_context(cannot)
    }
}
