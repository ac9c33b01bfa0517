//! One way out for alarms: the letters that wait for it, and whether it works. Posting a letter never waits.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock};

use tokio::sync::Notify;

use super::letter::{Ending, Letter};
use super::lock;

/// Past this the oldest is dropped. Its alarm, if still open, comes round again.
const MAX_LETTERS: usize = 64;

/// Whether a part of the monitoring works.
pub struct Standing {
    pub name: String,
    trouble: Mutex<Option<String>>,
}

impl Standing {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), trouble: Mutex::default() }
    }

    pub fn trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }

    /// Logs each change once.
    pub fn set(&self, trouble: Option<String>) {
        let before = std::mem::replace(&mut *lock(&self.trouble), trouble.clone());
        match trouble {
            _ if trouble == before => {}
            Some(trouble) => tracing::warn!("{} isn't working: {trouble}", self.name),
            None => tracing::info!("{} works again", self.name),
        }
    }
}

pub struct Outlet {
    pub standing: Standing,
    letters: Mutex<VecDeque<Letter>>,
    ending: OnceLock<Ending>,
    bell: Notify,
}

impl Outlet {
    pub fn new(name: impl Into<String>) -> Self {
        Self { standing: Standing::new(name), letters: Mutex::default(), ending: OnceLock::new(), bell: Notify::new() }
    }

    /// Repeats don't queue up behind an outlet that is slow, nor go out once they are out of date.
    pub fn post(&self, letter: Letter) {
        let mut letters = lock(&self.letters);
        letters.retain(|waiting| !(waiting.is_repeat && waiting.alarm == letter.alarm));
        if letter.is_repeat && letters.iter().any(|waiting| waiting.alarm == letter.alarm) {
            return;
        }
        if letters.len() == MAX_LETTERS {
            letters.pop_front();
        }
        letters.push_back(letter);
        self.bell.notify_one();
    }

    pub fn close(&self, ending: Ending) {
        let _ = self.ending.set(ending);
        self.bell.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.ending.get().is_some()
    }

    /// News comes before repeats. Once it is closed and empty, it gives the ending.
    pub async fn next(&self) -> Result<Letter, Ending> {
        loop {
            let ending = self.ending.get().copied();
            match (self.take(), ending) {
                (Some(letter), _) => return Ok(letter),
                (None, Some(ending)) => return Err(ending),
                (None, None) => self.bell.notified().await,
            }
        }
    }

    fn take(&self) -> Option<Letter> {
        let mut letters = lock(&self.letters);
        let first = letters.iter().position(|letter| !letter.is_repeat).unwrap_or(0);
        letters.remove(first)
    }

    /// Records how an attempt to send a letter went.
    pub fn attempted(&self, letter: &mut Letter, outcome: Result<(), String>) {
        self.standing.set(outcome.clone().err());
        if let Some(receipts) = letter.receipts.take() {
            let _ = receipts.send((self.standing.name.clone(), outcome));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(posted: impl IntoIterator<Item = (u64, &'static str)>) -> Vec<String> {
        let outlet = Outlet::new("test");
        for (id, what) in posted {
            let body = format!("{id} {what}");
            outlet.post(Letter { alarm: Some(id), is_repeat: what == "repeat", body, receipts: None });
        }
        outlet.close(Ending::Stopped);
        std::iter::from_fn(|| futures_lite::future::block_on(outlet.next()).ok()).map(|letter| letter.body).collect()
    }

    #[test]
    fn news_overtakes_repeats_and_repeats_do_not_pile_up_or_outlive_their_alarm() {
        let posted = [(1, "repeat"), (1, "repeat"), (2, "repeat"), (3, "raised"), (3, "repeat"), (2, "cleared")];
        assert_eq!(sent(posted), ["3 raised", "2 cleared", "1 repeat"]);
    }

    #[test]
    fn an_outlet_that_is_down_keeps_only_the_newest_letters() {
        let sent = sent((1..=100).map(|id| (id, "raised")));
        assert_eq!((sent.len(), &*sent[MAX_LETTERS - 1]), (MAX_LETTERS, "100 raised"));
    }
}
