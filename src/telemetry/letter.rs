//! What is sent when an alarm changes or the daemon ends. Scripts depend on its fields: add, but don't change.

use std::sync::mpsc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::alarms::{Alarm, Change};
use crate::site::Site;

/// An outlet's name, and how its first attempt went.
pub type Receipt = (String, Result<(), String>);

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It was asked to stop, and left the rig safe.
    Stopped,
    Failed,
}

#[derive(Clone)]
pub struct Letter {
    /// The alarm's id, if it is about one.
    pub alarm: Option<u64>,
    pub is_repeat: bool,
    /// JSON.
    pub body: String,
    pub receipts: Option<mpsc::Sender<Receipt>>,
}

impl Letter {
    pub fn about(site: &Site, change: Change, alarm: &Alarm) -> Self {
        let (Alarm { id, message, since, .. }, sender) = (alarm, sender(site));
        let remedy = format!("To stop the repeats: labharness acknowledge {id}");
        let text = match change {
            Change::Raised => format!("ALARM {id} on {sender}: {message}. {remedy}"),
            Change::Worsened => format!("ALARM {id} on {sender} has worsened: {message}. {remedy}"),
            Change::Repeated => format!("ALARM {id} on {sender}, since {since:.0}: {message}. {remedy}"),
            Change::Acknowledged => {
                let by = alarm.acknowledged_by.as_deref().unwrap_or_default();
                format!("Alarm {id} on {sender} was acknowledged by {by}: {message}.")
            }
            Change::Cleared => format!("Alarm {id} on {sender} is over. It was: {message}."),
        };
        let body = body(site, json!(change), text, Some(alarm));
        Self { alarm: Some(*id), is_repeat: change == Change::Repeated, body, receipts: None }
    }

    pub fn farewell(site: &Site, ending: Ending) -> Self {
        let sender = sender(site);
        let text = match ending {
            Ending::Stopped => format!("The daemon on {sender} was stopped with alarms open, which won't repeat."),
            Ending::Failed => {
                format!("ALARM on {sender}: the daemon has failed and is ending. Inspect the rig, and read the log.")
            }
        };
        Self { alarm: None, is_repeat: false, body: body(site, json!(ending), text, None), receipts: None }
    }
}

fn sender(site: &Site) -> String {
    format!("{}{}", site.config.callee, if site.is_simulated() { " (simulated)" } else { "" })
}

fn body(site: &Site, event: Value, text: String, alarm: Option<&Alarm>) -> String {
    let (callee, simulated, at) = (&site.config.callee, site.is_simulated(), Timestamp::now());
    json!({"text": text, "event": event, "callee": callee, "simulated": simulated, "at": at, "alarm": alarm})
        .to_string()
}
