//! One task's messages, as its caller reads them.

use serde_json::Value;

use super::written::{Ending, text_of};
use crate::hcp::Envelope;

/// The fields that tell a person what a message is about.
const TELLING: [&str; 15] = [
    "risk_level",
    "stage",
    "to_state",
    "final_state",
    "reason_code",
    "error_code",
    "code",
    "result_type",
    "message",
    "reason",
    "reason_message",
    "error_message",
    "description",
    "suggestion",
    "outputs",
];

pub struct Stream<'a>(pub Vec<&'a Envelope>);

impl Stream<'_> {
    pub fn ending(&self) -> Option<Ending> {
        self.0.iter().rev().find_map(|message| match contents(message) {
            ("task_rejected", _) => Some(Ending::Rejected),
            ("session_closed", data) => serde_json::from_value(data["final_state"].clone()).ok(),
            _ => None,
        })
    }

    /// The message that says most about how it ended.
    pub fn result(&self) -> String {
        let result = self.0.iter().rfind(|message| matches!(&*message.kind, "task_completed" | "task_failed"));
        result.or(self.0.last()).map(|message| describe(message)).unwrap_or_default()
    }

    pub fn latest(&self) -> String {
        match (self.ending(), self.0.last()) {
            (Some(_), _) => format!("the task ended, in {}", self.result()),
            (None, Some(last)) => format!("the caller's last message is {}", describe(last)),
            (None, None) => "the caller has had no message".into(),
        }
    }

    /// How a closed session's messages break the protocol, if they do.
    pub fn flaw(&self) -> Option<&'static str> {
        let all: Vec<_> = self.0.iter().filter(|message| message.kind != "task_pending").collect();
        let kinds: Vec<_> = all.iter().map(|message| contents(message).0).collect();
        if !kinds.starts_with(&["task_accepted", "session_created"]) || !kinds.ends_with(&["session_closed"]) {
            return Some("its messages don't begin and end as they should");
        }
        let token = &all[0].payload["session_token"];
        if !token.is_string() || all.iter().any(|message| message.payload["session_token"] != *token) {
            return Some("a message lacks the session's token");
        }
        if all.iter().filter_map(|message| message.payload["sequence"].as_u64()).zip(1..).any(|(a, b)| a != b) {
            return Some("its events have a gap");
        }
        let changes = all.iter().map(|message| contents(message)).filter(|(kind, _)| *kind == "state_changed");
        let follow = |state, (_, data): (_, &'_ Value)| (data["from_state"] == state).then(|| data["to_state"].clone());
        let reached = changes.into_iter().try_fold(Value::from("RUNNING"), follow);
        let last = &contents(all[all.len() - 1]).1["final_state"];
        if reached.as_ref() != Some(last) {
            return Some("its changes of state don't lead there");
        }
        let closing: &[&str] = match last.as_str() {
            Some("COMPLETED") => &["task_completed", "session_closed"],
            Some("FAILED") => &["task_failed", "session_closed"],
            _ => &["session_closed"],
        };
        let first = kinds.iter().position(|kind| matches!(*kind, "task_completed" | "task_failed" | "session_closed"));
        (kinds[first?..] != *closing).then_some("its result isn't the one message just before session_closed")
    }
}

/// Its type and payload, or an event's type and data.
pub fn contents(message: &Envelope) -> (&str, &Value) {
    match message.payload["event_type"].as_str() {
        Some(kind) => (kind, &message.payload["data"]),
        None => (&message.kind, &message.payload),
    }
}

pub fn words(message: &Envelope) -> String {
    let fields = contents(message).1;
    TELLING.iter().filter_map(|name| fields.get(name)).map(text_of).collect::<Vec<_>>().join(": ")
}

pub fn describe(message: &Envelope) -> String {
    format!("{} ({:.400})", contents(message).0, words(message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stream_that_breaks_the_protocol_has_a_flaw() {
        let event = |sequence: u64, kind: &str, data: Value| {
            ("event", json!({"sequence": sequence, "event_type": kind, "data": data}))
        };
        let sound = [
            ("task_accepted", json!({})),
            event(1, "session_created", json!({})),
            event(2, "progress", json!({})),
            event(3, "state_changed", json!({"from_state": "RUNNING", "to_state": "FAILED"})),
            ("task_failed", json!({})),
            event(4, "session_closed", json!({"final_state": "FAILED"})),
        ]
        .map(|(kind, mut payload)| {
            payload["session_token"] = "token".into();
            Envelope::new(uuid::Uuid::nil(), jiff::Timestamp::UNIX_EPOCH, None, kind, payload)
        });
        let flaw_after = |damage: fn(&mut Vec<Envelope>)| {
            let mut messages = sound.to_vec();
            damage(&mut messages);
            Stream(messages.iter().collect()).flaw().unwrap_or("none")
        };
        assert_eq!(flaw_after(|_| ()), "none");
        assert!(flaw_after(|all| drop(all.remove(0))).contains("begin"));
        assert!(flaw_after(|all| drop(all.remove(2))).contains("gap"));
        assert!(flaw_after(|all| all[2].payload["session_token"] = "other".into()).contains("token"));
        assert!(flaw_after(|all| all[3].payload["data"]["from_state"] = "PAUSED".into()).contains("state"));
        assert!(flaw_after(|all| all.swap(3, 4)).contains("just before"));
        assert!(flaw_after(|all| drop(all.remove(4))).contains("just before"));
        assert!(flaw_after(|all| all[4].kind = "task_completed".into()).contains("just before"));
    }
}
