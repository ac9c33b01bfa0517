//! Asks a callee what it offers. HCP has no such request, so a plain callee never answers it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Caller, Error};
use crate::hcp::enquiry::{CAPABILITIES_REQUEST, Refusal};

/// What a callee offers to this caller.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// Its id.
    pub callee: String,
    /// What it understands beyond plain HCP, such as `dry_run` and `artifact_chunks`.
    pub extensions: Vec<String>,
    /// The declarations of what this caller may use, each as `{"capability": …}`.
    pub capabilities: Vec<Value>,
}

impl Caller {
    /// Asks the callee. One that is down, or speaks only plain HCP, gives [`Error::NoReply`] once patience runs out.
    pub async fn capabilities(&self, callee: &str) -> Result<Offer, Error> {
        self.enquire(callee, CAPABILITIES_REQUEST, None, json!({})).await
    }

    /// Asks, and reads the reply as a `T` unless it is a refusal.
    pub(super) async fn enquire<T: serde::de::DeserializeOwned>(
        &self,
        callee: &str,
        kind: &str,
        session: Option<Uuid>,
        payload: Value,
    ) -> Result<T, Error> {
        let reply = self.ask(callee, kind, session, payload).await?;
        if let Ok(Refusal { reason_code, reason_message, suggestion }) = Refusal::deserialize(&reply) {
            let remedy = suggestion.map(|remedy| format!("; {remedy}")).unwrap_or_default();
            return Err(Error::Refused { code: reason_code, message: reason_message + &remedy });
        }
        serde_json::from_value(reply).map_err(|fault| {
            Error::Garbled(format!("`{callee}` gave a reply to {kind} that can't be read: {:.200}", fault.to_string()))
        })
    }
}
