//! Fills the cache with the runtime and the model.
//!
//! Work happens in a scratch folder and is renamed into place, so an interruption never leaves half a model.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use super::Cache;
use super::catalogue::{CATALOGUE, Published};
use super::convert::{self, ConvertError};
use super::download::{DownloadError, Downloader};
use super::manifest::{FILES, MANIFEST, Manifest};
use super::runtime::{self, RuntimeError};

const HUB: &str = "https://huggingface.co";

/// Local files to use in place of downloads. Each replaces what the cache holds.
#[derive(Clone, Debug, Default)]
pub struct PullOptions {
    /// A Hugging Face checkpoint folder, or a model's folder in another box's cache.
    pub from: Option<PathBuf>,
    /// The ONNX Runtime wheel, or the library in it.
    pub runtime: Option<PathBuf>,
}

/// What the cache holds after a pull.
#[derive(Debug, serde::Serialize)]
pub struct Pulled {
    pub source: String,
    pub folder: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error(
        "no model called `{0}` is published; choose one of {known}, or import your own with --from",
        known = CATALOGUE.keys().cloned().collect::<Vec<_>>().join(", ")
    )]
    Unknown(String),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Download(#[from] DownloadError),
    #[error(transparent)]
    Convert(#[from] ConvertError),
    #[error("can't import {}: {cause}; check the cache's free space, and copy the folder again", folder.display())]
    Import { folder: PathBuf, cause: io::Error },
    #[error(
        "can't write to {}: {cause}; check its permissions and free space, or set LABHARNESS_CACHE to another folder",
        root.display()
    )]
    Cache { root: PathBuf, cause: io::Error },
}

/// Gets whatever the cache lacks, and replaces a damaged runtime, reporting progress on stderr.
pub fn pull(cache: &Cache, options: PullOptions) -> Result<Pulled, PullError> {
    // A complete cache is only read, so it may belong to another user.
    let wants_runtime = || options.runtime.is_some() || runtime::verify(&cache.library()).is_err();
    if options.from.is_some() || !cache.has_model() || wants_runtime() {
        if cache.is_shared() {
            crate::owner::write_for_all();
        }
        let _lock = lock(cache).map_err(unwritable(cache))?;
        if wants_runtime() {
            eprintln!("Installing ONNX Runtime {}", runtime::VERSION);
            in_scratch(cache, |scratch| {
                Ok(runtime::install(options.runtime.as_deref(), scratch, &cache.own_library())?)
            })?;
        }
        match &options.from {
            Some(folder) => import(cache, folder)?,
            None if cache.has_model() => {}
            None => download(cache)?,
        }
    }
    let manifest = Manifest::read(&cache.model()).map_err(unwritable(cache))?;
    Ok(Pulled { source: manifest.source, folder: cache.model() })
}

fn lock(cache: &Cache) -> io::Result<File> {
    fs::create_dir_all(cache.root())?;
    let lock = File::create(cache.root().join("pull.lock"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("Waiting for another pull to finish");
            lock.lock()?;
        }
        other => other?,
    }
    Ok(lock)
}

fn download(cache: &Cache) -> Result<(), PullError> {
    let unknown = || PullError::Unknown(cache.model_name().into());
    let Published { repository, revision, files } = CATALOGUE.get(cache.model_name()).ok_or_else(unknown)?;
    let hub = std::env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty()).unwrap_or(HUB.into());
    let folder = cache.root().join(format!("download-{}", cache.model_name()));
    fs::create_dir_all(&folder).map_err(unwritable(cache))?;
    eprintln!("Downloading {repository} ({})", HumanBytes(files.values().map(|file| file.bytes).sum()));
    let downloader = Downloader::new();
    for (name, expected) in files {
        let url = format!("{}/{repository}/resolve/{revision}/{name}", hub.trim_end_matches('/'));
        downloader.fetch(&url, expected, &folder.join(name), &progress_bar(name, expected.bytes))?;
    }
    install_checkpoint(cache, &folder, format!("{repository}@{revision}"))?;
    fs::remove_dir_all(folder).map_err(unwritable(cache))
}

fn import(cache: &Cache, folder: &Path) -> Result<(), PullError> {
    if !folder.join(MANIFEST).exists() {
        return install_checkpoint(cache, folder, folder.display().to_string());
    }
    eprintln!("Importing {}", folder.display());
    install(cache, |staged| {
        copy_converted(folder, staged).map_err(|cause| PullError::Import { folder: folder.into(), cause })
    })
}

fn copy_converted(from: &Path, to: &Path) -> io::Result<()> {
    let manifest = Manifest::read(from)?;
    for name in FILES.into_iter().chain([MANIFEST]) {
        io::copy(&mut File::open(from.join(name))?, &mut File::create(to.join(name))?)?;
    }
    manifest.verify(to)
}

fn install_checkpoint(cache: &Cache, checkpoint: &Path, source: String) -> Result<(), PullError> {
    eprintln!("Converting to 4-bit ONNX");
    install(cache, |staged| {
        let shape = convert::convert(checkpoint, staged, &progress_bar("weights", 0))?;
        Manifest::write(staged, source, shape).map_err(unwritable(cache))
    })
}

/// Makes the folder that `fill` writes the cache's model.
fn install(cache: &Cache, fill: impl FnOnce(&Path) -> Result<(), PullError>) -> Result<(), PullError> {
    in_scratch(cache, |scratch| {
        let staged = scratch.join("new");
        fs::create_dir(&staged).map_err(unwritable(cache))?;
        fill(&staged)?;
        publish(&staged, cache, &scratch.join("old")).map_err(unwritable(cache))
    })
}

fn publish(staged: &Path, cache: &Cache, retired: &Path) -> io::Result<()> {
    // Without these syncs, a power cut could leave the new name on files that have no content.
    for entry in fs::read_dir(staged)? {
        File::open(entry?.path())?.sync_all()?;
    }
    File::open(staged)?.sync_all()?;
    if cache.model().exists() {
        fs::rename(cache.model(), retired)?;
    }
    fs::rename(staged, cache.model())?;
    File::open(cache.root())?.sync_all()
}

/// Lends `work` an empty folder. Its name is fixed, so that what a killed pull left is cleared by the next.
fn in_scratch(cache: &Cache, work: impl FnOnce(&Path) -> Result<(), PullError>) -> Result<(), PullError> {
    let scratch = cache.root().join("scratch");
    if scratch.exists() {
        fs::remove_dir_all(&scratch).map_err(unwritable(cache))?;
    }
    fs::create_dir(&scratch).map_err(unwritable(cache))?;
    let outcome = work(&scratch);
    outcome.and(fs::remove_dir_all(&scratch).map_err(unwritable(cache)))
}

fn unwritable(cache: &Cache) -> impl Fn(io::Error) -> PullError {
    |cause| PullError::Cache { root: cache.root().into(), cause }
}

fn progress_bar(name: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("  {prefix:18} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let style = style.expect("the template is valid");
    ProgressBar::new(bytes).with_style(style).with_prefix(name).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::super::convert::tests::tiny_checkpoint;
    use super::super::manifest::WEIGHTS;
    use super::*;

    fn cache_with_model() -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(root.path().into());
        import(&cache, tiny_checkpoint().path()).unwrap();
        (root, cache)
    }

    #[test]
    fn a_converted_folder_moves_between_caches() {
        let (_root, origin) = cache_with_model();
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(root.path().into());
        import(&cache, &origin.model()).unwrap();
        assert!(cache.has_model());
        assert_eq!(fs::read_dir(cache.root()).unwrap().count(), 1);
    }

    #[test]
    fn a_damaged_import_leaves_the_old_model_in_place() {
        let ((_a, origin), (_b, cache)) = (cache_with_model(), cache_with_model());
        let mut weights = fs::read(origin.model().join(WEIGHTS)).unwrap();
        weights[7] ^= 1;
        fs::write(origin.model().join(WEIGHTS), weights).unwrap();
        assert!(import(&cache, &origin.model()).unwrap_err().to_string().contains("damaged"));
        Manifest::read(&cache.model()).unwrap().verify(&cache.model()).unwrap();
    }

    #[test]
    fn a_cache_with_a_damaged_runtime_is_not_taken_for_complete() {
        let (root, cache) = cache_with_model();
        fs::write(cache.own_library(), "damaged").unwrap();
        // This stops the pull at its first step, before any download.
        fs::create_dir(root.path().join("pull.lock")).unwrap();
        assert!(matches!(pull(&cache, PullOptions::default()), Err(PullError::Cache { .. })));
    }

    #[test]
    fn a_truncated_model_counts_as_absent() {
        let (_root, cache) = cache_with_model();
        fs::write(cache.model().join(WEIGHTS), "short").unwrap();
        assert!(!cache.has_model());
    }
}
