//! The value labels of the formats in a catalog, a `.sas7bcat` file.
//!
//! It has a data set's header and pages. An index points to each entry, whose bytes lie in a chain of pieces.

use std::collections::{BTreeSet, HashMap};

use super::page::{FileKind, Header, Machine, damaged};
use crate::Result;
use crate::encoding::Charset;
use crate::input::InputFile;
use crate::sas::text::{self, Declared};
use crate::value_labels::{Labels, number_key};

/// The catalog is read whole.
const FILE_BYTES_MAX: u64 = 256 << 20;
const INDEX_ENTRY: &[u8] = b"XLSR";
/// The kind of an index entry that points to a format.
const OBJECT: u8 = b'O';
const SHORT_NAME: std::ops::Range<usize> = 8..16;
const LONG_NAME_BYTES: usize = 32;
/// Before the bytes of a value, and those of a label, comes their length in a head of this size.
const VALUE_HEAD_BYTES: usize = 6;
const LABEL_HEAD_BYTES: usize = 10;
/// Where the value of a text format starts, and the low end of a numeric one's range. The high end follows.
const VALUE_AT: usize = 22;

/// One format's labels.
#[derive(Default)]
pub(in crate::sas) struct Format {
    pub labels: Labels,
    /// The labels that stand for a range, or for all other values, and so were left out.
    pub ranges: usize,
}

/// By name, in upper case. The name of a text format starts with `$`.
pub(in crate::sas) fn formats(
    mut file: InputFile,
    encoding: Option<Charset>,
) -> Result<HashMap<String, Format>> {
    if file.size_bytes() > FILE_BYTES_MAX {
        return Err(crate::Error::Limit("it is over the limit of 256 MiB for a catalog.".into()));
    }
    let header = Header::read(&mut file.clone(), FileKind::Catalog)?;
    let bytes = file.read_vec(file.size_bytes())?;
    let declared = if let Declared::Known(known) = Declared::from_code(header.encoding_code) {
        known
    } else {
        Charset::WINDOWS_1252
    };
    let catalog =
        Catalog { header, machine: header.machine, bytes: &bytes, encoding: encoding.unwrap_or(declared) };
    // Entries don't share bytes, which bounds what a circle of pointers can cost.
    let (mut formats, mut unread_bytes) = (HashMap::new(), bytes.len());
    for (page, offset) in catalog.entries()? {
        formats.extend(catalog.format(&catalog.joined(page, offset, &mut unread_bytes)?)?);
    }
    Ok(formats)
}

struct Catalog<'a> {
    header: Header,
    machine: Machine,
    bytes: &'a [u8],
    encoding: Charset,
}

fn slice(bytes: &[u8], at: usize, length: usize) -> Result<&[u8]> {
    bytes.get(at..at.saturating_add(length)).ok_or_else(|| damaged("a format ends too soon"))
}

impl Catalog<'_> {
    /// Pages count from 1.
    fn page(&self, number: usize) -> Result<&[u8]> {
        let range =
            (1..=self.header.page_count).contains(&number).then(|| self.header.page_range(number - 1));
        range.map(|range| &self.bytes[range]).ok_or_else(|| damaged("it points to a page that it lacks"))
    }

    fn is_wide(&self) -> bool {
        self.machine.word_bytes == 8
    }

    /// The page and offset of each entry. The index starts on the second page, and goes on at the top of later ones.
    fn entries(&self) -> Result<BTreeSet<(usize, usize)>> {
        let (alignment, word) = (self.header.alignment_bytes, self.machine.word_bytes);
        let (first_at, entry_bytes, kind_at) = if self.is_wide() { (1000, 284, 74) } else { (856, 212, 50) };
        let (entry_bytes, mut entries) = (entry_bytes + alignment, BTreeSet::new());
        for number in 2..=self.header.page_count {
            let starts = if number == 2 { vec![first_at + 2 * alignment] } else { vec![16, 4 * word] };
            let page = self.page(number)?;
            let mut rest = starts
                .iter()
                .filter_map(|&at| page.get(at..))
                .find(|rest| rest.starts_with(INDEX_ENTRY))
                .unwrap_or_default();
            // Some entries have 8 spare bytes before them.
            while let Some(start) = [0, 8]
                .into_iter()
                .find(|&at| rest.len() >= at + entry_bytes && rest[at..].starts_with(INDEX_ENTRY))
            {
                let entry = &rest[start..];
                if entry[kind_at + alignment] == OBJECT {
                    entries.insert((self.machine.word(entry, 1)?, self.machine.int(entry, 2 * word, 2)?));
                }
                rest = &entry[entry_bytes..];
            }
        }
        Ok(entries)
    }

    /// Each piece starts with the page and offset of the next, and its own length.
    fn joined(&self, mut page: usize, mut offset: usize, unread_bytes: &mut usize) -> Result<Vec<u8>> {
        let (word, mut entry) = (self.machine.word_bytes, Vec::new());
        while page > 0 && offset > 0 {
            let piece = self.page(page)?.get(offset..).unwrap_or_default();
            let length = self.machine.int(piece, word + 2, 2)?;
            *unread_bytes =
                unread_bytes.checked_sub(4 * word + length).ok_or_else(|| damaged("its formats overlap"))?;
            entry.extend_from_slice(slice(piece, 4 * word, length)?);
            (page, offset) = (self.machine.word(piece, 0)?, self.machine.int(piece, word, 2)?);
        }
        Ok(entry)
    }

    /// `None` for an entry that is too short to be a format.
    fn format(&self, entry: &[u8]) -> Result<Option<(String, Format)>> {
        let (mut values_at, counts_at, long_name_flag) =
            if self.is_wide() { (138, 42, 0x20) } else { (106, 38, 0x80) };
        if entry.len() < values_at {
            return Ok(None);
        }
        let flags = self.machine.int(entry, 2, 2)?;
        let counts = &entry[counts_at + if flags & 0x08 == 0 { 0 } else { 4 }..];
        let (room, count) = (self.machine.word(counts, 0)?, self.machine.word(counts, 1)?);
        values_at += if flags & 0x08 == 0 { 0 } else { 20 };
        let mut name = &entry[SHORT_NAME];
        if flags & long_name_flag != 0 {
            name = slice(entry, values_at, LONG_NAME_BYTES)?;
            values_at += LONG_NAME_BYTES;
        }
        let name = text::decode(self.encoding, name).to_uppercase();
        let (mut rest, mut values) = (entry.get(values_at..).unwrap_or_default(), Vec::new());
        for _ in 0..room {
            let value = slice(rest, 0, VALUE_HEAD_BYTES + self.machine.int(rest, 2, 2)?)?;
            values.push(value);
            rest = &rest[value.len()..];
        }
        let mut labels = Vec::new();
        while labels.len() < count.min(room) && !rest.is_empty() {
            let label = slice(rest, LABEL_HEAD_BYTES, self.machine.int(rest, LABEL_HEAD_BYTES - 2, 2)?)?;
            labels.push(text::decode(self.encoding, label));
            rest = rest.get(LABEL_HEAD_BYTES + label.len() + 1..).unwrap_or_default();
        }
        let mut format = Format::default();
        for value in values.into_iter().take(count) {
            let label = labels.get(self.machine.int(value, 10 + self.header.alignment_bytes, 4)?);
            match (self.key(value, name.starts_with('$'))?, label) {
                (Some(key), Some(label)) => drop(format.labels.insert(key, label.clone())),
                _ => format.ranges += 1,
            }
        }
        Ok(Some((name, format)))
    }

    /// `None` for a range.
    fn key(&self, value: &[u8], is_text: bool) -> Result<Option<String>> {
        if is_text {
            return Ok(Some(text::decode(self.encoding, value.get(VALUE_AT..).unwrap_or_default())));
        }
        // The bytes are made to sort as the numbers do: a positive one has its sign set, and any other is inverted.
        let number_at = |at| {
            let word = u64::from_be_bytes(slice(value, at, 8)?.as_chunks().0[0]);
            Ok::<_, crate::Error>(f64::from_bits(if word >> 63 == 1 { word ^ (1 << 63) } else { !word }))
        };
        let number = number_at(VALUE_AT)?;
        if number_at(VALUE_AT + 8).is_ok_and(|high| high > number) {
            return Ok(None);
        }
        Ok(Some(match crate::sas::Floats::BigEndian.letter(&number.to_be_bytes()) {
            Some(letter) => format!(".{}", char::from(letter)),
            None if number.is_nan() => ".".into(),
            None => number_key(number),
        }))
    }
}
