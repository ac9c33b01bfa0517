//! RabbitMQ's definitions for one box and its callers, with the least permissions that HCP needs. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use regex::escape;
use serde_json::{Value, json};

use super::topology::{EXCHANGES, Subscription, lock_queue};
use crate::hcp::{self, PeerId};
use crate::site::broker::{Broker, QueueType};

const MAX_QUEUED_EVENTS: u32 = 100_000;
const MAX_QUEUED_BYTES: u32 = 256 << 20;

/// One user's rights, each as alternatives of a regular expression.
#[derive(Default)]
struct Rights {
    configure: BTreeSet<String>,
    write: BTreeSet<String>,
    read: BTreeSet<String>,
    write_topics: BTreeSet<String>,
    read_topics: BTreeSet<String>,
}

impl Rights {
    /// Declaring, binding and consuming.
    fn allow(&mut self, subscription: &Subscription) {
        let queue = escape(&subscription.queue);
        self.configure.insert(queue.clone());
        self.write.insert(queue.clone());
        self.read.extend([queue, escape(subscription.exchange)]);
    }
}

fn any_of(alternatives: &BTreeSet<String>) -> String {
    format!("^({})$", alternatives.iter().map(String::as_str).collect::<Vec<_>>().join("|"))
}

/// Each of `callers` comes with its broker user, if it has one. Users get no password.
pub fn definitions(broker: &Broker, callee: &PeerId, callers: &[(&PeerId, Option<&str>)]) -> Value {
    let (url, vhost) = (broker.url.first(), broker.url.first().vhost());
    let users = rights(url.user(), callee, callers);
    let events: Vec<_> = callers.iter().map(|(id, _)| Subscription::to_events(id)).collect();
    let commands = Subscription::to_commands(callee);
    let subscriptions = || std::iter::once(&commands).chain(&events);
    let arguments: BTreeMap<_, _> = broker.queue_type.argument().into_iter().collect();
    let mut limits =
        json!({"max-length": MAX_QUEUED_EVENTS, "max-length-bytes": MAX_QUEUED_BYTES, "overflow": "reject-publish"});
    // RabbitMQ 4 would drop a message after 20 deliveries. A caller's processes give each other's messages back, and
    // the box gives back all that it has read ahead whenever it loses its connection.
    let patience = (broker.queue_type == QueueType::Quorum).then_some(i32::MAX);
    if let Some(deliveries) = patience {
        limits["delivery-limit"] = json!(deliveries);
    }
    let policies = events.iter().map(|queue| (queue, limits.clone()));
    let policies = policies.chain(patience.map(|deliveries| (&commands, json!({"delivery-limit": deliveries}))));
    json!({
        "vhosts": [{"name": vhost}],
        "users": Value::from_iter(users.keys().map(|user| json!({"name": user, "password_hash": "", "tags": ""}))),
        "permissions": Value::from_iter(users.iter().map(|(user, rights)| json!({
            "user": user, "vhost": vhost,
            "configure": any_of(&rights.configure), "write": any_of(&rights.write), "read": any_of(&rights.read),
        }))),
        "topic_permissions": Value::from_iter(users.iter().map(|(user, rights)| json!({
            "user": user, "vhost": vhost, "exchange": hcp::EVENT_EXCHANGE,
            "write": any_of(&rights.write_topics), "read": any_of(&rights.read_topics),
        }))),
        "exchanges": EXCHANGES.map(|(name, kind)| json!({
            "name": name, "vhost": vhost, "type": kind,
            "durable": true, "auto_delete": false, "internal": false, "arguments": {},
        })),
        "queues": Value::from_iter(subscriptions().map(|it| json!({
            "name": it.queue, "vhost": vhost, "durable": true, "auto_delete": false, "arguments": arguments,
        }))),
        "bindings": Value::from_iter(subscriptions().map(|it| json!({
            "source": it.exchange, "vhost": vhost, "destination": it.queue, "destination_type": "queue",
            "routing_key": it.key, "arguments": {},
        }))),
        // One for each queue, so that importing another box's definitions replaces none with a narrower pattern.
        "policies": Value::from_iter(policies.map(|(it, definition)| json!({
            "name": it.queue, "vhost": vhost, "pattern": format!("^{}$", escape(&it.queue)),
            "apply-to": "queues", "priority": 0, "definition": definition,
        }))),
    })
}

fn rights<'a>(box_user: &'a str, callee: &PeerId, callers: &[(&PeerId, Option<&'a str>)]) -> BTreeMap<&'a str, Rights> {
    let topics = |caller: &PeerId| format!(r"{}\..*", escape(caller.as_str()));
    let mut own = Rights::default();
    own.allow(&Subscription::to_commands(callee));
    own.configure.insert(format!(r"{}(\.[0-9a-f]+)?", escape(&lock_queue(callee))));
    own.write.insert(escape(hcp::EVENT_EXCHANGE));
    own.write_topics.extend(callers.iter().map(|(id, _)| topics(id)));
    let mut users = BTreeMap::from([(box_user, own)]);
    for (id, user) in callers.iter().filter_map(|(id, user)| Some((id, (*user)?))) {
        let rights = users.entry(user).or_default();
        rights.allow(&Subscription::to_events(id));
        rights.write.insert(escape(hcp::COMMAND_EXCHANGE));
        rights.read_topics.insert(topics(id));
    }
    users
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_quorum_queue_drops_a_message_for_being_given_back() {
        let broker = toml::from_str("url = 'amqp://box:hunter2@host/lab'\nqueue_type = 'quorum'").unwrap();
        let all = definitions(&broker, &"box".parse().unwrap(), &[(&"a".parse().unwrap(), None)]);
        let limit = |policy: &Value| json!([policy["name"], policy["definition"]["delivery-limit"]]);
        let limits = Value::from_iter(all["policies"].as_array().unwrap().iter().map(limit));
        assert_eq!(limits, json!([["hcp.evt.a", i32::MAX], ["hcp.cmd.box", i32::MAX]]));
    }

    #[test]
    fn a_shared_user_has_the_rights_of_each_of_its_callers_and_of_no_lookalike() {
        let broker = toml::from_str("url = 'amqp://box:hunter2@host/lab'").unwrap();
        let [callee, a, b, c] = ["box", "a", "b-1", "c"].map(|id| id.parse().unwrap());
        let all = definitions(&broker, &callee, &[(&a, Some("team")), (&b, Some("team")), (&c, None)]);
        let allows = |list: &str, user: &str, right: &str, name: &str| {
            let entry = all[list].as_array().unwrap().iter().find(|entry| entry["user"] == user).unwrap();
            regex::Regex::new(entry[right].as_str().unwrap()).unwrap().is_match(name)
        };
        let queues = ["hcp.evt.a", "hcp.evt.b-1", "hcp.evt.c", "hcp.evt.ab", "hcp-evt-a", "hcp.cmd.box"];
        assert_eq!(
            queues.map(|queue| allows("permissions", "team", "read", queue)),
            [true, true, false, false, false, false]
        );
        let keys = ["a.#", "b-1.#", "c.#", "ab.#", "#"];
        assert_eq!(keys.map(|key| allows("topic_permissions", "team", "read", key)), [true, true, false, false, false]);
        assert_eq!(keys.map(|key| allows("topic_permissions", "box", "write", key)), [true, true, true, false, false]);
        assert_eq!([&all["users"], &all["queues"]].map(|list| list.as_array().unwrap().len()), [2, 4]);
        assert!(!all.to_string().contains("hunter2"));
    }
}
