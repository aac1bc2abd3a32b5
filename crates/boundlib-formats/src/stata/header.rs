//! The description of the variables, and where the other parts of the file lie.

use super::{Cursor, Spelling, damaged};
use crate::encoding::Charset;
use crate::input::InputFile;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    /// Of 1, 2 or 4 bytes.
    Integer(usize),
    Float,
    Double,
    Text(usize),
    /// A strL: the row holds only a key to its text.
    LongText,
}

impl Storage {
    pub fn size_bytes(self) -> usize {
        match self {
            Storage::Integer(size) | Storage::Text(size) => size,
            Storage::Float => 4,
            Storage::Double | Storage::LongText => 8,
        }
    }

    fn from_code(code: u64, spelling: Spelling) -> Option<Storage> {
        Some(match (spelling.has_tags(), code) {
            (false, 1..=244) | (true, 1..=2045) => Storage::Text(code as usize),
            (false, 251) | (true, 65_530) => Storage::Integer(1),
            (false, 252) | (true, 65_529) => Storage::Integer(2),
            (false, 253) | (true, 65_528) => Storage::Integer(4),
            (false, 254) | (true, 65_527) => Storage::Float,
            (false, 255) | (true, 65_526) => Storage::Double,
            (true, 32_768) => Storage::LongText,
            _ => return None,
        })
    }
}

pub(super) struct Variable {
    pub name: String,
    pub storage: Storage,
    /// In its row.
    pub offset: usize,
    pub format: String,
    /// The name of its set of value labels.
    pub label_set: String,
    pub label: String,
}

pub(super) struct Header {
    pub spelling: Spelling,
    pub label: String,
    pub variables: Vec<Variable>,
    pub rows: u64,
    pub row_bytes: usize,
    /// Where the first row starts. The long texts follow the rows, and the value labels those.
    pub rows_at: u64,
}

impl Header {
    pub fn read(file: InputFile, encoding: Option<Charset>) -> Result<Header> {
        let mut cursor = Cursor { file, spelling: Spelling { release: 0, is_big_endian: false, encoding } };
        let (count, rows, label) = if cursor.accept("<stata_dta><header><release>")? {
            tagged_start(&mut cursor)
        } else {
            plain_start(&mut cursor)
        }?;
        let variables = variables(&mut cursor, count)?;
        skip_characteristics(&mut cursor)?;
        let row_bytes = variables.last().map_or(0, |last| last.offset + last.storage.size_bytes());
        let rows_at = cursor.offset()?;
        if row_bytes == 0 {
            return Err(Error::Unsupported("the data set has no variables, and a table needs one.".into()));
        } else if rows.saturating_mul(row_bytes as u64).saturating_add(rows_at) > cursor.file.size_bytes() {
            return Err(Error::Malformed(format!(
                "it is too short for the {rows} rows that it promises: it was cut short. Fetch it again."
            )));
        }
        Ok(Header { spelling: cursor.spelling, label, variables, rows, row_bytes, rows_at })
    }
}

fn unsupported(release: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!(
        "it is in Stata's format {release}, and those read here are 113 to 119. Save it again with `saveold, version(14)`."
    ))
}

/// The number of variables, the number of rows, and the label.
fn plain_start(cursor: &mut Cursor) -> Result<(u64, u64, String)> {
    let (label_bytes, timestamp_bytes) = (81, 18);
    match cursor.bytes(4)?[..] {
        [release @ 113..=115, order @ (1 | 2), 1, _] => {
            (cursor.spelling.release, cursor.spelling.is_big_endian) = (release, order == 1)
        }
        [release @ 102..=112, 0..=2, 1, _] => return Err(unsupported(release)),
        _ => {
            return Err(Error::Malformed(
                "it does not start as a Stata file does. Check the file, or give --format.".into(),
            ));
        }
    }
    let (count, rows, label) = (cursor.number(2)?, cursor.number(4)?, cursor.bytes(label_bytes)?);
    cursor.skip(timestamp_bytes)?;
    Ok((count, rows, cursor.spelling.text(&label)))
}

fn tagged_start(cursor: &mut Cursor) -> Result<(u64, u64, String)> {
    /// Some releases of Stata wrote a wrong offset into the map, so the parts are found by reading on.
    const MAP_BYTES: u64 = 14 * 8;
    let release = String::from_utf8_lossy(&cursor.bytes(3)?).into_owned();
    cursor.spelling.release = release
        .parse()
        .ok()
        .filter(|release| (117..=119).contains(release))
        .ok_or_else(|| unsupported(release.escape_debug()))?;
    cursor.tags("</release><byteorder>")?;
    cursor.spelling.is_big_endian = cursor.bytes(3)? == b"MSF";
    let spelling = cursor.spelling;
    cursor.tags("</byteorder><K>")?;
    let count = cursor.number(if spelling.release == 119 { 4 } else { 2 })?;
    cursor.tags("</K><N>")?;
    let rows = cursor.number(spelling.pick(4, 8))?;
    cursor.tags("</N><label>")?;
    let label = cursor.number(spelling.pick(1, 2)).and_then(|length| cursor.bytes(length))?;
    cursor.tags("</label><timestamp>")?;
    cursor.number(1).and_then(|length| cursor.skip(length))?;
    cursor.tags("</timestamp></header><map>")?;
    cursor.skip(MAP_BYTES)?;
    cursor.tags("</map>")?;
    Ok((count, rows, spelling.text(&label)))
}

fn variables(cursor: &mut Cursor, count: u64) -> Result<Vec<Variable>> {
    let spelling = cursor.spelling;
    let mut list = |tag: &str, count: u64, entry_bytes: usize| {
        cursor.tags(&format!("<{tag}>"))?;
        let bytes = cursor.bytes(count * entry_bytes as u64)?;
        cursor.tags(&format!("</{tag}>"))?;
        Ok::<_, Error>(bytes.chunks(entry_bytes).map(<[u8]>::to_vec).collect::<Vec<_>>())
    };
    let types = list("variable_types", count, if spelling.has_tags() { 2 } else { 1 })?;
    let names = list("varnames", count, spelling.pick(33, 129))?;
    list("sortlist", count + 1, if spelling.release == 119 { 4 } else { 2 })?;
    let formats = list("formats", count, if spelling.release == 113 { 12 } else { spelling.pick(49, 57) })?;
    let label_sets = list("value_label_names", count, spelling.pick(33, 129))?;
    let labels = list("variable_labels", count, spelling.pick(81, 321))?;
    let mut end = 0;
    let variable = |index: usize| {
        let storage = Storage::from_code(spelling.number(&types[index]), spelling);
        let storage = storage.ok_or_else(|| damaged(format!("variable {} has no known type", index + 1)))?;
        let [name, format, label_set, label] =
            [&names, &formats, &label_sets, &labels].map(|list| spelling.text(&list[index]));
        end += storage.size_bytes();
        Ok(Variable { name, storage, offset: end - storage.size_bytes(), format, label_set, label })
    };
    (0..types.len()).map(variable).collect()
}

/// Notes, and whatever programs have attached.
fn skip_characteristics(cursor: &mut Cursor) -> Result<()> {
    cursor.tags("<characteristics>")?;
    if cursor.spelling.has_tags() {
        while cursor.accept("<ch>")? {
            cursor.number(4).and_then(|length| cursor.skip(length))?;
            cursor.tags("</ch>")?;
        }
    } else {
        while let (1.., length) = (cursor.number(1)?, cursor.number(4)?) {
            cursor.skip(length)?;
        }
    }
    cursor.tags("</characteristics><data>")
}
