//! Installs the ONNX Runtime library, which Microsoft publishes inside a Python wheel.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::checksum::Checksum;

pub const VERSION: &str = "1.32.0";

/// The SHA-256 of the library itself, which is the same in the wheel for every Python version.
const PINS: [(&str, &str); 2] = [
    ("x86_64", "6c1585d1bbf45b0712ea4a21b705c5fcb4ba04ff2e30f1fbf81a49faf658638f"),
    ("aarch64", "49852228a93995158b2a813d4df487d47a1b76b0eaa894507ef49e91b6d7954a"),
];

/// Well above the real size; it stops a wrong file from filling the disk.
const MAX_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("ONNX Runtime is pinned for x86_64 and aarch64, and this box is {ARCH}; send explicit steps instead")]
    Architecture,
    #[error(
        "pip couldn't fetch ONNX Runtime: {0}; install python3-pip and check the network, or give the onnxruntime \
         {VERSION} wheel with --runtime FILE"
    )]
    Pip(String),
    #[error("{} isn't ONNX Runtime {VERSION} for {ARCH}; give that version's wheel, or the library in it", .0.display())]
    Mismatch(PathBuf),
    #[error("can't install ONNX Runtime from {}: {cause}; check the path and the cache's free space", from.display())]
    Io { from: PathBuf, cause: io::Error },
}

pub fn library_name() -> String {
    format!("libonnxruntime.so.{VERSION}")
}

/// Puts the verified library at `target`, from the `given` wheel or library, or else through pip.
pub fn install(given: Option<&Path>, scratch: &Path, target: &Path) -> Result<(), RuntimeError> {
    let (_, pin) = PINS.iter().find(|(arch, _)| *arch == ARCH).ok_or(RuntimeError::Architecture)?;
    let from = given.map_or_else(|| download_wheel(scratch), |path| Ok(path.into()))?;
    let failed = |cause| RuntimeError::Io { from: from.clone(), cause };
    let staged = scratch.join(library_name());
    extract(&from, &staged).map_err(failed)?;
    if Checksum::of_file(&staged).map_err(failed)?.sha256 != *pin {
        return Err(RuntimeError::Mismatch(from));
    }
    fs::rename(staged, target).map_err(failed)
}

/// Checks that an installed library is still the pinned one.
pub fn verify(library: &Path) -> io::Result<()> {
    let found = Checksum::of_file(library)?;
    let is_pinned = PINS.contains(&(ARCH, &found.sha256));
    is_pinned.then_some(()).ok_or_else(|| io::Error::other(format!("it isn't ONNX Runtime {VERSION} for {ARCH}")))
}

fn download_wheel(folder: &Path) -> Result<PathBuf, RuntimeError> {
    // Naming one wheel outright makes the box's own Python version irrelevant.
    let output = Command::new("python3")
        .args(["-m", "pip", "download", "--quiet", "--no-input", "--no-deps", "--only-binary=:all:"])
        .args(["--implementation=cp", "--python-version=3.11", "--abi=cp311"])
        .args([format!("--platform=manylinux_2_28_{ARCH}"), format!("onnxruntime=={VERSION}")])
        .arg("--dest")
        .arg(folder)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| RuntimeError::Pip(format!("can't run python3: {error}")))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(RuntimeError::Pip(complaint.trim().lines().last().unwrap_or("it gave no reason").into()));
    }
    let mut files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.find(|path| path.extension() == Some("whl".as_ref())).ok_or(RuntimeError::Pip("it saved no wheel".into()))
}

/// Copies the library out of a wheel. Any other file is taken to be the library, for the checksum to judge.
fn extract(from: &Path, to: &Path) -> io::Result<()> {
    let mut target = File::create(to)?;
    let mut wheel = zip::ZipArchive::new(File::open(from)?).ok();
    let member = format!("onnxruntime/capi/{}", library_name());
    match wheel.as_mut().and_then(|wheel| wheel.by_name(&member).ok()) {
        Some(library) => io::copy(&mut library.take(MAX_BYTES), &mut target)?,
        None => io::copy(&mut File::open(from)?.take(MAX_BYTES), &mut target)?,
    };
    target.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_not_the_pinned_one_is_never_installed() {
        let folder = tempfile::tempdir().unwrap();
        let (given, target) = (folder.path().join("other.so"), folder.path().join("installed"));
        fs::write(&given, "something else").unwrap();
        assert!(matches!(install(Some(&given), folder.path(), &target), Err(RuntimeError::Mismatch(_))));
        assert!(!target.exists());
    }
}
