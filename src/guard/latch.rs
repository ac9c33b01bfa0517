//! What the guard must remember across a restart, and the small file that holds it.
//!
//! The file has a fixed size and is overwritten in place, so a full disk can't refuse it. It begins with a
//! checksum of the rest. If it is torn, damaged or missing, the rig counts as latched.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::rules::Evidence;
use crate::site::profile::DEFAULT_SEQUENCE;

const FILE_BYTES: usize = 32 << 10;
const HEADER: &str = "labharness latch 1 sha256:";
const HEADER_BYTES: usize = HEADER.len() + 64 + 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latch {
    pub trips: Vec<Trip>,
    /// Hazards that have been live since the rig was last purged.
    pub unpurged: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trip {
    pub name: String,
    pub at: Timestamp,
    pub sequence: String,
    /// Whether a sound reading showed the danger, as opposed to a sound reading being absent.
    pub was_measured: bool,
    #[serde(flatten)]
    pub evidence: Evidence,
}

impl Latch {
    pub fn has_trip(&self, name: &str) -> bool {
        self.trips.iter().any(|trip| trip.name == name)
    }
}

impl Trip {
    /// A trip of the guard's own, which no rule in the profile describes.
    pub fn new(name: impl Into<String>, evidence: impl Into<Evidence>) -> Self {
        Self {
            name: name.into(),
            at: Timestamp::now(),
            sequence: DEFAULT_SEQUENCE.into(),
            was_measured: false,
            evidence: evidence.into(),
        }
    }

    pub fn estop(by: &str) -> Self {
        Self::new("estop", format!("{by} stopped the rig"))
    }
}

impl std::fmt::Display for Trip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.name, self.evidence.message)
    }
}

pub struct LatchFile(PathBuf);

impl LatchFile {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// What the file holds, or else the trip that its state amounts to.
    pub fn read(&self) -> Result<Latch, Box<Trip>> {
        let mut bytes = vec![0; FILE_BYTES];
        let read = File::open(&self.0).and_then(|file| file.read_exact_at(&mut bytes, 0)).and_then(|()| {
            let (found, body) = bytes.split_at(HEADER_BYTES);
            if found != header(body).as_bytes() {
                return Err(io::Error::other("its checksum is wrong"));
            }
            Ok(serde_json::from_slice(body)?)
        });
        read.map_err(|fault| {
            let message =
                format!("{} is unreadable ({fault}), so a trip may have been lost; inspect the rig", self.0.display());
            Trip::new("latch_file", message).into()
        })
    }

    pub fn write(&self, latch: &Latch) -> io::Result<()> {
        let mut kept = latch.clone();
        let mut body = serde_json::to_vec(&kept)?;
        // The first causes matter most, and any one of them keeps the rig latched.
        while body.len() > FILE_BYTES - HEADER_BYTES && kept.trips.len() > 1 {
            kept.trips.pop();
            body = serde_json::to_vec(&kept)?;
        }
        body.resize(FILE_BYTES - HEADER_BYTES, b' ');
        let file = File::options().write(true).create(true).truncate(false).open(&self.0)?;
        file.write_all_at(&[header(&body).as_bytes(), &body].concat(), 0)?;
        file.sync_all()
    }
}

fn header(body: &[u8]) -> String {
    format!("{HEADER}{}\n", hex::encode(Sha256::digest(body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latch_is_read_back_and_any_damage_counts_as_a_trip() {
        let folder = tempfile::tempdir().unwrap();
        let file = LatchFile::at(folder.path().join("latch"));
        assert_eq!(file.read().unwrap_err().name, "latch_file");
        let latch = Latch { trips: vec![Trip::estop("root")], unpurged: ["hydrogen".into()].into() };
        file.write(&latch).unwrap();
        assert_eq!(file.read(), Ok(latch));

        let good = std::fs::read(file.path()).unwrap();
        let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
        for damaged in [
            Vec::new(),
            vec![0; FILE_BYTES],
            good[..FILE_BYTES - 1].into(),
            flipped(3),
            flipped(120),
            flipped(FILE_BYTES - 1),
        ] {
            std::fs::write(file.path(), damaged).unwrap();
            assert!(file.read().is_err());
        }
    }

    #[test]
    fn more_trips_than_fit_keep_the_first() {
        let folder = tempfile::tempdir().unwrap();
        let file = LatchFile::at(folder.path().join("latch"));
        let trips: Vec<_> = (0..60).map(|index| Trip::new(format!("cause_{index}"), "x".repeat(1000))).collect();
        file.write(&Latch { trips: trips.clone(), ..Latch::default() }).unwrap();
        let kept = file.read().unwrap().trips;
        assert!(!kept.is_empty() && trips.starts_with(&kept));
    }
}
