//! Messages that the broker hasn't confirmed yet, in a lane for each caller.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::{Batch, Error, Medium, Record, Store};
use crate::hcp::{Message, PeerId};

const LETTERS: &str = "mail/";

/// The numbers of a caller's letters that may be waiting.
pub(super) type Lane = std::ops::Range<u64>;

fn prefix(caller: &PeerId) -> String {
    format!("{LETTERS}{caller}/")
}

fn key(caller: &PeerId, number: u64) -> String {
    format!("{}{number:020}", prefix(caller))
}

fn parse(key: &str) -> Result<(PeerId, u64), Error> {
    let parts = key.strip_prefix(LETTERS).and_then(|rest| rest.split_once('/'));
    let parts = parts.and_then(|(caller, number)| caller.parse().ok().zip(number.parse().ok()));
    parts.ok_or_else(|| Error::Damaged(format!("the record {key}"), "it names no caller and number".into()))
}

impl<M: Medium> Store<M> {
    pub fn post(&mut self, batch: &mut Batch, message: &Message, is_secret: bool) -> Result<(), Error> {
        let lane = self.lanes.entry(message.caller.clone()).or_default();
        lane.end += 1;
        let key = key(&message.caller, lane.end - 1);
        self.put(batch, key, message, is_secret)
    }

    /// Each caller that has mail waiting, and how much.
    pub fn backlogs(&self) -> impl Iterator<Item = (&PeerId, u64)> {
        self.lanes.keys().map(|caller| (caller, self.backlog(caller))).filter(|(_, count)| *count > 0)
    }

    pub fn backlog(&self, caller: &PeerId) -> u64 {
        self.lanes.get(caller).map_or(0, |lane| lane.end - lane.start)
    }

    /// A caller's letters, oldest first.
    pub fn letters(&self, caller: &PeerId) -> impl Iterator<Item = Result<Record<Message>, Error>> + use<'_, M> {
        let start = key(caller, self.lanes.get(caller).map_or(0, |lane| lane.start));
        self.medium.entries(&prefix(caller), &start).map(|entry| self.decode(entry?))
    }

    /// Takes the oldest letters of a lane out. Until they are deleted, a crash has the caller get them again.
    pub fn delivered(&mut self, keys: Vec<String>) -> Result<(), Error> {
        let mut callers = BTreeSet::new();
        for key in keys {
            let (caller, number) = parse(&key)?;
            self.lanes.entry(caller.clone()).and_modify(|lane| lane.start = lane.start.max(number + 1));
            callers.insert(caller);
            self.spent.remove(key);
        }
        callers.iter().try_for_each(|caller| self.pass_recalled(caller))
    }

    /// For when no commit has come to do it.
    pub fn delete_delivered(&mut self) -> Result<(), Error> {
        let spent = std::mem::take(&mut self.spent);
        self.jot(spent)
    }

    /// Removes a session's letters unsent.
    pub fn recall(&self, batch: &mut Batch, caller: &PeerId, session: Uuid) -> Result<(), Error> {
        for letter in self.letters(caller) {
            let Record { key, value, .. } = letter?;
            if value.envelope.session_id == Some(session) {
                batch.remove(key);
            }
        }
        Ok(())
    }

    /// Moves a lane's start over letters that were recalled, so that they don't count as waiting for ever.
    pub fn pass_recalled(&mut self, caller: &PeerId) -> Result<(), Error> {
        if let Some(lane) = self.lanes.get_mut(caller).filter(|lane| !lane.is_empty()) {
            let first = self.medium.entries(&prefix(caller), &key(caller, lane.start)).next().transpose()?;
            lane.start = first.map_or(Ok(lane.end), |(key, _)| parse(&key).map(|(_, number)| number))?;
        }
        Ok(())
    }
}

/// Looks only at the two ends of each lane, so that a backlog doesn't slow start-up.
pub(super) fn find_lanes(medium: &impl Medium) -> Result<BTreeMap<PeerId, Lane>, Error> {
    let (mut lanes, mut start) = (BTreeMap::new(), LETTERS.to_owned());
    while let Some((first, _)) = medium.entries(LETTERS, &start).next().transpose()? {
        let (caller, oldest) = parse(&first)?;
        let (_, newest) = parse(&medium.last_key(&prefix(&caller))?.unwrap_or(first))?;
        start = prefix(&caller) + "~";
        lanes.insert(caller, oldest..newest + 1);
    }
    Ok(lanes)
}
