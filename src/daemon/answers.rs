//! What a screen needs of the registry: answering just the question that it showed, and knowing what it mustn't show.

use serde_json::json;
use uuid::Uuid;

use super::premises::Lab;
use super::registry::Registry;
use crate::console::Reply;
use crate::session::{Archive, Verb, archive_key};
use crate::store::{Disk, Error};

impl Registry<Disk, Lab> {
    /// Nothing can come between the comparison and the verb, since the clerk does both in one turn.
    pub fn answer(&mut self, verb: Verb, session: Uuid, digest: &str, by: &str) -> Result<Reply, Error> {
        let question = self.views().into_iter().find(|view| view.session_id == session).and_then(|view| view.question);
        if question.is_none_or(|question| question.digest != digest) {
            let refusal = "nothing was done: the task has changed since you saw it, or has been answered; look again";
            return Ok(Err(refusal.into()));
        }
        Ok(self.operate(verb, &session.to_string(), by)?.map(Into::into))
    }

    /// Null for a session of which the store knows nothing.
    pub fn data_classes(&mut self, sessions: &[Uuid]) -> Reply {
        let live = self.views();
        let class = |id: &Uuid| {
            let archived = || self.store.get::<Archive>(&archive_key(*id)).ok().flatten();
            // A task that was salvaged from a lost store has no request, and so no class.
            let archived = || archived().filter(|archive| !archive.task.capability.is_empty());
            let view = live.iter().find(|view| view.session_id == *id);
            view.map(|view| view.data_class).or_else(|| Some(archived()?.task.constraints.data_classification))
        };
        Ok(json!(sessions.iter().map(class).collect::<Vec<_>>()))
    }
}
