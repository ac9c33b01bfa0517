//! What a box that delegates needs besides: a spool that can hold secrets, and a submission that is never sent unasked.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::journal::{Cipher, Handle};
use super::story::{Entry, Opening};
use super::switchboard::Switchboard;
use super::{Caller, Error, Task};
use crate::broker::Address;
use crate::hcp::{Envelope, PeerId};

impl Caller {
    pub(crate) fn for_a_box(
        address: Address,
        id: PeerId,
        (folder, cipher): (&Path, Option<Cipher>),
        patience: Duration,
    ) -> Result<Self, Error> {
        let (board, connections) = Switchboard::start(address, id, folder, cipher, patience)?;
        Ok(Self { board, connections: Arc::new(connections) })
    }

    /// Sends a submission as it is, unless the callee's queue is known to have had it. The callee must name its answers.
    ///
    /// Unlike [`Self::submit`], it sends nothing once it has returned or been dropped, so that a task which is no
    /// longer wanted doesn't start when the broker comes back.
    pub(crate) async fn hand_over(&self, callee: &PeerId, command: &Envelope) -> Result<Task, Error> {
        let handle: Handle = command.message_id.parse().map_err(Error::Invalid)?;
        if !self.board.shelves.knows(&handle) {
            self.board.listening(false).await?;
            // On this thread, so that it can't take effect after being dropped.
            let (mut spool, at, command) = (self.board.spool(), command.timestamp, Some(command.clone()));
            spool.expect_named_answers(callee)?;
            spool.admit(Opening { handle: handle.clone(), callee: callee.clone(), at, command })?;
        }
        let task = Task::stored(self.clone(), &handle)?;
        if let Some(stored) = task.command_to_send(callee, command)? {
            self.board.send(callee, &stored).await.map_err(|failure| failure.error)?;
            self.board.note(&handle, Entry::Sent).await?;
        }
        Ok(task)
    }

    /// The task with this message id, or `None` if it can't have been sent. Following it doesn't send it.
    pub(crate) fn handed_over(&self, message_id: &str) -> Result<Option<Task>, Error> {
        self.board.shelves.find(message_id).map(|handle| Task::stored(self.clone(), &handle)).transpose()
    }
}
