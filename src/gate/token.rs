//! The session token: a signature over what a session was granted.

use std::collections::BTreeSet;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use uuid::Uuid;

use crate::hcp::{DataClass, Risk};
use crate::rules::risk;
use crate::site::Site;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub session: Uuid,
    pub risk: Risk,
    pub data_class: DataClass,
    /// In process time. The token expires with it.
    pub max_duration: Duration,
    pub outputs: BTreeSet<String>,
}

pub struct TokenKey(Hmac<Sha256>);

impl TokenKey {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Hmac::new_from_slice(key).expect("HMAC takes a key of any length"))
    }

    pub fn sign(&self, grant: &Grant) -> String {
        hex::encode(self.over(grant).finalize().into_bytes())
    }

    pub fn signed(&self, grant: &Grant, token: &str) -> bool {
        hex::decode(token).is_ok_and(|signature| self.over(grant).verify_slice(&signature).is_ok())
    }

    /// Checks the token for one operation of a session that has run for `elapsed` real time.
    pub fn check(
        &self,
        site: &Site,
        grant: &Grant,
        token: &str,
        elapsed: Duration,
        write: Option<(&str, f64)>,
    ) -> Result<(), String> {
        match write {
            _ if !self.signed(grant, token) => Err("the session's token doesn't match what it was granted".into()),
            _ if elapsed > site.real(grant.max_duration) => Err("the session's token has expired".into()),
            Some((channel, value))
                if !grant.outputs.contains(channel) || risk::of_write(&site.profile, channel, value) > grant.risk =>
            {
                Err(format!("the session's token doesn't cover writing {channel}"))
            }
            _ => Ok(()),
        }
    }

    fn over(&self, Grant { session, risk, data_class, max_duration, outputs }: &Grant) -> Hmac<Sha256> {
        let claims = serde_json::json!([session, risk, data_class, max_duration.as_nanos().to_string(), outputs]);
        self.0.clone().chain_update(claims.to_string())
    }
}
