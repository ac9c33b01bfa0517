//! What the daemon keeps on disk: records and the outbox in sled, artifacts and the audit log as files.
//!
//! sled 0.34 is sound only under some rules, and this module keeps them all: one thread and one tree,
//! an fsync of our own after each flush, values in chunks under 4 KiB, and a small cache.

mod artifacts;
pub mod audit;
mod outbox;
mod seal;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::artifacts::Artifacts;
pub use self::seal::{Sealer, read_key, write_new_key};
use crate::hcp::PeerId;

const FORMAT: u32 = 1;
const FORMAT_KEY: &str = "format";
/// Sixteen values of 8 KiB would put a page in a `blobs/` file, which sled never syncs.
const CHUNK_BYTES: usize = 3 << 10;
const CACHE_BYTES: u64 = 4 << 20;
/// A record's first byte.
const PLAIN: u8 = b'p';
const SEALED: u8 = b's';

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't use {}: {cause}; check the disk's free space and the permissions", path.display())]
    Disk { path: PathBuf, cause: String },
    #[error("the store is in format {0}, and this version reads format {FORMAT}; upgrade labharness")]
    Format(u32),
    #[error("{0} is damaged: {1}; restore the state folder from a backup")]
    Damaged(String, String),
    #[error(
        "{0} is T3 or T4 data, and `data_key_file` is missing or isn't the key that it was stored with; restore that key"
    )]
    Key(String),
}

impl Error {
    fn at<E: ToString>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Disk { path: path.into(), cause: cause.to_string() }
    }
}

pub struct Store {
    folder: PathBuf,
    db: sled::Db,
    /// sled's `flush` doesn't reach the drive; syncing this handle does.
    log: File,
    sealer: Sealer,
    /// Each caller that may have mail waiting, with the number of its next letter.
    lanes: BTreeMap<PeerId, u64>,
}

/// Changes that are stored all together or not at all.
#[derive(Default)]
pub struct Batch(BTreeMap<String, Option<Vec<u8>>>);

impl Batch {
    pub fn remove(&mut self, key: String) {
        self.0.insert(key, None);
    }
}

impl Store {
    /// The caller holds the site's lock.
    pub fn open(folder: &Path, sealer: Sealer) -> Result<Self, Error> {
        let prepare = || {
            crate::files::create_private_folder(folder)?;
            // A kill during an earlier open leaves one of these, which sled then reports as corruption.
            let entries: Vec<_> = fs::read_dir(folder)?.collect::<io::Result<_>>()?;
            entries
                .iter()
                .map(fs::DirEntry::path)
                .filter(|path| path.extension().is_some_and(|end| end == "generating"))
                .try_for_each(fs::remove_file)
        };
        prepare().map_err(Error::at(folder))?;
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).open().map_err(Error::at(folder))?;
        let log = File::open(folder.join("conf"))
            .and_then(|conf| conf.sync_all())
            .and_then(|()| File::open(folder)?.sync_all());
        let log = log.and_then(|()| File::open(folder.join("db"))).map_err(Error::at(folder))?;
        let mut store = Self { folder: folder.into(), db, log, sealer, lanes: BTreeMap::new() };
        match store.get(FORMAT_KEY)? {
            Some(FORMAT) => {}
            Some(other) => return Err(Error::Format(other)),
            None => {
                let mut batch = Batch::default();
                store.put(&mut batch, FORMAT_KEY.into(), &FORMAT, false)?;
                store.commit(batch)?;
            }
        }
        store.find_lanes()?;
        Ok(store)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.scan(&format!("{key}\0")).next().map(|record| Ok(record?.value)).transpose()
    }

    /// The records whose keys begin with `prefix`, in the order of their keys.
    pub fn scan<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = Result<Record<T>, Error>> + use<'_, T> {
        let mut chunks = self.db.scan_prefix(prefix).peekable();
        std::iter::from_fn(move || {
            let record = chunks.next()?.map_err(Error::at(&self.folder)).and_then(|(first, bytes)| {
                let (key, mut bytes) = (key_of(&first), bytes.to_vec());
                while let Some(Ok((_, more))) =
                    chunks.next_if(|chunk| chunk.as_ref().is_ok_and(|(next, _)| key_of(next) == key))
                {
                    bytes.extend_from_slice(&more);
                }
                self.decode(key, &bytes)
            });
            Some(record)
        })
    }

    pub fn put(&self, batch: &mut Batch, key: String, value: &impl Serialize, is_secret: bool) -> Result<(), Error> {
        let json = serde_json::to_vec(value).map_err(|fault| Error::Damaged(key.clone(), fault.to_string()))?;
        let bytes = if is_secret {
            [&[SEALED], &self.sealer.seal(&key, &json)?[..]].concat()
        } else {
            [&[PLAIN], &json[..]].concat()
        };
        batch.0.insert(key, Some(bytes));
        Ok(())
    }

    /// Returns once the batch would survive a power cut.
    pub fn commit(&mut self, batch: Batch) -> Result<(), Error> {
        if !batch.0.is_empty() {
            self.apply(batch)?;
            self.db.flush().map_err(Error::at(&self.folder))?;
            self.log.sync_all().map_err(Error::at(&self.folder))?;
        }
        Ok(())
    }

    fn apply(&self, batch: Batch) -> Result<(), Error> {
        let mut changes = sled::Batch::default();
        for (key, bytes) in batch.0 {
            for old in self.db.scan_prefix(format!("{key}\0")).keys() {
                changes.remove(old.map_err(Error::at(&self.folder))?);
            }
            for (index, chunk) in bytes.unwrap_or_default().chunks(CHUNK_BYTES).enumerate() {
                changes.insert(format!("{key}\0{index:06}").as_bytes(), chunk);
            }
        }
        self.db.apply_batch(changes).map_err(Error::at(&self.folder))
    }

    fn decode<T: DeserializeOwned>(&self, key: String, bytes: &[u8]) -> Result<Record<T>, Error> {
        let (is_secret, body) = (bytes.first() == Some(&SEALED), bytes.get(1..).unwrap_or_default());
        let value = if is_secret {
            serde_json::from_slice(&self.sealer.open(&key, body)?)
        } else {
            serde_json::from_slice(body)
        };
        match value {
            Ok(value) => Ok(Record { key, value, is_secret }),
            Err(fault) => Err(Error::Damaged(format!("the record {key}"), fault.to_string())),
        }
    }
}

pub struct Record<T> {
    pub key: String,
    pub value: T,
    pub is_secret: bool,
}

/// A chunk's key is its record's key, a zero byte and its number.
fn key_of(chunk_key: &[u8]) -> String {
    String::from_utf8_lossy(chunk_key.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn save(store: &mut Store, key: &str, value: &impl Serialize, is_secret: bool) {
        let mut batch = Batch::default();
        store.put(&mut batch, key.into(), value, is_secret).unwrap();
        store.commit(batch).unwrap();
    }

    /// sled's own threads let go of its lock a moment after it is dropped.
    pub fn reopen(folder: &Path, sealer: Sealer) -> Result<Store, Error> {
        File::open(folder.join("db")).and_then(|db| db.lock()).unwrap();
        Store::open(folder, sealer)
    }

    #[test]
    fn a_large_value_is_chunked_and_a_smaller_one_replaces_all_of_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), Sealer::default()).unwrap();
        save(&mut store, "a/1", &"x".repeat(1 << 20), false);
        save(&mut store, "a/10", &"other", false);
        assert!(store.db.iter().values().all(|value| value.unwrap().len() < 4096));
        assert_eq!(store.get::<String>("a/1").unwrap().unwrap().len(), 1 << 20);
        assert_eq!(fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
        save(&mut store, "a/1", &"short", false);
        assert_eq!(store.scan("a/").map(|record| record.unwrap().value).collect::<Vec<String>>(), ["short", "other"]);
    }

    #[test]
    fn a_leftover_snapshot_is_cleared_and_a_later_format_refused() {
        let folder = tempfile::tempdir().unwrap();
        save(&mut Store::open(folder.path(), Sealer::default()).unwrap(), "kept", &7, false);
        fs::write(folder.path().join("snap.0000000000001000.generating"), "half").unwrap();
        let mut store = reopen(folder.path(), Sealer::default()).unwrap();
        assert_eq!(store.get("kept").unwrap(), Some(7));
        save(&mut store, FORMAT_KEY, &2, false);
        drop(store);
        assert!(matches!(reopen(folder.path(), Sealer::default()), Err(Error::Format(2))));
    }

    #[test]
    fn a_secret_is_not_on_disk_and_needs_its_key() {
        let folder = tempfile::tempdir().unwrap();
        save(&mut Store::open(folder.path(), Sealer::new(&[1; 32])).unwrap(), "recipe", &"seven hundred degrees", true);
        assert!(!fs::read(folder.path().join("db")).unwrap().windows(7).any(|window| window == b"hundred"));
        assert!(matches!(
            reopen(folder.path(), Sealer::new(&[2; 32])).unwrap().get::<String>("recipe"),
            Err(Error::Key(_))
        ));
        assert_eq!(
            reopen(folder.path(), Sealer::new(&[1; 32])).unwrap().get("recipe").unwrap(),
            Some("seven hundred degrees".to_owned())
        );
    }
}
