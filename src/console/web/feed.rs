//! The daemon's status, which one thread fetches for all pages. A page never waits long for it, and is told its age.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;

use super::accounts::Role;
use super::door::{self, Viewer};
use super::fault::{Fault, Outcome, reply};
use super::trend::Trend;
use super::{Console, lock};
use crate::console::{Request, SECRET_FOR, Status};
use crate::guard::Activity;
use crate::hcp;
use crate::site::Site;

const WHEN_UNWATCHED: Duration = Duration::from_secs(2);
/// However many pages ask, the clerk is troubled no more often than this.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const FRESH_PATIENCE: Duration = Duration::from_millis(500);

pub struct Feed {
    latest: watch::Sender<Option<Arc<Round>>>,
    nudge: mpsc::SyncSender<()>,
    trend: Mutex<Trend>,
}

struct Round {
    asked: Instant,
    answered: Instant,
    /// Both are JSON.
    for_operators: String,
    for_viewers: String,
}

impl Feed {
    pub fn new(site: &Site) -> (Self, mpsc::Receiver<()>) {
        let (nudge, nudges) = mpsc::sync_channel(1);
        (Self { latest: watch::Sender::new(None), nudge, trend: Mutex::new(Trend::of(site)) }, nudges)
    }
}

/// Whether the bench's readings tell of a T3 or T4 task.
struct Secrecy {
    last_seen: Option<Instant>,
    /// What tripped before this may have done so under such a task.
    open_since: Timestamp,
}

impl Secrecy {
    fn update(&mut self, status: &Status) -> bool {
        let mut sessions = status.desk.sessions.iter();
        let is_running =
            status.desk.had_secrets || sessions.any(|it| it.data_class.is_secret() && it.state != hcp::State::Pending);
        let was_secret = self.last_seen.is_some_and(|at| at.elapsed() < SECRET_FOR);
        // A furnace that is cooling still tells how hot it was.
        if is_running || was_secret && status.guard != Activity::Watching {
            self.last_seen = Some(Instant::now());
        }
        let is_secret = is_running || was_secret || status.desk.problem.is_some();
        if is_secret {
            self.open_since = Timestamp::now();
        }
        is_secret
    }
}

pub fn keep(console: &Console, nudges: &mpsc::Receiver<()>) {
    let mut secrecy = Secrecy { last_seen: None, open_since: Timestamp::now() };
    loop {
        let asked = Instant::now();
        console.logins.review(&console.accounts);
        let answer = console.ask(Request::Status, "console").ok();
        if let Some(mut status) = answer.and_then(|status| serde_json::from_value::<Status>(status).ok()) {
            let (at, is_secret) = (Timestamp::now().as_millisecond() as f64 / 1000.0, secrecy.update(&status));
            lock(&console.feed.trend).add(at, &status, is_secret);
            let for_operators = json!({"at": at, "withheld": false, "status": status}).to_string();
            withhold(&mut status, is_secret, secrecy.open_since);
            let for_viewers = json!({"at": at, "withheld": is_secret, "status": status}).to_string();
            let round = Round { asked, answered: Instant::now(), for_operators, for_viewers };
            console.feed.latest.send_replace(Some(Arc::new(round)));
        }
        std::thread::sleep(LEAST_PAUSE);
        let _ = nudges.recv_timeout(WHEN_UNWATCHED - LEAST_PAUSE);
    }
}

fn withhold(status: &mut Status, is_secret: bool, open_since: Timestamp) {
    if is_secret {
        // That a sensor is blind is no secret, and the page must not call the rig safe.
        status.readings.retain(|_, reading| reading.value.is_none());
    }
    for trip in status.trips.iter_mut().filter(|trip| trip.at <= open_since) {
        trip.evidence = String::from("ask an operator for the details").into();
    }
    status.redact_secret_tasks();
}

pub async fn status(State(console): State<Arc<Console>>, _: Viewer, headers: HeaderMap) -> Outcome {
    let (now, mut rounds) = (Instant::now(), console.feed.latest.subscribe());
    let _ = console.feed.nudge.try_send(());
    let fresh = rounds.wait_for(|round| round.as_ref().is_some_and(|round| round.asked >= now));
    drop(tokio::time::timeout(FRESH_PATIENCE, fresh).await);
    // That round may have found the account gone.
    let login = door::login_of(&console, &headers).ok_or_else(Fault::logged_out)?;
    let round = rounds.borrow().clone();
    let round = round.ok_or_else(|| Fault::new(StatusCode::SERVICE_UNAVAILABLE, "the daemon is still starting"))?;
    let seen = if login.account.role == Role::Operator { &round.for_operators } else { &round.for_viewers };
    Ok(reply(format_args!(r#"{{"age_ms":{},"seen":{seen}}}"#, round.answered.elapsed().as_millis())))
}

pub async fn trend(State(console): State<Arc<Console>>, Viewer(login): Viewer) -> Outcome {
    let own = console.clone();
    let work = move || {
        let trend = lock(&own.feed.trend).clone();
        Ok(reply(serde_json::to_string(&trend.plot(login.account.role == Role::Operator))?))
    };
    console.lanes.records.run(work).await
}
