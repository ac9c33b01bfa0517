//! Files that must survive a power cut whole, and files that only their owner may read.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Options that create a file for its owner alone.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    options.create(true).mode(0o600);
    options
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    sync_folder_of(path)
}

/// Leaves either the old contents or the new, and only for the owner to read.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = private().write(true).truncate(true).open(&draft)?;
    file.write_all(contents).and_then(|()| file.sync_all()).inspect_err(|_| _ = std::fs::remove_file(&draft))?;
    std::fs::rename(&draft, path)?;
    sync_folder_of(path)
}

/// Opens a file of lines to add to it, first dropping a last line that a crash cut short.
pub fn open_lines(path: &Path) -> io::Result<File> {
    let file = private().read(true).append(true).open(path)?;
    let (length, mut block) = (file.metadata()?.len(), [0; 512]);
    let mut end = length;
    while end > 0 {
        let part = &mut block[..end.min(512) as usize];
        end -= part.len() as u64;
        file.read_exact_at(part, end)?;
        if let Some(newline) = part.iter().rposition(|byte| *byte == b'\n') {
            end += newline as u64 + 1;
            break;
        }
    }
    if end < length {
        file.set_len(end)?;
    }
    Ok(file)
}

/// Makes a new name in a folder durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref()))?.sync_all()
}

/// What is in a folder, in order. One that doesn't exist has nothing.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<_> = match std::fs::read_dir(folder) {
        Err(fault) if fault.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    paths.sort();
    Ok(paths)
}
