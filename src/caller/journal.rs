//! The layout of a caller's state folder, and reading it. Reading takes no lock: only `spool` writes.
//!
//! ```text
//! open/HANDLE        a task's journal: one JSON entry a line, only ever added to
//! ended/HANDLE       the same, moved here once the task has ended
//! forgotten/HANDLE   an empty file, so that late messages for a deleted task are dropped
//! ties/NAME          a link from a session, or from an answer that names no submission, to a handle
//! ```

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::story::{Entry, Story};
use super::{Error, Status};
use crate::files;
use crate::hcp::PeerId;

/// A task's name, which is safe as a file's. It has no dot, which tells it from a channel's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Handle(String);

impl Handle {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Handle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-:".contains(&byte);
        if (1..=128).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') {
            return Ok(Self(text.into()));
        }
        let rule = "use up to 128 letters, digits, \"_\", \":\" or, after the first, \"-\"";
        Err(format!("\"{:.80}\" can't be a task's id; {rule}", text.escape_debug()))
    }
}

impl From<Uuid> for Handle {
    fn from(session: Uuid) -> Self {
        Self(session.to_string())
    }
}

impl std::fmt::Display for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

text_form!(Handle);

pub const OPEN: &str = "open";
pub const ENDED: &str = "ended";
pub const FORGOTTEN: &str = "forgotten";
pub const TIES: &str = "ties";

/// Turns a journal's entries into lines of text that give nothing away, and back. Each is told the task's handle.
pub struct Cipher {
    pub seal: Box<Seal>,
    pub open: Box<Unseal>,
}

type Seal = dyn Fn(&str, &[u8]) -> Option<String> + Send + Sync;
type Unseal = dyn Fn(&str, &str) -> Option<Vec<u8>> + Send + Sync;

/// One caller's part of a state folder.
#[derive(Clone)]
pub struct Shelves(pub PathBuf, pub Option<Arc<Cipher>>);

impl Shelves {
    pub fn line(&self, handle: &Handle, entry: &Entry) -> Result<String, Error> {
        let plain = serde_json::json!(entry).to_string();
        let Some(cipher) = &self.1 else { return Ok(plain + "\n") };
        let sealed = (cipher.seal)(handle.as_str(), plain.as_bytes());
        Ok(sealed.ok_or_else(|| Error::at(&self.0)(io::Error::other("an entry couldn't be encrypted")))? + "\n")
    }

    /// A line may be from before there was a cipher.
    fn entry(&self, handle: &Handle, line: &[u8]) -> Option<Entry> {
        let opened =
            self.1.as_ref().and_then(|cipher| (cipher.open)(handle.as_str(), str::from_utf8(line).ok()?.trim_end()));
        serde_json::from_slice(opened.as_deref().unwrap_or(line)).ok()
    }

    pub fn path(&self, shelf: &str, handle: &Handle) -> PathBuf {
        self.0.join(shelf).join(handle.as_str())
    }

    pub fn tie(&self, name: &str) -> PathBuf {
        self.0.join(TIES).join(name)
    }

    /// The mark of a callee that has been seen to set `in_reply_to`.
    pub fn callee_mark(&self, callee: &PeerId) -> PathBuf {
        self.tie(&format!("callee-{callee}"))
    }

    pub fn names_its_answers(&self, callee: &PeerId) -> bool {
        self.callee_mark(callee).is_symlink()
    }

    /// The shelves are searched in the order in which a task moves, so that none is missed on its way.
    pub fn knows(&self, handle: &Handle) -> bool {
        [OPEN, ENDED, FORGOTTEN].into_iter().any(|shelf| self.path(shelf, handle).exists())
    }

    pub fn follow(&self, tie: &Path) -> Option<Handle> {
        fs::read_link(tie).ok()?.to_str()?.parse().ok().filter(|handle| self.knows(handle))
    }

    pub fn of_session(&self, session: Uuid) -> Option<Handle> {
        self.follow(&self.tie(&session.to_string()))
    }

    /// By a handle or a session's id.
    pub fn find(&self, name: &str) -> Option<Handle> {
        name.parse().ok().filter(|handle| self.knows(handle)).or_else(|| self.of_session(name.parse().ok()?))
    }

    pub fn list(&self, shelf: &str) -> Result<Vec<Handle>, Error> {
        let folder = self.0.join(shelf);
        let paths = files::list(&folder).map_err(Error::at(&folder))?;
        Ok(paths.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
    }

    pub fn statuses(&self) -> Result<Vec<Status>, Error> {
        let mut all = Vec::new();
        for handle in [self.list(OPEN)?, self.list(ENDED)?].concat() {
            match Journal::read(self, &handle) {
                Err(Error::Forgotten(_)) => {}
                journal => all.push(journal?.story.status),
            }
        }
        all.sort_by(|a, b| (a.since, &a.handle).cmp(&(b.since, &b.handle)));
        all.dedup_by(|a, b| a.handle == b.handle);
        Ok(all)
    }
}

/// A task's story, as far as its file has been read.
pub struct Journal {
    pub story: Story,
    pub bytes_read: u64,
    /// A submission that never left is removed, and its handle may then be used again.
    file_id: Option<(u64, Option<SystemTime>)>,
}

impl Journal {
    /// For a task that has no file yet.
    pub fn unwritten(story: Story) -> Self {
        Self { story, bytes_read: 0, file_id: None }
    }

    pub fn read(shelves: &Shelves, handle: &Handle) -> Result<Self, Error> {
        let (file, path) = open(shelves, handle)?;
        let mut line = Vec::new();
        BufReader::new(file).read_until(b'\n', &mut line).map_err(Error::at(&path))?;
        let Some(Entry::Opened(opening)) = shelves.entry(handle, &line) else {
            return Err(Error::at(&path)(io::Error::other("it isn't a task's journal, so move it away")));
        };
        let mut journal = Self::unwritten(Story::new(opening));
        journal.catch_up(shelves)?;
        Ok(journal)
    }

    /// Takes in the whole lines that have been added. It passes over one that is damaged, or from a later version.
    pub fn catch_up(&mut self, shelves: &Shelves) -> Result<(), Error> {
        let (mut file, path) = open(shelves, &self.story.opening.handle)?;
        let mut read_on = || {
            let metadata = file.metadata()?;
            let id = Some((metadata.ino(), metadata.created().ok()));
            if std::mem::replace(&mut self.file_id, id) != id {
                self.bytes_read = 0;
            }
            file.seek(io::SeekFrom::Start(self.bytes_read))?;
            let (mut lines, mut line) = (BufReader::new(&file), Vec::new());
            while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                match shelves.entry(&self.story.opening.handle, &line) {
                    Some(Entry::Opened(opening)) => self.story = Story::new(opening),
                    Some(entry) => self.story.add(entry),
                    None => {}
                }
                self.bytes_read += line.len() as u64;
                line.clear();
            }
            Ok(())
        };
        read_on().map_err(Error::at(&path))
    }
}

fn open(shelves: &Shelves, handle: &Handle) -> Result<(File, PathBuf), Error> {
    for path in [OPEN, ENDED].map(|shelf| shelves.path(shelf, handle)) {
        match File::open(&path) {
            Err(fault) if fault.kind() == io::ErrorKind::NotFound => {}
            file => return Ok((file.map_err(Error::at(&path))?, path)),
        }
    }
    Err(Error::Forgotten(handle.to_string()))
}
