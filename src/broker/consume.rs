//! Hands each command to the daemon, and acknowledges it once its effect is on disk.

use std::convert::Infallible;

use futures_lite::StreamExt;
use lapin::options::BasicAckOptions;
use lapin::types::AMQPValue;
use tokio::sync::oneshot;

use super::link::{Error, Link, command_queue, in_time};
use super::{Call, Office};
use crate::hcp::{self, PeerId};

pub async fn commands(link: &Link, callee: &PeerId, office: Office<'_>) -> Result<Infallible, Error> {
    let mut deliveries = link.subscribe(&command_queue(callee), hcp::COMMAND_EXCHANGE, callee.as_str()).await?;
    tracing::info!("receiving commands on {}", command_queue(callee));
    office(Call::Status("connected".into()));
    loop {
        let delivery = deliveries.next().await.ok_or(Error::Cancelled)??;
        let user = delivery.properties.user_id().as_ref().map(ToString::to_string);
        let notices =
            delivery.properties.headers().as_ref().and_then(|headers| headers.inner().get(hcp::NOTICES_HEADER));
        let wants_notices = notices.is_some_and(|value| *value != AMQPValue::Boolean(false));
        let (stored, is_stored) = oneshot::channel();
        office(Call::Command {
            body: delivery.data,
            user,
            wants_notices,
            is_redelivered: delivery.redelivered,
            stored,
        });
        is_stored.await.map_err(|_| Error::Stopping)?;
        in_time(delivery.acker.ack(BasicAckOptions::default())).await?;
    }
}
