//! What operators can do with a closed session: read its files, or have it forgotten.

use serde_json::json;
use uuid::Uuid;

use super::premises::Lab;
use super::registry::Registry;
use crate::console::Reply;
use crate::session::{Archive, archive_key};
use crate::store::{Batch, Disk, Error};

/// With this record, the store's files still hold the bytes of a session that has been forgotten.
const MUST_REWRITE: &str = "must_rewrite";

impl Registry<Disk, Lab> {
    /// The outer error ends the daemon, and the inner one is for the operator.
    pub fn artifact(&mut self, session: Uuid, name: &str, by: &str) -> Result<Reply, Error> {
        let contents = self.read_artifact(session, name).map_err(|fault| fault.to_string());
        if contents.is_ok() {
            self.premises.journal.note("artifact_read", by, Some(session), json!({"name": name}))?;
        }
        Ok(contents.map(Into::into))
    }

    fn read_artifact(&self, session: Uuid, name: &str) -> anyhow::Result<String> {
        let artifacts = &self.premises.artifacts;
        let names: Vec<_> = artifacts.list(session)?.into_iter().map(|artifact| artifact.name + ", ").collect();
        // A session's files outlast a store that is lost.
        match self.archived(session) {
            Ok(archive) if name == "result.json" => return Ok(format!("{:#}\n", archive.result)),
            Err(fault) if name == "result.json" || names.is_empty() || self.sessions.is_live(session) => {
                return Err(fault);
            }
            _ => {}
        }
        anyhow::ensure!(
            names.contains(&format!("{name}, ")),
            "the session has no such file, or no longer; it has: {}result.json",
            names.concat()
        );
        Ok(String::from_utf8(artifacts.read(session, name)?)?)
    }

    fn archived(&self, session: Uuid) -> anyhow::Result<Archive> {
        let archive = self.store.get(&archive_key(session))?;
        archive.ok_or_else(|| anyhow::anyhow!("no session {session} has closed here, or it is no longer kept"))
    }

    /// Deletes a session's request, result, files and unsent messages. Its receipt stays, so that it can't run again.
    pub fn forget(&mut self, session: Uuid, by: &str) -> Result<Reply, Error> {
        let archive = match self.archived(session) {
            _ if self.sessions.is_live(session) => {
                return Ok(Err(format!("{session} is still live; let it end, or cancel it, first")));
            }
            Ok(archive) => Some(archive),
            Err(_) if self.premises.artifacts.folder.join(session.to_string()).exists() => None,
            Err(fault) => return Ok(Err(fault.to_string())),
        };
        self.premises.journal.note("forgotten", by, Some(session), json!({}))?;
        if let Err(fault) = self.premises.artifacts.remove(session, |_| true) {
            return Ok(Err(fault.to_string()));
        }
        let mut batch = Batch::default();
        batch.remove(archive_key(session));
        archive.iter().try_for_each(|archive| self.store.recall(&mut batch, &archive.caller, session))?;
        self.store.put(&mut batch, MUST_REWRITE.into(), &true, false)?;
        self.store.commit(batch)?;
        Ok(Ok(format!("{session} is deleted. The store's files are rewritten without it once no task is live").into()))
    }

    pub fn must_rewrite(&self) -> Result<bool, Error> {
        Ok(self.store.get::<bool>(MUST_REWRITE)?.is_some())
    }

    /// This takes as long as the store is large, so it is for when no task is live.
    pub fn rewrite(&mut self, on_progress: impl Fn()) -> Result<(), Error> {
        let mut batch = Batch::default();
        match self.store.rewrite(on_progress)? {
            Ok(()) => batch.remove(MUST_REWRITE.into()),
            Err(fault) => tracing::warn!("the store wasn't rewritten, and will be at the next start: {fault}"),
        }
        self.store.commit(batch)
    }
}
