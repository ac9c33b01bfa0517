//! Opens a store's folder in this version's format, and replaces the folder when that is called for.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use super::disk::{self, Disk};
use super::{Batch, Entry, Error, Medium, Record, Sealer, Store};
use crate::files;

pub const FORMAT: u32 = 1 + MIGRATIONS.len() as u32;
pub const FORMAT_KEY: &str = "format";

/// Gives what a record of one format becomes in the next.
pub type Migration = fn(Record<Value>) -> Vec<Record<Value>>;

/// The first turns format 1 into format 2, and so on. A field with a default needs none.
const MIGRATIONS: &[Migration] = &[];

impl Store {
    /// The caller holds the site's lock.
    pub fn open(folder: &Path, sealer: Sealer) -> Result<Self, Error> {
        Self::open_with(folder, sealer, MIGRATIONS)
    }

    pub(super) fn open_with(folder: &Path, sealer: Sealer, migrations: &[Migration]) -> Result<Self, Error> {
        // A draft is either unfinished, or an old store that a finished one has replaced.
        disk::remove_folder(&disk::draft_path(folder)).map_err(Error::at(folder))?;
        let mut store =
            Self { medium: Disk::open(folder)?, sealer, lanes: Default::default(), spent: Batch::default() };
        let latest = 1 + migrations.len() as u32;
        let Some(found) = store.get::<u32>(FORMAT_KEY)? else {
            let mut batch = Batch::default();
            store.put(&mut batch, FORMAT_KEY.into(), &latest, false)?;
            return store.commit(batch).map(|()| store);
        };
        if !(1..=latest).contains(&found) {
            return Err(Error::Format(found));
        }
        for (format, migration) in (1..).zip(migrations).skip(found as usize - 1) {
            let entries = store.scan("").flat_map(|record| match store.migrated(record, *migration, format + 1) {
                Ok(entries) => entries.into_iter().map(Ok).collect(),
                Err(fault) => vec![Err(fault)],
            });
            let draft = Disk::draft(folder, entries)?;
            store.medium.swap_for(&draft)?;
            keep(&draft, folder, &format!("format-{format}"))?;
        }
        Self::on(store.medium, store.sealer)
    }

    fn migrated(&self, record: Result<Record<Value>, Error>, step: Migration, to: u32) -> Result<Vec<Entry>, Error> {
        let (record, mut batch) = (record?, Batch::default());
        let records = if record.key == FORMAT_KEY { vec![Record { value: to.into(), ..record }] } else { step(record) };
        records.into_iter().try_for_each(|it| self.put(&mut batch, it.key, &it.value, it.is_secret))?;
        Ok(batch.0.into_iter().filter_map(|(key, bytes)| Some((key, bytes?))).collect())
    }

    /// After this fault the store may open again and again, only to fail on the same record. So it no longer will.
    pub fn give_up_after(&self, fault: &Error) {
        if matches!(fault, Error::Damaged(..)) {
            self.medium.condemn();
        }
    }

    /// Copies what it holds to new files, since sled leaves removed records' bytes in its old ones.
    /// The inner error, such as a lack of space for the copy, leaves it as it was.
    pub fn rewrite(&mut self, on_progress: impl Fn()) -> Result<Result<(), Error>, Error> {
        let entries = self.medium.entries("", "").inspect(|_| on_progress());
        match Disk::draft(self.medium.folder(), entries) {
            Ok(draft) => {
                self.medium.swap_for(&draft)?;
                Ok(disk::remove_folder(&draft).map_err(Error::at(&draft)))
            }
            Err(fault) => Ok(Err(fault)),
        }
    }
}

/// Moves a store out of the way, and gives its new path. Nothing ever deletes it.
pub fn set_aside(folder: &Path, why: &str) -> Result<PathBuf, Error> {
    keep(folder, folder, why)
}

fn keep(path: &Path, beside: &Path, why: &str) -> Result<PathBuf, Error> {
    let kept = beside.with_extension(format!("{why}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ")));
    fs::rename(path, &kept).and_then(|()| files::sync_folder_of(&kept)).map_err(Error::at(path))?;
    Ok(kept)
}
