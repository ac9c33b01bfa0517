//! For simulations: a medium in memory, whose power can be cut at any write.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Batch, Entry, Error, Medium};

/// Counts the boundaries between writes, and cuts the power at a chosen one.
#[derive(Default)]
pub struct Fuse {
    pub passed: Cell<u64>,
    pub blows_at: Cell<Option<u64>>,
}

impl Fuse {
    pub fn pass(&self) -> Result<(), Error> {
        self.passed.set(self.passed.get() + 1);
        match self.blows_at.get() {
            Some(boundary) if self.passed.get() >= boundary => Err(Error::at("the fuse".as_ref())("it has blown")),
            _ => Ok(()),
        }
    }
}

/// Clones share their contents, so one can outlive the store that uses another.
#[derive(Clone, Default)]
pub struct Memory {
    pub fuse: Rc<Fuse>,
    contents: Rc<RefCell<Contents>>,
}

#[derive(Default)]
struct Contents {
    entries: BTreeMap<String, Vec<u8>>,
    /// For each batch since the last sync, the batch that undoes it.
    undo: Vec<Batch>,
}

impl Contents {
    /// Gives the batch that undoes it.
    fn change(&mut self, batch: Batch) -> Batch {
        let swap = |(key, bytes): (String, Option<Vec<u8>>)| {
            let old = self.entries.remove(&key);
            self.entries.extend(bytes.map(|bytes| (key.clone(), bytes)));
            (key, old)
        };
        Batch(batch.0.into_iter().map(swap).collect())
    }
}

impl Memory {
    /// Loses any number of the newest batches that weren't synced.
    pub fn cut_power(&self, rng: &mut fastrand::Rng) {
        let mut contents = self.contents.borrow_mut();
        let undo = std::mem::take(&mut contents.undo);
        let lost = rng.usize(..=undo.len());
        undo.into_iter().rev().take(lost).for_each(|batch| _ = contents.change(batch));
    }
}

impl Medium for Memory {
    fn entries(&self, prefix: &str, start: &str) -> Box<dyn Iterator<Item = Result<Entry, Error>> + '_> {
        let (prefix, mut start) = (prefix.to_owned(), start.to_owned());
        Box::new(std::iter::from_fn(move || {
            let contents = self.contents.borrow();
            let (key, bytes) = contents.entries.range(start.clone()..).next().filter(|it| it.0.starts_with(&prefix))?;
            start = format!("{key}\0");
            Some(Ok((key.clone(), bytes.clone())))
        }))
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.contents.borrow().entries.get(key).cloned())
    }

    fn last_key(&self, prefix: &str) -> Result<Option<String>, Error> {
        Ok(self.contents.borrow().entries.keys().rfind(|key| key.starts_with(prefix)).cloned())
    }

    fn apply(&mut self, batch: Batch) -> Result<(), Error> {
        self.fuse.pass()?;
        let mut contents = self.contents.borrow_mut();
        let undo = contents.change(batch);
        contents.undo.push(undo);
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Error> {
        self.fuse.pass()?;
        self.contents.borrow_mut().undo.clear();
        self.fuse.pass()
    }
}
