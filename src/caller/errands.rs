//! Sends again what is still owed, which is unanswered submissions and stored aborts, and prunes the state folder.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::courier::abort_command;
use super::journal::Handle;
use super::story::{Abort, Entry};
use super::switchboard::Switchboard;
use crate::hcp::{Envelope, PeerId};

const PAUSE: Duration = Duration::from_millis(250);
const SOONEST_RESEND: Duration = Duration::from_secs(1);
const LATEST_RESEND: Duration = Duration::from_hours(1);
const PRUNE_EVERY: Duration = Duration::from_mins(10);

/// When a submission that gets no answer is next sent.
pub struct Retry {
    since: Instant,
    pause: Duration,
}

impl Retry {
    pub fn after(pause: Duration) -> Self {
        Self { since: Instant::now(), pause: pause.clamp(SOONEST_RESEND, LATEST_RESEND) }
    }

    fn take_turn(&mut self) -> bool {
        let is_due = self.since.elapsed() > self.pause;
        if is_due {
            *self = Self::after(self.pause * 2);
        }
        is_due
    }
}

pub async fn run(board: &Switchboard) {
    let mut pruned = None::<Instant>;
    loop {
        if pruned.is_none_or(|at| at.elapsed() > PRUNE_EVERY) {
            pruned = Some(Instant::now());
            board.spool().prune().unwrap_or_else(|fault| tracing::warn!("{fault}"));
        }
        sleep(PAUSE).await;
        if board.listening(true).await.is_ok() {
            let deliver = async |(handle, callee, command, receipt): (Handle, PeerId, Envelope, Entry)| {
                let sent = board.send(&callee, &command).await.map_err(|failure| failure.error);
                let noted = sent.and_then(|()| board.spool().note(&handle, &receipt));
                noted.unwrap_or_else(|fault| tracing::warn!("task {handle}: {fault}"));
            };
            futures_util::future::join_all(owed(board).into_iter().map(deliver)).await;
        }
    }
}

/// Any process that stays sends a stored abort. A submission is sent again only by one that was asked to follow it.
fn owed(board: &Switchboard) -> Vec<(Handle, PeerId, Envelope, Entry)> {
    let (mut spool, mut tended) = (board.spool(), board.tended());
    let Ok(stories) = spool.open_tasks() else { return Vec::new() };
    let (mut before, mut owed) = (std::mem::take(&mut *tended), Vec::new());
    for story in stories {
        let (handle, callee) = (&story.opening.handle, &story.opening.callee);
        let mut owe = |command: Option<Envelope>, receipt| {
            owed.extend(command.map(|command| (handle.clone(), callee.clone(), command, receipt)))
        };
        if story.abort == Abort::Wanted {
            owe(abort_command(story, &board.id, &story.abort_reason), Entry::AbortSent);
        } else if let Some(mut retry) = before.remove(handle).filter(|_| story.is_unanswered()) {
            // A second rejection that named no submission would pass for the answer to the next one.
            if !story.is_sent || board.shelves.names_its_answers(callee) && retry.take_turn() {
                owe(story.opening.command.clone(), Entry::Sent);
            }
            tended.insert(handle.clone(), retry);
        }
    }
    owed
}
