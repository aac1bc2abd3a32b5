//! The file header, and the pages that follow it.
//!
//! SAS does not publish this format. The layout here is the one that public reverse engineering agrees on.

use std::io::{Read, Seek, SeekFrom};

use crate::input::InputFile;
use crate::{Error, Result};

const HEADER_BYTES_MIN: usize = 288;
const PAGE_BYTES: std::ops::RangeInclusive<usize> = 512..=1 << 26;

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Malformed(format!(
        "{what}. The file is damaged or encrypted; fetch it again in binary mode, or save it again from SAS."
    ))
}

/// The byte order and word size of the machine that wrote the file.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    pub big_endian: bool,
    /// 4 or 8.
    pub word_bytes: usize,
}

impl Machine {
    #[inline]
    pub fn int(self, bytes: &[u8], at: usize, size: usize) -> Result<usize> {
        let Some(bytes) = bytes.get(at..at + size) else {
            return Err(damaged("a part of its description is too short"));
        };
        let push = |value: usize, byte: &u8| (value << 8) | usize::from(*byte);
        Ok(if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) })
    }

    #[inline]
    pub fn word(self, bytes: &[u8], index: usize) -> Result<usize> {
        self.int(bytes, index * self.word_bytes, self.word_bytes)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileKind {
    DataSet,
    Catalog,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// What the machine adds to put doubles on their boundary: 0 or 4.
    pub alignment_bytes: usize,
    pub machine: Machine,
    pub encoding_code: u8,
    pub page_count: usize,
    /// Stat/Transfer, which signs as release 9.0000M0, may not align the rows that follow subheaders.
    pub may_skip_alignment: bool,
    header_bytes: usize,
    page_bytes: usize,
}

impl Header {
    pub fn read(file: &mut InputFile, wanted: FileKind) -> Result<Header> {
        let mut bytes = Vec::new();
        file.take(HEADER_BYTES_MIN as u64).read_to_end(&mut bytes)?;
        let found = match bytes.get(12..16) {
            Some(b"\xc2\xea\x81\x60") => Some(FileKind::DataSet),
            Some(b"\xc2\xea\x81\x63") => Some(FileKind::Catalog),
            _ => None,
        };
        match (wanted, found) {
            _ if found == Some(wanted) && bytes.len() == HEADER_BYTES_MIN => {}
            _ if found == Some(wanted) => return Err(damaged("it ends inside its header")),
            (FileKind::Catalog, _) => {
                return Err(Error::Malformed(
                    "it does not start as a SAS catalog does. Name a .sas7bcat file.".into(),
                ));
            }
            (_, Some(_)) => {
                return Err(Error::Unsupported(
                    "this is a SAS catalog, not a data set. Give it as --catalog.".into(),
                ));
            }
            (_, None) => {
                return Err(Error::Malformed(
                    "it does not start as a SAS data set does. Check the file, or give --format.".into(),
                ));
            }
        }
        let machine =
            Machine { big_endian: bytes[37] == 0, word_bytes: if bytes[32] == b'3' { 8 } else { 4 } };
        let alignment_bytes = if bytes[35] == b'3' { 4 } else { 0 };
        let sizes_at = 196 + alignment_bytes;
        let release = &bytes[sizes_at + 16 + machine.word_bytes..][..8];
        let header = Header {
            alignment_bytes,
            machine,
            encoding_code: bytes[70],
            header_bytes: machine.int(&bytes, sizes_at, 4)?,
            page_bytes: machine.int(&bytes, sizes_at + 4, 4)?,
            page_count: machine.int(&bytes, sizes_at + 8, machine.word_bytes)?,
            may_skip_alignment: release.ends_with(b".0000M0"),
        };
        if header.header_bytes < HEADER_BYTES_MIN || !PAGE_BYTES.contains(&header.page_bytes) {
            return Err(damaged("its header gives an impossible page size"));
        }
        let needed = header.page_count.saturating_mul(header.page_bytes).saturating_add(header.header_bytes);
        if needed as u64 > file.size_bytes() {
            return Err(Error::Malformed(format!(
                "it has {} bytes, and its header promises {needed}: it was cut short. Fetch it again, in binary mode.",
                file.size_bytes()
            )));
        }
        Ok(header)
    }

    pub fn page_range(&self, index: usize) -> std::ops::Range<usize> {
        let start = self.header_bytes + index * self.page_bytes;
        start..start + self.page_bytes
    }

    /// Reads the first `limit` bytes of a page, at most, into `bytes`.
    pub fn load(&self, file: &mut InputFile, index: usize, limit: usize, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.resize(self.page_bytes.min(limit), 0);
        file.seek(SeekFrom::Start(self.page_range(index).start as u64))?;
        Ok(file.read_exact(bytes)?)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PageKind {
    /// Subheaders: the description, and compressed rows.
    Meta,
    /// Rows side by side.
    Data,
    /// Subheaders, then rows side by side.
    Mix,
    /// An index of the rows of a compressed file, or something unknown.
    Other,
}

/// A subheader's entry in its page's directory.
pub(super) struct Pointer {
    pub offset: usize,
    pub length: usize,
    pub storage: u8,
    /// Set for rows, and for the subheaders that vary in length.
    pub may_be_row: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub bytes: &'a [u8],
    pub kind: PageKind,
    pub has_deleted_rows: bool,
    /// Subheaders and rows.
    pub block_count: usize,
    pub pointer_count: usize,
    machine: Machine,
}

impl<'a> Page<'a> {
    pub const HEADER_BYTES_MAX: usize = 40;

    pub fn new(bytes: &'a [u8], machine: Machine) -> Result<Self> {
        let field = |index: usize| machine.int(bytes, 4 * machine.word_bytes + 2 * index, 2);
        let code = field(0)?;
        let kind = match code & 0x8F00 {
            0x0000 | 0x0400 => PageKind::Meta,
            0x0100 => PageKind::Data,
            0x0200 => PageKind::Mix,
            _ => PageKind::Other,
        };
        let pointer_count = if matches!(kind, PageKind::Meta | PageKind::Mix) { field(2)? } else { 0 };
        Ok(Page {
            bytes,
            kind,
            has_deleted_rows: code & 0x80 != 0,
            block_count: field(1)?,
            pointer_count,
            machine,
        })
    }

    /// Where the pointer with this index lies. After the last come the rows.
    pub fn pointer_offset(&self, index: usize) -> usize {
        4 * self.machine.word_bytes + 8 + index * 3 * self.machine.word_bytes
    }

    #[inline]
    pub fn pointer(&self, index: usize) -> Result<Pointer> {
        let (machine, entry) =
            (self.machine, self.bytes.get(self.pointer_offset(index)..).unwrap_or_default());
        Ok(Pointer {
            offset: machine.word(entry, 0)?,
            length: machine.word(entry, 1)?,
            storage: machine.int(entry, 2 * machine.word_bytes, 1)? as u8,
            may_be_row: machine.int(entry, 2 * machine.word_bytes + 1, 1)? != 0,
        })
    }

    #[inline]
    pub fn slice(&self, offset: usize, length: usize) -> Result<&'a [u8]> {
        self.bytes
            .get(offset..offset.saturating_add(length))
            .ok_or_else(|| damaged("a page points outside itself"))
    }
}
