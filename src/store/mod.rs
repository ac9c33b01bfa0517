//! What the daemon keeps on disk: records and the outbox in sled, artifacts and the audit log as files.
//!
//! A [`Store`] holds typed records, sealed or plain, on a [`Medium`]. That is `disk` in the product, and `memory`
//! where a simulation must be able to cut the power. `format` opens and migrates a store, and `dump` copies one.

mod artifacts;
pub mod audit;
mod disk;
pub mod dump;
mod excerpt;
mod format;
#[cfg(test)]
pub mod memory;
mod outbox;
mod seal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::artifacts::{Artifacts, SAMPLES};
pub use self::disk::Disk;
pub use self::excerpt::Bookmark;
use self::format::FORMAT;
pub use self::format::set_aside;
use self::outbox::Lane;
pub use self::seal::{Sealer, read_key, write_new_key};
use crate::hcp::PeerId;

/// A record's first byte. JSON follows it, encrypted or not.
const PLAIN: u8 = b'p';
const SEALED: u8 = b's';

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't use {}: {cause}; check the disk's free space and the permissions", path.display())]
    Disk { path: PathBuf, cause: String },
    #[error("the data is in format {0}, and this version reads up to format {FORMAT}; upgrade labharness")]
    Format(u32),
    #[error("{0} is damaged: {1}")]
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

/// A key and its bytes.
pub type Entry = (String, Vec<u8>);

/// Bytes by key. After a power cut it holds all that was synced, and then any number of whole batches, in order.
pub trait Medium {
    /// The entries whose keys are at or after `start` and begin with `prefix`, in order.
    fn entries(&self, prefix: &str, start: &str) -> Box<dyn Iterator<Item = Result<Entry, Error>> + '_>;
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error>;
    fn last_key(&self, prefix: &str) -> Result<Option<String>, Error>;
    fn apply(&mut self, batch: Batch) -> Result<(), Error>;
    fn sync(&mut self) -> Result<(), Error>;
}

pub struct Store<M = Disk> {
    medium: M,
    sealer: Sealer,
    /// Each caller that may have mail waiting.
    lanes: BTreeMap<PeerId, Lane>,
    /// Removes letters that have been delivered. It goes with the next commit, as sled waits for the disk for each batch.
    spent: Batch,
}

/// Changes that are stored all together or not at all.
#[derive(Clone, Default)]
pub struct Batch(BTreeMap<String, Option<Vec<u8>>>);

impl Batch {
    pub fn remove(&mut self, key: String) {
        self.0.insert(key, None);
    }
}

pub struct Record<T> {
    pub key: String,
    pub value: T,
    pub is_secret: bool,
}

impl<M: Medium> Store<M> {
    pub fn on(medium: M, sealer: Sealer) -> Result<Self, Error> {
        Ok(Self { lanes: outbox::find_lanes(&medium)?, medium, sealer, spent: Batch::default() })
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.medium.get(key)?.map(|bytes| Ok(self.decode((key.into(), bytes))?.value)).transpose()
    }

    /// The records whose keys begin with `prefix`, in the order of their keys.
    pub fn scan<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = Result<Record<T>, Error>> + use<'_, T, M> {
        self.medium.entries(prefix, prefix).map(|entry| self.decode(entry?))
    }

    /// Those that follow the key `after`, each with its key even if it can't be read.
    pub fn scan_after<T: DeserializeOwned>(
        &self,
        prefix: &str,
        after: &str,
    ) -> impl Iterator<Item = Result<(String, Result<T, Error>), Error>> + use<'_, T, M> {
        let entries = self.medium.entries(prefix, prefix.max(format!("{after}\u{1}").as_str()));
        entries.map(|entry| entry.map(|entry| (entry.0.clone(), self.decode(entry).map(|record| record.value))))
    }

    pub fn put(&self, batch: &mut Batch, key: String, value: &impl Serialize, is_secret: bool) -> Result<(), Error> {
        let json = serde_json::to_vec(value).map_err(|fault| Error::Damaged(key.clone(), fault.to_string()))?;
        self.put_json(batch, key, &json, is_secret)
    }

    pub fn put_json(&self, batch: &mut Batch, key: String, json: &[u8], is_secret: bool) -> Result<(), Error> {
        let bytes = if is_secret {
            [&[SEALED], &self.sealer.seal(&key, json)?[..]].concat()
        } else {
            [&[PLAIN], json].concat()
        };
        batch.0.insert(key, Some(bytes));
        Ok(())
    }

    /// Returns once the batch would survive a power cut.
    pub fn commit(&mut self, mut batch: Batch) -> Result<(), Error> {
        if batch.0.is_empty() {
            return Ok(());
        }
        batch.0.append(&mut self.spent.0);
        self.medium.apply(batch).and_then(|()| self.medium.sync())
    }

    /// For changes that a power cut may undo, until the next commit.
    pub fn jot(&mut self, batch: Batch) -> Result<(), Error> {
        if batch.0.is_empty() { Ok(()) } else { self.medium.apply(batch) }
    }

    fn decode<T: DeserializeOwned>(&self, (key, bytes): Entry) -> Result<Record<T>, Error> {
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

#[cfg(test)]
mod tests;
