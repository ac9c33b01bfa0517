//! Serves a task's files, plot and report. The clerk only says that they may be read, and logs it: the reading and
//! the drawing happen on the asker's own thread.

use serde_json::json;
use uuid::Uuid;

use super::front_desk::FrontDesk;
use crate::console::{Piece, Reply};
use crate::record::{self, Series};
use crate::session::Archive;
use crate::store::{Artifacts, Error};

/// Made from the archive when they are asked for, and never stored.
pub const DERIVED: [&str; 3] = ["record.json", "report.html", "result.json"];
const PLOT_ROWS: usize = 2000;
const PIECE_BYTES: usize = 512 << 10;

/// Leave to read one of a session's files.
pub struct Loan {
    pub artifacts: Artifacts,
    /// For a file that is derived from it.
    pub archive: Option<Archive>,
}

pub fn file_names(artifacts: &Artifacts, session: Uuid, has_archive: bool) -> Result<Vec<String>, Error> {
    let derived = DERIVED.into_iter().filter(|_| has_archive).map(String::from);
    Ok(artifacts.names(session)?.into_iter().chain(derived).collect())
}

impl FrontDesk {
    pub(super) fn artifact(&self, session: Uuid, name: String, by: String) -> Reply {
        Ok(self.piece(session, name, (0, usize::MAX), by)?.text.into())
    }

    pub(super) fn download(&self, session: Uuid, name: String, from: u64, by: String) -> Reply {
        Ok(json!(self.piece(session, name, (from, PIECE_BYTES), by)?))
    }

    fn piece(&self, session: Uuid, name: String, (from, bytes): (u64, usize), by: String) -> Result<Piece, String> {
        let wanted = name.clone();
        let Loan { artifacts, archive } = self.consult(move |registry| registry.lend(session, &wanted, from, &by))?;
        let Some(archive) = archive else {
            let mut text = String::new();
            let next = artifacts.stream(session, &name, from, |lines| {
                text.push_str(lines);
                text.len() < bytes
            });
            return Ok(Piece { next: next.map_err(|fault| fault.to_string())?, text });
        };
        let text = match name.as_str() {
            "result.json" => format!("{:#}\n", archive.result),
            "record.json" => format!("{:#}\n", json!(record::Record::of(session, archive, &self.site))),
            _ => record::report(&record::Record::of(session, archive, &self.site), &artifacts),
        };
        Ok(Piece { text, next: None })
    }

    pub(super) fn plot(&self, session: Uuid, by: String) -> Reply {
        let (artifacts, trips) = self.consult(move |registry| registry.lend_samples(session, &by))?;
        let series = Series::load(&artifacts, session, PLOT_ROWS).map_err(|fault| fault.to_string())?;
        let mut plot = series.to_json();
        let trips = trips.iter().map(|trip| json!({"at": trip.at.as_millisecond() as f64 / 1000.0, "name": trip.name}));
        plot["trips"] = trips.collect();
        Ok(plot)
    }
}
