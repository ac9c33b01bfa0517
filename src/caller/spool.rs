//! Writes a caller's state folder, under a lock that its processes share. What it reports as written is on disk.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::journal::{ENDED, FORGOTTEN, Handle, Journal, OPEN, Shelves, TIES};
use super::story::{Entry, Opening, Story};
use super::{Error, Update};
use crate::files;
use crate::hcp::PeerId;

const MAX_OPEN: usize = 1000;
const MAX_ENDED: usize = 1000;
const MAX_ENDED_BYTES: u64 = 256 << 20;
const MAX_FORGOTTEN: usize = 10_000;
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);
/// Past this, a journal keeps the data only of those events that say how the task stands.
const MAX_JOURNAL_BYTES: u64 = 64 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(20);
/// Where a tie leads that belongs to no task. No handle looks like it.
const NOWHERE: &str = "-";

pub enum Admission {
    New,
    Known,
    /// It must wait until this task is answered.
    Behind(Handle),
}

pub struct Spool {
    shelves: Shelves,
    journals: HashMap<Handle, Journal>,
}

impl Spool {
    pub fn open(shelves: Shelves) -> Result<Self, Error> {
        for folder in [OPEN, ENDED, FORGOTTEN, TIES].map(|shelf| shelves.0.join(shelf)) {
            if !folder.is_dir() {
                files::create_private_folder(&folder)
                    .and_then(|()| files::sync_folder_of(&shelves.0))
                    .map_err(Error::at(&folder))?;
            }
        }
        Ok(Self { shelves, journals: HashMap::new() })
    }

    /// Held until it is dropped.
    fn lock(&self) -> Result<File, Error> {
        let (path, began) = (self.shelves.0.join("lock"), Instant::now());
        let file = files::private().write(true).open(&path).map_err(Error::at(&path))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::at(&path)(io::Error::other("a process that may be suspended holds it")));
                }
                Err(TryLockError::Error(fault)) => return Err(Error::at(&path)(fault)),
            }
        }
    }

    fn journal(&mut self, handle: &Handle) -> Result<&Journal, Error> {
        let mut journal = match self.journals.remove(handle) {
            Some(mut journal) => journal.catch_up(&self.shelves).map(|()| journal)?,
            None => Journal::read(&self.shelves, handle)?,
        };
        journal.story.told.clear();
        Ok(self.journals.entry(handle.clone()).or_insert(journal))
    }

    /// The tasks that haven't ended. One that can't be read holds up no other, and its own reader is told why.
    pub fn open_tasks(&mut self) -> Result<impl Iterator<Item = &Story> + use<'_>, Error> {
        let mut open: HashSet<_> = self.shelves.list(OPEN)?.into_iter().collect();
        open.retain(|handle| self.journal(handle).is_ok());
        self.journals.retain(|handle, _| open.contains(handle));
        Ok(self.journals.values().map(|journal| &journal.story).filter(|story| story.status.outcome.is_none()))
    }

    /// The task that an answer without `in_reply_to` would be for.
    fn first_in_line(&mut self) -> Result<Option<Handle>, Error> {
        let shelves = self.shelves.clone();
        let waits = |story: &&Story| story.is_unanswered() && !shelves.names_its_answers(&story.opening.callee);
        let first = self.open_tasks()?.filter(waits).min_by_key(|story| story.opening.at);
        Ok(first.map(|story| story.opening.handle.clone()))
    }

    /// Its submissions then never wait for one another's answers.
    pub fn expect_named_answers(&self, callee: &PeerId) -> Result<(), Error> {
        tie(&self.shelves.callee_mark(callee), NOWHERE)
    }

    pub fn admit(&mut self, opening: Opening) -> Result<Admission, Error> {
        let (_lock, handle) = (self.lock()?, opening.handle.clone());
        if self.shelves.knows(&handle) {
            return Ok(Admission::Known);
        }
        if self.shelves.list(OPEN)?.len() >= MAX_OPEN {
            let cause = format!("{MAX_OPEN} tasks in the state folder haven't ended, which is the limit; forget some");
            return Err(Error::Invalid(cause));
        }
        if opening.command.is_none() {
            let session = self.shelves.tie(handle.as_str());
            if let Some(owner) = self.shelves.follow(&session).filter(|it| self.shelves.path(FORGOTTEN, it).exists()) {
                return Err(Error::Forgotten(owner.to_string()));
            }
            tie(&session, handle.as_str())?;
        } else if !self.shelves.names_its_answers(&opening.callee)
            && let Some(other) = self.first_in_line()?
        {
            return Ok(Admission::Behind(other));
        }
        let path = self.shelves.path(OPEN, &handle);
        files::replace(&path, self.shelves.line(&handle, &Entry::Opened(opening))?.as_bytes())
            .map_err(Error::at(&path))?;
        Ok(Admission::New)
    }

    /// Removes a submission that never left, unless another process has sent it meanwhile.
    pub fn withdraw(&mut self, handle: &Handle) -> Result<(), Error> {
        let _lock = self.lock()?;
        if self.journal(handle)?.story.is_sent { Ok(()) } else { remove(&self.shelves.path(OPEN, handle)) }
    }

    pub fn note(&mut self, handle: &Handle, entry: &Entry) -> Result<(), Error> {
        let _lock = self.lock()?;
        self.append(handle, Some(entry))?.sync_data().map_err(Error::at(&self.shelves.0))?;
        self.shelve_if_ended(handle)
    }

    /// Stores each message that belongs to a task in this folder, and says which did. Those may be acknowledged.
    pub fn file<'a>(&mut self, updates: impl Iterator<Item = &'a Update>) -> Result<Vec<bool>, Error> {
        let _lock = self.lock()?;
        let (mut written, mut are_ours) = (HashMap::new(), Vec::new());
        for update in updates {
            let owner = self.owner_of(update)?;
            are_ours.push(owner.is_some());
            if let Some(handle) = owner.filter(|handle| !self.shelves.path(FORGOTTEN, handle).exists()) {
                let file = self.store(&handle, update)?;
                written.insert(handle, file);
            }
        }
        // Even after a repeat, since whoever wrote the first may have died before syncing it.
        for (handle, file) in written {
            file.sync_data().map_err(Error::at(&self.shelves.0))?;
            self.shelve_if_ended(&handle)?;
        }
        Ok(are_ours)
    }

    fn owner_of(&mut self, update: &Update) -> Result<Option<Handle>, Error> {
        let named = update.in_reply_to().and_then(|id| id.parse().ok()).filter(|handle| self.shelves.knows(handle));
        let mut owner = named.or_else(|| self.shelves.of_session(update.session()?));
        if owner.is_none() && update.is_an_answer() && update.in_reply_to().is_none() {
            // It is matched once and for all, so that it can't later pass for the answer to a newer submission.
            let verdict = self.shelves.tie(&format!("answer-{}", hex::encode(Sha256::digest(&update.0.message_id))));
            if !verdict.is_symlink() {
                tie(&verdict, self.first_in_line()?.as_ref().map_or(NOWHERE, Handle::as_str))?;
            }
            owner = self.shelves.follow(&verdict);
        }
        if let Some((handle, session)) = owner.as_ref().zip(update.session()) {
            tie(&self.shelves.tie(&session.to_string()), handle.as_str())?;
        }
        Ok(owner)
    }

    fn store(&mut self, handle: &Handle, update: &Update) -> Result<File, Error> {
        let shelves = self.shelves.clone();
        let Journal { story, bytes_read, .. } = self.journal(handle)?;
        if update.in_reply_to() == Some(handle.as_str()) {
            tie(&shelves.callee_mark(&story.opening.callee), NOWHERE)?;
        }
        let entry = (!story.has_heard(update)).then(|| {
            let mut update = update.clone();
            let is_vital = update.sequence().is_none() || matches!(update.kind(), "state_changed" | "session_closed");
            if *bytes_read > MAX_JOURNAL_BYTES && !is_vital {
                update.0.payload["data"] = json!({"omitted": true, "percent": update.percent()});
            }
            Entry::Heard(update)
        });
        self.append(handle, entry.as_ref())
    }

    /// Gives the file, for syncing.
    fn append(&self, handle: &Handle, entry: Option<&Entry>) -> Result<File, Error> {
        let path = [OPEN, ENDED].map(|shelf| self.shelves.path(shelf, handle)).into_iter().find(|path| path.exists());
        let path = path.ok_or_else(|| Error::Forgotten(handle.to_string()))?;
        let mut file = files::open_lines(&path).map_err(Error::at(&path))?;
        let line = entry.map(|entry| self.shelves.line(handle, entry)).transpose()?;
        file.write_all(line.unwrap_or_default().as_bytes()).map_err(Error::at(&path))?;
        Ok(file)
    }

    fn shelve_if_ended(&mut self, handle: &Handle) -> Result<(), Error> {
        let [open, ended] = [OPEN, ENDED].map(|shelf| self.shelves.path(shelf, handle));
        if self.journal(handle)?.story.status.outcome.is_some() && open.exists() {
            fs::rename(&open, &ended).map_err(Error::at(&ended))?;
        }
        Ok(())
    }

    pub fn forget(&mut self, handle: &Handle) -> Result<(), Error> {
        let _lock = self.lock()?;
        self.erase(handle)
    }

    fn erase(&mut self, handle: &Handle) -> Result<(), Error> {
        let mark = self.shelves.path(FORGOTTEN, handle);
        files::replace(&mark, b"").map_err(Error::at(&mark))?;
        self.journals.remove(handle);
        [OPEN, ENDED].into_iter().try_for_each(|shelf| remove(&self.shelves.path(shelf, handle)))
    }

    /// Forgets the ended tasks that are too old or too many, and later that they ever were.
    pub fn prune(&mut self) -> Result<(), Error> {
        let _lock = self.lock()?;
        for handle in self.surplus(ENDED, MAX_ENDED)? {
            self.erase(&handle)?;
        }
        for handle in self.surplus(FORGOTTEN, MAX_FORGOTTEN)? {
            remove(&self.shelves.path(FORGOTTEN, &handle))?;
        }
        let ties = self.shelves.0.join(TIES);
        for tie in files::list(&ties).map_err(Error::at(&ties))? {
            let is_young_mark =
                || fs::read_link(&tie).is_ok_and(|to| to == *NOWHERE) && age_and_size(&tie).0 < KEPT_FOR;
            if self.shelves.follow(&tie).is_none() && !is_young_mark() {
                remove(&tie)?;
            }
        }
        Ok(())
    }

    fn surplus(&self, shelf: &str, max_count: usize) -> Result<Vec<Handle>, Error> {
        let measure = |handle| (age_and_size(&self.shelves.path(shelf, &handle)), handle);
        let mut all: Vec<_> = self.shelves.list(shelf)?.into_iter().map(measure).collect();
        all.sort_by_key(|((age, _), _)| *age);
        let mut bytes = 0;
        let fits = |((age, size), _): &&((Duration, u64), Handle)| {
            bytes += size;
            *age < KEPT_FOR && bytes <= MAX_ENDED_BYTES
        };
        let kept = all.iter().take(max_count).take_while(fits).count();
        Ok(all.into_iter().skip(kept).map(|(_, handle)| handle).collect())
    }
}

/// A tie that exists is left as it is.
fn tie(path: &Path, to: &str) -> Result<(), Error> {
    match std::os::unix::fs::symlink(to, path) {
        Err(fault) if fault.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| files::sync_folder_of(path)).map_err(Error::at(path)),
    }
}

fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(fault) if fault.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| files::sync_folder_of(path)).map_err(Error::at(path)),
    }
}

fn age_and_size(path: &Path) -> (Duration, u64) {
    let measure = |it: fs::Metadata| Some((it.modified().ok()?.elapsed().unwrap_or_default(), it.len()));
    fs::symlink_metadata(path).ok().and_then(measure).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::hcp::PeerId;

    fn submit(spool: &mut Spool, handle: &str) -> Handle {
        let (handle, command): (Handle, _) =
            (handle.parse().unwrap(), crate::caller::submission(&PeerId::local(), json!({})));
        let opening =
            Opening { handle: handle.clone(), callee: PeerId::local(), at: command.timestamp, command: Some(command) };
        assert!(matches!(spool.admit(opening), Ok(Admission::New)));
        handle
    }

    fn file(spool: &mut Spool, kind: &str, payload: serde_json::Value) -> bool {
        let update = Update::parse(json!({"type": kind, "payload": payload}).to_string().as_bytes()).unwrap();
        spool.file([&update].into_iter()).unwrap()[0]
    }

    #[test]
    fn a_torn_line_is_dropped_and_old_tasks_are_forgotten_but_open_ones_never() {
        let folder = tempfile::tempdir().unwrap();
        let shelves = Shelves(folder.path().into(), None);
        let mut spool = Spool::open(shelves.clone()).unwrap();
        let append = |path| File::options().append(true).open(path).unwrap();
        for name in ["old", "new"] {
            let handle = submit(&mut spool, name);
            append(shelves.path(OPEN, &handle)).write_all(br#"{"heard":{"hcp"#).unwrap();
            assert!(file(&mut spool, "task_rejected", json!({"in_reply_to": name})));
        }
        let open = submit(&mut spool, "open");
        for path in [shelves.path(ENDED, &"old".parse().unwrap()), shelves.path(OPEN, &open)] {
            append(path).set_modified(SystemTime::now() - KEPT_FOR * 2).unwrap();
        }
        spool.prune().unwrap();
        let left = shelves.statuses().unwrap().into_iter().map(|it| format!("{} {}", it.handle, it.state));
        assert_eq!(left.collect::<Vec<_>>(), ["new REJECTED", "open PENDING"]);
        assert!(file(&mut spool, "task_rejected", json!({"in_reply_to": "old"})), "a late repeat is no orphan");
        assert!(!file(&mut spool, "task_rejected", json!({"in_reply_to": "another's"})));
    }

    #[test]
    fn an_overlong_journal_keeps_how_the_task_stands_and_not_the_bulk() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(Shelves(folder.path().into(), None)).unwrap();
        let handle = submit(&mut spool, "long");
        file(&mut spool, "task_accepted", json!({"in_reply_to": "long"}));
        let path = spool.shelves.path(OPEN, &handle);
        let mut journal = File::options().append(true).open(&path).unwrap();
        journal.set_len(MAX_JOURNAL_BYTES).and_then(|()| journal.write_all(b"\n")).unwrap();
        let data = json!({"percent": 40, "message": "x".repeat(5000)});
        file(
            &mut spool,
            "event",
            json!({"in_reply_to": "long", "event_type": "progress", "sequence": 1, "data": data}),
        );
        assert!(age_and_size(&path).1 < MAX_JOURNAL_BYTES + 1000);
        assert_eq!(spool.journal(&handle).unwrap().story.status.percent, Some(40.0));
    }
}
