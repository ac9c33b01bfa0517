//! The AMQP link. Nothing at the bench waits for it, and it reconnects for as long as it runs.
//!
//! Commands and events have a connection each, because a broker under pressure blocks any connection that publishes.

mod address;
mod backoff;
mod claim;
mod consume;
mod courier;
mod definitions;
mod error;
mod lane;
mod link;
mod publish;
mod reconnect;
mod rights;
mod status;
mod topology;

use std::collections::BTreeSet;
use std::sync::mpsc::SyncSender;

use tokio::sync::{Notify, oneshot};

pub use self::address::Address;
pub use self::backoff::Backoff;
pub use self::claim::Claim;
pub use self::courier::Courier;
pub use self::definitions::definitions;
pub use self::error::Error;
pub use self::link::{Fate, Link};
use self::reconnect::keep_up;
pub use self::rights::lacking_rights;
use self::status::{Board, Side};
pub use self::topology::{Subscription, command_queue, event_queue};
use crate::hcp::{Message, PeerId};

/// What the link asks of the daemon.
pub enum Call {
    /// The message is acknowledged once `stored` is answered.
    Command {
        body: Vec<u8>,
        user: Option<String>,
        wants_notices: bool,
        is_redelivered: bool,
        stored: oneshot::Sender<()>,
    },
    /// Asks for the oldest letters of each caller but these.
    Collect {
        except: BTreeSet<PeerId>,
        letters: oneshot::Sender<Vec<Letter>>,
    },
    Delivered {
        keys: Vec<String>,
    },
    Status(LinkStatus),
}

#[derive(Clone, PartialEq)]
pub struct LinkStatus {
    /// Both connections are up, and the broker takes messages.
    pub is_connected: bool,
    /// `connected`, and whatever is wrong.
    pub words: String,
}

pub struct Letter {
    /// `None` for one that gets a single try.
    pub key: Option<String>,
    pub message: Message,
}

pub type Office<'a> = &'a dyn Fn(Call);

/// Receives commands and publishes mail until it is dropped. `has_mail` is notified after each post.
///
/// The first thing sent to `tried` ends the first attempt, and is an error only if another daemon has the callee id.
pub async fn serve(
    address: &Address,
    claim: &Claim,
    office: Office<'_>,
    has_mail: &Notify,
    tried: SyncSender<Result<(), Error>>,
) {
    let board = Board::new(office, tried);
    let receiving = keep_up(address, Side::Commands, &board, async |link| {
        claim.stake(link).await.inspect_err(|fault| board.note_if_rival(fault))?;
        consume::commands(link, &claim.callee, address.queue_type(), &board, office).await
    });
    let sending =
        keep_up(address, Side::Events, &board, async |link| publish::mail(link, has_mail, &board, office).await);
    tokio::join!(receiving, sending);
}
