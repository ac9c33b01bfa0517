//! Each session's files, in a folder of its own. A sealed file has one encrypted piece on each line.

use std::fs;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Error, Sealer};
use crate::files;
use crate::hcp::{Artifact, enquiry};

pub const SAMPLES: &str = "samples.csv";
const SEALED: &str = ".sealed";
/// By how a name ends. Any other file, such as one that a crash left half written, isn't an artifact.
const MEDIA_TYPES: [(&str, &str); 3] = [(".csv", "text/csv"), (".json", "application/json"), (".svg", "image/svg+xml")];

#[derive(Clone)]
pub struct Artifacts {
    pub folder: PathBuf,
    pub sealer: Sealer,
}

impl Artifacts {
    pub fn write(&self, session: Uuid, name: &str, text: &str, is_secret: bool) -> Result<(), Error> {
        let path = self.create_path(session, name, is_secret)?;
        files::replace(&path, self.encode(session, name, text, is_secret)?.as_bytes()).map_err(Error::at(&path))
    }

    /// Adds a line durably, after `heading` if the file is new.
    pub fn append(&self, session: Uuid, name: &str, heading: &str, line: &str, is_secret: bool) -> Result<(), Error> {
        let path = self.create_path(session, name, is_secret)?;
        let mut file = files::open_lines(&path).map_err(Error::at(&path))?;
        let is_new = file.metadata().map_err(Error::at(&path))?.len() == 0;
        let text = if is_new { format!("{heading}\n{line}\n") } else { format!("{line}\n") };
        let written =
            file.write_all(self.encode(session, name, &text, is_secret)?.as_bytes()).and_then(|()| file.sync_data());
        written.and_then(|()| if is_new { files::sync_folder_of(&path) } else { Ok(()) }).map_err(Error::at(&path))
    }

    /// Deletes those of a session's files that are chosen by name, and its folder once that is empty.
    pub fn remove(&self, session: Uuid, is_chosen: impl Fn(&str) -> bool) -> Result<(), Error> {
        let folder = self.folder.join(session.to_string());
        let (chosen, kept): (Vec<_>, Vec<_>) = self.files(session)?.into_iter().partition(|(name, _)| is_chosen(name));
        chosen.iter().try_for_each(|(_, path)| fs::remove_file(path)).map_err(Error::at(&folder))?;
        if kept.is_empty() && folder.exists() { fs::remove_dir(&folder).map_err(Error::at(&folder)) } else { Ok(()) }
    }

    /// Everything in the session's folder, by the name that it has when it isn't sealed.
    fn files(&self, session: Uuid) -> Result<Vec<(String, PathBuf)>, Error> {
        let folder = self.folder.join(session.to_string());
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().trim_end_matches(SEALED).into();
        Ok(files::list(&folder).map_err(Error::at(&folder))?.into_iter().map(|path| (name(&path), path)).collect())
    }

    /// The sessions that have a folder.
    pub fn sessions(&self) -> impl Iterator<Item = Uuid> + use<> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// The names of the session's artifacts, in order. It opens none of them.
    pub fn names(&self, session: Uuid) -> Result<Vec<String>, Error> {
        let mut names: Vec<_> = self.files(session)?.into_iter().map(|(name, _)| name).collect();
        names.retain(|name| media_type(name).is_some());
        names.sort();
        Ok(names)
    }

    /// How much of the disk the session's files take.
    pub fn stored_bytes(&self, session: Uuid) -> Result<u64, Error> {
        Ok(self.files(session)?.iter().filter_map(|(_, path)| path.metadata().ok()).map(|file| file.len()).sum())
    }

    /// Those of the named files that can be read, with the size and checksum of what they hold.
    pub fn describe(&self, session: Uuid, names: &[String]) -> Vec<Artifact> {
        let describe = |name: &String| {
            let (mut hash, mut size_bytes) = (Sha256::new(), 0);
            let read = self.stream(session, name, 0, |text| {
                hash.update(text);
                size_bytes += text.len() as u64;
                true
            });
            read.inspect_err(|fault| tracing::warn!("left out: {fault}")).ok()?;
            Some(Artifact {
                name: name.clone(),
                media_type: media_type(name)?.into(),
                uri: format!("hcp://{session}/artifacts/{name}"),
                size_bytes,
                checksum: enquiry::checksum(hash),
            })
        };
        names.iter().filter_map(describe).collect()
    }

    /// For a file that is known to be small.
    pub fn read(&self, session: Uuid, name: &str) -> Result<String, Error> {
        let mut whole = String::new();
        self.stream(session, name, 0, |text| {
            whole.push_str(text);
            true
        })?;
        Ok(whole)
    }

    /// Gives `take` the file's text from the position `from`, in whole lines, until it says that it has had enough.
    /// Returns the position of the rest, if it did. `name` must be one that [`Self::names`] gave.
    pub fn stream(
        &self,
        session: Uuid,
        name: &str,
        mut from: u64,
        mut take: impl FnMut(&str) -> bool,
    ) -> Result<Option<u64>, Error> {
        let (path, label) = self.locate(session, name);
        let mut file = open_to_read(&path).map_err(Error::at(&path))?;
        file.seek(SeekFrom::Start(from)).map_err(Error::at(&path))?;
        let mut line = Vec::new();
        loop {
            line.clear();
            from += file.read_until(b'\n', &mut line).map_err(Error::at(&path))? as u64;
            // A sample without its line's end is still being written, or was cut short by a crash.
            if line.is_empty() || name == SAMPLES && !line.ends_with(b"\n") {
                return Ok(None);
            }
            let text = str::from_utf8(&line).map_or_else(|_| String::from_utf8_lossy(&line), Into::into);
            let wants_more = if let Some(label) = &label {
                let opened = self.sealer.open_text(label, text.trim_end())?;
                take(str::from_utf8(&opened).map_err(Error::at(&path))?)
            } else {
                take(&text)
            };
            if !wants_more {
                return Ok(Some(from));
            }
        }
    }

    fn encode(&self, session: Uuid, name: &str, text: &str, is_secret: bool) -> Result<String, Error> {
        if is_secret {
            Ok(self.sealer.seal_as_text(&label(session, name), text.as_bytes())? + "\n")
        } else {
            Ok(text.into())
        }
    }

    /// Where a file is, and the label that it is sealed under, if it is.
    pub(super) fn locate(&self, session: Uuid, name: &str) -> (PathBuf, Option<String>) {
        let is_secret = !self.path(session, name, false).exists();
        (self.path(session, name, is_secret), is_secret.then(|| label(session, name)))
    }

    pub(super) fn path(&self, session: Uuid, name: &str, is_secret: bool) -> PathBuf {
        self.folder.join(format!("{session}/{name}{}", if is_secret { SEALED } else { "" }))
    }

    fn create_path(&self, session: Uuid, name: &str, is_secret: bool) -> Result<PathBuf, Error> {
        let folder = self.folder.join(session.to_string());
        if !folder.exists() {
            files::create_private_folder(&folder).map_err(Error::at(&folder))?;
        }
        Ok(self.path(session, name, is_secret))
    }
}

pub(super) fn open_to_read(path: &Path) -> io::Result<BufReader<fs::File>> {
    Ok(BufReader::with_capacity(64 << 10, fs::File::open(path)?))
}

fn label(session: Uuid, name: &str) -> String {
    format!("{session}/{name}")
}

fn media_type(name: &str) -> Option<&'static str> {
    MEDIA_TYPES.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, media_type)| media_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_plot_is_listed_with_its_media_type() {
        let folder = tempfile::tempdir().unwrap();
        let artifacts = Artifacts { folder: folder.path().into(), sealer: Sealer::new(&[3; 32]) };
        artifacts.write(Uuid::nil(), "plot.svg", "<svg>\n</svg>", true).unwrap();
        let listed = artifacts.describe(Uuid::nil(), &artifacts.names(Uuid::nil()).unwrap()).remove(0);
        assert_eq!((&*listed.name, &*listed.media_type, listed.size_bytes), ("plot.svg", "image/svg+xml", 12));
    }

    #[test]
    fn a_line_torn_by_a_crash_is_dropped_whether_or_not_it_is_sealed() {
        for is_secret in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let (artifacts, session) =
                (Artifacts { folder: folder.path().into(), sealer: Sealer::new(&[3; 32]) }, Uuid::nil());
            artifacts.append(session, "samples.csv", "t", "1", is_secret).unwrap();
            let path = artifacts.path(session, "samples.csv", is_secret);
            fs::File::options().append(true).open(&path).unwrap().write_all(&[b'9'; 1000]).unwrap();
            assert_eq!(artifacts.read(session, "samples.csv").unwrap(), "t\n1\n");
            artifacts.append(session, "samples.csv", "t", "2", is_secret).unwrap();

            assert_eq!(artifacts.read(session, "samples.csv").unwrap(), "t\n1\n2\n");
            assert_eq!(fs::read(&path).unwrap() == b"t\n1\n2\n", !is_secret);
            let listed = artifacts.describe(session, &artifacts.names(session).unwrap()).remove(0);
            assert_eq!(
                (listed.size_bytes, listed.checksum),
                (6, format!("sha256:{}", hex::encode(Sha256::digest("t\n1\n2\n"))))
            );
        }
    }
}
