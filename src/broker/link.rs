//! One connection, with HCP's exchanges in place and a time limit on every wait.

use std::time::Duration;

use futures_lite::StreamExt;
use lapin::options::*;
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Event, ExchangeKind};

use super::topology::{EXCHANGES, Subscription};
use super::{Address, Error};
use crate::hcp::Envelope;
use crate::site::broker::{BrokerUrl, QueueType};

pub const PATIENCE: Duration = Duration::from_secs(15);
/// How soon an end that lapin doesn't announce is noticed.
const INSPECTION: Duration = Duration::from_secs(1);

/// What the broker did with a message.
#[derive(Debug, PartialEq)]
pub enum Fate {
    Queued,
    NoQueue,
    /// By a queue that is full or can't store it.
    Rejected,
}

pub struct Link {
    connection: Connection,
}

impl Link {
    pub async fn open(address: &Address, url: &BrokerUrl, purpose: &str) -> Result<Self, Error> {
        let (uri, tls) = address.credentials(url).map_err(Error::Files)?;
        let properties = ConnectionProperties::default().with_connection_name(format!("labharness {purpose}").into());
        let connecting = Connection::connect_uri_with_config(uri, properties, tls, lapin::runtime::default_runtime()?);
        let connection = tokio::time::timeout(PATIENCE, connecting).await.map_err(|_| Error::Silent)?;
        let connection = connection.map_err(Error::from).map_err(|fault| {
            if fault.refusal(AMQPSoftError::ACCESSREFUSED).is_some() { Error::Login(url.user().into()) } else { fault }
        })?;
        let link = Self { connection };
        link.find_exchanges().await?;
        Ok(link)
    }

    /// Through the first URL that works, or else gives the last one's fault.
    pub async fn open_any(address: &Address, purpose: &str) -> Result<Self, Error> {
        let mut outcome = Err(Error::Closed);
        for url in address.urls() {
            outcome = Self::open(address, url, purpose).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Declares only those that are missing, since the right to declare an exchange is also the right to delete it.
    async fn find_exchanges(&self) -> Result<(), Error> {
        let mut channel = self.channel().await?;
        for (name, kind) in EXCHANGES {
            let declare = async |channel: &Channel, passive| {
                let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
                let kind = ExchangeKind::Custom(kind.into());
                self.in_time(channel.exchange_declare(name.into(), kind, options, FieldTable::default())).await
            };
            match declare(&channel, true).await {
                Err(fault) if fault.refusal(AMQPSoftError::NOTFOUND).is_some() => {
                    channel = self.channel().await?;
                    declare(&channel, false).await?;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The broker closes a channel when it refuses a request. Otherwise it closes when dropped.
    pub(super) async fn channel(&self) -> Result<Channel, Error> {
        self.in_time(self.connection.create_channel()).await
    }

    pub async fn confirming_channel(&self) -> Result<Channel, Error> {
        let channel = self.channel().await?;
        self.in_time(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(channel)
    }

    /// Declares the queue and binds it, on a new channel.
    pub async fn declare(&self, to: &Subscription, queue_type: QueueType) -> Result<(Channel, lapin::Queue), Error> {
        let (channel, queue, none) = (self.channel().await?, || to.queue.as_str().into(), FieldTable::default);
        let mut arguments = none();
        if let Some((name, value)) = queue_type.argument() {
            arguments.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        let found =
            self.in_time(channel.queue_declare(queue(), durable, arguments)).await.map_err(|fault| {
                match fault.refusal(AMQPSoftError::PRECONDITIONFAILED) {
                    Some(reply) => Error::OtherQueue { queue: to.queue.clone(), reply: reply.into() },
                    None => fault,
                }
            })?;
        let (exchange, key) = (to.exchange.into(), to.key.as_str().into());
        self.in_time(channel.queue_bind(queue(), exchange, key, QueueBindOptions::default(), none())).await?;
        Ok((channel, found))
    }

    /// Holds an exclusive queue for as long as the connection lasts. False if another connection has it.
    pub async fn lock(&self, queue: &str) -> Result<bool, Error> {
        let (channel, exclusive) =
            (self.channel().await?, QueueDeclareOptions { exclusive: true, ..Default::default() });
        match self.in_time(channel.queue_declare(queue.into(), exclusive, FieldTable::default())).await {
            Err(fault) if fault.refusal(AMQPSoftError::RESOURCELOCKED).is_some() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub async fn delete_queue(&self, queue: &str) -> Result<(), Error> {
        let channel = self.channel().await?;
        self.in_time(channel.queue_delete(queue.into(), QueueDeleteOptions::default())).await.map(drop)
    }

    /// Keep one in flight on a confirming channel, since a return doesn't say which confirm it belongs to.
    pub async fn publish(
        &self,
        channel: &Channel,
        exchange: &str,
        key: &str,
        envelope: &Envelope,
        extra: BasicProperties,
    ) -> Result<Fate, Error> {
        let short = |text: &str| ShortString::try_new(text).unwrap_or_default();
        // What expires anyway needn't be on the broker's disk.
        let delivery_mode = if extra.expiration().is_some() { 1 } else { 2 };
        let mut properties = extra
            .with_message_id(short(&envelope.message_id))
            .with_timestamp(envelope.timestamp.as_second().unsigned_abs())
            .with_type(short(&envelope.kind))
            .with_content_type(short("application/json"))
            .with_content_encoding(short("utf-8"))
            .with_delivery_mode(delivery_mode);
        if let Some(session) = envelope.session_id {
            properties = properties.with_correlation_id(short(&session.to_string()));
        }
        let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
        let body = serde_json::to_vec(envelope).expect("an envelope's keys are text");
        let confirmed =
            async { channel.basic_publish(short(exchange), short(key), mandatory, &body, properties).await?.await };
        Ok(match self.in_time(confirmed).await? {
            Confirmation::Ack(None) => Fate::Queued,
            Confirmation::Ack(Some(_)) => Fate::NoQueue,
            Confirmation::Nack(_) | Confirmation::NotRequested => Fate::Rejected,
        })
    }

    /// Returns when the connection has ended. Meanwhile `on_block` hears why the broker blocks it, and `None` after.
    pub async fn watch(&self, on_block: impl Fn(Option<String>)) -> Error {
        let mut events = std::pin::pin!(self.connection.events_listener());
        loop {
            let event = tokio::time::timeout(INSPECTION, events.next()).await;
            let is_up = self.connection.status().connected();
            match event {
                Ok(Some(Event::ConnectionBlocked(reason))) => on_block(Some(reason)),
                Ok(Some(Event::ConnectionUnblocked)) => on_block(None),
                Ok(Some(Event::Error(fault))) if !is_up => return fault.into(),
                Ok(None) => return Error::Closed,
                Err(_) if !is_up => return Error::Closed,
                _ => {}
            }
        }
    }

    /// Waits without limit while the broker blocks the connection, since a new one would be blocked too.
    pub async fn in_time<T>(&self, step: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        let (mut step, status) = (std::pin::pin!(step), self.connection.status());
        loop {
            match tokio::time::timeout(PATIENCE, &mut step).await {
                Ok(outcome) => return Ok(outcome?),
                Err(_) if status.blocked() && status.connected() => {}
                Err(_) => return Err(Error::Silent),
            }
        }
    }

    pub async fn close(self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.connection.close(200, "done".into())).await;
    }
}
