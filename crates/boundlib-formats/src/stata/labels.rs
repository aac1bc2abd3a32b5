//! What follows the rows: long texts, and the sets of value labels.

use std::collections::{HashMap, HashSet};

use super::header::Header;
use super::values::{Number, integer};
use super::{Cursor, Spelling, damaged};
use crate::Result;
use crate::input::InputFile;
use crate::limits::PieceLimit;
use crate::value_labels::{Labels, number_key};

/// Marks a long text that is bytes.
const BINARY: u64 = 129;

#[derive(Default)]
pub(super) struct Appendix {
    /// By the variable and row that first held it, each long text's offset and length.
    pub long_texts: HashMap<(u64, u64), (u64, u64)>,
    /// The variables, counted from 1, that hold bytes.
    pub binary_variables: HashSet<u64>,
    pub label_sets: HashMap<String, Labels>,
}

impl Appendix {
    pub fn read(file: InputFile, header: &Header, limit: PieceLimit) -> Result<Appendix> {
        let (spelling, mut appendix) = (header.spelling, Appendix::default());
        let mut cursor = Cursor { file, spelling };
        cursor.go_to(header.rows_at + header.rows * header.row_bytes as u64)?;
        cursor.tags("</data><strls>")?;
        while spelling.has_tags() && cursor.accept("GSO")? {
            let (key, kind, length) = (
                (cursor.number(4)?, cursor.number(spelling.pick(4, 8))?),
                cursor.number(1)?,
                cursor.number(4)?,
            );
            appendix.binary_variables.extend((kind == BINARY).then_some(key.0));
            // A text ends in a zero, which is no part of it.
            appendix
                .long_texts
                .insert(key, (cursor.offset()?, length.saturating_sub((kind != BINARY).into())));
            cursor.skip(length)?;
        }
        cursor.tags("</strls><value_labels>")?;
        let mut label_bytes = 0;
        while if spelling.has_tags() {
            cursor.accept("<lbl>")?
        } else {
            cursor.offset()? < cursor.file.size_bytes()
        } {
            let padding_bytes = 3;
            let (length, name) = (cursor.number(4)?, cursor.bytes(spelling.pick(33, 129) + padding_bytes)?);
            let mut labels = Labels::new();
            for entry in entries(spelling, &cursor.bytes(length)?)
                .ok_or_else(|| damaged("its value labels are unreadable"))?
            {
                // Many values may point to one long label.
                label_bytes += entry.1.len() as u64;
                limit.check("its value labels", label_bytes)?;
                labels.insert(entry.0, entry.1);
            }
            appendix.label_sets.insert(spelling.text(&name), labels);
            cursor.tags("</lbl>")?;
        }
        cursor.tags("</value_labels>")?;
        Ok(appendix)
    }
}

/// A set is its number of labels, the size of their text, each one's offset in that, each one's value, and the text.
fn entries(spelling: Spelling, set: &[u8]) -> Option<impl Iterator<Item = (String, String)>> {
    let count = spelling.number(set.get(..4)?) as usize;
    let (offsets, rest) = set.get(8..)?.split_at_checked(4 * count)?;
    let (values, text) = rest.split_at_checked(4 * count)?;
    Some(offsets.chunks(4).zip(values.chunks(4)).map(move |(offset, value)| {
        let key = match integer(spelling.number(value), 4) {
            Number::Value(value) => number_key(value),
            Number::Missing(letter) => ['.'].into_iter().chain(letter).collect(),
        };
        (key, spelling.text(text.get(spelling.number(offset) as usize..).unwrap_or_default()))
    }))
}
