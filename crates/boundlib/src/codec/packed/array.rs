//! One Arrow array, ready to have ranges of it measured and written into packed pages.

use std::ops::Range;

use super::frame::Integers;
use super::grower::Books;
use super::numbers::{Fixed, Numbers};
use super::text::{Text, ends_of};
use super::{ALL_NULLS, EXCEPTIONS, FORM_SHIFT, Form, PACKED_VALUES_MAX, SOME_NULLS};
use crate::codec::bits::write_bits;
use crate::codec::physical::Physical;
use crate::codec::source::{Body, Offsets, Source};

enum Packing<'a> {
    /// Booleans, unions, runs, and values that don't shrink.
    Plain,
    Numbers(Numbers<'a>),
    Text(Text),
    List {
        offsets: &'a Offsets,
        ends: Integers,
        child: Box<Array<'a>>,
    },
    FixedList {
        length: usize,
        child: Box<Array<'a>>,
    },
    Struct(Vec<Array<'a>>),
}

pub(super) struct Array<'a> {
    source: &'a Source,
    packing: Packing<'a>,
    /// Whether the planned rows are packed, and what their first byte says of nulls.
    is_packed: bool,
    nulls: u8,
}

fn fixed<'a>(source: &'a Source, physical: &Physical) -> Option<Fixed<'a>> {
    match (&source.body, physical) {
        (Body::Fixed { bytes, width }, &Physical::Fixed { number, .. }) => {
            Some(Fixed { bytes, width: *width, number, nulls: source.nulls.as_ref() })
        }
        _ => None,
    }
}

/// The plain size of those of the array's values that might shrink.
pub(super) fn packable_bytes(source: &Source, physical: &Physical, count: usize) -> usize {
    match (&source.body, physical) {
        (Body::Fixed { bytes, .. }, _) if fixed(source, physical).is_some_and(|fixed| fixed.may_shrink()) => {
            bytes.len()
        }
        (Body::Bytes { .. }, _) => source.size(&(0..count)),
        (Body::List { offsets, child }, Physical::List { child: physical, .. }) => {
            2 * count + packable_bytes(child, physical, offsets.span(&(0..count)).len())
        }
        (Body::FixedList { length, child }, Physical::FixedList { child: physical, .. }) => {
            packable_bytes(child, physical, count * length)
        }
        (Body::Struct(children), Physical::Struct(physicals)) => children
            .iter()
            .zip(physicals)
            .map(|(child, physical)| packable_bytes(child, physical, count))
            .sum(),
        _ => 0,
    }
}

impl<'a> Array<'a> {
    /// `books` are those of its first leaf, and move on past its last. `outliers` are for an array of numbers.
    pub fn new(source: &'a Source, physical: &Physical, outliers: &[usize], books: &mut Books) -> Array<'a> {
        let mut child = |source, physical: &Physical| Array::new(source, physical, &[], books);
        let packing = match (&source.body, physical) {
            (Body::List { offsets, child: items }, Physical::List { child: physical, .. }) => {
                Packing::List { offsets, ends: ends_of(offsets), child: Box::new(child(items, physical)) }
            }
            (Body::FixedList { length, child: items }, Physical::FixedList { child: physical, .. }) => {
                Packing::FixedList { length: *length, child: Box::new(child(items, physical)) }
            }
            (Body::Struct(fields), Physical::Struct(physicals)) => Packing::Struct(
                fields.iter().zip(physicals).map(|(field, physical)| child(field, physical)).collect(),
            ),
            (body, _) => {
                let packing = match body {
                    Body::Bytes { offsets, bytes } => Some(Packing::Text(Text::new(offsets, bytes, books))),
                    _ => fixed(source, physical)
                        .and_then(|fixed| Numbers::new(fixed, outliers, books))
                        .map(Packing::Numbers),
                };
                books.leaf.position += 1;
                packing.unwrap_or(Packing::Plain)
            }
        };
        Array { source, packing, is_packed: false, nulls: 0 }
    }

    /// Chooses how to store `rows`. `size` and `write` then take those, or fewer that have the same start.
    pub fn plan(&mut self, rows: &Range<usize>) {
        self.is_packed = (1..=PACKED_VALUES_MAX).contains(&rows.len())
            && match &mut self.packing {
                Packing::Plain => false,
                Packing::Numbers(numbers) => numbers.plan(rows),
                Packing::Text(text) => {
                    text.plan(rows);
                    true
                }
                Packing::List { offsets, ends, child } => {
                    ends.plan(rows, offsets.span(rows).start);
                    child.plan(&offsets.span(rows));
                    true
                }
                Packing::FixedList { length, child } => {
                    child.plan(&(rows.start * *length..rows.end * *length));
                    true
                }
                Packing::Struct(children) => {
                    children.iter_mut().for_each(|child| child.plan(rows));
                    true
                }
            };
        let valid = self.source.nulls.as_ref().map_or(rows.len(), |nulls| {
            nulls.buffer().count_set_bits_offset(nulls.offset() + rows.start, rows.len())
        });
        self.nulls = match valid {
            _ if valid == rows.len() => 0,
            0 => ALL_NULLS,
            _ => SOME_NULLS,
        };
        self.is_packed = self.is_packed && self.size(rows) < self.source.size(rows);
    }

    /// At least what `write` will take.
    pub fn size(&self, rows: &Range<usize>) -> usize {
        let body_bytes = match &self.packing {
            Packing::Numbers(numbers) if self.is_packed => numbers.size(rows),
            Packing::Text(text) if self.is_packed => text.size(rows),
            Packing::List { offsets, ends, child } if self.is_packed => {
                ends.size(rows.len()) + child.size(&offsets.span(rows))
            }
            Packing::FixedList { length, child } if self.is_packed => {
                child.size(&(rows.start * length..rows.end * length))
            }
            Packing::Struct(children) if self.is_packed => {
                children.iter().map(|child| 4 + child.size(rows)).sum()
            }
            _ => return self.source.size(rows),
        };
        1 + body_bytes + if self.nulls == SOME_NULLS { rows.len().div_ceil(8) } else { 0 }
    }

    pub fn write(&self, rows: &Range<usize>, out: &mut Vec<u8>) {
        let start = out.len();
        if !self.is_packed {
            out.resize(start + self.source.size(rows), 0);
            let size_bytes = self.source.write(rows, &mut out[start..]);
            return out.truncate(start + size_bytes);
        }
        out.push(self.nulls);
        if let Some(nulls) = self.source.nulls.as_ref().filter(|_| self.nulls == SOME_NULLS) {
            out.resize(start + 1 + rows.len().div_ceil(8), 0);
            write_bits(nulls.inner(), rows.clone(), &mut out[start + 1..]);
        }
        let form = match &self.packing {
            Packing::Plain => Form::Plain,
            Packing::Numbers(numbers) => {
                out[start] |= if numbers.exceptions_in(rows).is_empty() { 0 } else { EXCEPTIONS };
                numbers.write(rows, out);
                numbers.form
            }
            Packing::Text(text) => {
                text.write(rows, out);
                text.form
            }
            Packing::List { offsets, ends, child } => {
                ends.write(rows, out);
                child.write(&offsets.span(rows), out);
                Form::Bits
            }
            Packing::FixedList { length, child } => {
                child.write(&(rows.start * length..rows.end * length), out);
                Form::Plain
            }
            Packing::Struct(children) => {
                for child in children {
                    let at = out.len() + 4;
                    out.resize(at, 0);
                    child.write(rows, out);
                    let size_bytes = (out.len() - at) as u32;
                    out[at - 4..at].copy_from_slice(&size_bytes.to_le_bytes());
                }
                Form::Plain
            }
        };
        out[start] |= (form as u8) << FORM_SHIFT;
    }
}
