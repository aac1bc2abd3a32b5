//! Mainframe records, laid out by a COBOL copybook.
//!
//! `copybook` parses the text, and `plan` turns it into steps and columns. On import, `records` cuts the file,
//! `locate` runs the steps on each record and `decode` fills the columns. `write` runs the same steps to export.

mod cells;
mod codepage;
mod codepage_tables;
mod copybook;
mod decode;
mod edited;
mod field;
mod floats;
mod framing;
mod habits;
pub(crate) mod hex_float;
mod locate;
mod names;
mod number;
pub(crate) mod padding;
mod plan;
mod read;
mod records;
mod segments;
mod tally;
mod write;

use std::fs::File;
use std::io::Read;

use codepage::CodePage;
use copybook::{Dialect, RECORD_BYTES_MAX, area_size};
use floats::Floats;
use plan::{Choices, Plan};
pub(crate) use read::open;
use segments::Segments;
pub(crate) use write::write;

use crate::{ByteOrder, Error, FloatFormat, RecordOptions, Result};

const COPYBOOK_BYTES_MAX: u64 = 8 << 20;

/// All that it takes to find and read the fields of a record.
struct Layout {
    plan: Plan,
    page: CodePage,
    segments: Segments,
}

impl Layout {
    fn load(
        options: &RecordOptions,
        encoding: Option<&str>,
        decimal: Option<char>,
        keep_filler: bool,
    ) -> Result<Layout> {
        let path = options
            .copybook
            .as_ref()
            .ok_or(Error::Invalid("mainframe records need --copybook FILE.".into()))?;
        if encoding.is_some() {
            return Err(Error::Invalid("mainframe records take --codepage, not --encoding.".into()));
        }
        let page = CodePage::named(options.codepage.as_deref().unwrap_or("037"))
            .map_err(|why| Error::Invalid(why + "."))?;
        let in_copybook = |why: String| format!("copybook {}: {why}.", path.display());
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(COPYBOOK_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::io(format!("copybook {}", path.display()), error))?;
        if bytes.len() as u64 > COPYBOOK_BYTES_MAX {
            return Err(Error::Invalid(in_copybook(
                "it is over the limit of 8 MiB, so it may be the data file".into(),
            )));
        }
        let little_endian = options.byte_order == Some(ByteOrder::Little);
        let dialect = Dialect { decimal_comma: decimal == Some(','), little_endian };
        let mut areas = copybook::parse(&copybook_text(&bytes, &page), dialect)
            .map_err(|why| Error::Malformed(in_copybook(why)))?;
        let size: usize = areas.iter().map(|area| area_size(area)).sum();
        match options.lrecl {
            Some(lrecl) if !(1..=RECORD_BYTES_MAX).contains(&lrecl) => {
                return Err(Error::Invalid(format!("--lrecl must be from 1 to {RECORD_BYTES_MAX}.")));
            }
            Some(lrecl) if lrecl > size => copybook::pad(&mut areas, lrecl),
            _ => {}
        }
        let segments = Segments::new(options.segment_field.as_deref(), &options.segment, &areas)
            .map_err(|why| Error::Invalid(why + "."))?;
        let floats = match (options.floats, little_endian) {
            (Some(FloatFormat::Ibm), _) | (None, false) => Floats::Ibm,
            (_, false) => Floats::BigEndian,
            (_, true) => Floats::LittleEndian,
        };
        let plan =
            Plan::new(&areas, &segments, Choices { keep_filler, floats, fixed_occurs: options.fixed_occurs })
                .map_err(|why| Error::Malformed(in_copybook(why)))?;
        Ok(Layout { plan, page, segments })
    }

    fn fixed_size(&self, lrecl: Option<usize>) -> Result<usize> {
        match lrecl {
            Some(lrecl) if lrecl < self.plan.size && !self.plan.is_variable => Err(Error::Invalid(format!(
                "--lrecl is {lrecl}, but the copybook describes {} bytes. One of them is not this file's.",
                self.plan.size
            ))),
            _ => Ok(lrecl.unwrap_or(self.plan.size)),
        }
    }
}

/// Only names and keywords matter in a copybook, so stray bytes in its comments do no harm.
fn copybook_text(bytes: &[u8], page: &CodePage) -> String {
    const CARD_COLUMNS: usize = 80;
    // A member fetched in binary mode, like its data, is EBCDIC cards with no line ends.
    if !page.is_ascii() && !bytes.contains(&b' ') && bytes.contains(&page.space) {
        let has_lines = bytes.iter().any(|&byte| matches!(page.char(byte), '\n' | '\u{85}'));
        let cards = bytes.chunks(if has_lines { bytes.len() } else { CARD_COLUMNS });
        return cards.map(|card| page.decode(card) + "\n").collect();
    }
    let encoding = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    encoding.decode(bytes).0.into_owned()
}
