//! A guard that a command runs in the daemon's place. Its notices are kept, and journalled once it has halted.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use indexmap::IndexMap;
use serde_json::Value;

use crate::console::Peer;
use crate::daemon::custody::Custody;
use crate::daemon::journal::Journal;
use crate::guard::{Guard, Notice};
use crate::site::Site;
use crate::store::Sealer;

pub struct StandIn<'a> {
    pub guard: Guard,
    custody: &'a Custody,
    notices: mpsc::Receiver<Notice>,
    /// Taken from `notices`, and not yet journalled.
    heard: Vec<Notice>,
}

impl<'a> StandIn<'a> {
    /// Prints the frames on the wire, if `custody` has them traced.
    pub fn start(custody: &'a Custody, site: Arc<Site>, locked: IndexMap<String, String>) -> anyhow::Result<Self> {
        let (sender, notices) = mpsc::channel();
        let guard = custody.start_guard(site, locked, move |notice| match notice {
            Notice::Trace(line) => eprintln!("{line}"),
            notice => _ = sender.send(notice),
        })?;
        Ok(Self { guard, custody, notices, heard: Vec::new() })
    }

    /// Its next notice, if one comes in time.
    pub fn hear(&mut self, patience: Duration) -> Option<&Notice> {
        self.heard.push(self.notices.recv_timeout(patience).ok()?);
        self.heard.last()
    }

    pub fn halt(&self) -> anyhow::Result<()> {
        self.guard.halt().context("the rig may not be safe; inspect it")
    }

    /// Opens the journal, with an entry for what the present user is doing.
    pub fn open_journal(&self, event: &str, details: Value) -> anyhow::Result<Journal> {
        let mut journal = Journal::open(&self.custody.state, Sealer::default())?;
        journal.note(event, &Peer::current().name, None, details)?;
        Ok(journal)
    }

    /// Adds all its notices so far, durably.
    pub fn record(&mut self, journal: &mut Journal) -> anyhow::Result<()> {
        self.heard.drain(..).chain(self.notices.try_iter()).try_for_each(|notice| journal.record(&notice, false))?;
        Ok(journal.audit.sync()?)
    }
}
