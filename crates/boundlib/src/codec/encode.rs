//! Writing ranges of Arrow columns as plain pages.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::bits::write_bits;
use super::shape::PageShape;
use super::source::{Body, Source, put, zero_nulls};
use super::view::{HEADER_BYTES, PLAIN};
use crate::error::{Error, Result};

pub(crate) struct Encoder<'a> {
    pub(super) shape: &'a PageShape,
    fixed: Vec<Source>,
    variable: Vec<Source>,
    /// The fixed-width columns that have nulls: their index, and the bytes for each row before them.
    nullable: Vec<(usize, usize)>,
}

impl<'a> Encoder<'a> {
    /// `columns` are of equal length, and of the shape's types.
    pub fn new<'b>(shape: &'a PageShape, columns: impl IntoIterator<Item = &'b ArrayRef>) -> Result<Self> {
        let fixed = Vec::with_capacity(shape.fixed_columns);
        let mut encoder = Encoder { shape, fixed, variable: Vec::new(), nullable: Vec::new() };
        let mut before = 0;
        for (column, slot) in columns.into_iter().zip(&shape.slots) {
            if !column.data_type().equals_datatype(&slot.data_type) {
                let (found, wanted) = (column.data_type(), &slot.data_type);
                return Err(Error::Schema(format!("a column of {found} can't be stored as {wanted}")));
            }
            let source = Source::new(column, &slot.shape)?;
            if let Body::Fixed { width, .. } = source.body {
                encoder.nullable.extend(source.nulls.as_ref().map(|_| (encoder.fixed.len(), before)));
                encoder.fixed.push(source);
                before += width;
            } else {
                encoder.variable.push(source);
            }
        }
        Ok(encoder)
    }

    /// At least what `write` will take, and never less for more rows.
    pub fn size(&self, rows: &Range<usize>) -> usize {
        let nulls = match self.nullable.len() {
            0 => 0,
            columns => self.fixed.len().div_ceil(8) + columns * rows.len().div_ceil(8),
        };
        let variable: usize = self.variable.iter().map(|source| 4 + source.size(rows)).sum();
        HEADER_BYTES + rows.len() * self.shape.fixed_row_bytes + variable + nulls
    }

    /// Writes a page to the start of `out`, and returns its size.
    pub fn write(&self, rows: &Range<usize>, out: &mut [u8]) -> usize {
        out[0] = PLAIN;
        let mut at = HEADER_BYTES;
        for source in &self.fixed {
            if let Body::Fixed { bytes, width } = &source.body {
                at += put(&bytes[rows.start * width..rows.end * width], &mut out[at..]);
            }
        }
        let (directory_at, variable_at) = (at, at + 4 * self.variable.len());
        at = variable_at;
        for (index, source) in self.variable.iter().enumerate() {
            at += source.write(rows, &mut out[at..]);
            put(&((at - variable_at) as u32).to_le_bytes(), &mut out[directory_at + 4 * index..]);
        }
        let (page, nulls) = out.split_at_mut(at);
        at + self.write_fixed_nulls(rows, &mut page[HEADER_BYTES..], nulls)
    }

    fn write_fixed_nulls(&self, rows: &Range<usize>, values: &mut [u8], out: &mut [u8]) -> usize {
        let mut at = 0;
        for &(index, before) in &self.nullable {
            let source = &self.fixed[index];
            let (Some(valid), Body::Fixed { width, .. }) = (source.nulls_in(rows), &source.body) else {
                continue;
            };
            if at == 0 {
                at = self.fixed.len().div_ceil(8);
                out[..at].fill(0);
            }
            out[index / 8] |= 1 << (index % 8);
            let bitmap = &mut out[at..at + rows.len().div_ceil(8)];
            write_bits(valid, rows.clone(), bitmap);
            zero_nulls(bitmap, *width, &mut values[rows.len() * before..][..rows.len() * width]);
            at += bitmap.len();
        }
        at
    }

    pub fn page(&self, rows: &Range<usize>) -> Vec<u8> {
        let mut page = vec![0; self.size(rows)];
        let size_bytes = self.write(rows, &mut page);
        page.truncate(size_bytes);
        page
    }
}
