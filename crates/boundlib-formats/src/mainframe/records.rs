//! Cuts a file into records: fixed, with descriptor words, or as lines.

use std::io::Read;

use super::habits::{Frames, Length};
use super::locate::Origin;
use super::named_field::NamedField;
use super::segments::hex;
use crate::{Error, Result};

pub(super) const EBCDIC_NEXT_LINE: u8 = 0x15;
pub(super) const EBCDIC_LINE_FEED: u8 = 0x25;
const READ_BYTES: usize = 256 << 10;
/// How far a line may run on in blanks after the record's length.
const SPARE_LINE_BYTES: usize = 32 << 10;
pub(super) const DESCRIPTOR_BYTES: usize = 4;
// Which part of a spanned record a descriptor announces.
pub(super) const WHOLE: u8 = 0;
pub(super) const FIRST: u8 = 1;
pub(super) const LAST: u8 = 2;
pub(super) const MIDDLE: u8 = 3;

/// Where a descriptor word has its length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WordOrder {
    /// In the first two bytes, as IBM has it.
    Big,
    /// In the first two, reversed.
    Little,
    /// In the last two: all four bytes are reversed.
    LittleAtEnd,
}

impl WordOrder {
    /// From IBM's order to this one, or back.
    fn swap(self, [a, b, c, d]: [u8; 4]) -> [u8; 4] {
        match self {
            WordOrder::Big => [a, b, c, d],
            WordOrder::Little => [b, a, c, d],
            WordOrder::LittleAtEnd => [d, c, b, a],
        }
    }
}

/// How a variable file's descriptor words are to be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Descriptors {
    /// Block descriptor words come before groups of records.
    pub blocks: bool,
    /// A length counts its own descriptor, as IBM's do.
    pub inclusive: bool,
    pub spanned: bool,
    pub order: WordOrder,
}

impl Descriptors {
    /// As a transfer that keeps the record descriptors gives them.
    pub const IBM: Descriptors =
        Descriptors { blocks: false, inclusive: true, spanned: false, order: WordOrder::Big };

    /// The word that comes before `size` bytes.
    pub fn word(self, size: usize, part: u8) -> [u8; DESCRIPTOR_BYTES] {
        let [high, low] = ((size + if self.inclusive { DESCRIPTOR_BYTES } else { 0 }) as u16).to_be_bytes();
        self.order.swap([high, low, part, 0])
    }
}

/// Records that end in a line end, and are padded with blanks to the copybook's length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Lines {
    pub ends: [u8; 2],
    pub space: u8,
    /// In UTF-8 it is unknown whether a field's width counts bytes or characters.
    pub refuses_utf8: bool,
}

#[derive(Clone)]
pub(super) enum Framing {
    Fixed,
    Variable(Descriptors),
    Lines(Lines),
    /// A field of each record holds its length.
    Counted(Box<NamedField>),
    /// The copybook alone tells where each record ends: the caller must [`Records::consume`] it.
    Stream,
}

/// A buffer that can show any number of bytes in one piece.
struct Window<R> {
    input: R,
    buffer: Vec<u8>,
    at: usize,
    /// The file offset of `buffer[at]`.
    offset: u64,
}

impl<R: Read> Window<R> {
    /// Up to `size` bytes, and fewer only at the end of the file.
    #[inline]
    fn peek(&mut self, size: usize) -> Result<&[u8]> {
        if self.buffer.len() - self.at < size {
            self.buffer.drain(..std::mem::take(&mut self.at));
            (&mut self.input).take(size.max(READ_BYTES) as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.at..self.buffer.len().min(self.at + size)])
    }

    /// Takes bytes that `peek` has shown.
    #[inline]
    fn take(&mut self, size: usize) -> &[u8] {
        self.at += size;
        self.offset += size as u64;
        &self.buffer[self.at - size..self.at]
    }
}

pub(super) struct Records<R> {
    window: Window<R>,
    framing: Framing,
    /// The length of a fixed record, or the most that another may have.
    size: usize,
    count: u64,
    left_in_block: usize,
    /// Whether some block was seen to end exactly after its second or a later record.
    pub saw_full_block: bool,
    joined: Vec<u8>,
    frames: Frames,
}

impl<R: Read> Records<R> {
    /// `offset` is where `input` starts in its file.
    pub fn new(input: R, offset: u64, framing: Framing, size: usize) -> Self {
        let window = Window { input, buffer: Vec::new(), at: 0, offset };
        Records {
            window,
            framing,
            size,
            count: 0,
            left_in_block: 0,
            saw_full_block: false,
            joined: Vec::new(),
            frames: Frames::default(),
        }
    }

    /// For an input that starts after `count` records.
    pub fn after(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// What the records so far show of what lies between them.
    pub fn frames(&self) -> Frames {
        let descriptors =
            if let Framing::Variable(descriptors) = self.framing { Some(descriptors) } else { None };
        Frames { descriptors, ..self.frames.clone() }
    }

    pub fn offset(&self) -> u64 {
        self.window.offset
    }

    pub fn consume(&mut self, size: usize) {
        self.window.take(size);
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<(&[u8], Origin)>> {
        if self.window.peek(1)?.is_empty() && self.left_in_block == 0 {
            return Ok(None);
        }
        self.count += 1;
        let origin = Origin { number: self.count, file_offset: self.window.offset };
        let record = match self.framing {
            Framing::Fixed => self.exactly(self.size, origin)?,
            Framing::Counted(ref field) => {
                let refused = |why| {
                    Error::Malformed(format!("{origin}: {why}. Check the copybook and --length-field."))
                };
                let length = field.read(self.window.peek(field.range.end)?).map_err(refused)?;
                if !(field.range.end as i128..=self.size as i128).contains(&length) {
                    return Err(refused(format!(
                        "its length, {length}, is not between {} and {}",
                        field.range.end, self.size
                    )));
                }
                self.exactly(length as usize, origin)?
            }
            Framing::Stream => self.window.peek(self.size)?,
            Framing::Variable(descriptors) => self.variable(descriptors, origin)?,
            Framing::Lines(lines) => return self.line(lines, origin),
        };
        Ok(Some((record, origin)))
    }

    #[inline]
    fn exactly(&mut self, size: usize, origin: Origin) -> Result<&[u8]> {
        match self.window.peek(size)?.len() {
            found if found < size => Err(Error::Malformed(format!(
                "{origin}: the file ends {} bytes too soon. It was cut short; fetch it again, in binary mode.",
                size - found
            ))),
            _ => Ok(self.window.take(size)),
        }
    }

    /// Blank lines, and the end-of-file mark of DOS, are not records.
    fn line(&mut self, lines: Lines, mut origin: Origin) -> Result<Option<(&[u8], Origin)>> {
        let Lines { ends, space, refuses_utf8 } = lines;
        loop {
            let reach = self.size + SPARE_LINE_BYTES;
            let ahead = self.window.peek(reach)?;
            if matches!(ahead, [] | [0x1A]) {
                return Ok(None);
            }
            let end = memchr::memchr2(ends[0], ends[1], ahead);
            let taken = end.map_or(ahead.len(), |end| end + 1);
            let mut line = &ahead[..end.unwrap_or(ahead.len())];
            let line_end = match (line.ends_with(b"\r"), end.map(|end| ahead[end])) {
                (true, _) => Some("\r\n"),
                (_, Some(b'\r')) => Some("\r"),
                (_, Some(EBCDIC_NEXT_LINE)) => Some("\u{85}"),
                _ => None,
            };
            line = line.strip_suffix(b"\r").unwrap_or(line);
            let is_trimmed = line.last() != Some(&space) && line.len() < self.size;
            if origin.file_offset == 0 {
                line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            }
            line = &line[..line.iter().rposition(|&byte| byte != space).map_or(0, |last| last + 1)];
            if refuses_utf8 && !line.is_ascii() && str::from_utf8(line).is_ok() {
                return Err(Error::Malformed(format!(
                    "{origin} holds UTF-8 characters of several bytes, which move the fields after them. Convert \
                     the file (iconv -f utf-8 -t latin1), or give --codepage latin1 to take each byte as it is."
                )));
            }
            if line.len() > self.size || (end.is_none() && taken == reach) {
                return Err(too_long(origin, self.size));
            }
            self.joined.clear();
            self.joined.extend_from_slice(line);
            self.window.take(taken);
            if !self.joined.is_empty() {
                if self.frames.line_end.is_none() {
                    self.frames.line_end = line_end.map(String::from);
                }
                if is_trimmed {
                    self.frames.length = Length::Trimmed;
                }
                self.joined.resize(self.size, space);
                return Ok(Some((&self.joined, origin)));
            }
            self.count += 1;
            origin = Origin { number: self.count, file_offset: self.window.offset };
        }
    }

    fn variable(&mut self, descriptors: Descriptors, origin: Origin) -> Result<&[u8]> {
        self.joined.clear();
        let mut begun = false;
        loop {
            let (size, part) = self.segment(descriptors, origin)?;
            if self.joined.len() + size > self.size {
                return Err(too_long(origin, self.size));
            }
            match (begun, part) {
                (false, WHOLE) => return self.exactly(size, origin),
                (false, FIRST) | (true, MIDDLE | LAST) => {
                    let mut joined = std::mem::take(&mut self.joined);
                    joined.extend_from_slice(self.exactly(size, origin)?);
                    (self.joined, begun) = (joined, true);
                    if part == LAST {
                        return Ok(&self.joined);
                    }
                }
                _ => {
                    return Err(Error::Malformed(format!(
                        "{origin}: the parts of a spanned record are out of order, so a block is missing. Fetch \
                         the file again."
                    )));
                }
            }
        }
    }

    /// Reads the descriptors before a record or a part of one, and returns its size and which part it is.
    fn segment(&mut self, descriptors: Descriptors, origin: Origin) -> Result<(usize, u8)> {
        let own = if descriptors.inclusive { DESCRIPTOR_BYTES } else { 0 };
        let bad = |word: [u8; 4], what: &str| {
            Error::Malformed(format!(
                "{origin}: {} is not {what}. The file is damaged, or --recfm, --block-descriptors or \
                 --descriptor-lengths does not fit it.",
                hex(&descriptors.order.swap(word))
            ))
        };
        let opens_block = descriptors.blocks && self.left_in_block == 0;
        if opens_block {
            let word = descriptors.order.swap(self.descriptor(origin)?);
            let length = match word {
                // The extended form, for blocks over 32,760 bytes.
                [0x80..=0xFF, ..] => u32::from_be_bytes(word) as usize & 0x7FFF_FFFF,
                [high, low, 0, 0] => usize::from(u16::from_be_bytes([high, low])),
                _ => 0,
            };
            self.left_in_block = length.saturating_sub(own);
            self.frames.block_bytes =
                self.frames.block_bytes.max(Some(self.left_in_block + DESCRIPTOR_BYTES));
            if self.left_in_block < DESCRIPTOR_BYTES {
                return Err(bad(word, "a block descriptor"));
            }
        }
        let word @ [high, low, part, reserved] = descriptors.order.swap(self.descriptor(origin)?);
        let length = usize::from(u16::from_be_bytes([high, low]));
        if length < own.max(1) || reserved != 0 || part > MIDDLE {
            return Err(bad(word, "a record descriptor"));
        }
        if part != 0 && !descriptors.spanned {
            return Err(bad(word, "the descriptor of a whole record, but of a part (--recfm VBS)"));
        }
        if descriptors.blocks {
            let left = self.left_in_block.checked_sub(length - own + DESCRIPTOR_BYTES);
            self.left_in_block =
                left.ok_or_else(|| bad(word, "the descriptor of a record that fits its block"))?;
            self.saw_full_block |= !opens_block && self.left_in_block == 0;
        }
        Ok((length - own, part))
    }

    fn descriptor(&mut self, origin: Origin) -> Result<[u8; 4]> {
        Ok(self.exactly(DESCRIPTOR_BYTES, origin)?.first_chunk().copied().unwrap_or_default())
    }
}

fn too_long(origin: Origin, size: usize) -> Error {
    Error::Malformed(format!(
        "{origin} is longer than the {size} bytes that are expected at most. Check the copybook, or give the \
         longest record's length as --lrecl to pass over the rest."
    ))
}
