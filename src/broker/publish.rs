//! Empties the outbox, with the callers' lanes side by side, so that none holds up another.
//!
//! It holds at most one batch for each caller, and asks for the next only after reporting the last.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_lite::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::lane::{Hindrance, Lane};
use super::status::{Board, Health, Side};
use super::{Call, Error, Letter, Link, Office};
use crate::hcp::PeerId;

/// The longest between two collections.
const ROUND: Duration = Duration::from_secs(1);
const MAX_SINGLE_TRIES: usize = 1000;

/// The letters that get a single try share the lane `None`, so that strangers can't open channels without limit.
type LaneId = Option<PeerId>;

pub async fn mail(link: &Link, has_mail: &Notify, board: &Board<'_>, office: Office<'_>) -> Result<Infallible, Error> {
    board.set(Side::Events, Health::Up);
    let (mut lanes, mut batches) = (Lanes::default(), FuturesUnordered::new());
    // The answer to the collection under way, and the callers that it leaves out.
    let (mut collection, mut left_out) = (None, BTreeSet::new());
    let mut may_have_mail = true;
    loop {
        if collection.is_none() && std::mem::take(&mut may_have_mail) {
            let (letters, collected) = oneshot::channel();
            (collection, left_out) = (Some(collected), lanes.unavailable());
            office(Call::Collect { except: left_out.clone(), letters });
        }
        tokio::select! {
            Some(letters) = async { Some(collection.as_mut()?.await) } => {
                collection = None;
                let letters = letters.map_err(|_| Error::Stopping)?;
                let has_letters = |caller: &PeerId| letters.iter().any(|letter| letter.message.caller == *caller);
                board.clear(|caller| !left_out.contains(caller) && !has_letters(caller));
                may_have_mail |= letters.iter().any(|letter| letter.key.is_none());
                lanes.sort(letters);
            }
            Some((id, lane, outcome)) = batches.next() => {
                let hindrance: Option<Hindrance> = outcome?;
                match (&id, hindrance) {
                    (Some(caller), Some(hindrance)) => board.hinder(caller, hindrance.explain(caller)),
                    (id, _) => board.clear(|caller| id.as_ref() == Some(caller)),
                }
                lanes.put_back(id, lane, hindrance);
                may_have_mail = true;
            }
            () = has_mail.notified() => may_have_mail = true,
            () = tokio::time::sleep_until(lanes.next_round()), if collection.is_none() => may_have_mail = true,
        }
        for (id, mut lane, letters) in lanes.take_loaded() {
            batches.push(async move {
                let outcome = lane.send(letters, link, office).await;
                (id, lane, outcome)
            });
        }
    }
}

#[derive(Default)]
struct Lanes {
    idle: BTreeMap<LaneId, Lane>,
    busy: BTreeSet<LaneId>,
    resting_until: BTreeMap<PeerId, Instant>,
    waiting: BTreeMap<LaneId, Vec<Letter>>,
}

impl Lanes {
    /// The callers whose lanes are busy or resting.
    fn unavailable(&mut self) -> BTreeSet<PeerId> {
        self.resting_until.retain(|_, until| Instant::now() < *until);
        self.busy.iter().flatten().chain(self.resting_until.keys()).cloned().collect()
    }

    fn next_round(&self) -> Instant {
        self.resting_until.values().copied().fold(Instant::now() + ROUND, Instant::min)
    }

    fn sort(&mut self, letters: Vec<Letter>) {
        for letter in letters {
            let waiting = self.waiting.entry(letter.key.is_some().then(|| letter.message.caller.clone())).or_default();
            if letter.key.is_some() || waiting.len() < MAX_SINGLE_TRIES {
                waiting.push(letter);
            }
        }
    }

    /// The idle lanes that have letters waiting. Each is busy until it is put back.
    fn take_loaded(&mut self) -> Vec<(LaneId, Lane, Vec<Letter>)> {
        let loaded = self.waiting.extract_if(.., |id, _| self.busy.insert(id.clone()));
        loaded.map(|(id, letters)| (id.clone(), self.idle.remove(&id).unwrap_or_default(), letters)).collect()
    }

    fn put_back(&mut self, id: LaneId, lane: Lane, hindrance: Option<Hindrance>) {
        if let (Some(caller), Some(hindrance)) = (&id, hindrance) {
            self.resting_until.insert(caller.clone(), Instant::now() + hindrance.rest());
        }
        self.busy.remove(&id);
        self.idle.insert(id, lane);
    }
}
