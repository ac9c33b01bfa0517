//! Runs the broker link on a thread of its own.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{Notify, oneshot};

use super::clerk::Event;
use super::enquiries::Enquiries;
use crate::broker::{self, Address, Claim};
use crate::site::Site;

/// How long `ready` waits for the first attempt to reach the broker, so that a script can publish at once.
const BROKER_PATIENCE: Duration = Duration::from_secs(3);

/// Fails if the first attempt finds another daemon with the same callee id. The link closes when the sender is dropped.
pub fn start(
    site: &Arc<Site>,
    address: Address,
    events: mpsc::Sender<Event>,
    has_mail: Arc<Notify>,
) -> anyhow::Result<oneshot::Sender<()>> {
    let (stop, is_stopped) = oneshot::channel();
    let (tried, has_tried) = mpsc::sync_channel(1);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let claim = Claim::new(site.config.callee.clone(), site.files.root());
    let enquiries = Enquiries::start(site.clone(), address.clone(), events.clone())?;
    let office =
        move |call| enquiries.intercept(call).into_iter().for_each(|call| _ = events.send(Event::Broker(call)));
    std::thread::Builder::new().name("broker".into()).spawn(move || {
        let serving = broker::serve(&address, &claim, &office, &has_mail, tried);
        runtime.block_on(futures_lite::future::or(serving, async { _ = is_stopped.await }));
    })?;
    has_tried.recv_timeout(BROKER_PATIENCE).unwrap_or(Ok(())).context("can't take commands from the broker")?;
    Ok(stop)
}
