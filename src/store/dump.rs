//! The dump that `backup` writes and `restore` reads: one JSON object a line. `docs/storage.md` gives its format.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::disk::{self, Disk};
use super::format::{FORMAT, FORMAT_KEY};
use super::{Entry, Error, Medium, PLAIN, SEALED, Store};
use crate::files;

const PAGE_BYTES: usize = 128 << 10;
const PIECE_BYTES: u64 = 256 << 10;
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Line {
    LabharnessDump {
        format: u32,
        callee: String,
        at: Timestamp,
    },
    Record {
        key: String,
        value: Value,
    },
    SealedRecord {
        key: String,
        base64: String,
    },
    /// The next piece of a file, whose path is within the state folder.
    File {
        path: PathBuf,
        base64: String,
    },
    /// Of all the lines before, each without its line ending.
    End {
        sha256: String,
    },
}

impl Line {
    pub fn key(&self) -> Option<&str> {
        if let Self::Record { key, .. } | Self::SealedRecord { key, .. } = self { Some(key) } else { None }
    }

    fn of((key, bytes): Entry) -> Result<Self, Error> {
        match (bytes.first(), bytes.get(1..).unwrap_or_default()) {
            (Some(&SEALED), sealed) => Ok(Self::SealedRecord { key, base64: BASE64_STANDARD.encode(sealed) }),
            (_, json) => match serde_json::from_slice(json) {
                Ok(value) => Ok(Self::Record { key, value }),
                Err(fault) => Err(Error::Damaged(format!("the record {key}"), fault.to_string())),
            },
        }
    }

    fn into_entry(self) -> Result<Option<Entry>, Error> {
        Ok(match self {
            Self::Record { key, value } => Some((key, [&[PLAIN], value.to_string().as_bytes()].concat())),
            Self::SealedRecord { key, base64 } => Some((key, [vec![SEALED], decode(&base64)?].concat())),
            _ => None,
        })
    }
}

impl<M: Medium> Store<M> {
    /// Some of the records that follow the key `after`, so that a backup holds nothing up for long. None follow the last.
    pub fn page(&self, after: &str) -> Result<Vec<Line>, Error> {
        let (mut lines, mut bytes) = (Vec::new(), 0);
        let mut entries = self.medium.entries("", &format!("{after}\u{1}"));
        while let Some(entry) = entries.next().filter(|_| bytes < PAGE_BYTES).transpose()? {
            bytes += entry.1.len();
            lines.push(Line::of(entry)?);
        }
        Ok(lines)
    }
}

pub struct Writer<W> {
    out: W,
    hash: Sha256,
}

impl<W: Write> Writer<W> {
    pub fn begin(out: W, callee: String) -> io::Result<Self> {
        let mut writer = Self { out, hash: Sha256::new() };
        writer.line(&Line::LabharnessDump { format: FORMAT, callee, at: Timestamp::now() }).map(|()| writer)
    }

    pub fn line(&mut self, line: &Line) -> io::Result<()> {
        let text = serde_json::to_string(line)?;
        self.hash.update(&text);
        writeln!(self.out, "{text}")
    }

    pub fn file(&mut self, path: &Path, mut contents: impl Read) -> io::Result<()> {
        loop {
            let mut piece = Vec::new();
            let length = contents.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
            self.line(&Line::File { path: path.into(), base64: BASE64_STANDARD.encode(piece) })?;
            if (length as u64) < PIECE_BYTES {
                return Ok(());
            }
        }
    }

    pub fn end(mut self) -> io::Result<W> {
        self.line(&Line::End { sha256: hex::encode(self.hash.clone().finalize()) }).map(|()| self.out)
    }
}

/// A dump that has been read to its end, and found whole.
pub struct Dump {
    path: PathBuf,
    pub callee: String,
    pub at: Timestamp,
    format: u32,
}

impl Dump {
    pub fn check(path: &Path) -> Result<Self, Error> {
        let (mut lines, mut hash) = (lines(path)?, Sha256::new());
        let damaged = |cause: &str| Error::Damaged(path.display().to_string(), format!("{cause}; use another backup"));
        let Some(Ok((first, Line::LabharnessDump { format, callee, at }))) = lines.next() else {
            return Err(damaged("it doesn't begin as the dumps of `labharness backup` do"));
        };
        if !(1..=FORMAT).contains(&format) {
            return Err(Error::Format(format));
        }
        hash.update(first);
        while let Some((text, line)) = lines.next().transpose()? {
            match line {
                Line::End { sha256 } if sha256 == hex::encode(hash.clone().finalize()) && lines.next().is_none() => {
                    return Ok(Self { path: path.into(), callee, at, format });
                }
                Line::End { .. } => return Err(damaged("it has been changed since it was written")),
                Line::File { path, .. } if !path.components().all(|part| matches!(part, Component::Normal(_))) => {
                    return Err(damaged("it names a file outside the state folder"));
                }
                _ => hash.update(text),
            }
        }
        Err(damaged("it has been cut short"))
    }

    /// Makes a store of its records and `more` beside `folder`, in the dump's own format, and gives that store's path.
    pub fn draft_store(&self, folder: &Path, more: Vec<Line>) -> Result<PathBuf, Error> {
        let format = Line::Record { key: FORMAT_KEY.into(), value: self.format.into() };
        let own = lines(&self.path)?.map(|line| Ok(line?.1));
        let all = own.chain(more.into_iter().chain([format]).map(Ok));
        Disk::draft(folder, all.filter_map(|line| line.and_then(Line::into_entry).transpose()))
    }

    /// Puts its files under `folder`, and nothing else.
    pub fn unpack(&self, folder: &Path) -> Result<(), Error> {
        disk::remove_folder(folder).and_then(|()| files::create_private_folder(folder)).map_err(Error::at(folder))?;
        for line in lines(&self.path)? {
            if let (_, Line::File { path, base64 }) = line? {
                let (path, piece) = (folder.join(path), decode(&base64)?);
                let add = || {
                    path.parent().into_iter().try_for_each(fs::create_dir_all)?;
                    files::private().append(true).open(&path)?.write_all(&piece)
                };
                add().map_err(Error::at(&path))?;
            }
        }
        // One sync for what may be many thousands of files.
        File::open(folder).and_then(|folder| Ok(nix::unistd::syncfs(folder)?)).map_err(Error::at(folder))
    }
}

/// Each line that isn't blank, as it is hashed and as it is understood.
fn lines(path: &Path) -> Result<impl Iterator<Item = Result<(String, Line), Error>>, Error> {
    let mut file = BufReader::new(crate::owner::as_caller(|| File::open(path)).map_err(Error::at(path))?);
    let parse = move |number: u64| {
        let mut text = String::new();
        let line = match file.by_ref().take(MAX_LINE_BYTES).read_line(&mut text) {
            Ok(0) => return None,
            Ok(_) => match text.trim_start_matches('\u{feff}').trim() {
                "" => return Some(None),
                text => serde_json::from_str(text).map(|line| (text.into(), line)).map_err(io::Error::from),
            },
            Err(fault) => Err(fault),
        };
        let place = || format!("line {number} of {}", path.display());
        Some(Some(line.map_err(|fault| Error::Damaged(place(), format!("{fault}; use another backup")))))
    };
    Ok((1..).map_while(parse).flatten())
}

fn decode(base64: &str) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD.decode(base64).map_err(|fault| Error::Damaged("the dump".into(), fault.to_string()))
}
