//! Fetches an artifact through the broker, a few chunks at a time, into a [`Part`].

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::part::{Part, Whole};
use super::switchboard::off_thread;
use super::{Artifact, Caller, Error, Task};
use crate::hcp::enquiry::{ARTIFACT_REQUEST, Chunk, MAX_CHUNK_BYTES, Stretch};

/// Enough to keep the link busy, and too few to keep events waiting in the caller's queue.
const CHUNKS_IN_FLIGHT: usize = 4;
/// A transfer that has begun waits for this many times the caller's patience, which a broker's restart may need.
const PERSISTENCE: u32 = 10;
const PAUSE: Duration = Duration::from_millis(250);

impl Task {
    /// Saves one of the ended task's artifacts in `folder`, and gives its path once its checksum has been verified.
    ///
    /// Until then it is `NAME.part`, from which a later call goes on. A transfer outlasts an outage of ten times the
    /// caller's patience. No other file is ever replaced. `progress` is told the bytes so far, and in all.
    pub async fn fetch(
        &self,
        name: &str,
        folder: impl AsRef<Path>,
        mut progress: impl FnMut(u64, u64) + Send,
    ) -> Result<PathBuf, Error> {
        let path = folder.as_ref().join(file_name(name)?);
        let (source, listed) = self.source(name)?;
        let whole = source.describe(listed.as_ref()).await?;
        // What an earlier call left may be of another file with the same name, which only the checksum shows.
        loop {
            let (at, wanted) = (path.clone(), whole.clone());
            let Some(part) = off_thread(move || Part::open(at, wanted)).await? else {
                progress(whole.size_bytes, whole.size_bytes);
                return Ok(path);
            };
            let was_begun = part.length() > 0;
            let part = source.fill(part, whole.size_bytes, &mut progress).await?;
            match off_thread(move || part.finish()).await? {
                true => return Ok(path),
                false if was_begun => {}
                false => {
                    return Err(Error::Garbled(format!(
                        "{name} arrived without the checksum that was listed, and wasn't kept; it has changed at the \
                         callee, so tell its staff"
                    )));
                }
            }
        }
    }

    /// Where the artifact is, and what the result says of it if that has been heard here.
    fn source(&self, name: &str) -> Result<(Source, Option<Artifact>), Error> {
        let status = self.status()?;
        let at = |session, name: &str| Source {
            caller: self.caller.clone(),
            callee: self.callee().into(),
            session,
            name: name.into(),
        };
        let Some(outcome) = status.outcome else {
            let unbegun = || Error::Unfetchable("the task hasn't begun; fetch its artifacts once it has ended".into());
            return Ok((at(status.session_id.ok_or_else(unbegun)?, name), None));
        };
        let Some(listed) = outcome.artifacts.iter().find(|artifact| artifact.name == name) else {
            let names: Vec<_> = outcome.artifacts.iter().map(|artifact| artifact.name.as_str()).collect();
            let others = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(Error::Unfetchable(format!("the task has no artifact {name}; it has {others}")));
        };
        let uri = listed.uri.as_deref().unwrap_or_default();
        let (session, file) = locate(uri).ok_or_else(|| {
            Error::Unfetchable(format!(
                "{name} is at \"{uri:.300}\", and only hcp://SESSION/artifacts/NAME comes through the broker; get it \
                 with a tool for that address"
            ))
        })?;
        Ok((at(session, file), Some(listed.clone())))
    }
}

/// The callee chose the name, so it may not lead out of the folder, or be one that a shell would take for its settings.
fn file_name(name: &str) -> Result<&str, Error> {
    let is_odd = |c: char| c.is_control() || matches!(c, '/' | '\\');
    if (1..=240).contains(&name.len()) && !name.starts_with('.') && !name.contains(is_odd) {
        return Ok(name);
    }
    Err(Error::Unfetchable(format!(
        "\"{:.80}\" isn't safe as a file's name, so it wasn't fetched",
        name.escape_debug()
    )))
}

fn locate(uri: &str) -> Option<(Uuid, &str)> {
    let (session, file) = uri.strip_prefix("hcp://")?.split_once("/artifacts/")?;
    Some((session.parse().ok()?, file))
}

struct Source {
    caller: Caller,
    callee: String,
    session: Uuid,
    name: String,
}

impl Source {
    /// Asks for no bytes, to learn whether the callee will send any. The result's word counts over the reply's.
    async fn describe(&self, listed: Option<&Artifact>) -> Result<Whole, Error> {
        let Chunk { size_bytes, checksum, .. } = self.chunk(0, 0).await?;
        let listed_sum = listed.and_then(|it| it.checksum.as_deref()).map(str::to_ascii_lowercase);
        Ok(Whole {
            size_bytes: listed.and_then(|it| it.size_bytes).unwrap_or(size_bytes),
            checksum: listed_sum.filter(|sum| sum.starts_with("sha256:")).unwrap_or(checksum),
        })
    }

    async fn chunk(&self, offset: u64, length: u64) -> Result<Chunk, Error> {
        let wanted = Stretch { name: self.name.clone(), offset: Some(offset), length: Some(length) };
        self.caller.enquire(&self.callee, ARTIFACT_REQUEST, Some(self.session), json!(wanted)).await
    }

    async fn fill(&self, mut part: Part, size: u64, progress: &mut impl FnMut(u64, u64)) -> Result<Part, Error> {
        let (longest_wait, mut advanced) = (self.caller.board.patience * PERSISTENCE, Instant::now());
        progress(part.length(), size);
        while part.length() < size {
            let offsets = (part.length()..size).step_by(MAX_CHUNK_BYTES as usize);
            let requests = offsets.map(|offset| self.chunk(offset, MAX_CHUNK_BYTES.min(size - offset)));
            let mut replies = futures_util::stream::iter(requests).buffered(CHUNKS_IN_FLIGHT);
            let setback = loop {
                let chunk = match replies.next().await {
                    Some(Ok(chunk)) => chunk,
                    Some(Err(fault)) if !may_pass(&fault) => return Err(fault),
                    Some(Err(fault)) => break fault,
                    None => break self.misfit(),
                };
                let fits;
                (fits, part) = off_thread(move || Ok((part.add(&chunk)?, part))).await?;
                if !fits {
                    break self.misfit();
                }
                advanced = Instant::now();
                progress(part.length(), size);
                if part.length() == size {
                    return Ok(part);
                }
            };
            if advanced.elapsed() > longest_wait {
                return Err(setback);
            }
            sleep(PAUSE).await;
        }
        Ok(part)
    }

    fn misfit(&self) -> Error {
        Error::Garbled(format!("`{}` keeps sending chunks that are damaged, or not those asked for", self.callee))
    }
}

fn may_pass(fault: &Error) -> bool {
    match fault {
        Error::Refused { code, .. } => code == "resource_unavailable",
        other => matches!(other, Error::Unreachable(_) | Error::NoReply { .. }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_in_its_folder() {
        assert!(["samples.csv", "µ 1..2.csv"].iter().all(|name| file_name(name).is_ok()));
        for name in ["", ".", "..", "../a", "/a", "a/b", "a\\b", ".profile", "a\0", "a\n", &"a".repeat(241)] {
            assert!(file_name(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn only_an_hcp_uri_is_followed() {
        let id = Uuid::nil();
        assert_eq!(locate(&format!("hcp://{id}/artifacts/a.csv")), Some((id, "a.csv")));
        assert_eq!(
            [format!("file://{id}/artifacts/a"), "hcp://box/artifacts/a".into()].map(|it| locate(&it).is_some()),
            [false; 2]
        );
    }
}
