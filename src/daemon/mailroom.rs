//! Sorts mail between the store and the broker link: what is kept, what is dropped, and what never leaves the box.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::broker::Letter;
use crate::console::DeadLetter;
use crate::hcp::{Envelope, Message, PeerId};
use crate::session::Mail;
use crate::store::{Batch, Error, Medium, Store};

const LETTERS_PER_COLLECTION: usize = 32;
const MAX_STRANGERS_LETTERS: usize = 100;
const MAX_DEAD_LETTERS: u64 = 100;
const DEAD_LETTERS: &str = "dead/";

pub struct Mailroom {
    /// Notified after each post.
    pub has_mail: Arc<Notify>,
    link_is_encrypted: bool,
    for_strangers: VecDeque<Message>,
    /// Callers whose undelivered mail may hold the last message about a task.
    pub owed_an_ending: BTreeSet<PeerId>,
    /// Mail for the caller `local` goes straight to those who are waiting for it.
    pub listeners: Vec<mpsc::Sender<Envelope>>,
    pub last_dead_letter: Option<DeadLetter>,
}

impl Mailroom {
    pub fn open(
        store: &Store<impl Medium>,
        link_is_encrypted: bool,
        listener: Option<mpsc::Sender<Envelope>>,
    ) -> Result<Self, Error> {
        let last_dead_letter = store.scan(DEAD_LETTERS).last().transpose()?.map(|record| record.value);
        Ok(Self {
            has_mail: Arc::default(),
            link_is_encrypted,
            for_strangers: VecDeque::new(),
            owed_an_ending: store.backlogs().map(|(caller, _)| caller.clone()).collect(),
            listeners: listener.into_iter().collect(),
            last_dead_letter,
        })
    }

    /// Stores the mail with the batch, and only then lets anyone see it.
    pub fn commit(
        &mut self,
        store: &mut Store<impl Medium>,
        mut batch: Batch,
        mail: Vec<Mail>,
        for_strangers: Vec<Message>,
    ) -> Result<(), Error> {
        let (local, remote): (Vec<_>, Vec<_>) =
            mail.into_iter().partition(|mail| mail.message.caller == PeerId::local());
        remote.iter().try_for_each(|mail| store.post(&mut batch, &mail.message, mail.is_secret))?;
        store.commit(batch)?;
        let endings = remote.iter().filter(|mail| mail.message.envelope.is_an_ending());
        self.owed_an_ending.extend(endings.map(|mail| mail.message.caller.clone()));
        if !remote.is_empty() || !for_strangers.is_empty() {
            self.for_strangers.extend(for_strangers);
            self.for_strangers.truncate(MAX_STRANGERS_LETTERS);
            self.has_mail.notify_one();
        }
        for mail in local {
            self.listeners.retain(|listener| listener.send(mail.message.envelope.clone()).is_ok());
        }
        Ok(())
    }

    pub fn collect(&mut self, store: &Store<impl Medium>, except: &BTreeSet<PeerId>) -> Result<Vec<Letter>, Error> {
        let mut letters = Vec::new();
        for (caller, _) in store.backlogs().filter(|(caller, _)| !except.contains(caller)) {
            for letter in store.letters(caller).take(LETTERS_PER_COLLECTION) {
                match letter? {
                    // Secret mail may have been stored before staff took TLS off the link.
                    letter if letter.is_secret && !self.link_is_encrypted => break,
                    letter => letters.push(Letter { key: Some(letter.key), message: letter.value }),
                }
            }
        }
        // One at a time and last, since the broker may close the channel over a stranger's routing key.
        letters.extend(self.for_strangers.pop_front().map(|message| Letter { key: None, message }));
        Ok(letters)
    }

    /// Notes a message that can get no answer. Its body isn't kept, as it may hold a token or secret data.
    pub fn bury(
        &mut self,
        store: &mut Store<impl Medium>,
        at: Timestamp,
        from: String,
        size_bytes: usize,
        reason: String,
    ) -> Result<(), Error> {
        let number = self.last_dead_letter.as_ref().map_or(0, |last| last.number) + 1;
        tracing::warn!("dropped a message from {from}: {reason}");
        let (key, mut batch) = (|number: u64| format!("{DEAD_LETTERS}{number:020}"), Batch::default());
        let letter = self.last_dead_letter.insert(DeadLetter { number, at, from, size_bytes, reason });
        store.put(&mut batch, key(number), letter, false)?;
        batch.remove(key(number.saturating_sub(MAX_DEAD_LETTERS)));
        store.jot(batch)
    }
}
