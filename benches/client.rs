//! A bare AMQP client, which adds as little as it can to the times that it takes.

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::QueueDeclareOptions;
use lapin::{BasicProperties, Channel, Connection, Consumer};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::lab::broker::Vhost;

/// Every client logs in as this.
pub const USER: &str = "alpha";

pub struct Client {
    id: String,
    channel: Channel,
    deliveries: Consumer,
    _connection: Connection,
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

impl Client {
    pub async fn caller(vhost: &Vhost, id: &str) -> Self {
        Self::connect(&vhost.url(USER), id, ("hcp.evt", "hcp.events", &format!("{id}.#"))).await
    }

    pub async fn callee(url: &str, id: &str) -> Self {
        Self::connect(url, id, ("hcp.cmd", "hcp.commands", id)).await
    }

    async fn connect(url: &str, id: &str, (prefix, exchange, key): (&str, &str, &str)) -> Self {
        let connection = Connection::connect(url, Default::default()).await.unwrap();
        let (channel, queue) = (connection.create_channel().await.unwrap(), || format!("{prefix}.{id}").into());
        channel.queue_declare(queue(), QueueDeclareOptions::durable(), Default::default()).await.unwrap();
        channel.queue_bind(queue(), exchange.into(), key.into(), Default::default(), Default::default()).await.unwrap();
        let deliveries = channel.basic_consume(queue(), "".into(), Default::default(), Default::default());
        Self { id: id.into(), deliveries: deliveries.await.unwrap(), channel, _connection: connection }
    }

    /// Persistently, and without waiting for the broker.
    pub async fn publish(&self, exchange: &str, key: &str, body: &[u8]) {
        let properties = BasicProperties::default().with_delivery_mode(2).with_user_id(USER.into());
        self.channel.basic_publish(exchange.into(), key.into(), Default::default(), body, properties).await.unwrap();
    }

    pub async fn send(&self, callee: &str, kind: &str, session: &Value, mut payload: Value) {
        payload["caller_id"] = json!(self.id);
        let envelope = json!({
            "hcp_version": "1.0", "message_id": Uuid::new_v4(), "timestamp": jiff::Timestamp::now(),
            "session_id": session, "type": kind, "payload": payload,
        });
        self.publish("hcp.commands", callee, envelope.to_string().as_bytes()).await;
    }

    pub async fn submit(&self, callee: &str, task: &Value) {
        self.send(callee, "task_submit", &Value::Null, task.clone()).await;
    }

    pub async fn delivery(&mut self) -> Delivery {
        let next = tokio::time::timeout(std::time::Duration::from_secs(60), self.deliveries.next());
        next.await.expect("a message within a minute").unwrap().unwrap()
    }

    async fn receive(&mut self) -> Value {
        let delivery = self.delivery().await;
        delivery.acker.ack(Default::default()).await.unwrap();
        serde_json::from_slice(&delivery.data).unwrap()
    }

    /// Reads the next message, which must accept a task.
    pub async fn acceptance(&mut self) -> Value {
        let answer = self.receive().await;
        assert_eq!(answer["type"], "task_accepted", "{answer}");
        answer
    }

    /// Reads the rest of a session, which must be the only one and complete with no message missing. Gives the last.
    pub async fn see_through(&mut self) -> Value {
        let (mut sequence, mut has_result) = (0, false);
        loop {
            let message = self.receive().await;
            has_result |= message["type"] == "task_completed";
            if message["type"] == "event" {
                sequence += 1;
                assert_eq!(message["payload"]["sequence"], sequence);
            }
            if message["payload"]["event_type"] == "session_closed" {
                assert!(has_result, "{message}");
                return message;
            }
        }
    }
}
