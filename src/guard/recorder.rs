//! The guard's paperwork, on a thread that nothing in the guard waits for.

use std::collections::VecDeque;
use std::io;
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
    /// Answered once all that came before has been dealt with, with whether the latch is on disk.
    Flush(mpsc::Sender<Result<(), String>>),
}

pub struct Recorder(mpsc::Sender<Record>);

impl Recorder {
    pub fn start(site: Arc<Site>, latch_file: LatchFile, notify: impl Fn(Notice) + Send + 'static) -> io::Result<Self> {
        let (sender, records) = mpsc::channel();
        std::thread::Builder::new().name("recorder".into()).spawn(move || {
            let mut unwritten = None;
            let write = |unwritten: &mut Option<Latch>| {
                let written =
                    unwritten.iter().try_for_each(|latch| latch_file.write(latch)).map(|()| *unwritten = None);
                written.map_err(|fault| {
                    format!("can't write {}, so a restart would forget the latch: {fault}", latch_file.path().display())
                })
            };
            loop {
                match records.recv_timeout(RETRY) {
                    Ok(Record::Latch(latch)) => {
                        unwritten = Some(latch);
                        write(&mut unwritten).unwrap_or_else(|problem| notify(Notice::Problem(problem)));
                    }
                    Ok(Record::Trip { trip, at, history }) => {
                        notify(Notice::History { first_cause: trip, readings: by_channel(&site, at, &history) })
                    }
                    Ok(Record::Notice(notice)) => notify(notice),
                    Ok(Record::Flush(done)) => _ = done.send(write(&mut unwritten)),
                    Err(mpsc::RecvTimeoutError::Timeout) => _ = write(&mut unwritten),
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

fn by_channel(site: &Site, at: Instant, history: &VecDeque<PastReading>) -> serde_json::Value {
    let mut readings: IndexMap<&str, Vec<_>> = IndexMap::new();
    for reading in history {
        let seconds = -(at.saturating_duration_since(reading.at).as_millis() as f64) / 1000.0;
        readings.entry(&site.rig.channels[reading.channel].name).or_default().push((seconds, reading.value));
    }
    json!(readings)
}
