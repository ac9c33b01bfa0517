//! Reads a site's files, and points errors at their file and line.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use toml::de::{DeTable, DeValue};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What is wrong with a site, where, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {message}", file.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub message: String,
}

/// A site's files. It keeps what it has read, so that the very same site can be loaded again later.
#[derive(Debug)]
pub struct Files {
    root: PathBuf,
    texts: BTreeMap<String, Arc<str>>,
    /// The SHA-256 of each text, in hex.
    checksums: BTreeMap<String, String>,
}

impl Files {
    pub fn in_folder(root: &Path) -> Self {
        Self::from_texts(root, BTreeMap::new())
    }

    /// These texts take the place of the files of the same names.
    pub fn from_texts(root: &Path, texts: BTreeMap<String, Arc<str>>) -> Self {
        let checksums = texts.iter().map(|(name, text)| (name.clone(), checksum(text))).collect();
        Self { root: root.into(), texts, checksums }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn texts(&self) -> &BTreeMap<String, Arc<str>> {
        &self.texts
    }

    pub fn checksums(&self) -> &BTreeMap<String, String> {
        &self.checksums
    }

    pub fn parse<T: DeserializeOwned>(&mut self, name: &str) -> Result<(T, Place), Error> {
        let file = self.root.join(name);
        let text = match self.texts.get(name) {
            Some(text) => text.clone(),
            None => read(&file).map_err(|message| Error { file: file.clone(), line: None, message })?.into(),
        };
        self.texts.insert(name.into(), text.clone());
        self.checksums.entry(name.into()).or_insert_with(|| checksum(&text));
        let place = Place { file, text, keys: Vec::new() };
        match toml::from_str(&place.text) {
            Ok(value) => Ok((value, place)),
            Err(fault) => Err(place.error_at(fault.span().map(|span| span.start), &explain(&fault, &place.text))),
        }
    }
}

fn checksum(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// A file's text, if it is within the limit.
pub fn read(file: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(file)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|fault| format!("{fault}; check the path, or write a new site with `labharness init`"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("the file is over the limit of {MAX_FILE_BYTES} bytes; split it"));
    }
    Ok(decode(&bytes))
}

/// Text however an editor saved it.
pub fn decode(bytes: &[u8]) -> String {
    // Windows editors save UTF-16 with a byte order mark, and "ANSI" without one.
    let text = match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, mark)) => encoding.decode_without_bom_handling(&bytes[mark..]).0,
        None => std::str::from_utf8(bytes).map_or_else(|_| encoding_rs::WINDOWS_1252.decode(bytes).0, Into::into),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Adds the likely remedy to what the TOML parser says.
fn explain(fault: &toml::de::Error, text: &str) -> String {
    let message = fault.message().trim_end();
    let mut quoted = message.split('`').skip(1).step_by(2);
    let rest_of_line = fault.span().and_then(|span| text.get(span.start..)?.lines().next()).unwrap_or_default();
    let line_start = fault.span().and_then(|span| text.get(..span.start)?.rfind('\n')).map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    if message.starts_with("unknown")
        && let Some(near) = quoted.next().and_then(|typed| nearest(typed, quoted))
    {
        format!("{}; did you mean `{near}`?", message.split(", expected").next().unwrap_or(message))
    } else if rest_of_line.starts_with(['“', '”', '‘', '’']) {
        format!("{message}; replace the curly quotes with straight ones")
    } else if line.starts_with("```") {
        "this is a Markdown fence; remove it, and the one at the end".into()
    } else if line.contains('\u{a0}') && !message.starts_with("invalid type") {
        format!("{message}; the line has a no-break space, as from a web page, so retype its spaces")
    } else if message.starts_with("invalid type: string") && message.ends_with("f64") {
        format!("{message}; write a plain number, without quotes or a unit")
    } else if message.starts_with("invalid type: integer") || message.starts_with("invalid type: floating") {
        format!("{message}; a quantity goes in quotes with its unit, as in \"5 min\"")
    } else {
        message.into()
    }
}

fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = format!("{:.80}", typed.to_lowercase());
    let scored = known.map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Finds a name among those of its kind, or says which was probably meant.
pub fn lookup<'a, T>(kind: &str, known: &'a IndexMap<String, T>, name: &str) -> Result<&'a T, String> {
    known.get(name).ok_or_else(|| {
        let names = || known.keys().map(String::as_str);
        let remedy = match nearest(name, names()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if known.is_empty() => "none is defined".into(),
            None => format!("use one of: {}", names().take(30).collect::<Vec<_>>().join(", ")),
        };
        format!("there is no {kind} `{name:.80}`; {remedy}")
    })
}

/// A key in a file. Its line is looked up only when there is an error to report.
#[derive(Clone, Default)]
pub struct Place {
    file: PathBuf,
    text: Arc<str>,
    keys: Vec<String>,
}

impl Place {
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The whole file's.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// A table's key, or an array's index, below this place.
    pub fn key(&self, key: impl ToString) -> Self {
        let mut below = self.clone();
        below.keys.push(key.to_string());
        below
    }

    pub fn error(&self, message: impl fmt::Display) -> Error {
        self.error_at(self.offset(), &message.to_string())
    }

    /// Places the error of a check that doesn't know about files.
    pub fn check<T>(&self, result: Result<T, String>) -> Result<T, Error> {
        result.map_err(|message| self.error(message))
    }

    pub fn require(&self, holds: bool, message: impl fmt::Display) -> Result<(), Error> {
        if holds { Ok(()) } else { Err(self.error(message)) }
    }

    pub fn find<'a, T>(&self, kind: &str, known: &'a IndexMap<String, T>, name: &str) -> Result<&'a T, Error> {
        self.check(lookup(kind, known, name))
    }

    pub fn define<T>(&self, known: &mut IndexMap<String, T>, name: String, value: T) -> Result<(), Error> {
        self.require(!known.contains_key(&name), format_args!("`{name}` is defined twice; rename or remove one"))?;
        known.insert(name, value);
        Ok(())
    }

    /// Requires a name that can stand in an expression, a plan or a file name.
    pub fn identifier(&self, name: &str) -> Result<(), Error> {
        let plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.len() <= 64;
        self.require(plain, format_args!("`{name}` can't be a name; use a letter, then letters, digits or \"_\""))
    }

    fn error_at(&self, offset: Option<usize>, message: &str) -> Error {
        let line = offset.map(|offset| 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count());
        Error { file: self.file.clone(), line, message: message.into() }
    }

    /// Where the deepest of the keys that the file has begins.
    fn offset(&self) -> Option<usize> {
        let document = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut offset) = (&document, None);
        for key in &self.keys {
            let by_index = || value.get(key.parse::<usize>().ok()?);
            let Some(found) = value.get(key.as_str()).or_else(by_index) else { break };
            (value, offset) = (found.get_ref(), Some(found.span().start));
        }
        offset
    }
}

/// Says nothing, so that where a thing is written is no part of what it is.
impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}
