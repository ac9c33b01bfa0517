//! Sums up both connections and every caller's lane in one line, and tells the daemon when it changes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::mpsc::SyncSender;

use super::{Call, Error, LinkStatus, Office};
use crate::hcp::PeerId;

#[derive(Clone, Copy)]
pub enum Side {
    Commands,
    Events,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Commands => "commands",
            Self::Events => "events",
        }
    }
}

#[derive(Default, PartialEq)]
pub enum Health {
    #[default]
    Untried,
    Up,
    Blocked(String),
    Down(String),
}

#[derive(Default)]
struct Standing {
    sides: [Health; 2],
    /// Why mail for these callers is being kept.
    hindrances: BTreeMap<PeerId, String>,
}

impl Standing {
    /// `None` while there is nothing to say yet.
    fn sum_up(&self) -> Option<LinkStatus> {
        let words = match &self.sides {
            [Health::Down(cause), _] | [_, Health::Down(cause)] => format!("down: {cause}"),
            [Health::Blocked(reason), _] | [_, Health::Blocked(reason)] => {
                format!("blocked: the broker is {reason}; messages are kept here until its alarm is cleared")
            }
            [Health::Up, Health::Up] => {
                self.hindrances.values().fold("connected".to_owned(), |line, hindrance| line + "; " + hindrance)
            }
            _ => return None,
        };
        Some(LinkStatus { is_connected: self.sides == [Health::Up, Health::Up], words })
    }
}

pub struct Board<'a> {
    office: Office<'a>,
    tried: SyncSender<Result<(), Error>>,
    standing: RefCell<Standing>,
}

impl<'a> Board<'a> {
    pub fn new(office: Office<'a>, tried: SyncSender<Result<(), Error>>) -> Self {
        Self { office, tried, standing: RefCell::default() }
    }

    pub fn is_up(&self, side: Side) -> bool {
        matches!(self.standing.borrow().sides[side as usize], Health::Up | Health::Blocked(_))
    }

    pub fn set(&self, side: Side, health: Health) {
        self.change(|standing| standing.sides[side as usize] = health);
        if !self.standing.borrow().sides.contains(&Health::Untried) {
            let _ = self.tried.try_send(Ok(()));
        }
    }

    pub fn note_if_rival(&self, fault: &Error) {
        if let Error::Rival(callee) = fault {
            let _ = self.tried.try_send(Err(Error::Rival(callee.clone())));
        }
    }

    pub fn hinder(&self, caller: &PeerId, cause: String) {
        let hindrance = format!("messages for `{caller}` are kept, as {cause}");
        if self.standing.borrow().hindrances.get(caller) != Some(&hindrance) {
            tracing::warn!("{hindrance}");
            self.change(|standing| _ = standing.hindrances.insert(caller.clone(), hindrance));
        }
    }

    /// Forgets the hindrances of the callers that are `is_clear`.
    pub fn clear(&self, is_clear: impl Fn(&PeerId) -> bool) {
        if self.standing.borrow().hindrances.keys().any(&is_clear) {
            self.change(|standing| standing.hindrances.retain(|caller, _| !is_clear(caller)));
        }
    }

    fn change(&self, change: impl FnOnce(&mut Standing)) {
        let mut standing = self.standing.borrow_mut();
        let before = standing.sum_up();
        change(&mut standing);
        if let Some(status) = standing.sum_up().filter(|status| Some(status) != before.as_ref()) {
            (self.office)(Call::Status(status));
        }
    }
}
