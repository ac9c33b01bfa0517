//! Replies in JSON, and refusals in words that the page shows as they are.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub type Outcome<T = Response> = Result<T, Fault>;

#[derive(Debug)]
pub struct Fault(pub StatusCode, pub String);

impl Fault {
    pub fn new(status: StatusCode, message: &str) -> Self {
        Self(status, message.into())
    }

    pub fn logged_out() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "you aren't logged in, or your login has ended; log in")
    }

    pub fn forbidden(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }
}

/// The daemon's refusal.
impl From<String> for Fault {
    fn from(refusal: String) -> Self {
        Self(StatusCode::CONFLICT, refusal)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(fault: serde_json::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("the daemon's answer can't be read: {fault}"))
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        (self.0, reply(json!({"error": self.1}))).into_response()
    }
}

/// `json` is a value, or the text of one.
pub fn reply(json: impl ToString) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], Body::from(json.to_string())).into_response()
}
