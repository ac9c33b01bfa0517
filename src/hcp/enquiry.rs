//! Our opt-in requests, which change nothing and get one reply each, and those replies.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::command::{type_of, without_bom};
use super::{Artifact, PeerId, Rejection};

pub const CAPABILITIES_REQUEST: &str = "capabilities_request";
pub const ARTIFACT_REQUEST: &str = "artifact_request";
/// The extension that [`ARTIFACT_REQUEST`] belongs to.
pub const ARTIFACT_CHUNKS: &str = "artifact_chunks";
/// What this callee understands beyond the specification.
pub const EXTENSIONS: [&str; 5] = ["dry_run", ARTIFACT_CHUNKS, "notices", "steps", "fail_on_interruption"];
pub const MAX_CHUNK_BYTES: u64 = 256 << 10;
pub(super) const MAX_ENQUIRY_BYTES: usize = 16 << 10;

/// A request that names whom to answer. Its other faults can go back to that caller.
#[derive(Debug)]
pub struct Enquiry {
    pub message_id: String,
    pub caller: PeerId,
    envelope: Value,
}

#[derive(Debug, PartialEq)]
pub enum Question {
    Capabilities,
    Artifact { session: Uuid, wanted: Stretch },
}

/// The payload of `artifact_request`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub name: String,
    pub offset: Option<u64>,
    pub length: Option<u64>,
}

impl Enquiry {
    /// `None` for any other message.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let kind = type_of(Some(body).filter(|body| body.len() <= MAX_ENQUIRY_BYTES)?)?;
        if ![CAPABILITIES_REQUEST, ARTIFACT_REQUEST].contains(&kind.as_str()) {
            return None;
        }
        let envelope: Value = serde_json::from_slice(without_bom(body)).ok()?;
        let message_id = envelope["message_id"].as_str().filter(|id| (1..=255).contains(&id.len()))?.into();
        Some(Self { message_id, caller: envelope["payload"]["caller_id"].as_str()?.parse().ok()?, envelope })
    }

    /// What is asked, and when it was.
    pub fn question(&self) -> Result<(Question, Timestamp), Refusal> {
        super::command::check_version(&self.envelope)?;
        let sent = super::command::time_sent(&self.envelope)?;
        if self.envelope["type"] == CAPABILITIES_REQUEST {
            return Ok((Question::Capabilities, sent));
        }
        let session = self.envelope["session_id"].as_str().and_then(|id| id.parse().ok());
        let session = session.ok_or_else(|| Refusal::new("invalid_input", "session_id isn't a UUID"))?;
        let wanted = serde_path_to_error::deserialize(&self.envelope["payload"])
            .map_err(|fault| Refusal::new("invalid_input", format!("payload: {:.300}", fault.to_string())))?;
        Ok((Question::Artifact { session, wanted }, sent))
    }
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Answer {
    Capabilities { callee: PeerId, extensions: &'static [&'static str], capabilities: Vec<Value> },
    Chunk(Chunk),
    Refused(Refusal),
}

impl Answer {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Capabilities { .. } => "capabilities",
            Self::Chunk(_) => "artifact_chunk",
            Self::Refused(_) => "request_refused",
        }
    }
}

/// The payload of `artifact_chunk`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub name: String,
    pub offset: u64,
    /// Of the whole file, as is `checksum`.
    pub size_bytes: u64,
    pub checksum: String,
    chunk_checksum: String,
    data: String,
}

impl Chunk {
    pub fn new(of: &Artifact, offset: u64, bytes: &[u8]) -> Self {
        Self {
            name: of.name.clone(),
            offset,
            size_bytes: of.size_bytes,
            checksum: of.checksum.clone(),
            chunk_checksum: checksum(Sha256::new_with_prefix(bytes)),
            data: BASE64_STANDARD.encode(bytes),
        }
    }

    /// `None` if they were damaged on the way.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let bytes = BASE64_STANDARD.decode(&self.data).ok()?;
        (checksum(Sha256::new_with_prefix(&bytes)) == self.chunk_checksum).then_some(bytes)
    }
}

/// As HCP writes one.
pub fn checksum(hash: Sha256) -> String {
    format!("sha256:{}", hex::encode(hash.finalize()))
}

/// The payload of `request_refused`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub reason_code: String,
    #[serde(default)]
    pub reason_message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

impl Refusal {
    pub fn new(reason_code: &str, message: impl Into<String>) -> Self {
        Self { reason_code: reason_code.into(), reason_message: message.into(), suggestion: None }
    }

    pub fn suggesting(self, remedy: impl Into<String>) -> Self {
        Self { suggestion: Some(remedy.into()), ..self }
    }
}

impl From<Rejection> for Refusal {
    fn from(Rejection { reason_code, reason_message, suggestion, .. }: Rejection) -> Self {
        Self { reason_code: reason_code.to_string(), reason_message, suggestion }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn enquiry(change: impl FnOnce(&mut Value)) -> Option<Enquiry> {
        let mut envelope = json!({
            "hcp_version": "1.0", "message_id": "m", "timestamp": "2030-01-01T00:00:00Z", "type": ARTIFACT_REQUEST,
            "session_id": Uuid::nil(), "payload": {"caller_id": "a", "name": "samples.csv", "offset": null},
        });
        change(&mut envelope);
        Enquiry::parse(format!("\u{feff}{envelope}").as_bytes())
    }

    #[test]
    fn other_messages_and_those_without_an_asker_are_not_enquiries() {
        assert!(enquiry(|_| ()).unwrap().question().is_ok());
        assert!(enquiry(|it| it["type"] = json!("task_submit")).is_none());
        assert!(enquiry(|it| it["payload"]["caller_id"] = json!("a.b")).is_none());
        assert!(enquiry(|it| it["payload"] = json!([])).is_none());
    }

    #[test]
    fn a_bad_field_is_named() {
        let refusal = enquiry(|it| it["payload"]["offset"] = json!(-1)).unwrap().question().unwrap_err();
        assert!(refusal.reason_code == "invalid_input" && refusal.reason_message.contains("offset"), "{refusal:?}");
    }

    #[test]
    fn a_damaged_chunk_gives_no_bytes() {
        let (name, media_type, uri, checksum) = Default::default();
        let mut chunk = Chunk::new(&Artifact { name, media_type, uri, size_bytes: 3, checksum }, 0, b"abc");
        assert_eq!(chunk.bytes().unwrap(), b"abc");
        chunk.data = BASE64_STANDARD.encode("abd");
        assert_eq!(chunk.bytes(), None);
    }
}
