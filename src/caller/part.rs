//! An artifact on its way: `NAME.part`, which takes its real name only once it is whole and verified.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::Error;
use crate::files;
use crate::hcp::enquiry::{Chunk, checksum};

/// What the file must come to.
#[derive(Clone)]
pub struct Whole {
    pub size_bytes: u64,
    pub checksum: String,
}

pub struct Part {
    /// Locked, so that two fetches don't both add to it.
    file: File,
    path: PathBuf,
    target: PathBuf,
    whole: Whole,
    hash: Sha256,
    length: u64,
}

impl Part {
    /// Takes up what an earlier fetch left. `None` if `target` is the whole file already.
    pub fn open(target: PathBuf, whole: Whole) -> Result<Option<Self>, Error> {
        if target.symlink_metadata().is_ok() {
            let held = target.is_file().then(|| File::open(&target).and_then(|file| digest(&file)));
            if held.transpose().map_err(Error::at(&target))?.is_some_and(|(hash, _)| checksum(hash) == whole.checksum) {
                return Ok(None);
            }
            let target = target.display();
            return Err(Error::Unfetchable(format!("{target} is another file; move it, or fetch into another folder")));
        }
        target.parent().into_iter().try_for_each(|folder| fs::create_dir_all(folder).map_err(Error::at(folder)))?;
        let path = target.with_added_extension("part");
        let opened = files::private().read(true).append(true).custom_flags(nix::libc::O_NOFOLLOW).open(&path);
        let file = opened.map_err(Error::at(&path))?;
        file.try_lock().map_err(|fault| match fault {
            TryLockError::WouldBlock => Error::Unfetchable(format!("another fetch is writing {}", path.display())),
            TryLockError::Error(fault) => Error::at(&path)(fault),
        })?;
        let (hash, length) = digest(&file).map_err(Error::at(&path))?;
        Ok(Some(Self { file, path, target, whole, hash, length }))
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// False, with nothing added, if the chunk is damaged or isn't the next.
    pub fn add(&mut self, chunk: &Chunk) -> Result<bool, Error> {
        let room = self.whole.size_bytes.saturating_sub(self.length);
        let fits = |bytes: &Vec<u8>| chunk.offset == self.length && (1..=room).contains(&(bytes.len() as u64));
        let Some(bytes) = chunk.bytes().filter(fits) else { return Ok(false) };
        self.file.write_all(&bytes).map_err(Error::at(&self.path))?;
        self.hash.update(&bytes);
        self.length += bytes.len() as u64;
        Ok(true)
    }

    /// Gives it its name if it has the right checksum, and else deletes it.
    pub fn finish(self) -> Result<bool, Error> {
        let is_right = checksum(self.hash) == self.whole.checksum;
        let keep = || {
            self.file.sync_all()?;
            fs::rename(&self.path, &self.target)?;
            files::sync_folder_of(&self.target)
        };
        if is_right { keep() } else { fs::remove_file(&self.path) }.map_err(Error::at(&self.path))?;
        Ok(is_right)
    }
}

fn digest(mut file: &File) -> io::Result<(Sha256, u64)> {
    let (mut hash, mut length, mut block) = (Sha256::new(), 0, vec![0; 64 << 10]);
    loop {
        match file.read(&mut block)? {
            0 => return Ok((hash, length)),
            read => {
                hash.update(&block[..read]);
                length += read as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hcp::Artifact;

    fn whole() -> Whole {
        Whole { size_bytes: 6, checksum: checksum(Sha256::new_with_prefix("abcdef")) }
    }

    fn chunk(offset: u64, text: &str) -> Chunk {
        let (name, media_type, uri, checksum) = Default::default();
        Chunk::new(&Artifact { name, media_type, uri, size_bytes: 6, checksum }, offset, text.as_bytes())
    }

    #[test]
    fn it_goes_on_from_what_was_left_and_takes_only_the_next_chunk() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("new/a.csv");
        let open = || Part::open(target.clone(), whole());
        assert!(open().unwrap().unwrap().add(&chunk(0, "ab")).unwrap());

        let mut part = open().unwrap().unwrap();
        assert!(open().is_err_and(|fault| fault.to_string().contains("another fetch")));
        let offered = [chunk(0, "ab"), chunk(4, "ef"), chunk(2, ""), chunk(2, "cdefg"), chunk(2, "cdef")];
        assert_eq!(offered.map(|chunk| part.add(&chunk).unwrap()), [false, false, false, false, true]);
        assert!(!target.exists() && part.finish().unwrap());
        assert!(fs::read(&target).unwrap() == b"abcdef" && open().unwrap().is_none());
    }

    #[test]
    fn a_wrong_file_is_not_kept_and_another_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("a.csv");
        let mut part = Part::open(target.clone(), whole()).unwrap().unwrap();
        assert!(part.add(&chunk(0, "ABCDEF")).unwrap() && !part.finish().unwrap());
        assert!(files::list(folder.path()).unwrap().is_empty());

        fs::write(&target, "mine").unwrap();
        assert!(Part::open(target.clone(), whole()).is_err() && fs::read(&target).unwrap() == b"mine");
    }
}
