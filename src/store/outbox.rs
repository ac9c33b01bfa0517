//! Messages that the broker hasn't confirmed yet, in a lane for each caller.

use super::{Batch, Error, Store, key_of};
use crate::hcp::{Message, PeerId};

const LETTERS: &str = "mail/";

#[derive(Debug)]
pub struct Letter {
    pub key: String,
    pub message: Message,
    pub is_secret: bool,
}

fn lane(caller: &PeerId) -> String {
    format!("{LETTERS}{caller}/")
}

impl Store {
    pub fn post(&mut self, batch: &mut Batch, message: &Message, is_secret: bool) -> Result<(), Error> {
        let next = self.lanes.entry(message.caller.clone()).or_default();
        *next += 1;
        let key = format!("{}{next:020}", lane(&message.caller));
        self.put(batch, key, message, is_secret)
    }

    pub fn callers_with_mail(&self) -> impl Iterator<Item = &PeerId> {
        self.lanes.keys()
    }

    /// The oldest of a caller's letters.
    pub fn letters(&self, caller: &PeerId, at_most: usize) -> Result<Vec<Letter>, Error> {
        let records = self.scan(&lane(caller)).take(at_most);
        records
            .map(|record| {
                record.map(|record| Letter { key: record.key, message: record.value, is_secret: record.is_secret })
            })
            .collect()
    }

    /// Needs no sync: if a power cut undoes it, the caller gets the same message again.
    pub fn delivered(&mut self, key: String) -> Result<(), Error> {
        let mut batch = Batch::default();
        batch.remove(key);
        self.apply(batch)
    }

    /// Looks only at the two ends of each lane, so that a backlog doesn't slow start-up.
    pub(super) fn find_lanes(&mut self) -> Result<(), Error> {
        let mut from = LETTERS.to_owned();
        while let Some(first) =
            self.db.range(from.as_bytes()..).keys().next().transpose().map_err(Error::at(&self.folder))?
        {
            let first = key_of(&first);
            let Some((caller, _)) = first.strip_prefix(LETTERS).and_then(|rest| rest.split_once('/')) else { break };
            let damaged = |fault: String| Error::Damaged(format!("the record {first}"), fault);
            let caller: PeerId = caller.parse().map_err(damaged)?;
            let last =
                self.db.scan_prefix(lane(&caller)).keys().next_back().transpose().map_err(Error::at(&self.folder))?;
            let number = last.and_then(|last| key_of(&last).rsplit_once('/')?.1.parse().ok());
            from = lane(&caller) + "~";
            self.lanes.insert(caller, number.ok_or_else(|| damaged("its lane's last letter has no number".into()))?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Sealer;
    use super::*;
    use crate::hcp::Envelope;

    fn post(store: &mut Store, caller: &str, number: u32) {
        let envelope = Envelope::new(uuid::Uuid::nil(), jiff::Timestamp::UNIX_EPOCH, None, "event", number.into());
        let mut batch = Batch::default();
        store.post(&mut batch, &Message { caller: caller.parse().unwrap(), envelope }, false).unwrap();
        store.commit(batch).unwrap();
    }

    #[test]
    fn each_lane_keeps_its_order_across_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), Sealer::default()).unwrap();
        for (caller, number) in [("a", 1), ("a-b", 2), ("a0", 3), ("a", 4)] {
            post(&mut store, caller, number);
        }
        store.delivered(store.letters(&"a".parse().unwrap(), 1).unwrap().remove(0).key).unwrap();
        drop(store);

        let mut store = super::super::tests::reopen(folder.path(), Sealer::default()).unwrap();
        post(&mut store, "a", 5);
        let numbers = |caller| {
            store
                .letters(caller, 10)
                .unwrap()
                .iter()
                .map(|letter| letter.message.envelope.payload.as_u64().unwrap())
                .collect()
        };
        assert_eq!(store.callers_with_mail().map(numbers).collect::<Vec<Vec<_>>>(), [vec![4, 5], vec![2], vec![3]]);
    }
}
