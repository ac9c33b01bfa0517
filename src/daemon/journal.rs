//! Where the guard's notices go: the daemon's log, the audit log and the trip records.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Value, json};
use uuid::Uuid;

use super::custody::StateFolder;
use crate::files;
use crate::guard::Notice;
use crate::store::audit::AuditLog;
use crate::store::{self, Sealer};

/// The name under which trip records' readings are sealed.
const TRIPS: &str = "trips";
const MAX_TRIP_RECORDS: usize = 500;

pub fn log(notice: &Notice) {
    match notice {
        Notice::Tripped(trip) => tracing::error!(trip = trip.name, "tripped on {trip}"),
        Notice::Reset { by, cleared } => tracing::info!("{by} reset {}", cleared.join(", ")),
        Notice::ListEnded { sequence, took, is_verified: true } => {
            tracing::info!("the safe list `{sequence}` was verified in {} ms", took.as_millis())
        }
        Notice::Problem(problem) | Notice::Lost { message: problem, .. } => tracing::warn!("{problem}"),
        Notice::Info(news) => tracing::info!("{news}"),
        Notice::ListEnded { .. } | Notice::SafeWrite { .. } | Notice::History { .. } | Notice::Trace(_) => {}
    }
}

pub struct Journal {
    pub audit: AuditLog,
    trips: PathBuf,
    sealer: Sealer,
}

impl Journal {
    /// The caller holds the site's lock.
    pub fn open(state: &StateFolder, sealer: Sealer) -> anyhow::Result<Self> {
        Ok(Self { audit: AuditLog::open(&state.audit_log(), sealer.clone())?, trips: state.trips(), sealer })
    }

    /// Adds an entry that holds no secret to the audit log, durably.
    pub fn note(&mut self, event: &str, by: &str, session: Option<Uuid>, details: Value) -> Result<(), store::Error> {
        self.audit.add(event, by, session, details, false).and_then(|()| self.audit.sync())
    }

    /// `is_secret` says that the bench's recent readings are a T3 or T4 task's data.
    pub fn record(&mut self, notice: &Notice, is_secret: bool) -> anyhow::Result<()> {
        let (event, by, details) = match notice {
            Notice::Tripped(trip) => ("trip", "guard", json!(trip)),
            Notice::Reset { by, cleared } => ("reset", by.as_str(), json!({"cleared": cleared})),
            Notice::SafeWrite { channel, value, step } => {
                ("write", "guard", json!({"channel": channel, "value": value, "step": step}))
            }
            Notice::Problem(problem) | Notice::Lost { message: problem, .. } => {
                ("problem", "guard", json!({"message": problem}))
            }
            Notice::History { first_cause, readings } => {
                let readings = if is_secret { self.sealer.seal_json(TRIPS, readings)? } else { readings.clone() };
                let path = self.trips.join(format!("{}.json", first_cause.at.strftime("%Y%m%dT%H%M%S%.3fZ")));
                let record = json!({"first_cause": first_cause, "readings": readings}).to_string();
                let write = || {
                    files::create_private_folder(&self.trips)?;
                    files::replace(&path, record.as_bytes())?;
                    let others = files::list(&self.trips)?.into_iter().filter(|other| *other != path);
                    others.rev().skip(MAX_TRIP_RECORDS - 1).try_for_each(std::fs::remove_file)
                };
                return write().with_context(|| format!("can't write {}; check the disk's free space", path.display()));
            }
            Notice::ListEnded { .. } | Notice::Info(_) | Notice::Trace(_) => return Ok(()),
        };
        Ok(self.audit.add(event, by, None, details, false)?)
    }
}

/// The trip record of this name or path, or else the newest, with its readings decrypted if need be.
pub fn trip_record(state: &StateFolder, name: Option<&str>, sealer: &Sealer) -> anyhow::Result<Value> {
    let folder = state.trips();
    let newest = || files::list(&folder).ok()?.into_iter().rfind(|path| path.extension() == Some("json".as_ref()));
    let path = name
        .map(|name| if name.contains('/') { PathBuf::from(name) } else { folder.join(name) })
        .or_else(newest)
        .with_context(|| format!("there is no trip record in {}", folder.display()))?;
    let mut record: Value =
        serde_json::from_slice(&std::fs::read(&path).with_context(|| format!("can't read {}", path.display()))?)?;
    record.get_mut("readings").map(|readings| sealer.unseal_json(TRIPS, readings)).transpose()?;
    Ok(record)
}
