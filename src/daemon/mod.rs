//! Wires the parts together and performs their effects.
//!
//! | Thread | Owns |
//! |---|---|
//! | guard, one per bus, recorder | the rig (see `guard`) |
//! | clerk | the sessions, the store and the audit log |
//! | planner | the model's process |
//! | tools | the MCP servers' processes |
//! | broker | the AMQP connections |
//! | enquiries | callers' requests for capabilities and artifacts, and a connection for the replies |
//! | envoy, caller | the calls on other boxes, once there has been one |
//! | alarms, one per webhook, mqtt, metrics | what goes out to staff (see `telemetry`) |
//! | console | the control socket |
//! | web | the web console's connections |

mod answers;
mod archive;
pub mod backup;
pub mod check;
mod checkup;
mod clerk;
pub mod clock;
pub mod custody;
mod enquiries;
mod envoy;
pub mod front_desk;
mod history;
pub mod journal;
mod lending;
mod mailroom;
mod planner;
mod premises;
mod reading_room;
mod registry;
pub mod reload;
mod retention;
mod salvage;
mod secrecy;
#[cfg(test)]
mod simulation;
mod space;
mod stdio_caller;
mod uplink;

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::oneshot;

use self::clerk::{Clerk, Event};
use self::custody::Custody;
use self::front_desk::FrontDesk;
use self::premises::Wiring;
use self::reload::Handover;
pub use self::space::free_and_reserve;
use crate::guard::{Activity, Guard};
use crate::hcp::Envelope;
use crate::site::Site;
use crate::telemetry::{Ending, Monitor};
use crate::{console, files};

pub const HEALTH_CHECK: Duration = Duration::from_millis(100);
const CLERK_PATIENCE: Duration = Duration::from_secs(10);
/// With the clerk stuck for this long, no hold would end and no abort would be heard.
const CLERK_HUNG_AFTER: Duration = Duration::from_secs(20);

pub struct Daemon {
    pub site: Arc<Site>,
    pub guard: Guard,
    monitor: Monitor,
    /// Set once the clerk has agreed to a reload and stopped work.
    pub handover: Arc<OnceLock<Handover>>,
    events: mpsc::Sender<Event>,
    clerk: JoinHandle<anyhow::Result<()>>,
    /// Once found, since a clerk that hung may recover while the daemon stops.
    has_failed: Cell<bool>,
    /// Health checks since the clerk last took a turn.
    unheard: Arc<AtomicU32>,
    /// Dropping it closes the link.
    broker: Option<oneshot::Sender<()>>,
    custody: Custody,
}

impl Daemon {
    /// Returns once the rig has been made safe and the daemon takes commands.
    pub fn start(folder: &Path) -> anyhow::Result<Self> {
        Self::start_with(folder, false)
    }

    pub fn start_with(folder: &Path, has_caller_on_stdio: bool) -> anyhow::Result<Self> {
        let site = Arc::new(check::load(folder)?);
        let secrets = check::secrets(&site)?;
        let custody = Custody::take(folder)?;
        let (events, inbox) = mpsc::channel();
        let notices = events.clone();
        let guard = custody.start_guard(site.clone(), custody.state.locked_hazards(&site), move |notice| {
            journal::log(&notice);
            let _ = notices.send(Event::Notice(notice));
        })?;

        let monitor = Monitor::new(site.clone(), guard.clone(), custody.state.at_work().exists());
        let unheard = Arc::new(AtomicU32::new(0));
        let handover = Arc::new(OnceLock::new());
        let staff = || {
            // First, so that an e-stop reaches this guard however long the store takes to open.
            let desk = FrontDesk {
                site: site.clone(),
                guard: guard.clone(),
                monitor: monitor.clone(),
                events: events.clone(),
                web: Arc::default(),
                handover: handover.clone(),
            };
            let desk = Arc::new(desk);
            let (for_web, accounts) = (desk.clone(), custody.state.accounts());
            console::web::start(site.clone(), accounts, desk.web.clone(), move |it, peer| for_web.answer(it, peer));
            console::serve(&custody.state.socket(), move |request, peer| desk.answer(request, peer))
                .context("can't open the control socket")?;
            let questions = events.clone();
            monitor.start(move |reply| _ = questions.send(Event::Desk(reply))).context("can't start the alarms")?;
            custody.state.remember(&site)?;
            files::replace(&custody.state.at_work(), b"").context("can't write to the state folder; check the disk")?;
            let listener = has_caller_on_stdio.then(|| stdio_caller::attach(&events)).transpose()?;
            let (state, sealer) = (custody.state.clone(), secrets.sealer);
            let wiring = Wiring { site: site.clone(), state, sealer, guard: guard.clone(), events: events.clone() };
            let clerk = Clerk::open(wiring, listener, handover.clone())?;
            let (has_mail, unheard) = (clerk.has_mail(), unheard.clone());
            let clerk = std::thread::Builder::new().name("clerk".into()).spawn(move || clerk.run(&inbox, &unheard))?;
            let broker = secrets
                .broker
                .map(|address| uplink::start(&site, address, events.clone(), has_mail.clone()))
                .transpose()?;
            anyhow::Ok((clerk, broker))
        };
        let (clerk, broker) =
            staff().inspect_err(|_| _ = guard.halt()).inspect_err(|_| monitor.stop(Ending::Failed))?;
        guard.wait_for(CLERK_PATIENCE, |snapshot| snapshot.activity != Activity::MakingSafe);
        Ok(Self { site, guard, monitor, handover, events, clerk, has_failed: false.into(), unheard, broker, custody })
    }

    /// Submits as the caller `local`, and gives every message for that caller from now on.
    pub fn submit_locally(&self, command: &Envelope, by: &str) -> mpsc::Receiver<Envelope> {
        front_desk::hand_in(&self.events, command, by.into())
    }

    /// Whether a part that it can't do without has ended or hung. Call it once in each [`HEALTH_CHECK`].
    pub fn has_failed(&self) -> bool {
        let has_hung = HEALTH_CHECK * self.unheard.fetch_add(1, Ordering::Relaxed) > CLERK_HUNG_AFTER;
        self.has_failed.update(|before| before || has_hung || self.clerk.is_finished() || !self.guard.is_running());
        self.has_failed.get()
    }

    /// Makes the rig safe. Tasks stay in the store, and recover at the next start.
    pub fn stop(self) -> anyhow::Result<()> {
        let (monitor, at_work, has_failed) =
            (self.monitor.clone(), self.custody.state.at_work(), self.has_failed.get());
        let outcome = self.wind_up();
        if outcome.is_ok() && !has_failed {
            let _ = std::fs::remove_file(at_work);
            monitor.stop(Ending::Stopped);
        } else {
            monitor.stop(Ending::Failed);
        }
        outcome
    }

    fn wind_up(self) -> anyhow::Result<()> {
        drop(self.broker);
        let _ = self.events.send(Event::StopWork { was_asked: self.guard.is_running() });
        let halted = self.guard.halt().context("the rig may not be safe; inspect it");
        let (done, is_done) = mpsc::channel();
        let _ = self.events.send(Event::Exit(done));
        if is_done.recv_timeout(CLERK_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            return halted.and(Err(anyhow!("the store doesn't answer; check the disk")));
        }
        halted.and(self.clerk.join().unwrap_or_else(|_| Err(anyhow!("the sessions' thread failed"))))
    }
}
