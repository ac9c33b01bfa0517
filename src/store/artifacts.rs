//! Each session's files, in a folder of its own. A sealed file has one encrypted piece on each line.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Error, Sealer};
use crate::files;
use crate::hcp::Artifact;

pub const SAMPLES: &str = "samples.csv";
const SEALED: &str = ".sealed";
/// By how a name ends. Any other file, such as one that a crash left half written, isn't an artifact.
const MEDIA_TYPES: [(&str, &str); 2] = [(".csv", "text/csv"), (".svg", "image/svg+xml")];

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

    /// Those of the session's files that can be read, by name, with the size and checksum of what they hold.
    pub fn list(&self, session: Uuid) -> Result<Vec<Artifact>, Error> {
        let mut artifacts = Vec::new();
        for (name, _) in &self.files(session)? {
            if let Some((_, media_type)) = MEDIA_TYPES.into_iter().find(|(ending, _)| name.ends_with(ending)) {
                let Ok(contents) = self.read(session, name).inspect_err(|fault| tracing::warn!("left out: {fault}"))
                else {
                    continue;
                };
                let (uri, checksum) = (
                    format!("hcp://{session}/artifacts/{name}"),
                    format!("sha256:{}", hex::encode(Sha256::digest(&contents))),
                );
                artifacts.push(Artifact {
                    name: name.into(),
                    media_type: media_type.into(),
                    uri,
                    size_bytes: contents.len() as u64,
                    checksum,
                });
            }
        }
        artifacts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(artifacts)
    }

    /// `name` must be one that [`Self::list`] gave.
    pub fn read(&self, session: Uuid, name: &str) -> Result<Vec<u8>, Error> {
        let (plain, sealed) = (self.path(session, name, false), self.path(session, name, true));
        if plain.exists() {
            return fs::read(&plain).map_err(Error::at(&plain));
        }
        let lines = fs::read_to_string(&sealed).map_err(Error::at(&sealed))?;
        let pieces: Result<Vec<_>, _> =
            lines.lines().map(|line| self.sealer.open_text(&format!("{session}/{name}"), line)).collect();
        Ok(pieces?.concat())
    }

    fn encode(&self, session: Uuid, name: &str, text: &str, is_secret: bool) -> Result<String, Error> {
        if is_secret {
            Ok(self.sealer.seal_as_text(&format!("{session}/{name}"), text.as_bytes())? + "\n")
        } else {
            Ok(text.into())
        }
    }

    fn path(&self, session: Uuid, name: &str, is_secret: bool) -> PathBuf {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_plot_is_listed_with_its_media_type() {
        let folder = tempfile::tempdir().unwrap();
        let artifacts = Artifacts { folder: folder.path().into(), sealer: Sealer::new(&[3; 32]) };
        artifacts.write(Uuid::nil(), "plot.svg", "<svg>\n</svg>", true).unwrap();
        let listed = artifacts.list(Uuid::nil()).unwrap().remove(0);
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
            artifacts.append(session, "samples.csv", "t", "2", is_secret).unwrap();

            assert_eq!(artifacts.read(session, "samples.csv").unwrap(), b"t\n1\n2\n");
            assert_eq!(fs::read(&path).unwrap() == b"t\n1\n2\n", !is_secret);
            let listed = artifacts.list(session).unwrap().remove(0);
            assert_eq!(
                (listed.size_bytes, listed.checksum),
                (6, format!("sha256:{}", hex::encode(Sha256::digest("t\n1\n2\n"))))
            );
        }
    }
}
