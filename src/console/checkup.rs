//! What the daemon tells `labharness doctor`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::site::Site;

/// What may differ between the daemon's process and an operator's shell.
#[derive(Debug, Serialize, Deserialize)]
pub struct Surroundings {
    /// Its own comes first.
    pub groups: Vec<u32>,
    pub has_priority: bool,
    /// Where it looks for the model.
    pub cache: PathBuf,
    /// The [`Self::digest`] of the site that it runs.
    pub site: String,
}

impl Surroundings {
    pub fn digest(site: &Site) -> String {
        hex::encode(Sha256::digest(serde_json::json!(site.files.texts()).to_string()))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// With these words, which its driver accepts.
    Answered(String),
    /// Its driver has no identity query, but its readings are sound.
    Polled,
    /// Its driver has no identity query, and it isn't polled.
    Unasked,
}
