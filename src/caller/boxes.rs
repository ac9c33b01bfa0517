//! What a box that delegates needs besides: a submission that is never sent unasked.

use super::journal::Handle;
use super::story::{Entry, Opening};
use super::{Caller, Error, Task};
use crate::hcp::{Envelope, PeerId};

impl Caller {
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
