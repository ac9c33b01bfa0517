//! A plain HCP caller that shares no code with the daemon, and checks every stream that it reads to the end.

use std::sync::{Arc, Mutex};

use futures_lite::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use uuid::Uuid;

use super::broker::Vhost;
use super::until;

pub struct Caller {
    id: String,
    channel: Channel,
    /// In order of arrival, repeats included.
    received: Arc<Mutex<Vec<Value>>>,
    connection: Connection,
    runtime: Runtime,
}

impl Caller {
    /// Its broker user has the same name.
    pub fn connect(vhost: &Vhost, id: &str) -> Self {
        let caller = Self::connect_without_a_queue(vhost, id);
        caller.listen();
        caller
    }

    pub fn connect_without_a_queue(vhost: &Vhost, id: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (url, (sender, connected)) = (vhost.url(id), std::sync::mpsc::channel());
        // lapin's sockets belong to the runtime that opened them, which must keep turning.
        std::thread::spawn(move || {
            let driver = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            driver.block_on(async {
                let connection = Connection::connect(&url, Default::default()).await.unwrap();
                let (channel, status) = (connection.create_channel().await.unwrap(), connection.status().clone());
                sender.send((connection, channel)).unwrap();
                while status.connected() {
                    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                }
            });
        });
        let (connection, channel) = connected.recv().unwrap();
        Self { id: id.into(), channel, received: Arc::default(), connection, runtime }
    }

    pub fn listen(&self) {
        let (queue, channel) = (format!("hcp.evt.{}", self.id), &self.channel);
        let mut deliveries = self.runtime.block_on(async {
            channel
                .queue_declare(
                    (&*queue).into(),
                    QueueDeclareOptions { durable: true, ..Default::default() },
                    Default::default(),
                )
                .await
                .unwrap();
            channel
                .queue_bind(
                    (&*queue).into(),
                    "hcp.events".into(),
                    format!("{}.#", self.id).into(),
                    Default::default(),
                    Default::default(),
                )
                .await
                .unwrap();
            channel
                .basic_consume(
                    (&*queue).into(),
                    "".into(),
                    BasicConsumeOptions { no_ack: true, ..Default::default() },
                    Default::default(),
                )
                .await
                .unwrap()
        });
        let received = self.received.clone();
        std::thread::spawn(move || {
            while let Some(Ok(delivery)) = futures_lite::future::block_on(deliveries.next()) {
                received.lock().unwrap().push(serde_json::from_slice(&delivery.data).unwrap());
            }
        });
    }

    pub fn publish(&self, body: &[u8], is_signed: bool) {
        let properties = if is_signed {
            BasicProperties::default().with_user_id((&*self.id).into())
        } else {
            BasicProperties::default()
        };
        self.runtime
            .block_on(self.channel.basic_publish(
                "hcp.commands".into(),
                "box".into(),
                Default::default(),
                body,
                properties,
            ))
            .unwrap();
    }

    pub fn envelope(&self, kind: &str, session: Option<&str>, mut payload: Value) -> Value {
        payload["caller_id"] = json!(self.id);
        json!({"hcp_version": "1.0", "message_id": Uuid::new_v4(), "timestamp": jiff::Timestamp::now(), "session_id": session, "type": kind, "payload": payload})
    }

    /// Gives the message's id.
    pub fn submit(&self, task: &Value) -> Value {
        let envelope = self.envelope("task_submit", None, task.clone());
        self.publish(envelope.to_string().as_bytes(), true);
        envelope["message_id"].clone()
    }

    pub fn abort(&self, session: &str) {
        self.publish(self.envelope("abort", Some(session), json!({})).to_string().as_bytes(), true);
    }

    pub fn received(&self) -> Vec<Value> {
        self.received.lock().unwrap().clone()
    }

    pub fn answer_to(&self, message_id: &Value) -> Option<Value> {
        self.received().into_iter().find(|message| message["payload"]["in_reply_to"] == *message_id)
    }

    /// The session's first message that `is_wanted`. The session mustn't close without one.
    #[track_caller]
    pub fn wait_for(&self, session: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        until("a message", || {
            let stream = self.stream(session);
            let found = stream.iter().find(|message| is_wanted(message)).cloned();
            let is_closed = stream.last().is_some_and(|last| last["payload"]["event_type"] == "session_closed");
            assert!(found.is_some() || !is_closed, "the session closed first: {}", stream[stream.len() - 2]);
            found
        })
    }

    /// A session's messages so far, without repeats, which must be identical.
    pub fn stream(&self, session: &str) -> Vec<Value> {
        let mut stream: Vec<Value> = Vec::new();
        for message in self.received.lock().unwrap().iter().filter(|message| message["session_id"] == session) {
            match stream.iter().find(|earlier| earlier["message_id"] == message["message_id"]) {
                Some(earlier) => assert_eq!(earlier, message),
                None => stream.push(message.clone()),
            }
        }
        stream
    }

    /// Waits for the session to close in `state`, checks its whole stream, and gives its result's payload.
    #[track_caller]
    pub fn result(&self, session: &str, state: &str) -> Value {
        let closed = self.wait_for(session, |message| message["payload"]["event_type"] == "session_closed");
        let stream = self.stream(session);
        let (before_last, token) = (&stream[stream.len() - 2], &stream[0]["payload"]["session_token"]);
        assert_eq!(closed["payload"]["data"]["final_state"], state, "{before_last}");
        assert_eq!([&stream[0]["type"], &stream[1]["payload"]["event_type"]], ["task_accepted", "session_created"]);
        assert!(token.is_string() && stream.iter().all(|message| message["payload"]["session_token"] == *token));
        let sequences: Vec<_> = stream.iter().filter_map(|message| message["payload"]["sequence"].as_u64()).collect();
        assert_eq!(sequences, (1..=sequences.len() as u64).collect::<Vec<_>>(), "the stream has gaps");
        let mut current = json!("RUNNING");
        for change in
            stream.iter().map(|message| &message["payload"]["data"]).filter(|data| data["to_state"].is_string())
        {
            assert_eq!(std::mem::replace(&mut current, change["to_state"].clone()), change["from_state"]);
        }
        assert_eq!((current, stream.last()), (json!(state), Some(&closed)));
        before_last["payload"].clone()
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        let closing = async {
            tokio::time::timeout(std::time::Duration::from_secs(1), self.connection.close(200, "done".into())).await
        };
        let _ = self.runtime.block_on(closing);
    }
}
