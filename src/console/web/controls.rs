//! The e-stop, and the operator's verbs.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::Console;
use super::door::{self, Operator, Sent};
use super::fault::{Outcome, reply};
use super::listener::Client;
use crate::console::Request;
use crate::session::Verb;

/// It needs no login and no token, since either may have lapsed when it matters. The door's Origin check keeps other
/// sites' pages from pressing it. It reads no body and no file.
pub async fn estop(
    State(console): State<Arc<Console>>,
    Extension(Client(address)): Extension<Client>,
    headers: HeaderMap,
) -> Outcome {
    let user = door::login_of(&console, &headers).map_or(format!("anonymous@{address}"), |it| it.name.to_string());
    let own = console.clone();
    console.lanes.stops.run(move || Ok(reply(json!({"message": own.ask(Request::Estop, &user)?})))).await
}

/// A verb that lets a task go on names the question that it answers.
#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Control {
    Approve { session: Uuid, digest: String },
    Deny { session: Uuid, digest: String },
    Resume { session: Uuid, digest: String },
    Pause { session: Uuid },
    Abort { session: Uuid },
    Reset,
    Acknowledge { id: u64 },
}

pub async fn control(
    State(console): State<Arc<Console>>,
    Operator(login): Operator,
    Sent(control): Sent<Control>,
) -> Outcome {
    let request = match control {
        Control::Approve { session, digest } => Request::Answer { verb: Verb::Approve, session, digest },
        Control::Deny { session, digest } => Request::Answer { verb: Verb::Deny, session, digest },
        Control::Resume { session, digest } => Request::Answer { verb: Verb::Resume, session, digest },
        Control::Pause { session } => Request::Operate { verb: Verb::Pause, id: session.to_string() },
        Control::Abort { session } => Request::Operate { verb: Verb::Abort, id: session.to_string() },
        Control::Reset => Request::Reset,
        Control::Acknowledge { id } => Request::Acknowledge { id: Some(id) },
    };
    let own = console.clone();
    console.lanes.controls.run(move || Ok(reply(json!({"message": own.ask_as(&login, request)?})))).await
}
