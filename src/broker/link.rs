//! One connection and channel, with HCP's topology and a time limit on every wait.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use lapin::options::*;
use lapin::types::{FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, ExchangeKind};

use crate::hcp::{self, Envelope, PeerId};
use crate::site::broker::{Broker, BrokerUrl};

const HEARTBEAT_S: u16 = 30;
const PATIENCE: Duration = Duration::from_secs(15);
const PREFETCH: u16 = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}; check that the broker is up, and the URL, login and permissions")]
    Amqp(#[from] lapin::Error),
    #[error("it didn't answer in {} s", PATIENCE.as_secs())]
    Silent,
    #[error("it ended the subscription")]
    Cancelled,
    #[error("the daemon is stopping")]
    Stopping,
}

/// Where a broker is, and how to be let in. It prints without its credentials.
#[derive(Clone)]
pub struct Address {
    url: BrokerUrl,
    authority: Option<String>,
}

impl Address {
    /// Reads the files that `config` names, relative to `folder`.
    pub fn load(config: &Broker, folder: &Path) -> Result<Self, String> {
        let read = |name: &Path| {
            let text = std::fs::read_to_string(folder.join(name))
                .map_err(|fault| format!("can't read {}: {fault}", name.display()))?;
            Ok::<_, String>(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
        };
        let mut url = config.url.clone();
        if let Some(password) = config.password_file.as_deref().map(read).transpose()? {
            url.0.authority.userinfo.password = password;
        }
        url.0.query.heartbeat.get_or_insert(HEARTBEAT_S);
        let authority = config.ca_file.as_deref().map(read).transpose()?;
        match &authority {
            Some(_) if !url.uses_tls() => {
                Err("`ca_file` is set, but the URL doesn't use TLS; begin it with amqps://".into())
            }
            Some(pem) if !pem.contains("-----BEGIN CERTIFICATE-----") => {
                Err("`ca_file` holds no certificate; it must be in PEM format".into())
            }
            _ => Ok(Self { url, authority }),
        }
    }

    pub fn user(&self) -> &str {
        &self.url.0.authority.userinfo.username
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.url)
    }
}

pub fn command_queue(callee: &PeerId) -> String {
    format!("hcp.cmd.{callee}")
}

pub struct Link {
    connection: Connection,
    channel: Channel,
}

impl Link {
    pub async fn open(address: &Address, purpose: &str) -> Result<Self, Error> {
        let tls = lapin::tcp::OwnedTLSConfig { identity: None, cert_chain: address.authority.clone() };
        let properties = ConnectionProperties::default().with_connection_name(format!("labharness {purpose}").into());
        let connecting = Connection::connect_uri_with_config(
            address.url.0.clone(),
            properties,
            tls,
            lapin::runtime::default_runtime()?,
        );
        let connection = in_time(connecting).await?;
        let channel = in_time(connection.create_channel()).await?;
        in_time(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        for (name, kind) in [(hcp::COMMAND_EXCHANGE, ExchangeKind::Direct), (hcp::EVENT_EXCHANGE, ExchangeKind::Topic)]
        {
            let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
            in_time(channel.exchange_declare(name.into(), kind, durable, FieldTable::default())).await?;
        }
        Ok(Self { connection, channel })
    }

    /// Declares a durable queue, binds it, and becomes its only consumer.
    pub async fn subscribe(&self, queue: &str, exchange: &str, key: &str) -> Result<Consumer, Error> {
        let (channel, none) = (&self.channel, FieldTable::default);
        in_time(channel.queue_declare(
            queue.into(),
            QueueDeclareOptions { durable: true, ..Default::default() },
            none(),
        ))
        .await?;
        in_time(channel.queue_bind(queue.into(), exchange.into(), key.into(), QueueBindOptions::default(), none()))
            .await?;
        in_time(channel.basic_qos(PREFETCH, BasicQosOptions::default())).await?;
        let alone = BasicConsumeOptions { exclusive: true, ..Default::default() };
        in_time(channel.basic_consume(queue.into(), "".into(), alone, none())).await
    }

    pub async fn delete_queue(&self, queue: &str) -> Result<(), Error> {
        in_time(self.channel.queue_delete(queue.into(), QueueDeleteOptions::default())).await.map(drop)
    }

    /// Whether a queue took the message. One is in flight at a time, since a return doesn't say which confirm it belongs to.
    pub async fn publish(
        &self,
        exchange: &str,
        key: &str,
        envelope: &Envelope,
        extra: BasicProperties,
    ) -> Result<bool, Error> {
        let short = |text: &str| ShortString::try_new(text).unwrap_or_default();
        let mut properties = extra
            .with_message_id(short(&envelope.message_id))
            .with_timestamp(envelope.timestamp.as_second().unsigned_abs())
            .with_type(short(&envelope.kind))
            .with_content_type(short("application/json"))
            .with_content_encoding(short("utf-8"))
            .with_delivery_mode(2);
        if let Some(session) = envelope.session_id {
            properties = properties.with_correlation_id(short(&session.to_string()));
        }
        let (mandatory, body) =
            (BasicPublishOptions { mandatory: true, ..Default::default() }, serde_json::json!(envelope).to_string());
        let confirmed = async {
            self.channel.basic_publish(short(exchange), short(key), mandatory, body.as_bytes(), properties).await?.await
        };
        let mut confirmed = std::pin::pin!(confirmed);
        loop {
            match in_time(&mut confirmed).await {
                // A new connection would be blocked too.
                Err(Error::Silent) if self.connection.status().blocked() => {}
                outcome => return Ok(matches!(outcome?, Confirmation::Ack(None))),
            }
        }
    }

    pub async fn close(self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.connection.close(200, "done".into())).await;
    }
}

pub async fn in_time<T>(step: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(PATIENCE, step).await.map_err(|_| Error::Silent)??)
}
