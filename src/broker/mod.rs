//! The AMQP link. Nothing at the bench waits for it, and it reconnects for as long as it runs.
//!
//! Commands and events have a connection each, because a broker under pressure blocks any connection that publishes.

mod consume;
mod link;
mod publish;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

pub use self::link::{Address, Error, Link, command_queue};
use crate::hcp::{Message, PeerId};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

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
    /// How the link stands, in words for `status`: `connected`, or else what is wrong.
    Status(String),
}

pub struct Letter {
    /// `None` for one that gets a single try.
    pub key: Option<String>,
    pub message: Message,
}

pub type Office<'a> = &'a dyn Fn(Call);

/// Receives commands and publishes mail until it is dropped. `has_mail` is notified after each post.
pub async fn serve(address: &Address, callee: &PeerId, office: Office<'_>, has_mail: Arc<Notify>) {
    let mut courier = publish::Courier::new(has_mail);
    let receiving = keep_up(
        address,
        "commands",
        async |link| consume::commands(link, callee, office).await,
        |fault| {
            office(Call::Status(format!("down: {fault}")));
        },
    );
    let sending = keep_up(address, "events", async |link| courier.deliver(link, office).await, |_| ());
    tokio::join!(receiving, sending);
}

/// Does `work` on a connection, and on a new one each time that fails. It logs each cause once.
async fn keep_up(
    address: &Address,
    purpose: &str,
    mut work: impl AsyncFnMut(&Link) -> Result<std::convert::Infallible, Error>,
    on_fault: impl Fn(&Error),
) {
    let (mut pause, mut logged) = (FIRST_RETRY, String::new());
    loop {
        let began = tokio::time::Instant::now();
        let Err(fault) = match Link::open(address, purpose).await {
            Ok(link) => {
                let outcome = work(&link).await;
                link.close().await;
                outcome
            }
            Err(fault) => Err(fault),
        };
        if began.elapsed() > LONGEST_RETRY {
            (pause, logged) = (FIRST_RETRY, String::new());
        }
        if logged != fault.to_string() {
            logged = fault.to_string();
            tracing::warn!("no link for {purpose} to the broker at {address}: {fault}; retrying");
        }
        on_fault(&fault);
        // Boxes that lost the same broker mustn't all return at once.
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).min(LONGEST_RETRY);
    }
}
