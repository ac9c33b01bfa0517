//! Keys in files, and encryption at rest for T3 and T4 data: XChaCha20-Poly1305 with random nonces.

use std::io;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use serde_json::{Value, json};

use super::Error;

const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;

/// Reads a key, which is stored as 64 hexadecimal digits.
pub fn read_key(path: &Path) -> io::Result<[u8; 32]> {
    let mut key = [0; 32];
    let text = std::fs::read_to_string(path)?;
    hex::decode_to_slice(text.trim_start_matches('\u{feff}').trim(), &mut key)
        .map_err(|_| io::Error::other("it isn't 64 hexadecimal digits, such as `openssl rand -hex 32` gives"))?;
    Ok(key)
}

pub fn write_new_key(path: &Path) -> io::Result<[u8; 32]> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(io::Error::other)?;
    crate::files::replace(path, format!("{}\n", hex::encode(key)).as_bytes()).map(|()| key)
}

/// The default has no key, and refuses to seal or open anything.
#[derive(Clone, Default)]
pub struct Sealer(Option<XChaCha20Poly1305>);

impl Sealer {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Some(XChaCha20Poly1305::new(key.into())))
    }

    /// The result opens only under the same `name`, so it can't be passed off as another record.
    pub fn seal(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let mut nonce = [0; NONCE_BYTES];
        getrandom::fill(&mut nonce).map_err(Error::at("the system's random numbers".as_ref()))?;
        let sealed = self
            .0
            .as_ref()
            .and_then(|cipher| cipher.encrypt(&XNonce::from(nonce), Payload { msg: plain, aad: name.as_bytes() }).ok());
        Ok([&nonce[..], &sealed.ok_or_else(|| Error::Key(name.into()))?].concat())
    }

    pub fn open(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let parts = self.0.as_ref().zip(sealed.split_first_chunk::<NONCE_BYTES>());
        let plain = parts.and_then(|(cipher, (nonce, msg))| {
            cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: name.as_bytes() }).ok()
        });
        plain.ok_or_else(|| Error::Key(name.into()))
    }

    pub fn seal_as_text(&self, name: &str, plain: &[u8]) -> Result<String, Error> {
        self.seal(name, plain).map(|sealed| BASE64_STANDARD.encode(sealed))
    }

    /// How many bytes [`Self::open_text`] would give.
    pub(super) fn length_within(sealed: &str) -> u64 {
        (sealed.trim_end_matches('=').len() * 3 / 4).saturating_sub(NONCE_BYTES + TAG_BYTES) as u64
    }

    /// Gives `{"sealed": …}`.
    pub fn seal_json(&self, name: &str, value: &Value) -> Result<Value, Error> {
        Ok(json!({"sealed": self.seal_as_text(name, value.to_string().as_bytes())?}))
    }

    /// Undoes [`Self::seal_json`], and leaves any other value as it is.
    pub fn unseal_json(&self, name: &str, value: &mut Value) -> Result<(), Error> {
        if let Some(sealed) = value["sealed"].as_str() {
            *value = serde_json::from_slice(&self.open_text(name, sealed)?)
                .map_err(|fault| Error::Damaged(name.into(), fault.to_string()))?;
        }
        Ok(())
    }

    pub fn open_text(&self, name: &str, sealed: &str) -> Result<Vec<u8>, Error> {
        self.open(
            name,
            &BASE64_STANDARD.decode(sealed).map_err(|fault| Error::Damaged(name.into(), fault.to_string()))?,
        )
    }
}
