//! The audit log: one JSON entry a line, each holding the SHA-256 of the line before.
//!
//! A second file holds the newest line's number and hash, so that a change to the log's end shows too.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Error, Sealer};
use crate::files;

/// No entry is longer, so the last one can be found from the end of the file.
const MAX_ENTRY_BYTES: u64 = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub number: u64,
    pub at: Timestamp,
    pub event: String,
    pub by: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Uuid>,
    /// `{"sealed": …}` for a T3 or T4 task.
    pub details: Value,
    pub previous: String,
}

/// The newest entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Head {
    pub entries: u64,
    pub hash: String,
}

impl Head {
    fn follow(&mut self, line: &[u8]) {
        *self = Self { entries: self.entries + 1, hash: hex::encode(Sha256::digest(line)) };
    }

    fn read(log: &Path) -> Option<Self> {
        let text = fs::read_to_string(head_path(log)).ok()?;
        let (entries, hash) = text.trim().split_once(' ')?;
        Some(Self { entries: entries.parse().ok()?, hash: hash.into() })
    }
}

fn head_path(log: &Path) -> PathBuf {
    log.with_extension("head")
}

pub struct AuditLog {
    path: PathBuf,
    file: File,
    head_file: File,
    head: Head,
    sealer: Sealer,
    unwritten: Vec<u8>,
}

impl AuditLog {
    /// The caller holds the site's lock.
    pub fn open(path: &Path, sealer: Sealer) -> Result<Self, Error> {
        let open = || {
            let mut file = files::open_lines(path)?;
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_ENTRY_BYTES)))?;
            let mut head = Head::default();
            if let Some(last) = BufReader::new(&file).split(b'\n').last().transpose()? {
                head.entries = serde_json::from_slice::<Entry>(&last).map_or(0, |entry| entry.number.saturating_sub(1));
                head.follow(&last);
            }
            // If the log has lost or changed its end, the chain goes on from the true one, and the break stays visible.
            let head = Head::read(path).filter(|noted| noted.entries >= head.entries).unwrap_or(head);
            let head_file = files::private().write(true).open(head_path(path))?;
            files::sync_folder_of(path)?;
            io::Result::Ok((file, head_file, head))
        };
        let (file, head_file, head) = open().map_err(Error::at(path))?;
        Ok(Self { path: path.into(), file, head_file, head, sealer, unwritten: Vec::new() })
    }

    /// The entry is durable after the next [`Self::sync`].
    pub fn add(
        &mut self,
        event: &str,
        by: &str,
        session: Option<Uuid>,
        details: Value,
        is_secret: bool,
    ) -> Result<(), Error> {
        let number = self.head.entries + 1;
        let details = if is_secret { self.sealer.seal_json(&seal_name(number), &details)? } else { details };
        let entry = Entry {
            number,
            at: Timestamp::now(),
            event: event.into(),
            by: by.into(),
            session,
            details,
            previous: self.head.hash.clone(),
        };
        let line = json!(entry).to_string();
        self.head.follow(line.as_bytes());
        self.unwritten.extend(line.bytes().chain([b'\n']));
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        self.file
            .write_all(&std::mem::take(&mut self.unwritten))
            .and_then(|()| self.file.sync_data())
            .map_err(Error::at(&self.path))?;
        // Written second and not synced, so it may trail the log but never lead it.
        let head = format!("{:020} {}\n", self.head.entries, self.head.hash);
        self.head_file.write_all_at(head.as_bytes(), 0).map_err(Error::at(&self.path))
    }
}

fn seal_name(number: u64) -> String {
    format!("audit entry {number}")
}

impl Entry {
    /// Replaces sealed details with what they hold.
    pub fn unseal(&mut self, sealer: &Sealer) -> Result<(), Error> {
        sealer.unseal_json(&seal_name(self.number), &mut self.details)
    }
}

/// Checks the whole chain, showing `visit` each entry that holds, and says where it first breaks.
pub fn verify(path: &Path, mut visit: impl FnMut(Entry)) -> Result<Head, String> {
    // Read first, as the daemon may be adding to the log.
    let noted = Head::read(path);
    let unreadable = |fault: io::Error| format!("can't read {}: {fault}", path.display());
    let (mut log, mut head, mut line) =
        (BufReader::new(File::open(path).map_err(unreadable)?), Head::default(), Vec::new());
    while log.read_until(b'\n', &mut line).map_err(unreadable)? > 0 && line.pop() == Some(b'\n') {
        let broken = |how: &str| Err(format!("{}:{}: {how}", path.display(), head.entries + 1));
        match serde_json::from_slice::<Entry>(&line) {
            Err(_) => return broken("this isn't an audit entry"),
            Ok(entry) if entry.number != head.entries + 1 => return broken("entries are missing or out of order here"),
            Ok(entry) if entry.previous != head.hash => return broken("the entry before this one has been changed"),
            Ok(entry) => visit(entry),
        }
        head.follow(&std::mem::take(&mut line));
        if noted.as_ref().is_some_and(|noted| noted.entries == head.entries && *noted != head) {
            return Err(format!("{}:{}: this entry has been changed", path.display(), head.entries));
        }
    }
    match noted {
        Some(noted) if noted.entries > head.entries => {
            Err(format!("{} ends at entry {}, but had {}", path.display(), head.entries, noted.entries))
        }
        None if head.entries > 0 => {
            Err(format!("{} is missing or damaged, so the log's end can't be checked", head_path(path).display()))
        }
        _ => Ok(head),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(path: &Path, operators: &[&str]) {
        let mut log = AuditLog::open(path, Sealer::new(&[1; 32])).unwrap();
        operators.iter().for_each(|by| log.add("reset", by, None, json!({"limit": 1050}), *by == "secret").unwrap());
        log.sync().unwrap();
    }

    #[test]
    fn the_chain_goes_on_after_a_torn_line_and_hides_sealed_details() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.jsonl");
        add(&path, &["first"]);
        File::options().append(true).open(&path).unwrap().write_all(b"{\"number\":2,").unwrap();
        add(&path, &["secret"]);
        let mut entries = Vec::new();
        assert_eq!(verify(&path, |entry| entries.push(entry)).unwrap().entries, 2);
        assert!(entries[1].details["limit"].is_null());
        entries[1].unseal(&Sealer::new(&[1; 32])).unwrap();
        assert_eq!(entries[1].details["limit"], 1050);
    }

    #[test]
    fn any_edit_removal_or_truncation_shows_and_later_entries_do_not_hide_it() {
        let edits: [fn(&mut Vec<String>); 5] = [
            |lines| lines[0] = lines[0].replace("first", "other"),
            |lines| lines[2] = lines[2].replace("third", "other"),
            |lines| _ = lines.remove(1),
            |lines| _ = lines.pop(),
            |lines| lines.swap(0, 1),
        ];
        for (index, edit) in edits.iter().enumerate() {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("audit.jsonl");
            add(&path, &["first", "second", "third"]);
            let mut lines = fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
            edit(&mut lines);
            fs::write(&path, lines.join("\n") + "\n").unwrap();
            assert!(verify(&path, drop).is_err(), "edit {index}");
            add(&path, &["fourth", "fifth"]);
            assert!(verify(&path, drop).is_err(), "edit {index}, then more entries");
        }
    }
}
