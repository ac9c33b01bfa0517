//! `[web]`: where the web console listens, and under which names.
//!
//! Only its shape is judged here. `console::web` judges the rest, so that a fault in it can't keep the daemon from starting.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use serde::Deserialize;

use super::units::Time;

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8750));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Web {
    pub listen: SocketAddr,
    /// The names by which browsers reach the box, besides the address in `listen` and loopback's.
    pub hosts: Vec<String>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub login_lasts: Time,
}

impl Default for Web {
    fn default() -> Self {
        Self {
            listen: DEFAULT_LISTEN,
            hosts: Vec::new(),
            certificate_file: None,
            key_file: None,
            login_lasts: Time::seconds(12 * 3600),
        }
    }
}
