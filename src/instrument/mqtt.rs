//! MQTT as a stream of lines, `TOPIC PAYLOAD`, so that a device on it is driven like any other.
//!
//! Commands are never retained or queued: they would be replayed later, with no permit. Retained messages
//! from the broker are dropped, since they may be stale. A lost connection ends the stream, and the link opens a new one.

use std::time::Duration;

use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Packet, QoS, SubscribeFilter, SubscribeReasonCode};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use crate::site::bus::Host;

const MAX_PACKET_BYTES: usize = 1 << 20;

pub async fn connect(broker: &Host, login: Option<(&str, &str)>, topics: &[String]) -> Result<DuplexStream, String> {
    let mut options =
        MqttOptions::new(format!("labharness-{:012x}", fastrand::u64(..1 << 48)), &broker.name, broker.port);
    options.set_keep_alive(Duration::from_secs(15)).set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
    if let Some((user, password)) = login {
        options.set_credentials(user, password);
    }
    let (client, mut events) = AsyncClient::new(options, 8);
    let filters = topics.iter().map(|topic| SubscribeFilter::new(topic.clone(), QoS::AtMostOnce));
    client.try_subscribe_many(filters).map_err(|_| "its driver's `subscribe` has no valid topics")?;
    loop {
        match events.poll().await.map_err(|fault| format!("can't connect: {fault}"))? {
            Event::Incoming(Packet::SubAck(ack)) if ack.return_codes.contains(&SubscribeReasonCode::Failure) => {
                return Err("the broker refused the subscription".into());
            }
            Event::Incoming(Packet::SubAck(_)) => break,
            _ => {}
        }
    }
    let (ours, theirs) = tokio::io::duplex(MAX_PACKET_BYTES);
    tokio::spawn(relay(client, events, theirs));
    Ok(ours)
}

/// Ends when either side does.
async fn relay(client: AsyncClient, mut events: EventLoop, stream: DuplexStream) {
    let (requests, mut replies) = tokio::io::split(stream);
    let publish = async {
        let mut requests = BufReader::new(requests).lines();
        while let Ok(Some(line)) = requests.next_line().await {
            let (topic, payload) = line.split_once(' ').unwrap_or((&line, ""));
            if client.try_publish(topic, QoS::AtMostOnce, false, payload).is_err() {
                return;
            }
        }
    };
    let receive = async {
        while let Ok(event) = events.poll().await {
            if let Event::Incoming(Packet::Publish(message)) = event
                && !message.retain
            {
                let flat = message
                    .topic
                    .bytes()
                    .chain([b' '])
                    .chain(message.payload)
                    .map(|byte| if b"\r\n".contains(&byte) { b' ' } else { byte });
                if replies.write_all(&flat.chain([b'\n']).collect::<Vec<_>>()).await.is_err() {
                    return;
                }
            }
        }
    };
    futures_lite::future::or(publish, receive).await;
}
