//! Keeps one connection up: tries each URL in turn, and backs off only when all have failed.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::Instant;

use super::status::{Board, Health, Side};
use super::{Address, Backoff, Error, Link};
use crate::site::broker::BrokerUrl;

/// Short, since an abort may be waiting in the queue.
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A link that fails sooner than this doesn't start the back-off afresh.
const STEADY_AFTER: Duration = Duration::from_secs(1);

/// Does `work` on a connection, and on a new one each time that fails. It logs each cause once.
pub async fn keep_up(
    address: &Address,
    side: Side,
    board: &Board<'_>,
    mut work: impl AsyncFnMut(&Link) -> Result<Infallible, Error>,
) {
    let mut backoff = Backoff::up_to(LONGEST_RETRY);
    // Why each URL last failed, since the link last worked.
    let mut causes = vec![None; address.urls().len()];
    loop {
        for (index, url) in address.urls().iter().enumerate() {
            let began = Instant::now();
            let fault = attempt(address, url, side, board, &mut work).await;
            let was_up = board.is_up(side);
            if was_up && began.elapsed() > STEADY_AFTER {
                backoff.start_afresh();
                causes.fill(None);
            }
            let cause = format!("the broker at {url:?}: {fault}");
            if causes[index].as_ref() != Some(&cause) {
                tracing::warn!("no link for {} to {cause}; retrying", side.name());
            }
            causes[index] = Some(cause);
            // The first attempt isn't over while a URL is untried.
            if was_up || index + 1 == causes.len() {
                board.set(side, Health::Down(causes.iter().flatten().cloned().collect::<Vec<_>>().join(". And ")));
            }
        }
        backoff.pause().await;
    }
}

async fn attempt(
    address: &Address,
    url: &BrokerUrl,
    side: Side,
    board: &Board<'_>,
    work: &mut impl AsyncFnMut(&Link) -> Result<Infallible, Error>,
) -> Error {
    let link = match Link::open(address, url, side.name()).await {
        Ok(link) => link,
        Err(fault) => return fault,
    };
    // The watch goes first, as it knows why a connection ended, and the work may see only a closed channel.
    let fault = tokio::select! {
        biased;
        fault = link.watch(|reason| board.set(side, reason.map_or(Health::Up, Health::Blocked))) => fault,
        Err(fault) = work(&link) => fault,
    };
    link.close().await;
    fault
}
