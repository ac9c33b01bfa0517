//! Reads an artifact by the offsets of its plain text, whether or not it is sealed.
//!
//! A sealed file's pieces differ in length, so an offset is found by walking them. A [`Bookmark`] remembers the way,
//! which keeps a reading of the whole file linear, in whatever order it is asked for.

use std::io::{BufRead, Read, Seek, SeekFrom};

use uuid::Uuid;

use super::artifacts::open_to_read;
use super::{Artifacts, Error, Sealer};

/// The most plain text between two marks, but for one piece.
const MARK_EVERY: u64 = 256 << 10;

/// What is known of one file, which must not change meanwhile.
#[derive(Default)]
pub struct Bookmark {
    /// Where some pieces begin, in order: in the plain text, and in the file.
    marks: Vec<(u64, u64)>,
    /// The last piece that was opened, which may be as large as the file.
    held: Option<Piece>,
}

struct Piece {
    offset: u64,
    text: Vec<u8>,
    /// Where the next begins in the file.
    next: u64,
}

impl Bookmark {
    /// Frees all but the marks.
    pub fn lighten(&mut self) {
        self.held = None;
    }

    /// The nearest known beginning of a piece, at or before `offset`.
    fn before(&self, offset: u64) -> (u64, u64) {
        let marked = self.marks[..self.marks.partition_point(|mark| mark.0 <= offset)].last().copied();
        let after_held = self.held.as_ref().map(|piece| (piece.offset + piece.text.len() as u64, piece.next));
        marked.max(after_held.filter(|(start, _)| *start <= offset)).unwrap_or_default()
    }

    fn held_from(&self, offset: u64) -> Option<&[u8]> {
        let piece = self.held.as_ref()?;
        piece.text.get(usize::try_from(offset.checked_sub(piece.offset)?).ok()?..).filter(|rest| !rest.is_empty())
    }
}

impl Artifacts {
    /// Up to `length` bytes from `offset`, or `None` if the file has been deleted. `name` must be one that was listed.
    pub fn excerpt(
        &self,
        (session, name): (Uuid, &str),
        (offset, length): (u64, usize),
        bookmark: &mut Bookmark,
    ) -> Result<Option<Vec<u8>>, Error> {
        let (path, label) = self.locate(session, name);
        let mut file = match open_to_read(&path) {
            Err(fault) if fault.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Error::at(&path))?,
        };
        let mut bytes = Vec::with_capacity(length);
        let Some(label) = label else {
            let read =
                file.seek(SeekFrom::Start(offset)).and_then(|_| file.take(length as u64).read_to_end(&mut bytes));
            return read.map(|_| Some(bytes)).map_err(Error::at(&path));
        };
        let (mut place, mut line) = (None, String::new());
        while bytes.len() < length {
            let wanted = offset + bytes.len() as u64;
            if let Some(rest) = bookmark.held_from(wanted) {
                bytes.extend_from_slice(&rest[..rest.len().min(length - bytes.len())]);
                continue;
            }
            let (start, position) = place.unwrap_or_else(|| bookmark.before(wanted));
            if place.is_none() {
                file.seek(SeekFrom::Start(position)).map_err(Error::at(&path))?;
            }
            if start >= bookmark.marks.last().map_or(0, |mark| mark.0) + MARK_EVERY {
                bookmark.marks.push((start, position));
            }
            line.clear();
            let next = position + file.read_line(&mut line).map_err(Error::at(&path))? as u64;
            let Some(sealed) = line.strip_suffix('\n') else { break };
            let end = start + Sealer::length_within(sealed);
            if end > wanted {
                bookmark.held = Some(Piece { offset: start, text: self.sealer.open_text(&label, sealed)?, next });
            }
            place = Some((end, next));
        }
        Ok(Some(bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn any_stretch_is_read_in_any_order_whether_or_not_it_is_sealed() {
        let mut random = fastrand::Rng::with_seed(8);
        let mut line = |length| (0..random.usize(..length)).map(|_| random.alphanumeric()).collect::<String>();
        let lines: Vec<_> = [1, 2, 3, 50, 400_000, 9, 300_000, 300_000, 70, 5].map(&mut line).into();
        let whole = format!("µ\n{}\n", lines.join("\n")).into_bytes();
        for is_secret in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let artifacts = Artifacts { folder: folder.path().into(), sealer: Sealer::new(&[3; 32]) };
            lines.iter().for_each(|line| artifacts.append(Uuid::nil(), "a.csv", "µ", line, is_secret).unwrap());
            let mut bookmark = Bookmark::default();
            let mut read = |from: usize, length| {
                artifacts.excerpt((Uuid::nil(), "a.csv"), (from as u64, length), &mut bookmark).unwrap()
            };
            let in_order = (0..whole.len()).step_by(99_999).map(|from| (from, 99_999));
            let at_random: Vec<_> = (0..6).map(|_| (random.usize(..whole.len()), random.usize(..9000))).collect();
            for (from, length) in
                [(whole.len() - 3, 9), (1, 70), (whole.len(), 1)].into_iter().chain(in_order).chain(at_random)
            {
                assert!(read(from, length).unwrap() == whole[from..whole.len().min(from + length)], "{from}");
            }
            artifacts.remove(Uuid::nil(), |_| true).unwrap();
            assert_eq!(read(0, 1), None);
        }
    }

    #[test]
    fn what_has_been_walked_once_is_not_walked_again() {
        let folder = tempfile::tempdir().unwrap();
        let (artifacts, file) =
            (Artifacts { folder: folder.path().into(), sealer: Sealer::new(&[3; 32]) }, (Uuid::nil(), "a.csv"));
        for letter in ["a", "b", "c"] {
            artifacts.append(file.0, file.1, "", &letter.repeat(MARK_EVERY as usize), true).unwrap();
        }
        let mut bookmark = Bookmark::default();
        assert_eq!(artifacts.excerpt(file, (MARK_EVERY * 5 / 2, 1), &mut bookmark).unwrap().unwrap(), b"c");

        // Any reading of the first piece now fails.
        let path = artifacts.path(file.0, file.1, true);
        std::os::unix::fs::FileExt::write_all_at(&File::options().write(true).open(path).unwrap(), b"\xff", 0).unwrap();
        assert_eq!(artifacts.excerpt(file, (MARK_EVERY * 3 / 2, 1), &mut bookmark).unwrap().unwrap(), b"b");
        assert!(artifacts.excerpt(file, (MARK_EVERY * 3 / 2, 1), &mut Bookmark::default()).is_err());
    }
}
