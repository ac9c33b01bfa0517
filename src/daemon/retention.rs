//! Deletes what ended sessions have left, once it has been kept long enough.
//!
//! Ages are counted on an odometer of the daemon's own running time, so a clock that jumps ahead deletes nothing.
//! Each thing to delete has a record `due/KIND/ODOMETER/SESSION`, so the oldest are found without a search.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use crate::session::{Ended, Moment, Receipt, archive_key, spine_key};
use crate::site::config::Config;
use crate::store::{Batch, Error, Medium, Record, Store};

const ODOMETER: &str = "odometer";
const HORIZON: &str = "horizon";
pub const BLIND_UNTIL: &str = "blind_until";
/// Each archive has a record here for as long as it is kept.
pub const RESULTS_DUE: &str = "due/result/";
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
            Self::Result => RESULTS_DUE,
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
    /// The newest time at which a submission was sent whose receipt is gone.
    horizon: Timestamp,
    /// When the box last lost track of what it had run, for as long as no trusted clock has dated that.
    blind_until: Option<Moment>,
}

impl Retention {
    pub fn open(store: &Store<impl Medium>) -> Result<Self, Error> {
        let odometer = store.get(ODOMETER)?.unwrap_or_default();
        let (horizon, blind_until) = (store.get(HORIZON)?.unwrap_or(Timestamp::MIN), store.get(BLIND_UNTIL)?);
        Ok(Self { odometer, odometer_stored: odometer, horizon, blind_until })
    }

    /// A submission sent by this time may have run, even if it has no receipt. It holds if the clock jumps back.
    pub fn horizon(&self, now: &Moment) -> Timestamp {
        let date = |then: &Moment| match now.at.checked_sub(now.since(then).least()) {
            Ok(corrected) if now.is_trusted && !then.is_trusted => corrected,
            _ => then.at,
        };
        self.blind_until.iter().map(date).fold(self.horizon, Timestamp::max)
    }

    pub fn go_blind(&mut self, store: &Store<impl Medium>, batch: &mut Batch, now: Moment) -> Result<(), Error> {
        store.put(batch, BLIND_UNTIL.into(), self.blind_until.insert(now), false)
    }

    pub fn raise_horizon(&mut self, store: &Store<impl Medium>, batch: &mut Batch, to: Timestamp) -> Result<(), Error> {
        self.horizon = self.horizon.max(to);
        store.put(batch, HORIZON.into(), &self.horizon, false)
    }

    pub fn schedule(&mut self, store: &Store<impl Medium>, batch: &mut Batch, ended: &Ended) -> Result<(), Error> {
        for kind in Kind::ALL.into_iter().filter(|kind| ended.may_have_data || *kind == Kind::Receipt) {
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
        (elapsed, now): (Duration, &Moment),
        mut discard: impl FnMut(Uuid, Files) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        self.odometer += elapsed;
        let (mut batch, mut has_more) = (Batch::default(), false);
        if self.odometer >= self.odometer_stored + ODOMETER_STORED_EVERY {
            self.store_odometer(store, &mut batch)?;
        }
        if now.is_trusted && self.blind_until.is_some() {
            self.raise_horizon(store, &mut batch, self.horizon(now))?;
            self.blind_until = None;
            batch.remove(BLIND_UNTIL.into());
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
                    Kind::Receipt => self.drop_receipt(store, &mut batch, ended, config, now.at)?,
                    Kind::Samples => discard(ended.session, Files::Samples)?,
                    Kind::Artifacts => discard(ended.session, Files::ButSamples)?,
                    Kind::Result => {
                        batch.remove(spine_key(ended.session));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_under_a_wrong_clock_is_dated_again_once_the_clock_is_set() {
        let moment = |at: &str, uptime_s, is_trusted| Moment {
            at: at.parse().unwrap(),
            is_trusted,
            boot: "one".into(),
            uptime: Duration::from_secs(uptime_s),
        };
        for wrong in ["1970-01-01T00:00:10Z", "2099-01-01T00:00:10Z"] {
            let (odometer, blind_until) = (Duration::ZERO, Some(moment(wrong, 10, false)));
            let retention = Retention { odometer, odometer_stored: odometer, horizon: Timestamp::MIN, blind_until };
            assert_eq!(
                retention.horizon(&moment("2030-01-07T12:01:00Z", 70, true)).to_string(),
                "2030-01-07T12:00:00Z"
            );
        }
    }
}
