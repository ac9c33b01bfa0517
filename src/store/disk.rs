//! sled, under the rules that make it sound: one thread and one tree, an fsync of our own after each flush, values
//! in chunks under 4 KiB, and a small cache.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use super::{Batch, Entry, Error, Medium};
use crate::files;

/// Sixteen values of 8 KiB would put a page in a `blobs/` file, which sled never syncs.
const CHUNK_BYTES: usize = 3 << 10;
const CACHE_BYTES: u64 = 1 << 20;
/// Sorts after every record's key, which is text.
const BATCHES_KEY: &[u8] = b"\xff";
const WITNESS_FILE: &str = "synced";

pub struct Disk {
    folder: PathBuf,
    db: sled::Db,
    /// sled's `flush` doesn't reach the drive; syncing this handle does.
    log: File,
    /// How many batches it has ever taken.
    batches: u64,
    /// sled takes a damaged stretch of its log for the end, and opens as it was before that. This file's count of
    /// batches is written after each sync, so it never leads a store that is whole.
    witness: File,
}

impl Disk {
    /// The caller holds the site's lock.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        prepare(folder).map_err(Error::at(folder))?;
        let damaged = |cause: String| Error::Damaged("the store".into(), cause);
        let opened = std::panic::catch_unwind(|| sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).open());
        let db = opened.map_err(|_| damaged("sled can't read it".into()))?.map_err(|fault| blame(folder, fault))?;
        let handles = || {
            File::open(folder.join("conf"))?.sync_all()?;
            let witness = files::private().read(true).write(true).open(folder.join(WITNESS_FILE))?;
            File::open(folder)?.sync_all()?;
            io::Result::Ok((File::open(folder.join("db"))?, witness))
        };
        let (log, witness) = handles().map_err(Error::at(folder))?;
        let count = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_be_bytes);
        let batches = count(&db.get(BATCHES_KEY).map_err(|fault| blame(folder, fault))?.unwrap_or_default());
        let synced = count(&fs::read(folder.join(WITNESS_FILE)).map_err(Error::at(folder))?);
        if synced == u64::MAX {
            return Err(damaged("part of it couldn't be read when it was last used".into()));
        } else if synced > batches {
            return Err(damaged(format!("it has lost its last {} changes", synced - batches)));
        }
        // What a killed daemon left in the page cache is about to be acted on, so it must be durable first.
        let mut disk = Self { folder: folder.into(), db, log, batches, witness };
        disk.sync().map(|()| disk)
    }

    /// Makes a store of these entries beside `folder`, and gives its path.
    pub fn draft(folder: &Path, entries: impl Iterator<Item = Result<Entry, Error>>) -> Result<PathBuf, Error> {
        const ENTRIES_PER_BATCH: usize = 64;
        let path = draft_path(folder);
        remove_folder(&path).map_err(Error::at(&path))?;
        let fill = || {
            let (mut draft, mut entries) = (Self::open(&path)?, entries.peekable());
            while entries.peek().is_some() {
                let some = entries.by_ref().take(ENTRIES_PER_BATCH).map(|entry| entry.map(|(key, it)| (key, Some(it))));
                draft.apply(Batch(some.collect::<Result<_, _>>()?))?;
            }
            draft.sync()
        };
        fill().inspect_err(|_| _ = remove_folder(&path))?;
        await_release(&path).map_err(Error::at(&path))?;
        Ok(path)
    }

    /// Swaps itself for a draft in one step, which a power cut can't halve. The draft's path then holds the old store.
    pub fn swap_for(&mut self, draft: &Path) -> Result<(), Error> {
        renameat2(AT_FDCWD, draft, AT_FDCWD, &self.folder, RenameFlags::RENAME_EXCHANGE).map_err(Error::at(draft))?;
        files::sync_folder_of(draft).map_err(Error::at(draft))?;
        *self = Self::open(&self.folder)?;
        Ok(())
    }

    /// Makes it fail to open from now on, for damage that opening doesn't find.
    pub fn condemn(&self) {
        let _ = self.witness.write_all_at(&u64::MAX.to_be_bytes(), 0).and_then(|()| self.witness.sync_all());
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn join<'a>(&'a self, chunks: sled::Iter) -> impl Iterator<Item = Result<Entry, Error>> + use<'a> {
        let mut chunks = chunks.peekable();
        std::iter::from_fn(move || {
            let entry = chunks.next()?.and_then(|(first, bytes)| {
                let (key, mut bytes) = (key_of(&first), bytes.to_vec());
                while let Some(chunk) = chunks.next_if(|chunk| !chunk.as_ref().is_ok_and(|(it, _)| key_of(it) != key)) {
                    bytes.extend_from_slice(&chunk?.1);
                }
                Ok((key, bytes))
            });
            Some(entry.map_err(|fault| blame(&self.folder, fault)))
        })
    }

    /// A record's chunks, without looking at any other's.
    fn chunks(&self, key: &str) -> impl Iterator<Item = Result<sled::IVec, Error>> {
        let chunk = move |index| self.db.get(chunk_key(key, index)).map_err(|fault| blame(&self.folder, fault));
        (0..).map_while(move |index| chunk(index).transpose())
    }
}

impl Medium for Disk {
    fn entries(&self, prefix: &str, start: &str) -> Box<dyn Iterator<Item = Result<Entry, Error>> + '_> {
        Box::new(self.join(self.db.range(start.as_bytes().to_vec()..[prefix.as_bytes(), BATCHES_KEY].concat())))
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let chunks: Vec<_> = self.chunks(key).collect::<Result<_, _>>()?;
        Ok((!chunks.is_empty()).then(|| chunks.concat()))
    }

    fn last_key(&self, prefix: &str) -> Result<Option<String>, Error> {
        let last = self.db.scan_prefix(prefix).keys().next_back().transpose();
        Ok(last.map_err(|fault| blame(&self.folder, fault))?.map(|chunk_key| key_of(&chunk_key)))
    }

    fn apply(&mut self, batch: Batch) -> Result<(), Error> {
        let mut changes = sled::Batch::default();
        for (key, bytes) in batch.0 {
            for (index, old) in self.chunks(&key).enumerate() {
                old.map(|_| changes.remove(chunk_key(&key, index).as_bytes()))?;
            }
            for (index, chunk) in bytes.unwrap_or_default().chunks(CHUNK_BYTES).enumerate() {
                changes.insert(chunk_key(&key, index).as_bytes(), chunk);
            }
        }
        self.batches += 1;
        changes.insert(BATCHES_KEY, &self.batches.to_be_bytes());
        self.db.apply_batch(changes).map_err(|fault| blame(&self.folder, fault))
    }

    fn sync(&mut self) -> Result<(), Error> {
        self.db.flush().map_err(|fault| blame(&self.folder, fault))?;
        self.log.sync_data().map_err(Error::at(&self.folder))?;
        self.witness.write_all_at(&self.batches.to_be_bytes(), 0).map_err(Error::at(&self.folder))
    }
}

fn prepare(folder: &Path) -> io::Result<()> {
    files::create_private_folder(folder)?;
    // A kill during an earlier open leaves one of these, which sled then reports as corruption.
    let mut leftovers = files::list(folder)?.into_iter().filter(|path| path.extension() == Some("generating".as_ref()));
    leftovers.try_for_each(fs::remove_file)?;
    await_release(folder)
}

/// sled's own threads let go of its lock a moment after it is dropped. If they don't, sled will say so.
fn await_release(folder: &Path) -> io::Result<()> {
    let Ok(db) = File::open(folder.join("db")) else { return Ok(()) };
    for _ in (0..1000).take_while(|_| db.try_lock().is_err()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    db.unlock()
}

pub fn draft_path(folder: &Path) -> PathBuf {
    folder.with_extension("draft")
}

pub fn remove_folder(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path).or_else(|fault| if fault.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(fault) })
}

/// Tells a store that is damaged from a disk that is full, failing or forbidden, on which a new store would do no better.
fn blame(folder: &Path, fault: sled::Error) -> Error {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    match &fault {
        sled::Error::Io(cause) if !matches!(cause.kind(), InvalidData | UnexpectedEof) => Error::at(folder)(fault),
        _ => Error::Damaged("the store".into(), fault.to_string()),
    }
}

fn chunk_key(key: &str, index: usize) -> String {
    format!("{key}\0{index:06}")
}

fn key_of(chunk_key: &[u8]) -> String {
    String::from_utf8_lossy(chunk_key.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
