//! Where alarms go, with the secrets and certificates that `[monitoring]` names read from their files.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;

use super::mqtt::Mqtt;
use super::webhook::Webhook;
use crate::site::{self, Error, Site};

#[derive(Default)]
pub struct Routes {
    pub(super) webhooks: Vec<Webhook>,
    pub(super) mqtt: Option<Mqtt>,
    /// Those that couldn't be loaded, by name. They raise an alarm, and mustn't keep the guard from starting.
    pub faults: Vec<(String, Error)>,
}

impl Routes {
    /// Opens no connection.
    pub fn load(site: &Site) -> Self {
        let (config, place, mut routes) = (&site.config.monitoring, site.place.key("monitoring"), Self::default());
        for (name, hook) in &config.webhooks {
            match place.key("webhooks").key(name).check(Webhook::load(site, name, hook)) {
                Ok(hook) => routes.webhooks.push(hook),
                Err(fault) => routes.faults.push((format!("the webhook `{name}`"), fault)),
            }
        }
        match config.mqtt.as_ref().map(|mqtt| place.key("mqtt").check(Mqtt::load(site, mqtt))).transpose() {
            Ok(mqtt) => routes.mqtt = mqtt,
            Err(fault) => routes.faults.push(("MQTT".into(), fault)),
        }
        routes
    }
}

pub fn read(site: &Site, name: &Path) -> Result<String, String> {
    let bytes = std::fs::read(site.path(name)).map_err(|fault| format!("can't read {}: {fault}", name.display()))?;
    Ok(site::decode(&bytes).trim_end_matches('\n').into())
}

pub fn authorities(site: &Site, name: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    site::credentials::certificates(read(site, name)?.as_bytes(), "ca_file")
}

pub fn cryptography() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, and no secret task's data goes this way")]
    rustls::crypto::ring::default_provider().into()
}
