//! Alarms, and what the outside sees of the box: webhooks, MQTT, metrics and health.
//!
//! ```text
//! guard's snapshot ─┬─► concerns ─► alarms ─► an outlet each ─► webhooks, MQTT
//! hearsay (store) ──┴─► picture ─► MQTT, metrics
//! ```
//!
//! It only looks. Neither the guard nor the store's thread ever waits for it, and it waits for neither, so a trip
//! gets out while the disk hangs. No lock here is held across I/O.

mod alarms;
mod concerns;
mod hearsay;
mod letter;
mod listener;
mod metrics;
mod mqtt;
mod outlet;
mod picture;
mod routes;
mod threads;
mod webhook;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::alarms::Alarm;
use self::alarms::{Alarms, Change, Concern, Kind};
use self::hearsay::Hearsay;
pub use self::letter::Ending;
use self::letter::{Letter, Receipt};
use self::outlet::{Outlet, Standing};
use self::picture::Picture;
pub use self::routes::Routes;
use crate::guard::{Era, Guard};
use crate::site::Site;

const TEST_PATIENCE: Duration = webhook::TIMEOUT.saturating_add(Duration::from_secs(2));

/// The way to reach the alarms.
#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

struct Shared {
    site: Arc<Site>,
    polled: Vec<String>,
    guard: Guard,
    watch: Mutex<Watch>,
    routes: Routes,
    /// One for each webhook, and then MQTT's.
    outlets: Vec<Outlet>,
    listener: Option<Standing>,
    /// The outlets whose settings are faulty.
    broken: Vec<Standing>,
    /// Disconnects once the outlets' threads have ended.
    couriers: Mutex<Option<mpsc::Receiver<()>>>,
}

struct Watch {
    alarms: Alarms,
    hearsay: Hearsay,
    /// The guard's count of trips, and the time of its cycle, at the last look.
    seen: (Era, Option<Instant>),
    is_stopped: bool,
    /// Until that has been told.
    follows_a_crash: bool,
}

/// What came of a test alarm.
#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub id: u64,
    /// Each way out, and why it failed if it did.
    pub outlets: IndexMap<String, Option<String>>,
}

impl Monitor {
    /// Nothing goes out until [`Self::start`].
    pub fn new(site: Arc<Site>, guard: Guard, follows_a_crash: bool) -> Self {
        let (config, routes) = (&site.config.monitoring, Routes::load(&site));
        let broken = routes.faults.iter().map(|(name, fault)| {
            let standing = Standing::new(name);
            standing.set(Some(fault.to_string()));
            standing
        });
        // From the clock, so that an id in a message from before a restart doesn't name another alarm.
        let first_id = 100_000 + Timestamp::now().as_second().unsigned_abs() % 800_000;
        let alarms = Alarms::new(config.repeat_every.0, first_id);
        let names = routes.webhooks.iter().map(|hook| hook.name.as_str()).chain(routes.mqtt.as_ref().map(|_| "MQTT"));
        Self(Arc::new(Shared {
            polled: site.polled().into_iter().map(String::from).collect(),
            watch: Mutex::new(Watch {
                alarms,
                hearsay: Hearsay::default(),
                seen: (0, None),
                is_stopped: false,
                follows_a_crash,
            }),
            outlets: names.map(Outlet::new).collect(),
            listener: config.metrics.as_ref().map(|_| Standing::new("the metrics listener")),
            broken: broken.collect(),
            couriers: Mutex::default(),
            site,
            guard,
            routes,
        }))
    }

    /// Oldest first.
    pub fn alarms(&self) -> Vec<Alarm> {
        self.look().alarms.list()
    }

    /// Acknowledges one alarm, or else all. Gives those that nobody had acknowledged before.
    pub fn acknowledge(&self, id: Option<u64>, by: &str) -> Result<Vec<Alarm>, String> {
        let mut watch = self.look();
        let alarms = watch.alarms.acknowledge(id, by)?;
        alarms.iter().for_each(|alarm| self.announce(Change::Acknowledged, alarm, None));
        Ok(alarms)
    }

    /// Raises an alarm that lasts until it is acknowledged, and waits to hear how each outlet fared with it.
    pub fn test(&self, by: &str) -> Result<Trial, String> {
        let (receipts, received) = mpsc::channel();
        let concern = Concern::new(Kind::Test, uuid::Uuid::new_v4(), format!("{by} is testing the alarms"));
        let id = self.review(&mut lock(&self.0.watch), Some((concern, receipts))).ok_or("the daemon is stopping")?;
        let deadline = Instant::now() + TEST_PATIENCE;
        let next = || received.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        let mut outcomes: IndexMap<_, _> = std::iter::from_fn(next).collect();
        let failure = |Outlet { standing, .. }: &Outlet| {
            let silence = || Err(standing.trouble().unwrap_or("it hasn't answered yet; check the network".into()));
            (standing.name.clone(), outcomes.swap_remove(&standing.name).unwrap_or_else(silence).err())
        };
        let broken = self.0.broken.iter().map(|standing| (standing.name.clone(), standing.trouble()));
        Ok(Trial { id, outlets: self.0.outlets.iter().map(failure).chain(broken).collect() })
    }

    fn picture(&self) -> Picture {
        let watch = self.look();
        Picture::new(&self.0.site, &self.0.guard.snapshot(), &watch.hearsay, watch.alarms.list())
    }

    fn parts(&self) -> impl Iterator<Item = &Standing> {
        self.0.outlets.iter().map(|outlet| &outlet.standing).chain(&self.0.listener).chain(&self.0.broken)
    }

    /// Brings the alarms up to date.
    fn look(&self) -> MutexGuard<'_, Watch> {
        let mut watch = lock(&self.0.watch);
        self.review(&mut watch, None);
        watch
    }

    /// Gives the id of the alarm for the `test`, if one is raised.
    fn review(&self, watch: &mut Watch, test: Option<(Concern, mpsc::Sender<Receipt>)>) -> Option<u64> {
        let Shared { site, polled, guard, .. } = &*self.0;
        let (now, snapshot) = (Instant::now(), guard.snapshot());
        let (era, cycled) = std::mem::replace(&mut watch.seen, (snapshot.era, Some(snapshot.at)));
        // A guard that has been halted has nothing more to tell, and the daemon's ending says the rest.
        if watch.is_stopped || !guard.is_running() && cycled == Some(snapshot.at) {
            return None;
        }
        let (test, mut receipts) = test.unzip();
        let mut concerns = concerns::trips(&snapshot, era);
        concerns.extend(concerns::rig(site, polled, &snapshot, now));
        concerns.extend(concerns::store(watch.hearsay.asked, now));
        concerns.extend(watch.hearsay.last_desk().into_iter().flat_map(|desk| concerns::desk(site, desk)));
        concerns.extend(self.parts().filter_map(|part| concerns::part(site, part)).chain(test));
        concerns.extend(std::mem::take(&mut watch.follows_a_crash).then(concerns::crash));
        let mut test_id = None;
        for (change, alarm) in watch.alarms.update(concerns, now, Timestamp::now()) {
            let receipts = receipts.take_if(|_| (change, alarm.kind) == (Change::Raised, Kind::Test));
            test_id = test_id.or(receipts.as_ref().map(|_| alarm.id));
            self.announce(change, &alarm, receipts);
        }
        test_id
    }

    fn announce(&self, change: Change, alarm: &Alarm, receipts: Option<mpsc::Sender<Receipt>>) {
        self.post(&Letter { receipts, ..Letter::about(&self.0.site, change, alarm) });
        match change {
            Change::Raised | Change::Worsened => tracing::warn!(alarm = alarm.id, "alarm: {}", alarm.message),
            Change::Acknowledged => tracing::info!(alarm = alarm.id, by = alarm.acknowledged_by, "acknowledged"),
            Change::Cleared => tracing::info!(alarm = alarm.id, "the alarm is over"),
            Change::Repeated => {}
        }
    }

    fn post(&self, letter: &Letter) {
        self.0.outlets.iter().for_each(|outlet| outlet.post(letter.clone()));
    }
}

/// Alarms must go on even if another thread has panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
