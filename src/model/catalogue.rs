//! The published models that can be fetched by name, each pinned to a revision and its files' checksums.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use super::checksum::Checksum;

pub static CATALOGUE: LazyLock<IndexMap<String, Published>> =
    LazyLock::new(|| toml::from_str(include_str!("catalogue.toml")).expect("the catalogue is valid"));

#[derive(Deserialize)]
pub struct Published {
    pub repository: String,
    pub revision: String,
    pub files: IndexMap<String, Checksum>,
}

pub fn default_model() -> &'static str {
    CATALOGUE.first().map_or("", |(name, _)| name)
}
