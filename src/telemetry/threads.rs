//! Starts and ends the monitoring's threads: one that looks, and one for each webhook, for MQTT and for the listener.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::letter::{Ending, Letter};
use super::{Monitor, Shared, listener, lock};
use crate::console::Desk;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The store's thread has more to do for an answer than the guard's, which has nothing.
const LOOKS_PER_QUESTION: usize = 4;
const FAREWELL_PATIENCE: Duration = Duration::from_secs(3);

impl Monitor {
    /// `ask` puts a question to the store's thread, and must not wait for the answer.
    pub fn start(&self, ask: impl Fn(mpsc::Sender<Desk>) + Send + 'static) -> io::Result<()> {
        let (Shared { site, routes, couriers, .. }, (at_work, have_ended)) = (&*self.0, mpsc::channel());
        *lock(couriers) = Some(have_ended);
        for index in 0..routes.webhooks.len() {
            let at_work = at_work.clone();
            self.spawn("webhook", move |Monitor(shared)| {
                shared.routes.webhooks[index].serve(&shared.outlets[index]);
                drop(at_work);
            })?;
        }
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        if routes.mqtt.is_some() {
            let runtime = runtime()?;
            self.spawn("mqtt", move |monitor| {
                let Some((mqtt, outlet)) = monitor.0.routes.mqtt.as_ref().zip(monitor.0.outlets.last()) else { return };
                runtime.block_on(mqtt.serve(outlet, || monitor.picture()));
                drop(at_work);
            })?;
        }
        if let Some(address) = site.config.monitoring.metrics.as_ref().map(|metrics| metrics.listen) {
            let runtime = runtime()?;
            self.spawn("metrics", move |monitor| {
                let Some(standing) = &monitor.0.listener else { return };
                runtime.block_on(listener::serve(address, &monitor, standing));
            })?;
        }
        self.spawn("alarms", move |monitor| monitor.keep_watch(ask))
    }

    /// Says why the daemon is ending, and gives that a short time to get out.
    pub fn stop(&self, ending: Ending) {
        let mut watch = self.look();
        watch.is_stopped = true;
        if ending == Ending::Failed || watch.alarms.list().iter().any(|alarm| alarm.acknowledged_by.is_none()) {
            self.post(&Letter::farewell(&self.0.site, ending));
        }
        drop(watch);
        self.0.outlets.iter().for_each(|outlet| outlet.close(ending));
        let couriers = lock(&self.0.couriers).take();
        let _ = couriers.map(|have_ended| have_ended.recv_timeout(FAREWELL_PATIENCE));
    }

    fn spawn(&self, name: &str, work: impl FnOnce(Self) + Send + 'static) -> io::Result<()> {
        let monitor = self.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || work(monitor)).map(drop)
    }

    /// Has one question open at most, so that none pile up behind a store that hangs.
    fn keep_watch(&self, ask: impl Fn(mpsc::Sender<Desk>)) {
        while !self.look().is_stopped {
            let (before, (reply, answer)) = (self.0.guard.snapshot(), mpsc::channel());
            lock(&self.0.watch).hearsay.asked = Some(Instant::now());
            ask(reply);
            loop {
                match answer.recv_timeout(LOOK_EVERY) {
                    Ok(desk) => break lock(&self.0.watch).hearsay.hear(desk, before, Instant::now()),
                    Err(RecvTimeoutError::Timeout) => drop(self.look()),
                    // The daemon is stopping.
                    Err(RecvTimeoutError::Disconnected) => break lock(&self.0.watch).hearsay.asked = None,
                }
            }
            for _ in 0..LOOKS_PER_QUESTION {
                drop(self.look());
                std::thread::sleep(LOOK_EVERY);
            }
        }
    }
}
