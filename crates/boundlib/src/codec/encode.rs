//! Writing ranges of Arrow columns as plain pages.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::bits::write_bits;
use super::physical::{PageSchema, Position, Slot};
use super::source::{Source, fixed_values, put, zero_nulls};
use super::unchecked::prefetch;
use super::view::{BY_COLUMN, BY_ROW, HEADER_BYTES};
use crate::error::{Error, Result};

/// How far ahead of its reads a column is asked for: the processor follows only a few streams by itself.
const READ_AHEAD_BYTES: usize = 192;

/// One column's value in a row. Making an array for each would be much of the cost of a wide row's commit.
pub enum Entry<'a> {
    /// A value of fixed width, as it lies in an Arrow buffer.
    Bytes(&'a [u8]),
    /// An array of one value, which may be null.
    Array(ArrayRef),
}

pub(crate) struct Encoder<'a> {
    pub page_schema: &'a PageSchema,
    /// The values and width of each fixed-width column.
    fixed: Vec<(&'a [u8], usize)>,
    variable: Vec<Source>,
    /// The fixed-width columns that have nulls, each after its index and the bytes for each row before it.
    nullable: Vec<(usize, usize, Source)>,
}

impl<'a> Encoder<'a> {
    /// `columns` are of equal length, and of the page schema's types.
    pub fn new(page_schema: &'a PageSchema, columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self> {
        let mut encoder = Encoder::empty(page_schema);
        columns
            .into_iter()
            .zip(&page_schema.slots)
            .try_for_each(|(column, slot)| encoder.add(column, slot))?;
        Ok(encoder)
    }

    /// An encoder of one row, which has an entry for each slot.
    pub fn of_row(page_schema: &'a PageSchema, row: &'a [Entry]) -> Result<Self> {
        let mut encoder = Encoder::empty(page_schema);
        for (entry, slot) in row.iter().zip(&page_schema.slots) {
            match (entry, slot.position) {
                (Entry::Array(array), _) if array.len() == 1 => encoder.add(array, slot)?,
                (Entry::Bytes(bytes), Position::Fixed { width, .. }) if bytes.len() == width => {
                    encoder.fixed.push((bytes, width))
                }
                _ => return Err(Error::Schema(format!("an entry is not one value of {}", slot.data_type))),
            }
        }
        Ok(encoder)
    }

    fn empty(page_schema: &'a PageSchema) -> Self {
        let fixed = Vec::with_capacity(page_schema.fixed_columns);
        Encoder { page_schema, fixed, variable: Vec::new(), nullable: Vec::new() }
    }

    fn add(&mut self, column: &'a ArrayRef, slot: &Slot) -> Result<()> {
        let column = column.as_ref();
        if !column.data_type().equals_datatype(&slot.data_type) {
            let (found, wanted) = (column.data_type(), &slot.data_type);
            return Err(Error::Schema(format!("a column of {found} can't be stored as {wanted}")));
        }
        let Position::Fixed { index, before, width } = slot.position else {
            self.variable.push(Source::new(column, &slot.physical)?);
            return Ok(());
        };
        if column.null_count() > 0 {
            self.nullable.push((index, before, Source::new(column, &slot.physical)?));
        }
        self.fixed.push((fixed_values(column).as_slice(), width));
        Ok(())
    }

    /// At least what `write` will take, and never less for more rows.
    pub fn size(&self, rows: &Range<usize>) -> usize {
        let nulls = match self.nullable.len() {
            0 => 0,
            columns => self.fixed.len().div_ceil(8) + columns * rows.len().div_ceil(8),
        };
        let variable: usize = self.variable.iter().map(|source| 4 + source.size(rows)).sum();
        HEADER_BYTES + rows.len() * self.page_schema.fixed_row_bytes + variable + nulls
    }

    /// Writes a page to the start of `out`, and returns its size.
    pub fn write(&self, rows: &Range<usize>, out: &mut [u8]) -> usize {
        let mut at = HEADER_BYTES;
        if self.page_schema.goes_by_row(rows.len()) {
            out[0] = BY_ROW;
            at += self.write_by_row(rows, &mut out[at..]);
        } else {
            out[0] = BY_COLUMN;
            for (bytes, width) in &self.fixed {
                let size_bytes = put(&bytes[rows.start * width..rows.end * width], &mut out[at..]);
                prefetch(&bytes[rows.end * width..], if size_bytes <= 1024 { size_bytes } else { 0 });
                at += size_bytes;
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

    fn write_by_row(&self, rows: &Range<usize>, out: &mut [u8]) -> usize {
        #[inline(always)]
        fn scatter(values: &[u8], width: usize, row_bytes: usize, out: &mut [u8]) {
            for (row, value) in values.chunks_exact(width).enumerate() {
                out[row * row_bytes..][..width].copy_from_slice(value);
            }
        }
        let (row_bytes, mut before) = (self.page_schema.fixed_row_bytes, 0);
        for &(bytes, width) in self.fixed.iter().filter(|_| !rows.is_empty()) {
            let (values, out) = (&bytes[rows.start * width..rows.end * width], &mut out[before..]);
            prefetch(bytes.get(rows.start * width + READ_AHEAD_BYTES..).unwrap_or_default(), values.len());
            match width {
                0 => {}
                8 => scatter(values, 8, row_bytes, out),
                4 => scatter(values, 4, row_bytes, out),
                _ => scatter(values, width, row_bytes, out),
            }
            before += width;
        }
        rows.len() * row_bytes
    }

    fn write_fixed_nulls(&self, rows: &Range<usize>, values: &mut [u8], out: &mut [u8]) -> usize {
        let mut at = 0;
        for &(index, before, ref source) in &self.nullable {
            let (Some(valid), width) = (source.nulls_in(rows), self.fixed[index].1) else { continue };
            if at == 0 {
                at = self.fixed.len().div_ceil(8);
                out[..at].fill(0);
            }
            out[index / 8] |= 1 << (index % 8);
            let bitmap = &mut out[at..at + rows.len().div_ceil(8)];
            write_bits(valid, rows.clone(), bitmap);
            let (start, stride) = match self.page_schema.goes_by_row(rows.len()) {
                true => (before, self.page_schema.fixed_row_bytes),
                false => (rows.len() * before, width),
            };
            zero_nulls(bitmap, rows.len(), width, stride, &mut values[start..]);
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
