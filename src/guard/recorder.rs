//! The guard's paperwork, on a thread that nothing in the guard waits for.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde_json::json;

use super::{Latch, LatchFile, Notice, Trip};
use crate::site::Site;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct PastReading {
    pub at: Instant,
    /// Its index among the rig's channels.
    pub channel: usize,
    /// `None` if it was faulty.
    pub value: Option<f64>,
}

pub enum Record {
    Latch(Latch),
    Trip {
        trip: Trip,
        at: Instant,
        history: VecDeque<PastReading>,
    },
    Notice(Notice),
    /// Answered once all that came before has been dealt with.
    Flush(mpsc::Sender<()>),
}

pub struct Recorder(mpsc::Sender<Record>);

impl Recorder {
    pub fn start(
        site: Arc<Site>,
        latch_file: LatchFile,
        trips: PathBuf,
        notify: impl Fn(Notice) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, records) = mpsc::channel();
        std::thread::Builder::new().name("recorder".into()).spawn(move || {
            let complain = |path: &Path, fault| {
                notify(Notice::Problem(format!("can't write {}: {fault}; check the disk", path.display())))
            };
            let mut unwritten = None;
            loop {
                match records.recv_timeout(RETRY) {
                    Ok(Record::Latch(latch)) => {
                        unwritten = latch_file
                            .write(&latch)
                            .map_err(|fault| complain(latch_file.path(), fault))
                            .is_err()
                            .then_some(latch);
                    }
                    Ok(Record::Trip { trip, at, history }) => {
                        write_trip(&site, &trips, &trip, at, &history).unwrap_or_else(|fault| complain(&trips, fault));
                    }
                    Ok(Record::Notice(notice)) => notify(notice),
                    Ok(Record::Flush(done)) => _ = done.send(()),
                    Err(mpsc::RecvTimeoutError::Timeout) => {
                        _ = unwritten.take_if(|latch| latch_file.write(latch).is_ok())
                    }
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self(sender))
    }

    pub fn send(&self, record: Record) {
        let _ = self.0.send(record);
    }
}

/// The first cause, and each channel's readings as `[seconds from the trip, value]`.
fn write_trip(site: &Site, folder: &Path, trip: &Trip, at: Instant, history: &VecDeque<PastReading>) -> io::Result<()> {
    let mut readings: IndexMap<&str, Vec<_>> = IndexMap::new();
    for reading in history {
        let seconds = -(at.saturating_duration_since(reading.at).as_millis() as f64) / 1000.0;
        readings.entry(&site.rig.channels[reading.channel].name).or_default().push((seconds, reading.value));
    }
    std::fs::create_dir_all(folder)?;
    let path = folder.join(format!("{}.json", trip.at.strftime("%Y%m%dT%H%M%S%.3fZ")));
    crate::files::replace(&path, json!({"first_cause": trip, "readings": readings}).to_string().as_bytes())
}
