//! The audit log: one JSON entry a line, each holding the SHA-256 of the line before.
//!
//! A second file holds the newest line's number and hash, so that a change to the log's end shows too.
//! A long log is cut into segments, and the loss of the oldest shows unless a later entry accounts for it.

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
const MAX_ENTRY_BYTES: u64 = 1 << 20;
const SEGMENTS: u64 = 8;
const TRIMMED: &str = "audit_trimmed";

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

/// The segments that have been closed, oldest first, each with the number of its last entry.
fn segments(log: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let segment = |entry: fs::DirEntry| {
        let path = entry.path();
        let last = path.file_stem()?.to_str()?.rsplit_once('.')?.1.parse().ok()?;
        (path == segment_path(log, last)).then_some((last, path))
    };
    let mut segments: Vec<_> = fs::read_dir(log.parent().unwrap_or(log))?.flatten().filter_map(segment).collect();
    segments.sort();
    Ok(segments)
}

fn segment_path(log: &Path, last: u64) -> PathBuf {
    log.with_extension(format!("{last:012}.jsonl"))
}

/// All the log's files. A copy made in this order verifies, even if the log grows meanwhile.
pub fn paths(log: &Path) -> io::Result<Vec<PathBuf>> {
    let segments = segments(log)?.into_iter().map(|(_, path)| path);
    Ok([head_path(log)].into_iter().chain(segments).chain([log.into()]).filter(|path| path.exists()).collect())
}

fn last_line(mut file: &File) -> io::Result<Option<Vec<u8>>> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_ENTRY_BYTES)))?;
    BufReader::new(file).split(b'\n').last().transpose()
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
            let (file, mut head) = (files::open_lines(path)?, Head::default());
            let last = match (last_line(&file)?, segments(path)?.pop()) {
                (None, Some((_, newest))) => last_line(&File::open(newest)?)?,
                (last, _) => last,
            };
            if let Some(last) = last {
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

    /// Begins a new segment if it is time to, and deletes the oldest ones that leave no room for it.
    pub fn keep_within(&mut self, max_bytes: u64) -> Result<(), Error> {
        let path = &self.path.clone();
        if self.file.metadata().map_err(Error::at(path))?.len() < max_bytes / SEGMENTS {
            return Ok(());
        }
        self.sync()?;
        let mut begin_segment = || {
            fs::rename(path, segment_path(path, self.head.entries))?;
            self.file = files::open_lines(path)?;
            files::sync_folder_of(path).and_then(|()| segments(path))
        };
        let (mut surplus, mut bytes) = (begin_segment().map_err(Error::at(path))?, max_bytes / SEGMENTS);
        while let Some((_, newest)) = surplus.last() {
            bytes += newest.metadata().map_err(Error::at(newest))?.len();
            if bytes > max_bytes {
                break;
            }
            surplus.pop();
        }
        if let Some((through, _)) = surplus.last() {
            self.add(TRIMMED, "daemon", None, json!({"through": through}), false).and_then(|()| self.sync())?;
        }
        surplus.into_iter().try_for_each(|(_, segment)| fs::remove_file(segment)).map_err(Error::at(path))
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

/// Shows `visit` each line of the log, with its file and its number there, until that fails.
fn read(log: &Path, mut visit: impl FnMut(&Path, u64, &[u8]) -> Result<(), String>) -> Result<(), String> {
    let unreadable = |fault: io::Error| format!("can't read {}: {fault}", log.display());
    // All are opened first, as the daemon may delete the oldest.
    let closed = segments(log).map_err(unreadable)?.into_iter().map(|(_, path)| path);
    let files: io::Result<Vec<_>> = closed.chain([log.into()]).map(|path| Ok((File::open(&path)?, path))).collect();
    for (file, path) in files.map_err(unreadable)? {
        let (mut file, mut line, mut number) = (BufReader::new(file), Vec::new(), 0);
        while file.read_until(b'\n', &mut line).map_err(unreadable)? > 0 && line.pop() == Some(b'\n') {
            number += 1;
            visit(&path, number, &std::mem::take(&mut line))?;
        }
    }
    Ok(())
}

/// Follows the log's lines, to tell whether each holds.
struct Chain {
    noted: Option<Head>,
    head: Head,
    /// How many entries are gone from the start, and how many of those the log accounts for.
    missing: u64,
    trimmed: u64,
}

impl Chain {
    /// Call it before reading the log, as the daemon may be adding to that.
    fn of(path: &Path) -> Self {
        Self { noted: Head::read(path), head: Head::default(), missing: 0, trimmed: 0 }
    }

    /// `entry` is what the line holds, if it can be read.
    fn follow(&mut self, line: &[u8], entry: Option<&Entry>) -> Result<(), &'static str> {
        let entry = entry.ok_or("this isn't an audit entry")?;
        if self.head.entries == 0 && entry.number > 1 {
            self.missing = entry.number - 1;
            self.head = Head { entries: self.missing, hash: entry.previous.clone() };
        }
        if entry.number != self.head.entries + 1 {
            return Err("entries are missing or out of order here");
        }
        if entry.previous != self.head.hash {
            return Err("the entry before this one has been changed");
        }
        self.trimmed = entry.details["through"].as_u64().filter(|_| entry.event == TRIMMED).unwrap_or(self.trimmed);
        self.head.follow(line);
        match &self.noted {
            Some(noted) if noted.entries == self.head.entries && *noted != self.head => {
                Err("this entry has been changed")
            }
            _ => Ok(()),
        }
    }

    fn end(self, path: &Path) -> Result<Head, String> {
        let Self { noted, head, missing, trimmed } = self;
        match noted {
            _ if missing > trimmed => {
                Err(format!("{} has lost its entries {} to {missing}", path.display(), trimmed + 1))
            }
            Some(noted) if noted.entries > head.entries => {
                Err(format!("{} ends at entry {}, but had {}", path.display(), head.entries, noted.entries))
            }
            None if head.entries > 0 => {
                Err(format!("{} is missing or damaged, so the log's end can't be checked", head_path(path).display()))
            }
            _ => Ok(head),
        }
    }
}

/// Shows `visit` every entry that can be read, even past a break in the chain. True if the whole chain holds.
pub fn glean(path: &Path, mut visit: impl FnMut(Entry)) -> bool {
    let (mut chain, mut holds) = (Chain::of(path), true);
    let outcome = read(path, |_, _, line| {
        let entry = serde_json::from_slice(line).ok();
        holds = holds && chain.follow(line, entry.as_ref()).is_ok();
        entry.into_iter().for_each(&mut visit);
        Ok(())
    });
    holds && outcome.and_then(|()| chain.end(path)).is_ok()
}

/// Checks the whole chain, showing `visit` each entry that holds, and says where it first breaks.
pub fn verify(path: &Path, mut visit: impl FnMut(Entry)) -> Result<Head, String> {
    let mut chain = Chain::of(path);
    read(path, |file, number, line| {
        let entry = serde_json::from_slice(line).ok();
        chain.follow(line, entry.as_ref()).map_err(|how| format!("{}:{number}: {how}", file.display()))?;
        entry.into_iter().for_each(&mut visit);
        Ok(())
    })?;
    chain.end(path)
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
    fn a_trimmed_log_stays_within_its_size_and_verifies_until_a_segment_is_taken() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.jsonl");
        for _ in 0..60 {
            add(&path, &["first", "second", "third"]);
            AuditLog::open(&path, Sealer::default()).unwrap().keep_within(8000).unwrap();
            assert!(paths(&path).unwrap().iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 8000);
        }
        let mut kept = 0;
        assert!(verify(&path, |_| kept += 1).unwrap().entries > 180 && (20..60).contains(&kept), "{kept}");
        assert!(glean(&path, drop));
        fs::remove_file(&segments(&path).unwrap()[0].1).unwrap();
        assert!(verify(&path, drop).unwrap_err().contains("has lost its entries"));
    }

    #[test]
    fn any_edit_removal_or_truncation_shows_and_later_entries_do_not_hide_it() {
        let edits: [fn(&mut Vec<String>); 6] = [
            |lines| _ = lines.remove(0),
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
            let mut gleaned = 0;
            assert!(!glean(&path, |_| gleaned += 1) && gleaned == lines.len(), "edit {index}");
            add(&path, &["fourth", "fifth"]);
            assert!(verify(&path, drop).is_err(), "edit {index}, then more entries");
        }
    }
}
