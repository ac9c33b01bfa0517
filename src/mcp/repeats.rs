//! Keeps a client's retry from running a task twice.
//!
//! A call with a `request_id` is the task of that handle. Without one, a call joins the newest identical task while
//! that is open, or while it is recent and no call has been told its end. Identical tasks share the start of their
//! handles, so the state folder is all the memory that this needs across a restart.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::caller::{Caller, Error, Request, Status, Task};

/// From its submission.
const RECENT: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub struct Repeats {
    /// So that of two identical calls at once, the second finds the first.
    turn: tokio::sync::Mutex<()>,
    /// The recent tasks whose end the client has been told, and when each was submitted.
    told: Mutex<HashMap<String, Timestamp>>,
}

impl Repeats {
    /// Also says whether the task is an earlier call's.
    pub async fn submit(
        &self,
        caller: &Caller,
        callee: &str,
        mut payload: Value,
        request_id: Option<String>,
    ) -> Result<(Task, bool), Error> {
        let _turn = self.turn.lock().await;
        payload.sort_all_objects();
        let (id, is_repeat) = match request_id {
            Some(id) => (id.clone(), caller.find(&id).await.is_ok()),
            None => {
                let stem = format!("mcp-{:.12}-", hex::encode(Sha256::digest(format!("{callee} {payload}"))));
                let newest = caller.tasks().await?.into_iter().rfind(|task| task.handle.starts_with(&stem));
                match newest.filter(|task| self.is_owed(task)) {
                    Some(task) => (task.handle, true),
                    None => (format!("{stem}{:012x}", uuid::Uuid::new_v4().as_u64_pair().0 >> 16), false),
                }
            }
        };
        Ok((caller.submit(callee, Request::from_json(payload)?.id(id)).await?, is_repeat))
    }

    pub fn note_told(&self, ended: &Status) {
        let mut told = self.told();
        told.insert(ended.handle.clone(), ended.since);
        told.retain(|_, since| is_recent(*since));
    }

    fn is_owed(&self, task: &Status) -> bool {
        task.outcome.is_none() || is_recent(task.since) && !self.told().contains_key(&task.handle)
    }

    fn told(&self) -> MutexGuard<'_, HashMap<String, Timestamp>> {
        self.told.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_recent(since: Timestamp) -> bool {
    Timestamp::now().duration_since(since) < RECENT
}
