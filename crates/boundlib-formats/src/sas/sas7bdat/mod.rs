//! SAS data sets: the description of the columns, gathered from subheaders.

pub(super) mod catalog;
mod decompress;
mod page;
mod rows;

use page::{FileKind, Header, Machine, Page, PageKind, damaged};
use rows::{Compression, PageRows, RowLayout};

use super::text::Declared;
use super::{DisplayFormat, Floats, Member, Variable};
use crate::Result;
use crate::input::InputFile;

const ROW_BYTES_MAX: usize = 64 << 20;
const COLUMNS_MAX: usize = 1 << 20;
const TEXT_BYTES_MAX: usize = 256 << 20;
/// Names and labels are at most 32 and 256 bytes; this leaves room for other writers.
const NAME_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subheader {
    RowSize,
    ColumnCount,
    Text,
    Names,
    Attributes,
    FormatAndLabel,
    Unused,
}

impl Subheader {
    /// `None` if the bytes start with no signature, as a row does.
    fn of(bytes: &[u8], machine: Machine) -> Option<Subheader> {
        let word = machine.word(bytes, 0).ok()? as u64;
        // The first two signatures fill only the first four bytes of a word. The others are negative numbers.
        let negative = if machine.word_bytes == 4 { i64::from(word as i32) } else { word as i64 };
        match (bytes.first_chunk()?, negative) {
            ([0xF7, 0xF7, 0xF7, 0xF7], _) | (_, 0xF7F7_F7F7) => Some(Subheader::RowSize),
            ([0xF6, 0xF6, 0xF6, 0xF6], _) | (_, 0xF6F6_F6F6) => Some(Subheader::ColumnCount),
            (_, -3) => Some(Subheader::Text),
            (_, -1) => Some(Subheader::Names),
            (_, -4) => Some(Subheader::Attributes),
            (_, -1026) => Some(Subheader::FormatAndLabel),
            (_, -2 | -7..=-5 | -1024) => Some(Subheader::Unused),
            _ => None,
        }
    }
}

/// A stretch of one of the text subheaders.
#[derive(Clone, Copy, Default)]
struct TextRef {
    index: usize,
    offset: usize,
    length: usize,
}

#[derive(Clone, Copy, Default)]
struct Display {
    format: FormatRef,
    informat: FormatRef,
    label: TextRef,
}

#[derive(Clone, Copy, Default)]
struct FormatRef {
    name: TextRef,
    width: u16,
    decimals: u16,
}

#[derive(Default)]
struct Description {
    layout: Option<RowLayout>,
    column_count: Option<usize>,
    label: TextRef,
    compression: TextRef,
    texts: Vec<Vec<u8>>,
    text_bytes: usize,
    names: Vec<TextRef>,
    attributes: Vec<Variable>,
    displays: Vec<Display>,
}

pub(super) fn member(mut file: InputFile) -> Result<Member> {
    let header = Header::read(&mut file, FileKind::DataSet)?;
    let mut description = Description::default();
    let mut bytes = Vec::new();
    // The description comes first, but names and labels changed later are added on pages at the end.
    let mut index = 0;
    while index < header.page_count && !description.is_complete() {
        header.load(&mut file, index, Page::HEADER_BYTES_MAX, &mut bytes)?;
        if matches!(Page::new(&bytes, header.machine)?.kind, PageKind::Meta | PageKind::Mix) {
            header.load(&mut file, index, usize::MAX, &mut bytes)?;
            description.add_page(&Page::new(&bytes, header.machine)?, header.machine)?;
        }
        index += 1;
    }
    let (variables, mut layout) = description.variables()?;
    layout.compression = description.compression();
    Ok(Member {
        name: None,
        note: None,
        label: description.text(description.label).unwrap_or_default().to_vec(),
        variables,
        row_bytes: layout.row_bytes,
        floats: if header.machine.big_endian { Floats::BigEndian } else { Floats::LittleEndian },
        encoding: Declared::from_code(header.encoding_code),
        rows: Box::new(move || Box::new(PageRows::new(file.clone(), header, layout))),
    })
}

impl Description {
    fn add_page(&mut self, page: &Page<'_>, machine: Machine) -> Result<()> {
        for index in 0..page.pointer_count {
            let pointer = page.pointer(index)?;
            if pointer.length > 0 && pointer.storage == rows::PLAIN {
                let bytes = page.slice(pointer.offset, pointer.length)?;
                if !self.layout.is_some_and(|layout| layout.is_plain_row(&pointer, bytes, machine)) {
                    self.add_subheader(bytes, machine)?;
                }
            }
            let most =
                self.names.len().max(self.attributes.len()).max(self.displays.len()).max(self.texts.len());
            if most > COLUMNS_MAX || self.text_bytes > TEXT_BYTES_MAX {
                return Err(damaged(format!("its description passes the limit of {COLUMNS_MAX} columns")));
            }
        }
        Ok(())
    }

    fn add_subheader(&mut self, bytes: &[u8], machine: Machine) -> Result<()> {
        let word = machine.word_bytes;
        let short = |at: usize| machine.int(bytes, at, 2);
        let text_ref = |at: usize| {
            Ok::<_, crate::Error>(TextRef {
                index: short(at)?,
                offset: short(at + 2)?,
                length: short(at + 4)?,
            })
        };
        let format_ref = |name_at: usize, width_at: usize| {
            Ok::<_, crate::Error>(FormatRef {
                name: text_ref(name_at)?,
                width: short(width_at)? as u16,
                decimals: short(width_at + 2)? as u16,
            })
        };
        // Lists lie between a head of a word and 8 bytes, and a tail of a word and 4 bytes.
        let entries = |size: usize| {
            (0..bytes.len().saturating_sub(2 * word + 12) / size).map(move |index| word + 8 + index * size)
        };
        match Subheader::of(bytes, machine) {
            Some(Subheader::RowSize) if self.layout.is_none() => {
                self.layout = Some(RowLayout {
                    row_bytes: machine.word(bytes, 5)?,
                    row_count: machine.word(bytes, 6)?,
                    deleted_count: machine.word(bytes, 7)?,
                    mix_page_rows: machine.word(bytes, 15)?,
                    compression: None,
                });
                if let Some(at) = bytes.len().checked_sub(130) {
                    (self.label, self.compression) = (text_ref(at)?, text_ref(at + 12)?);
                }
            }
            Some(Subheader::ColumnCount) if self.column_count.is_none() => {
                self.column_count = Some(machine.word(bytes, 1)?)
            }
            Some(Subheader::Text) => {
                self.text_bytes += bytes.len();
                self.texts.push(bytes[word..].to_vec());
            }
            Some(Subheader::Names) => {
                for at in entries(8) {
                    self.names.push(text_ref(at)?);
                }
            }
            Some(Subheader::Attributes) => {
                for at in entries(word + 8) {
                    self.attributes.push(Variable {
                        offset: machine.int(bytes, at, word)?,
                        length: machine.int(bytes, at + word, 4)?,
                        is_numeric: machine.int(bytes, at + word + 6, 1)? == 1,
                        ..Variable::default()
                    });
                }
            }
            Some(Subheader::FormatAndLabel) => self.displays.push(Display {
                format: format_ref(3 * word + 22, 3 * word)?,
                informat: format_ref(3 * word + 16, 3 * word + 4)?,
                label: text_ref(3 * word + 28)?,
            }),
            _ => {}
        }
        Ok(())
    }

    fn text(&self, text: TextRef) -> Option<&[u8]> {
        match text.length {
            0 => Some(&[]),
            length => self
                .texts
                .get(text.index)?
                .get(text.offset..text.offset + length)
                .filter(|_| length <= NAME_BYTES_MAX),
        }
    }

    fn format(&self, format: FormatRef) -> Option<DisplayFormat> {
        Some(DisplayFormat::new(self.text(format.name)?, format.width, format.decimals))
    }

    fn is_complete(&self) -> bool {
        let Some(count) = self.column_count.filter(|_| self.layout.is_some()) else {
            return false;
        };
        let has = |text: &TextRef| text.length == 0 || text.index < self.texts.len();
        self.names.len().min(self.attributes.len()).min(self.displays.len()) >= count
            && has(&self.label)
            && self.names[..count].iter().all(has)
            && self.displays[..count].iter().all(|display| has(&display.format.name) && has(&display.label))
    }

    fn compression(&self) -> Option<Compression> {
        // Old releases name the method only at a fixed place in the first text.
        let fixed = self.texts.first().and_then(|text| text.get(12..20));
        [self.text(self.compression), fixed].into_iter().find_map(|name| match name? {
            b"SASYZCRL" => Some(Compression::RunLength),
            b"SASYZCR2" => Some(Compression::Ross),
            _ => None,
        })
    }

    fn variables(&self) -> Result<(Vec<Variable>, RowLayout)> {
        let (Some(layout), Some(count)) = (self.layout, self.column_count) else {
            return Err(damaged("it does not describe its rows"));
        };
        if count == 0 {
            return Err(crate::Error::Unsupported(
                "the data set has no variables, and a table needs one.".into(),
            ));
        }
        if !(1..=ROW_BYTES_MAX).contains(&layout.row_bytes) || layout.deleted_count > layout.row_count {
            return Err(damaged("it gives an impossible row size or count"));
        }
        let mut unclaimed = layout.row_bytes;
        let variable = |index: usize| {
            let (attributes, display) =
                (self.attributes.get(index)?, self.displays.get(index).copied().unwrap_or_default());
            unclaimed = unclaimed.checked_sub(attributes.length)?;
            let fits = attributes.offset.checked_add(attributes.length)? <= layout.row_bytes
                && (!attributes.is_numeric || (1..=8).contains(&attributes.length));
            fits.then_some(Variable {
                name: self.text(*self.names.get(index)?).filter(|name| !name.is_empty())?.to_vec(),
                label: self.text(display.label)?.to_vec(),
                format: self.format(display.format)?,
                informat: self.format(display.informat).unwrap_or_default(),
                ..attributes.clone()
            })
        };
        let variables: Vec<Variable> = (0..count).map_while(variable).collect();
        if variables.len() < count {
            return Err(damaged(format!(
                "the description of variable {} is missing or impossible",
                variables.len() + 1
            )));
        }
        Ok((variables, layout))
    }
}
