//! Where blocking work is done. Each kind has a few threads of its own, so no kind can hold up another.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::fault::{Fault, Outcome};

const PATIENCE: Duration = Duration::from_secs(3);

pub struct Lanes {
    pub stops: Lane,
    pub controls: Lane,
    pub hashes: Lane,
    pub previews: Lane,
    pub records: Lane,
    pub downloads: Lane,
    /// Held for the whole of a download, which takes one of the few connections that a browser has for an e-stop.
    pub transfers: Lane,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            stops: Lane::new(16, "many e-stops are already being carried out; look at the rig"),
            controls: Lane::new(4, "nothing was done: the daemon is still busy with earlier commands; try again"),
            hashes: Lane::new(1, "others are logging in; try again"),
            previews: Lane::new(1, "another plan is being made; try again when it is done"),
            records: Lane::new(2, "the daemon is busy reading other records; try again"),
            downloads: Lane::new(2, "other downloads are under way; try again when they are done"),
            transfers: Lane::new(2, "other downloads are under way; try again when they are done"),
        }
    }
}

pub struct Lane {
    places: Arc<Semaphore>,
    when_full: &'static str,
}

impl Lane {
    fn new(width: usize, when_full: &'static str) -> Self {
        Self { places: Arc::new(Semaphore::new(width)), when_full }
    }

    pub async fn enter(&self) -> Outcome<OwnedSemaphorePermit> {
        let place = tokio::time::timeout(PATIENCE, self.places.clone().acquire_owned()).await;
        place.ok().and_then(Result::ok).ok_or_else(|| Fault::new(StatusCode::SERVICE_UNAVAILABLE, self.when_full))
    }

    /// The work is finished, and keeps its place until then, even if the client goes away.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Outcome<T> + Send + 'static) -> Outcome<T> {
        let place = self.enter().await?;
        let (done, outcome) = oneshot::channel();
        // A thread that can't start drops `done`, as does one that panics.
        let _ = std::thread::Builder::new().name("web errand".into()).spawn(move || {
            let _place = place;
            let _ = done.send(work());
        });
        let lost =
            |_| Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "the console failed at this; see the daemon's log");
        outcome.await.map_err(lost)?
    }
}
