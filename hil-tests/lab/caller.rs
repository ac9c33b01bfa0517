//! A plain HCP caller that shares no code with the daemon, and checks every stream that it reads to the end.
//!
//! It reconnects, acknowledges what it has recorded, and repeats a command until the broker confirms it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::{block_on, or};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::broker::Vhost;
use super::until;

const RETRY: Duration = Duration::from_millis(100);

/// Declares and binds a caller's queue, and gives its name.
pub async fn declare_queue(channel: &Channel, id: &str, is_quorum: bool) -> lapin::Result<String> {
    let (queue, mut arguments) = (format!("hcp.evt.{id}"), FieldTable::default());
    if is_quorum {
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    }
    let (durable, key) = (QueueDeclareOptions { durable: true, ..Default::default() }, format!("{id}.#"));
    channel.queue_declare((&*queue).into(), durable, arguments).await?;
    channel
        .queue_bind((&*queue).into(), "hcp.events".into(), key.into(), Default::default(), Default::default())
        .await?;
    Ok(queue)
}

/// What a caller shares with the thread that keeps it connected.
#[derive(Default)]
struct Line {
    connection: Mutex<Option<Arc<Connection>>>,
    /// In order of arrival, repeats included.
    received: Mutex<Vec<Value>>,
    may_listen: Notify,
    has_listened: AtomicBool,
    hang_up: Notify,
}

impl Line {
    async fn keep_up(&self, urls: &[String], id: &str, is_quorum: bool) {
        let reconnecting = async {
            for url in urls.iter().cycle() {
                if let Ok(connection) = Connection::connect(url, Default::default()).await.map(Arc::new) {
                    *self.connection.lock().unwrap() = Some(connection.clone());
                    let outcome = self.receive(&connection, id, is_quorum).await;
                    println!("{id} is reconnecting, after {outcome:?}");
                }
                sleep(RETRY).await;
            }
        };
        or(self.hang_up.notified(), reconnecting).await;
        let current = self.connection.lock().unwrap().take();
        if let Some(connection) = current {
            let _ = timeout(Duration::from_secs(1), connection.close(200, "done".into())).await;
        }
    }

    async fn receive(&self, connection: &Connection, id: &str, is_quorum: bool) -> lapin::Result<()> {
        self.may_listen.notified().await;
        // For the next connection.
        self.may_listen.notify_one();
        let events = connection.create_channel().await?;
        let queue = declare_queue(&events, id, is_quorum).await?;
        let mut deliveries =
            events.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await?;
        self.has_listened.store(true, Ordering::Relaxed);
        while let Some(delivery) = deliveries.try_next().await? {
            self.received.lock().unwrap().push(serde_json::from_slice(&delivery.data).unwrap());
            delivery.acker.ack(Default::default()).await?;
        }
        Ok(())
    }
}

pub struct Caller {
    id: String,
    line: Arc<Line>,
    for_commands: Mutex<Option<Channel>>,
    thread: Option<JoinHandle<()>>,
}

impl Caller {
    /// Its broker user has the same name.
    pub fn connect(vhost: &Vhost, id: &str) -> Self {
        let caller = Self::connect_without_a_queue(vhost, id);
        caller.listen();
        caller
    }

    pub fn connect_without_a_queue(vhost: &Vhost, id: &str) -> Self {
        let line = Arc::new(Line::default());
        let (shared, urls, name, is_quorum) = (line.clone(), vhost.urls(id), id.to_owned(), vhost.has_quorum_queues);
        // lapin's sockets belong to the runtime that opened them, which must keep turning.
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(shared.keep_up(&urls, &name, is_quorum));
        });
        Self { id: id.into(), line, for_commands: Mutex::default(), thread: Some(thread) }
    }

    pub fn listen(&self) {
        self.line.may_listen.notify_one();
        until("the caller's queue", || self.line.has_listened.load(Ordering::Relaxed).then_some(()));
    }

    /// Returns once the broker has confirmed it, so not during an alarm.
    pub fn publish(&self, body: &[u8], is_signed: bool) {
        let mut properties = BasicProperties::default().with_delivery_mode(2);
        if is_signed {
            properties = properties.with_user_id((&*self.id).into());
        }
        until("the broker to take a command", || {
            let connection = self.line.connection.lock().unwrap().clone()?;
            block_on(self.try_to_publish(&connection, body, properties.clone())).ok()?.then_some(())
        });
    }

    /// A channel is kept only while it works: one that was rejected during an election stays rejected.
    async fn try_to_publish(
        &self,
        connection: &Connection,
        body: &[u8],
        properties: BasicProperties,
    ) -> lapin::Result<bool> {
        let kept = self.for_commands.lock().unwrap().take();
        let channel = match kept {
            Some(channel) => channel,
            None => {
                let channel = connection.create_channel().await?;
                channel.confirm_select(Default::default()).await?;
                channel
            }
        };
        // It comes back if the box has yet to bind its queue.
        let routed = lapin::options::BasicPublishOptions { mandatory: true, ..Default::default() };
        let sent = channel.basic_publish("hcp.commands".into(), "box".into(), routed, body, properties);
        let is_taken = matches!(sent.await?.await?, lapin::Confirmation::Ack(None));
        *self.for_commands.lock().unwrap() = is_taken.then_some(channel);
        Ok(is_taken)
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
        self.line.received.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.line.received.lock().unwrap().len()
    }

    /// Gives what has arrived, and keeps none of it.
    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn take_received(&self) -> Vec<Value> {
        std::mem::take(&mut self.line.received.lock().unwrap())
    }

    pub fn answer_to(&self, message_id: &Value) -> Option<Value> {
        self.line
            .received
            .lock()
            .unwrap()
            .iter()
            .find(|message| message["payload"]["in_reply_to"] == *message_id)
            .cloned()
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
        for message in self.line.received.lock().unwrap().iter().filter(|message| message["session_id"] == session) {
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
        self.line.hang_up.notify_one();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
