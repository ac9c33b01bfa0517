//! Runs the broker link on a thread of its own.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::clerk::Event;
use crate::broker::{self, Address};
use crate::site::Site;

/// How long `ready` waits for the first attempt to reach the broker, so that a script can publish at once.
const BROKER_PATIENCE: Duration = Duration::from_secs(3);

/// The link closes when the sender is dropped.
pub fn start(
    site: &Site,
    address: Address,
    events: mpsc::Sender<Event>,
    has_mail: Arc<Notify>,
) -> anyhow::Result<oneshot::Sender<()>> {
    let (stop, is_stopped) = oneshot::channel();
    let (tried, has_tried) = mpsc::channel();
    let (runtime, callee) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, site.config.callee.clone());
    let office = move |call| {
        let is_news_of_the_link = matches!(call, broker::Call::Status(_));
        let _ = events.send(Event::Broker(call));
        if is_news_of_the_link {
            let _ = tried.send(());
        }
    };
    std::thread::Builder::new().name("broker".into()).spawn(move || {
        runtime.block_on(futures_lite::future::or(broker::serve(&address, &callee, &office, has_mail), async {
            _ = is_stopped.await
        }));
    })?;
    let _ = has_tried.recv_timeout(BROKER_PATIENCE);
    Ok(stop)
}
