//! Mainframe records, laid out by a COBOL copybook.
//!
//! `copybook` parses the text, and `plan` turns it into steps and columns. On import, `records` cuts the file,
//! `gather` makes batches, `locate` runs the steps on each record and `decode` fills the columns. `write` runs the
//! same steps to export, and `frame` puts the records together.

mod cells;

mod copybook;
mod decode;
mod edited;
mod field;
mod findings;
mod floats;
mod frame;
mod framing;
mod gather;
mod habits;
mod locate;
mod named_field;
mod names;
mod number;
mod reshape;
mod split;
mod trailer;
mod unflatten;

mod plan;
mod read;
mod records;
mod segments;
mod tally;
mod write;

use std::fs::File;
use std::io::Read;

use copybook::{Dialect, RECORD_BYTES_MAX, area_size};
use floats::Floats;
use named_field::NamedField;
use plan::{Choices, Plan};
pub(crate) use read::open;
use segments::Segments;
pub(crate) use write::write;

use crate::code_page::CodePage;
use crate::{ByteOrder, Error, FloatFormat, RecordOptions, Result};

const COPYBOOK_BYTES_MAX: u64 = 8 << 20;

/// All that it takes to find and read the fields of a record.
struct Layout {
    plan: Plan,
    page: &'static CodePage,
    segments: Segments,
    length_field: Option<NamedField>,
}

/// What bears on a layout besides the options of records.
struct Reading<'a> {
    encoding: Option<&'a str>,
    decimal: Option<char>,
    /// A definition that holds one of these is the trailer's, and no part of the table.
    trailer_fields: &'a [&'a str],
}

impl Layout {
    fn load(options: &RecordOptions, reading: Reading<'_>) -> Result<Layout> {
        let Reading { encoding, decimal, trailer_fields } = reading;
        let path = options
            .copybook
            .as_ref()
            .ok_or(Error::Invalid("mainframe records need --copybook FILE.".into()))?;
        if encoding.is_some() {
            return Err(Error::Invalid("mainframe records take --codepage, not --encoding.".into()));
        }
        let name = options.codepage.as_deref().unwrap_or("037");
        let page = CodePage::named(name).ok_or_else(|| {
            Error::Invalid(format!(
                "there is no code page {name:?}. --codepage takes IBM's numbers, such as 037, 273, 500, 870, 930, \
                 1047, 1140 to 1149 and 850, or ascii."
            ))
        })?;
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
        let dialect = Dialect {
            decimal_comma: decimal.map(|mark| mark == ','),
            little_endian,
            has_double_bytes: page.double.is_some(),
        };
        let mut areas = copybook::parse(&copybook_text(&bytes, page), dialect)
            .map_err(|why| Error::Malformed(in_copybook(why)))?;
        let size: usize = areas.iter().map(|area| area_size(area)).sum();
        match options.lrecl {
            Some(lrecl) if !(1..=RECORD_BYTES_MAX).contains(&lrecl) => {
                return Err(Error::Invalid(format!("--lrecl must be from 1 to {RECORD_BYTES_MAX}.")));
            }
            Some(lrecl) if lrecl > size => copybook::pad(&mut areas, lrecl),
            _ => {}
        }
        let mut segments = Segments::new(options.segment_field.as_deref(), &options.segment, &areas)
            .map_err(|why| Error::Invalid(why + "."))?;
        let floats = match (options.floats, little_endian) {
            (Some(FloatFormat::Ibm), _) | (None, false) => Floats::Ibm,
            (_, false) => Floats::BigEndian,
            (_, true) => Floats::LittleEndian,
        };
        let plan = Plan::new(
            &areas,
            &segments,
            trailer_fields,
            Choices { floats, fixed_occurs: options.fixed_occurs },
        )
        .map_err(|why| Error::Malformed(in_copybook(why)))?;
        if let Some(selector) = plan.selector {
            segments.fit_to(&plan.leaves[selector], page).map_err(|why| Error::Invalid(why + "."))?;
        }
        let length_field =
            options.length_field.as_ref().map(|name| NamedField::find(&plan, page, "--length-field", name));
        Ok(Layout { length_field: length_field.transpose()?, plan, page, segments })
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
