//! Serves a closed session's artifacts to its owner, in chunks and under its data class's rules.
//!
//! The clerk is consulted once for each transfer, to say that the file may be read and to log that. The loan that it
//! makes is only a cache: any chunk can be asked for at any time, by any process of the owner's.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::clerk::Event;
use super::premises::Lab;
use super::registry::Registry;
use crate::gate::Origin;
use crate::hcp::enquiry::{Chunk, MAX_CHUNK_BYTES, Refusal, Stretch};
use crate::hcp::{Artifact, DataClass, PeerId, State};
use crate::session::{Archive, archive_key};
use crate::site::Site;
use crate::store::{self, Artifacts, Bookmark, Disk};

const MAX_LOANS: usize = 256;
/// Only the most recent loans keep a decrypted piece of their file.
const MAX_OPEN_PIECES: usize = 4;
/// After a longer pause, a reading counts as a new one.
const LOAN_LAPSES: Duration = Duration::from_secs(60);
const CLERK_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq)]
struct Slip {
    caller: PeerId,
    by: String,
    session: Uuid,
    name: String,
}

struct Loan {
    slip: Slip,
    artifacts: Artifacts,
    /// As the result listed it.
    listed: Artifact,
    bookmark: Bookmark,
    used: Instant,
}

pub struct Lender {
    site: Arc<Site>,
    clerk: mpsc::Sender<Event>,
    /// The most recently used first.
    loans: VecDeque<Loan>,
}

impl Lender {
    pub fn new(site: Arc<Site>, clerk: mpsc::Sender<Event>) -> Self {
        Self { site, clerk, loans: VecDeque::new() }
    }

    pub fn take_all_back(&mut self) {
        self.loans = VecDeque::new();
    }

    /// `origin` has been shown to be `caller`.
    pub async fn chunk(
        &mut self,
        caller: &PeerId,
        origin: &Origin,
        session: Uuid,
        Stretch { name, offset, length }: Stretch,
    ) -> Result<Chunk, Refusal> {
        let (slip, offset) =
            (Slip { caller: caller.clone(), by: origin.to_string(), session, name }, offset.unwrap_or(0));
        self.loans.retain(|loan| loan.used.elapsed() < LOAN_LAPSES);
        let mut loan = match self.loans.iter().position(|loan| loan.slip == slip).and_then(|at| self.loans.remove(at)) {
            Some(loan) => loan,
            None => self.ask_clerk(slip, offset).await?,
        };
        let chunk = loan.read(offset, length.unwrap_or(MAX_CHUNK_BYTES));
        self.loans.push_front(Loan { used: Instant::now(), ..loan });
        self.loans.truncate(MAX_LOANS);
        self.loans.iter_mut().skip(MAX_OPEN_PIECES).for_each(|loan| loan.bookmark.lighten());
        chunk
    }

    async fn ask_clerk(&self, slip: Slip, offset: u64) -> Result<Loan, Refusal> {
        let (site, (reply, answer)) = (self.site.clone(), oneshot::channel());
        let look = move |registry: &mut _| lend(registry, &site, slip, offset).map(|loan| _ = reply.send(loan));
        let _ = self.clerk.send(Event::Consult(Box::new(look)));
        let busy = || Refusal::new("resource_unavailable", "the box is busy or stopping").suggesting("ask again");
        tokio::time::timeout(CLERK_PATIENCE, answer).await.ok().and_then(Result::ok).ok_or_else(busy)?
    }
}

/// Runs on the clerk's thread. The outer error ends the daemon, and the inner one is for the caller.
fn lend(
    registry: &mut Registry<Disk, Lab>,
    site: &Site,
    slip: Slip,
    offset: u64,
) -> Result<Result<Loan, Refusal>, store::Error> {
    // Until it is read, nobody knows whose it is, so not even its owner can be told that it can't be.
    let archive = registry.store.get(&archive_key(slip.session));
    let archive = archive.inspect_err(|fault| tracing::warn!("not sent: {fault}")).ok().flatten();
    let listed = match permit(site, archive, &slip) {
        Ok(listed) => listed,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let details = json!({"name": slip.name, "from": offset, "sent_to": slip.caller});
    registry.premises.journal.note("artifact_read", &slip.by, Some(slip.session), details)?;
    let artifacts = registry.premises.artifacts.clone();
    Ok(Ok(Loan { slip, artifacts, listed, bookmark: Bookmark::default(), used: Instant::now() }))
}

/// The file as the session's result listed it, if the caller may have it.
fn permit(
    site: &Site,
    archive: Option<Archive>,
    Slip { caller, session, name, .. }: &Slip,
) -> Result<Artifact, Refusal> {
    // The same words for another's session as for none at all.
    let archive = archive.filter(|archive| archive.caller == *caller).ok_or_else(|| {
        Refusal::new("not_found", format!("`{caller}` has no closed session {session} here, or it is no longer kept"))
            .suggesting("check the id, and wait for the session to close")
    })?;
    let class = archive.task.constraints.data_classification;
    if let Some(gap) = site.config.secrecy_gap(caller).filter(|_| class.is_secret()) {
        return Err(Refusal::new(
            "data_classification_unsupported",
            format!("this box can't send {class} data: {gap}"),
        )
        .suggesting("ask the lab to set that up"));
    }
    let is_released =
        archive.final_state == State::Completed || archive.dossier.acts.iter().any(|act| act.event == "released");
    if class == DataClass::T4 && !is_released {
        return Err(Refusal::new("withheld", "no operator released this session's T4 data")
            .suggesting("ask the lab, which keeps it"));
    }
    let listed = Vec::<Artifact>::deserialize(&archive.result["artifacts"]).unwrap_or_default();
    listed.iter().find(|artifact| artifact.name == *name).cloned().ok_or_else(|| {
        let names: Vec<_> = listed.iter().map(|artifact| artifact.name.as_str()).collect();
        let others = if names.is_empty() { "none".into() } else { names.join(", ") };
        Refusal::new("not_found", format!("the session has no artifact `{name:.80}`; it has {others}"))
    })
}

impl Loan {
    fn read(&mut self, offset: u64, length: u64) -> Result<Chunk, Refusal> {
        let Artifact { name, size_bytes, .. } = &self.listed;
        let past_the_end =
            || Refusal::new("invalid_input", format!("the offset is past the file's {size_bytes} bytes"));
        let length = size_bytes.checked_sub(offset).ok_or_else(past_the_end)?.min(length).min(MAX_CHUNK_BYTES) as usize;
        let unreadable = |fault: &dyn std::fmt::Display| {
            tracing::warn!("{name} of {} wasn't sent: {fault}", self.slip.session);
            Refusal::new("internal_error", format!("the box can't read {name}"))
                .suggesting("ask the lab to see its log")
        };
        match self.artifacts.excerpt((self.slip.session, name), (offset, length), &mut self.bookmark) {
            Ok(Some(bytes)) if bytes.len() == length => Ok(Chunk::new(&self.listed, offset, &bytes)),
            Ok(Some(_)) => Err(unreadable(&"it is shorter than it was")),
            Ok(None) => Err(Refusal::new("not_found", format!("{name} is no longer kept"))),
            Err(fault) => Err(unreadable(&fault)),
        }
    }
}
