//! Stata's `.dta` files, in the formats 113 to 119 (Stata 8 and later), as Stata's `help dta` gives them.

mod header;
mod labels;
mod read;
mod values;

use std::io::{Read, Seek, SeekFrom};

pub(crate) use read::open;

use crate::encoding::Charset;
use crate::input::InputFile;
use crate::{Error, Result};

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("{what}. The file is damaged; fetch it again, in binary mode."))
}

/// How a file spells numbers and text.
#[derive(Clone, Copy)]
struct Spelling {
    release: u8,
    is_big_endian: bool,
    /// The user's choice.
    encoding: Option<Charset>,
}

impl Spelling {
    /// From release 117 on, the parts of a file stand between tags.
    fn has_tags(self) -> bool {
        self.release >= 117
    }

    /// From release 118 on, text is UTF-8 and has more room.
    fn pick<T>(self, narrow: T, wide: T) -> T {
        if self.release >= 118 { wide } else { narrow }
    }

    fn number(self, bytes: &[u8]) -> u64 {
        let push = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        if self.is_big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    /// The text up to its first zero. Older files name no encoding, and newer ones may hold text from older ones.
    fn text(self, bytes: &[u8]) -> String {
        let bytes = &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())];
        let encoding = self.encoding.unwrap_or(if str::from_utf8(bytes).is_ok() {
            Charset::UTF_8
        } else {
            Charset::WINDOWS_1252
        });
        encoding.decoder().map_or_else(
            |page| page.decode(bytes),
            |web| web.decode_without_bom_handling(bytes).0.into_owned(),
        )
    }
}

/// A place in a file.
struct Cursor {
    file: InputFile,
    spelling: Spelling,
}

impl Cursor {
    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        Ok(self.file.read_vec(length)?)
    }

    fn number(&mut self, length: u64) -> Result<u64> {
        self.bytes(length).map(|bytes| self.spelling.number(&bytes))
    }

    fn go_to(&mut self, offset: u64) -> Result<()> {
        Ok(self.file.seek(SeekFrom::Start(offset)).map(drop)?)
    }

    fn offset(&mut self) -> Result<u64> {
        Ok(self.file.stream_position()?)
    }

    fn skip(&mut self, length: u64) -> Result<()> {
        let offset = self.offset()?;
        self.go_to(offset.saturating_add(length))
    }

    /// Passes over `text` if it comes next.
    fn accept(&mut self, text: &str) -> Result<bool> {
        let mut next = Vec::new();
        self.file.clone().take(text.len() as u64).read_to_end(&mut next)?;
        if next == text.as_bytes() { self.skip(next.len() as u64).map(|()| true) } else { Ok(false) }
    }

    /// Passes over tags, in a file that has them.
    fn tags(&mut self, tags: &str) -> Result<()> {
        if !self.spelling.has_tags() || self.accept(tags)? {
            Ok(())
        } else {
            Err(damaged(format!("{tags} is not where it belongs")))
        }
    }
}
