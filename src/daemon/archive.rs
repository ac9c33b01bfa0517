//! What operators can do with a closed session: read its files, or have it forgotten.

use serde_json::json;
use uuid::Uuid;

use super::premises::Lab;
use super::reading_room::{DERIVED, Loan, file_names};
use super::registry::Registry;
use crate::console::Reply;
use crate::session::dossier::Tripped;
use crate::session::{Archive, archive_key, spine_key};
use crate::store::{Artifacts, Batch, Disk, Error, SAMPLES};

/// With this record, the store's files still hold the bytes of a session that has been forgotten.
const MUST_REWRITE: &str = "must_rewrite";

impl Registry<Disk, Lab> {
    /// Logs that a file is about to be read. The outer error ends the daemon, and the inner one is for the operator.
    pub fn lend(&mut self, session: Uuid, name: &str, from: u64, by: &str) -> Result<Result<Loan, String>, Error> {
        let loan = self.loan(session, name).map_err(|fault| fault.to_string());
        if loan.is_ok() {
            let details = if from == 0 { json!({"name": name}) } else { json!({"name": name, "from": from}) };
            self.premises.journal.note("artifact_read", by, Some(session), details)?;
        }
        Ok(loan)
    }

    fn loan(&self, session: Uuid, name: &str) -> anyhow::Result<Loan> {
        let (artifacts, archive) = (self.premises.artifacts.clone(), self.archived(session));
        if DERIVED.contains(&name) {
            return Ok(Loan { artifacts, archive: Some(archive?) });
        }
        let names = file_names(&artifacts, session, archive.is_ok())?;
        // A session's files outlast a store that is lost.
        if names.is_empty() || self.sessions.is_live(session) {
            archive?;
        }
        anyhow::ensure!(
            names.iter().any(|kept| kept == name),
            "the session has no such file, or no longer; it has: {}",
            names.join(", ")
        );
        Ok(Loan { artifacts, archive: None })
    }

    /// For a plot. Watching a live task isn't logged, any more than reading the status is.
    pub fn lend_samples(
        &mut self,
        session: Uuid,
        by: &str,
    ) -> Result<Result<(Artifacts, Vec<Tripped>), String>, Error> {
        let trips = match self.sessions.trips(session).ok_or_else(|| self.archived(session)) {
            Ok(trips) => trips.to_vec(),
            Err(Ok(archive)) => {
                self.premises.journal.note(
                    "artifact_read",
                    by,
                    Some(session),
                    json!({"name": SAMPLES, "as": "plot"}),
                )?;
                archive.dossier.trips
            }
            Err(Err(fault)) => return Ok(Err(fault.to_string())),
        };
        Ok(Ok((self.premises.artifacts.clone(), trips)))
    }

    fn archived(&self, session: Uuid) -> anyhow::Result<Archive> {
        let archive = self.store.get(&archive_key(session))?;
        anyhow::ensure!(
            archive.is_some() || !self.sessions.is_live(session),
            "{session} is still live; let it end first"
        );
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
        batch.remove(spine_key(session));
        archive.iter().try_for_each(|archive| self.store.recall(&mut batch, &archive.caller, session))?;
        self.store.put(&mut batch, MUST_REWRITE.into(), &true, false)?;
        self.store.commit(batch)?;
        archive.iter().try_for_each(|archive| self.store.pass_recalled(&archive.caller))?;
        self.premises.rewrite_has_failed = false;
        Ok(Ok(format!("{session} is deleted. The store's files are rewritten without it once no task is live").into()))
    }

    /// The part of a backup that follows the key `after`.
    pub fn records(&mut self, after: &str, by: &str) -> Result<Reply, Error> {
        if after.is_empty() {
            self.premises.journal.note("backed_up", by, None, json!({}))?;
        }
        Ok(self.store.page(after).map(|lines| json!(lines)).map_err(|fault| fault.to_string()))
    }

    /// This takes as long as the store is large, so it is for when no task is live.
    pub fn rewrite_if_owed(&mut self, on_progress: impl Fn()) -> Result<(), Error> {
        if self.premises.rewrite_has_failed || self.store.get::<bool>(MUST_REWRITE)?.is_none() {
            return Ok(());
        }
        if let Err(fault) = self.store.rewrite(on_progress)? {
            tracing::warn!("the store wasn't rewritten, and will be at the next start or `forget`: {fault}");
            self.premises.rewrite_has_failed = true;
            return Ok(());
        }
        let mut batch = Batch::default();
        batch.remove(MUST_REWRITE.into());
        self.store.commit(batch)
    }
}
