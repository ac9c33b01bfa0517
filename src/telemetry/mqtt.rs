//! Publishes presence, telemetry and alarms over MQTT. It subscribes to nothing, so it can't be given a command.

use std::sync::Arc;
use std::time::Duration;

use rumqttc::{
    AsyncClient, ConnectionError, Event, EventLoop, LastWill, MqttOptions, Outgoing, Packet, QoS, TlsConfiguration,
    Transport,
};
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::{self, MissedTickBehavior};

use super::letter::Letter;
use super::outlet::Outlet;
use super::picture::Picture;
use super::routes;
use crate::site::{Site, monitoring};

/// A broker sends the last will of a box that has been silent for one and a half times this.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const RECONNECT_AFTER: Duration = Duration::from_secs(2);
const MAX_INCOMING_BYTES: usize = 1 << 10;
const MAX_OUTGOING_BYTES: usize = 1 << 20;

pub struct Mqtt {
    options: MqttOptions,
    topic: String,
    every: Duration,
}

/// One connection, with one message in flight at a time.
struct Line<'a> {
    client: AsyncClient,
    topic: &'a str,
    acked: Notify,
}

impl Mqtt {
    pub fn load(site: &Site, config: &monitoring::Mqtt) -> Result<Self, String> {
        let topic = config.topic.clone().unwrap_or_else(|| format!("labharness/{}", site.config.callee));
        // The same after a restart, so that the old connection's will can't come after the new one's "online".
        let id = format!("labharness-{:.12}", hex::encode(Sha256::digest(&topic)));
        let will = json!({"state": "offline", "reason": "lost"}).to_string();
        let mut options = MqttOptions::new(id, &config.broker.name, config.broker.port);
        options
            .set_keep_alive(KEEP_ALIVE)
            .set_max_packet_size(MAX_INCOMING_BYTES, MAX_OUTGOING_BYTES)
            .set_last_will(LastWill::new(format!("{topic}/status"), will, QoS::AtLeastOnce, true));
        if let Some(user) = &config.user {
            let password = config.password_file.as_ref().map(|file| routes::read(site, file)).transpose()?;
            options.set_credentials(user, password.unwrap_or_default());
        }
        if config.tls {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls(site, config)?)));
        }
        Ok(Self { options, topic, every: config.every.0 })
    }

    /// Returns once the outlet is closed, and the broker has been told or can't be.
    pub async fn serve(&self, outlet: &Outlet, picture: impl Fn() -> Picture) {
        let mut in_hand = None;
        loop {
            let (client, mut events) = AsyncClient::new(self.options.clone(), 1);
            let line = Line { client, topic: &self.topic, acked: Notify::new() };
            let speaking = async {
                self.speak(&line, outlet, &mut in_hand, &picture).await;
                std::future::pending().await
            };
            let Err(fault) = futures_lite::future::or(line.listen(&mut events), speaking).await else { return };
            outlet.standing.set(Some(explain(&fault)));
            if outlet.is_closed() {
                return;
            }
            time::sleep(RECONNECT_AFTER).await;
        }
    }

    /// A letter stays `in_hand`, for the next connection, until the broker has taken it.
    async fn speak(
        &self,
        line: &Line<'_>,
        outlet: &Outlet,
        in_hand: &mut Option<Letter>,
        picture: impl Fn() -> Picture,
    ) {
        line.publish("status", true, json!({"state": "online"}).to_string()).await;
        outlet.standing.set(None);
        let mut interval = time::interval(self.every);
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let ending = loop {
            if let Some(letter) = in_hand {
                line.publish("alarm", false, letter.body.clone()).await;
                outlet.attempted(letter, Ok(()));
                *in_hand = None;
            }
            tokio::select! {
                biased;
                next = outlet.next() => match next {
                    Ok(letter) => *in_hand = Some(letter),
                    Err(ending) => break ending,
                },
                _ = interval.tick() => line.publish("telemetry", false, json!(picture()).to_string()).await,
            }
        };
        line.publish("status", true, json!({"state": "offline", "reason": ending}).to_string()).await;
        let _ = line.client.disconnect().await;
    }
}

impl Line<'_> {
    /// Does the connection's I/O, until it fails or we have said goodbye.
    async fn listen(&self, events: &mut EventLoop) -> Result<(), Box<ConnectionError>> {
        loop {
            match events.poll().await? {
                Event::Incoming(Packet::PubAck(_)) => self.acked.notify_one(),
                Event::Outgoing(Outgoing::Disconnect) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Returns once the broker has it. If that never comes, the keep-alive ends `listen`.
    async fn publish(&self, leaf: &str, is_retained: bool, payload: String) {
        let _ = self.client.publish(format!("{}/{leaf}", self.topic), QoS::AtLeastOnce, is_retained, payload).await;
        self.acked.notified().await;
    }
}

fn tls(site: &Site, config: &monitoring::Mqtt) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &config.ca_file {
        Some(file) => routes::authorities(site, file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err("there is no certificate authority to trust; set `ca_file`, or install ca-certificates".into());
    }
    let builder = ClientConfig::builder_with_provider(routes::cryptography()).with_safe_default_protocol_versions();
    Ok(builder.map_err(|fault| fault.to_string())?.with_root_certificates(roots).with_no_client_auth().into())
}

fn explain(fault: &ConnectionError) -> String {
    match fault {
        ConnectionError::ConnectionRefused(code) => {
            format!("its broker refused the login ({code:?}); check `user` and `password_file`")
        }
        ConnectionError::Tls(_) => "TLS failed; check its broker's certificate, `ca_file` and the box's clock".into(),
        ConnectionError::Io(fault) => format!("can't connect ({}); check `broker` and the network", fault.kind()),
        _ => "its broker hung up or doesn't answer; check that, `tls` and the network".into(),
    }
}
