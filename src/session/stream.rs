//! What a session tells its caller. Each message is stored together with the change that it announces.

use serde_json::{Value, json};
use uuid::Uuid;

use super::record::Session;
use super::{Mail, Turn};
use crate::hcp::{Body, DataClass, Envelope, Event, Message, PeerId, State};

const WITHHELD: &str = "withheld until an operator releases this task's data";
/// The most warnings that a summary lists.
const MAX_LISTED: usize = 50;

/// `ties` are the fields that tie the payload to a submission or a session.
pub fn message(caller: &PeerId, session: Option<Uuid>, body: &Body, ties: &[(&str, &str)], turn: &mut Turn) -> Message {
    let mut payload = json!(body);
    ties.iter().for_each(|(name, value)| payload[*name] = json!(value));
    Message {
        caller: caller.clone(),
        envelope: Envelope::new(turn.new_id(), turn.world.moment.at, session, body.kind(), payload),
    }
}

impl Session {
    pub fn send(&mut self, body: &Body, turn: &mut Turn) -> Message {
        let is_reply = matches!(body, Body::Pending { .. } | Body::Accepted(_) | Body::Rejected(_));
        let reply = is_reply.then_some(("in_reply_to", self.brief.message_id.as_str()));
        let mode = is_reply.then_some(("mode", turn.world.mode.as_str()));
        let token = self.brief.granted.as_ref().map(|(_, token)| ("session_token", token.as_str()));
        let session = Some(self.brief.id).filter(|_| !matches!(body, Body::Rejected(_)));
        let message = message(
            &self.brief.caller,
            session,
            body,
            &reply.into_iter().chain(mode).chain(token).collect::<Vec<_>>(),
            turn,
        );
        turn.effects.mail.push(Mail { message: message.clone(), is_secret: self.is_secret() });
        self.progress_changed = true;
        message
    }

    pub fn emit(&mut self, mut event: Event, turn: &mut Turn) {
        if self.data_class() == DataClass::T4 {
            match &mut event {
                Event::IntermediateResult { .. } => return,
                Event::Log { message, details, .. } | Event::Warning { message, details, .. } => {
                    (*message, *details) = (WITHHELD.into(), json!({}))
                }
                Event::Progress { message, .. }
                | Event::Error { message, .. }
                | Event::CheckpointCreated { description: message, .. } => {
                    *message = WITHHELD.into();
                }
                Event::SessionCreated { .. } | Event::StateChanged { .. } | Event::SessionClosed { .. } => {}
            }
        }
        self.progress.sequence += 1;
        self.send(&Body::Event { sequence: self.progress.sequence, event }, turn);
    }

    /// `reason` must hold none of the task's data.
    pub fn change_state(&mut self, to_state: State, reason: &str, turn: &mut Turn) {
        let from_state = std::mem::replace(&mut self.progress.state, to_state);
        debug_assert!(from_state.leads_to(to_state), "{from_state} can't lead to {to_state}");
        self.emit(Event::StateChanged { from_state, to_state, reason: reason.into() }, turn);
    }

    pub fn log(&mut self, message: String, details: Value, turn: &mut Turn) {
        self.emit(Event::Log { level: "info", message, details }, turn);
    }

    pub fn warn(&mut self, code: &'static str, message: String, turn: &mut Turn) {
        if self.progress.warnings.len() < MAX_LISTED {
            self.progress.warnings.push(message.clone());
        }
        self.emit(Event::Warning { code, message, details: json!({}) }, turn);
    }

    /// Tells a caller who asked for notices why the task is still pending.
    pub fn notify(&mut self, turn: &mut Turn) {
        if self.brief.wants_notices {
            let (waiting_for, message) = self.waiting(turn.world);
            self.send(&Body::Pending { waiting_for, message }, turn);
        }
    }
}
