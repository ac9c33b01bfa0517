//! The web console: a page for lab staff, and the HTTP interface behind it.
//!
//! ```text
//! listener ─► door ─► entry, controls, tasks, records ─► a lane's thread ─► the front desk
//!                  └► assets, and what `feed` last saw
//! ```
//!
//! One thread serves every connection, and never waits for the daemon, a disk or a hash. Such work takes a thread in a
//! lane, and the e-stop has a lane to itself. The daemon is reached only through [`Request`]s.

mod accounts;
mod assets;
mod controls;
mod door;
mod entry;
mod fault;
mod feed;
mod lanes;
mod listener;
mod logins;
mod password;
mod records;
mod rig;
mod settings;
mod tasks;
mod throttle;
mod trend;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::routing::{get, post};
use axum::{Router, middleware};
use serde::{Deserialize, Serialize};

pub use self::accounts::{Account, Accounts, Name, Role};
use self::feed::Feed;
use self::lanes::Lanes;
use self::logins::Logins;
pub use self::password::Password;
use self::settings::Settings;
use self::throttle::Throttle;
use super::{Peer, Reply, Request};
use crate::site::{Error, Site};

/// The daemon doesn't wait for the network, so its address may only come later.
const RETRY_EVERY: Duration = Duration::from_secs(2);

/// How the console stands, for `labharness status`. Both are null while it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub url: Option<String>,
    pub problem: Option<String>,
}

type FrontDesk = Box<dyn Fn(Request, &Peer) -> Reply + Send + Sync>;

struct Console {
    site: Arc<Site>,
    settings: Settings,
    front_desk: FrontDesk,
    accounts: Accounts,
    logins: Logins,
    throttle: Throttle,
    lanes: Lanes,
    feed: Feed,
}

/// Whether the console could start with the site's `[web]`, short of trying its port.
pub fn check(site: &Site) -> Result<(), Error> {
    site.config.web.iter().try_for_each(|web| Settings::load(site, web).map(drop))
}

/// Returns at once, and can't fail: whatever goes wrong is logged and put in `standing`.
pub fn start(
    site: Arc<Site>,
    accounts: PathBuf,
    standing: Arc<ArcSwap<Standing>>,
    answer: impl Fn(Request, &Peer) -> Reply + Send + Sync + 'static,
) {
    if site.config.web.is_none() {
        return;
    }
    let run = {
        let standing = standing.clone();
        move || {
            if let Err(fault) = serve(site, Accounts::at(accounts), Box::new(answer), &standing) {
                report(&standing, format!("{fault:#}"));
            }
        }
    };
    if let Err(fault) = std::thread::Builder::new().name("web".into()).spawn(run) {
        report(&standing, format!("it has no thread: {fault}"));
    }
}

fn report(standing: &ArcSwap<Standing>, problem: String) {
    if standing.load().problem.as_ref() != Some(&problem) {
        tracing::error!("the web console isn't available: {problem}");
        standing.store(Arc::new(Standing { url: None, problem: Some(problem) }));
    }
}

fn serve(
    site: Arc<Site>,
    accounts: Accounts,
    front_desk: FrontDesk,
    standing: &ArcSwap<Standing>,
) -> anyhow::Result<()> {
    let Some(web) = &site.config.web else { return Ok(()) };
    let settings = Settings::load(&site, web)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let socket = loop {
        match runtime.block_on(tokio::net::TcpListener::bind(web.listen)) {
            Ok(socket) => break socket,
            Err(fault) => {
                report(standing, format!("can't listen on {}: {fault}; free it, or change `web.listen`", web.listen))
            }
        }
        std::thread::sleep(RETRY_EVERY);
    };
    let (url, tls) = (settings.url(socket.local_addr()?), settings.tls.clone());
    let (logins, (feed, nudges)) = (Logins::lasting(web.login_lasts.0), Feed::new(&site));
    let (throttle, lanes) = Default::default();
    let console = Arc::new(Console { site, settings, front_desk, accounts, logins, throttle, lanes, feed });
    let watched = console.clone();
    std::thread::Builder::new().name("web feed".into()).spawn(move || feed::keep(&watched, &nudges))?;
    tracing::info!("the web console is at {url}");
    standing.store(Arc::new(Standing { url: Some(url), problem: None }));
    runtime.block_on(listener::serve(socket, tls, routes(console)));
    Ok(())
}

fn routes(console: Arc<Console>) -> Router {
    Router::new()
        .route("/api/estop", post(controls::estop))
        .route("/api/login", get(entry::whoami).post(entry::log_in))
        .route("/api/logout", post(entry::log_out))
        .route("/api/rig", get(rig::describe))
        .route("/api/status", get(feed::status))
        .route("/api/trend", get(feed::trend))
        .route("/api/control", post(controls::control))
        .route("/api/preview", post(tasks::preview))
        .route("/api/submit", post(tasks::submit))
        .route("/api/history", get(records::history))
        .route("/api/tasks/{session}/plot", get(records::plot))
        .route("/api/tasks/{session}/files/{name}", get(records::download))
        .fallback(get(assets::serve))
        .layer(middleware::from_fn_with_state(console.clone(), door::screen))
        .with_state(console)
}

impl Console {
    /// Blocks. The colon, which no Unix user's name can hold, sets web users apart in the audit log.
    ///
    /// The front desk takes every web user for an operator, so each route checks the role first.
    fn ask(&self, request: Request, user: &str) -> Reply {
        (self.front_desk)(request, &Peer { name: format!("web:{user}"), is_owner: false, is_vouched_for: true })
    }
}

/// No lock here is held while anything can block, or over a change that a panic could leave half made.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
