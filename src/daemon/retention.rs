//! Deletes what ended sessions have left, once it has been kept long enough.
//!
//! Ages are counted on an odometer of the daemon's own running time, so a clock that jumps ahead deletes nothing.
//! Each thing to delete has a record `due/KIND/ODOMETER/SESSION`, so the oldest are found without a search.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use crate::session::{Ended, Receipt, archive_key};
use crate::site::config::Config;
use crate::store::{Batch, Error, Medium, Record, Store};

const ODOMETER: &str = "odometer";
pub const HORIZON: &str = "horizon";
const ODOMETER_STORED_EVERY: Duration = Duration::from_secs(600);
/// Of each kind, so that a sweep holds no task up.
const PER_SWEEP: usize = 32;

/// Which of a session's files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Files {
    Samples,
    ButSamples,
    All,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Receipt,
    Samples,
    Artifacts,
    Result,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Receipt, Self::Samples, Self::Artifacts, Self::Result];

    fn prefix(self) -> &'static str {
        match self {
            Self::Receipt => "due/receipt/",
            Self::Samples => "due/samples/",
            Self::Artifacts => "due/artifacts/",
            Self::Result => "due/result/",
        }
    }

    fn key(self, odometer: Duration, session: Uuid) -> String {
        format!("{}{:015}/{session}", self.prefix(), odometer.as_millis())
    }

    fn kept_for(self, config: &Config) -> Duration {
        match self {
            Self::Receipt => config.limits.submission_age.0 * 2,
            Self::Samples => config.storage.keep_samples.0,
            Self::Artifacts => config.storage.keep_artifacts.0,
            Self::Result => config.storage.keep_results.0,
        }
    }
}

pub struct Retention {
    odometer: Duration,
    odometer_stored: Duration,
    horizon: Timestamp,
}

impl Retention {
    pub fn open(store: &Store<impl Medium>) -> Result<Self, Error> {
        let odometer = store.get(ODOMETER)?.unwrap_or_default();
        Ok(Self { odometer, odometer_stored: odometer, horizon: store.get(HORIZON)?.unwrap_or(Timestamp::MIN) })
    }

    /// The newest time at which a submission was sent whose receipt is gone. It holds even if the clock jumps back.
    pub fn horizon(&self) -> Timestamp {
        self.horizon
    }

    pub fn raise_horizon(&mut self, store: &Store<impl Medium>, batch: &mut Batch, to: Timestamp) -> Result<(), Error> {
        self.horizon = self.horizon.max(to);
        store.put(batch, HORIZON.into(), &self.horizon, false)
    }

    pub fn schedule(&mut self, store: &Store<impl Medium>, batch: &mut Batch, ended: &Ended) -> Result<(), Error> {
        for kind in Kind::ALL.into_iter().filter(|kind| ended.has_run || *kind == Kind::Receipt) {
            store.put(batch, kind.key(self.odometer, ended.session), ended, false)?;
        }
        self.store_odometer(store, batch)
    }

    fn store_odometer(&mut self, store: &Store<impl Medium>, batch: &mut Batch) -> Result<(), Error> {
        self.odometer_stored = self.odometer;
        store.put(batch, ODOMETER.into(), &self.odometer, false)
    }

    /// True if there may be more to delete. Files go first, so that a crash leaves none that nothing points to.
    pub fn sweep(
        &mut self,
        store: &mut Store<impl Medium>,
        config: &Config,
        (elapsed, now): (Duration, Timestamp),
        mut discard: impl FnMut(Uuid, Files) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        self.odometer += elapsed;
        let (mut batch, mut has_more) = (Batch::default(), false);
        if self.odometer >= self.odometer_stored + ODOMETER_STORED_EVERY {
            self.store_odometer(store, &mut batch)?;
        }
        for kind in Kind::ALL {
            let Some(ended_by) = self.odometer.checked_sub(kind.kept_for(config)) else { continue };
            let first_kept = kind.key(ended_by, Uuid::nil());
            let due =
                store.scan::<Ended>(kind.prefix()).take_while(|it| !it.as_ref().is_ok_and(|it| it.key >= first_kept));
            let due: Vec<_> = due.take(PER_SWEEP).collect::<Result<_, _>>()?;
            has_more |= due.len() == PER_SWEEP;
            for Record { key, value: ended, .. } in due {
                batch.remove(key);
                match kind {
                    Kind::Receipt => self.drop_receipt(store, &mut batch, ended, config, now)?,
                    Kind::Samples => discard(ended.session, Files::Samples)?,
                    Kind::Artifacts => discard(ended.session, Files::ButSamples)?,
                    Kind::Result => {
                        discard(ended.session, Files::All).map(|()| batch.remove(archive_key(ended.session)))?
                    }
                }
            }
        }
        store.commit(batch).map(|()| has_more)
    }

    /// A receipt stays for as long as the gate would let its submission in, as when that is dated in the future.
    fn drop_receipt(
        &mut self,
        store: &Store<impl Medium>,
        batch: &mut Batch,
        ended: Ended,
        config: &Config,
        now: Timestamp,
    ) -> Result<(), Error> {
        let has_expired =
            |sent| Duration::try_from(now.duration_since(sent)).is_ok_and(|age| age > config.limits.submission_age.0);
        match store.get::<Receipt>(&ended.receipt) {
            Ok(Some(receipt)) if has_expired(receipt.at) => {
                batch.remove(ended.receipt);
                self.raise_horizon(store, batch, receipt.at)
            }
            Ok(Some(_)) | Err(Error::Key(_)) => {
                store.put(batch, Kind::Receipt.key(self.odometer, ended.session), &ended, false)
            }
            outcome => outcome.map(drop),
        }
    }
}
