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
use crate::console::{Request, Status};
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

pub fn keep(console: &Console, nudges: &mpsc::Receiver<()>) {
    // What tripped before this may have done so under a T3 or T4 task.
    let mut open_since = Timestamp::now();
    loop {
        let asked = Instant::now();
        console.logins.review(&console.accounts);
        let answer = console.ask(Request::Status, "console").ok();
        if let Some(mut status) = answer.and_then(|status| serde_json::from_value::<Status>(status).ok()) {
            let (now, is_secret) = (Timestamp::now(), status.desk.had_secrets || status.desk.problem.is_some());
            if is_secret {
                open_since = now;
            }
            let at = now.as_millisecond() as f64 / 1000.0;
            lock(&console.feed.trend).add(at, &status, is_secret);
            let for_operators = json!({"at": at, "withheld": false, "status": status}).to_string();
            withhold(&mut status, is_secret, open_since);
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
