//! Where the model and its runtime live on disk.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::catalogue::default_model;
use super::manifest::Manifest;
use super::runtime;
use crate::site::config::ModelName;

/// The variable that moves the cache.
pub(super) const VARIABLE: &str = "LABHARNESS_CACHE";

/// The package makes this cache, for root to fill and everyone to read.
const SHARED: &str = "/var/cache/labharness";
/// Where the package keeps its own copy of the runtime.
const BUNDLED: &str = "/usr/lib/labharness";

/// The folder that `model pull` fills, and the model in it that is wanted.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    model: String,
}

impl Cache {
    /// `$LABHARNESS_CACHE`, else `labharness` in the XDG cache folder.
    ///
    /// With the package, its cache stands in for root's, and once it is filled, for that of a user who has none.
    pub fn from_env() -> Self {
        let (home, shared) = (std::env::home_dir(), Self::at(SHARED.into()));
        let has_own = home.as_ref().is_some_and(|home| home.join(".cache/labharness").exists());
        let is_root = nix::unistd::Uid::effective().is_root();
        let shares = if is_root { shared.root.is_dir() } else { !has_own && shared.has_model() };
        Self::locate(|name| std::env::var_os(name), home.filter(|_| !shares))
    }

    pub(super) fn is_shared(&self) -> bool {
        self.root == Path::new(SHARED)
    }

    fn locate(variable: impl Fn(&str) -> Option<OsString>, home: Option<PathBuf>) -> Self {
        let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        Self::at(path(VARIABLE).unwrap_or_else(|| {
            // The XDG specification says to ignore a relative path.
            let xdg = path("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
            xdg.or(home.map(|home| home.join(".cache"))).unwrap_or("/var/cache".into()).join("labharness")
        }))
    }

    pub fn at(root: PathBuf) -> Self {
        Self { root, model: default_model().into() }
    }

    /// `None` keeps the default.
    pub fn with_model(self, name: Option<&ModelName>) -> Self {
        Self { model: name.map_or(self.model, ToString::to_string), ..self }
    }

    pub fn model_name(&self) -> &str {
        &self.model
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether the runtime and a whole model are there. It reads no weights, so it is quick.
    pub fn is_ready(&self) -> bool {
        self.library().is_file() && self.has_model()
    }

    /// The checkpoint that the model was converted from, and the SHA-256 that its manifest gives for each file.
    pub fn fingerprint(&self) -> std::io::Result<(String, BTreeMap<String, String>)> {
        let Manifest { source, files, .. } = Manifest::read(&self.model())?;
        Ok((source, files.into_iter().map(|(name, checksum)| (name, checksum.sha256)).collect()))
    }

    /// The size of the model's files, or `None` if it was never pulled. It reads the runtime, but no weights.
    pub fn inspect(&self) -> Result<Option<u64>, String> {
        if !self.model().exists() {
            return Ok(None);
        }
        let manifest = Manifest::read(&self.model()).map_err(|fault| format!("the model can't be used: {fault}"))?;
        runtime::verify(&self.library()).map_err(|fault| format!("its runtime can't be used: {fault}"))?;
        Ok(Some(manifest.files.values().map(|file| file.bytes).sum()))
    }

    /// The files that the model's process opens.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        super::manifest::FILES.map(|name| self.model().join(name)).into_iter().chain([self.library()])
    }

    pub(super) fn has_model(&self) -> bool {
        Manifest::read(&self.model()).is_ok()
    }

    pub(super) fn model(&self) -> PathBuf {
        self.root.join(format!("model-{}", self.model))
    }

    /// The cache's own, or else the package's.
    pub(super) fn library(&self) -> PathBuf {
        let (own, bundled) = (self.own_library(), Path::new(BUNDLED).join(runtime::library_name()));
        if !own.is_file() && bundled.is_file() { bundled } else { own }
    }

    pub(super) fn own_library(&self) -> PathBuf {
        self.root.join(runtime::library_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root(variables: &[(&str, &str)]) -> PathBuf {
        let variable = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.into());
        Cache::locate(variable, Some("/home/ada".into())).root
    }

    #[test]
    fn own_variable_beats_xdg_which_beats_home() {
        assert_eq!(root(&[(VARIABLE, "/own"), ("XDG_CACHE_HOME", "/xdg")]), Path::new("/own"));
        assert_eq!(root(&[(VARIABLE, ""), ("XDG_CACHE_HOME", "/xdg")]), Path::new("/xdg/labharness"));
        assert_eq!(root(&[("XDG_CACHE_HOME", "relative")]), Path::new("/home/ada/.cache/labharness"));
    }
}
