//! What a waiting session asks of a person, in a form that ties their answer to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::record::Session;
use crate::site::Site;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    /// It changes with the plan, its risk and bounds, and what is asked.
    pub digest: String,
    pub hazards: Vec<String>,
    /// The envelope of each output that it may write, but for switches.
    pub limits: BTreeMap<String, String>,
    /// In process time.
    pub max_duration_s: Option<f64>,
}

impl Session {
    pub fn question(&self, site: &Site) -> Question {
        let (brief, progress) = (&self.brief, &self.progress);
        let terms = brief.assessment.as_ref();
        // The position tells one prompt from the next, where both have the same words.
        let asked = json!([
            brief.id,
            brief.calls,
            terms.map(|terms| (terms.risk, &terms.outputs, &terms.hazards, terms.max_duration)),
            progress.phase,
            progress.run.position(),
        ]);
        let limits = self.outputs().filter_map(|name| {
            let output = site.profile.outputs.get(name)?;
            Some((name.clone(), format!("{} to {}", output.min.as_ref()?, output.max.as_ref()?)))
        });
        Question {
            digest: hex::encode(Sha256::digest(asked.to_string())),
            hazards: terms.iter().flat_map(|terms| terms.hazards.clone()).collect(),
            limits: limits.collect(),
            max_duration_s: terms.map(|terms| terms.max_duration.as_secs_f64()),
        }
    }
}
