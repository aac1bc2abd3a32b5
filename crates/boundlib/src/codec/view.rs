//! Finding columns and single values in a page, without decoding it.

use super::PAGE_ROWS_MAX;
use super::bits::{Ends, bit};
use super::packed::{self, Codebook, Form, Header, Symbols};
use super::physical::{PageSchema, Position};
use super::unchecked::prefetch;
use crate::error::{Error, Result};
use crate::wire::Reader;

/// The orders that a page's fixed-width values may be in.
pub(super) const BY_COLUMN: u8 = 0;
pub(super) const BY_ROW: u8 = 3;
/// In place of an order.
pub(super) const PACKED: u8 = 4;
pub(super) const HEADER_BYTES: usize = 1;

#[cold]
pub(super) fn malformed() -> Error {
    Error::corrupt("a page is malformed")
}

/// A page whose sections are known to be in bounds.
#[derive(Clone, Copy)]
pub(crate) struct PageView<'a> {
    pub(super) rows: usize,
    pub(super) is_by_row: bool,
    /// The width of the directory's entries in a packed page, whose columns are all in `variable`. Else zero.
    packed_width: u8,
    /// From the first fixed-width column to the end of the page.
    pub(super) fixed: &'a [u8],
    pub(super) directory: &'a [u8],
    pub(super) variable: &'a [u8],
    /// A bit for each fixed-width column that has nulls here. Empty if none has.
    pub(super) null_mask: &'a [u8],
    pub(super) null_bitmaps: &'a [u8],
}

/// One value, as far as it can be had without Arrow.
pub(crate) enum Cell<'a> {
    Null,
    Bool(bool),
    /// A fixed-width value's little-endian bytes, or a string's.
    Bytes(&'a [u8]),
    /// A packed number: its value if it is an integer, and its bits if it is a float.
    Word(u64),
    /// Packed text.
    Coded(&'a Symbols, &'a [u8]),
    Nested,
}

impl<'a> PageView<'a> {
    #[inline]
    pub fn new(page_schema: &PageSchema, page: &'a [u8], rows: u64) -> Result<PageView<'a>> {
        let mut reader = Reader::new(page, "a page");
        let order = reader.u8()?;
        if order == PACKED {
            return PageView::packed(page_schema, reader, rows);
        }
        let is_by_row = order == BY_ROW;
        reader.require((is_by_row || order == BY_COLUMN) && rows <= PAGE_ROWS_MAX as u64)?;
        let (rows, fixed) = (rows as usize, reader.rest());
        reader.take(rows.saturating_mul(page_schema.fixed_row_bytes))?;
        let directory = reader.take(4 * page_schema.variable_columns)?;
        let variable =
            reader.take(Ends { width: 4, bytes: directory }.start(page_schema.variable_columns))?;
        let mut view = PageView {
            rows,
            is_by_row,
            packed_width: 0,
            fixed,
            directory,
            variable,
            null_mask: &[],
            null_bitmaps: &[],
        };
        if !reader.is_empty() {
            view.null_mask = reader.take(page_schema.fixed_columns.div_ceil(8))?;
            view.null_bitmaps = reader.rest();
            reader.require(view.null_bitmaps.len() == ones(view.null_mask) * rows.div_ceil(8))?;
        }
        Ok(view)
    }

    #[inline]
    fn packed(page_schema: &PageSchema, mut reader: Reader<'a>, rows: u64) -> Result<PageView<'a>> {
        let _plain_bytes = reader.u32()?;
        let starts = Ends::read(&mut reader, page_schema.slots.len().saturating_sub(1))?;
        reader.require(rows <= packed::PACKED_VALUES_MAX as u64)?;
        Ok(PageView {
            rows: rows as usize,
            is_by_row: false,
            packed_width: starts.width as u8,
            fixed: &[],
            directory: starts.bytes,
            variable: reader.rest(),
            null_mask: &[],
            null_bitmaps: &[],
        })
    }

    #[inline]
    pub fn is_packed(&self) -> bool {
        self.packed_width != 0
    }

    #[inline]
    fn packed_start(&self, slot: usize) -> usize {
        Ends { width: self.packed_width.into(), bytes: self.directory }.start(slot)
    }

    /// A column of a packed page, and all that follows it.
    #[inline]
    pub(super) fn packed_column(&self, slot: usize) -> Result<&'a [u8]> {
        self.variable.get(self.packed_start(slot)..).ok_or_else(malformed)
    }

    pub(super) fn packed_column_exactly(&self, slot: usize) -> Result<&'a [u8]> {
        let is_last = slot * usize::from(self.packed_width) == self.directory.len();
        let end = if is_last { self.variable.len() } else { self.packed_start(slot + 1) };
        self.variable.get(self.packed_start(slot)..end).ok_or_else(malformed)
    }

    /// Starts fetching the start of a column of a packed page, and the part where `row` should be.
    #[inline]
    pub(super) fn prefetch_packed(&self, slot: usize, row: usize) {
        if let Ok(column) = self.packed_column_exactly(slot) {
            prefetch(column, 1);
            prefetch(
                &column[(column.len() as f32 * (row as f32 / self.rows as f32)) as usize
                    % column.len().max(1)..],
                1,
            );
        }
    }

    /// The form of a column's outermost array, and the room that it takes.
    pub fn column_form(&self, page_schema: &PageSchema, slot: usize) -> Result<(Form, usize)> {
        let array = match page_schema.slots[slot].position {
            _ if self.is_packed() => self.packed_column_exactly(slot)?,
            Position::Fixed { width, .. } => return Ok((Form::Plain, width * self.rows)),
            Position::Variable { index } => self.variable_column(index)?,
        };
        Ok((Header::read(&mut Reader::new(array, "a page"), self.rows)?.form, array.len()))
    }

    /// Starts fetching what `new` will read of a page of `rows` rows.
    #[inline]
    pub fn prefetch_layout(page_schema: &PageSchema, page: &[u8], rows: u64) {
        prefetch(page, 1);
        let directory_at =
            HEADER_BYTES + (rows as usize).wrapping_mul(page_schema.fixed_row_bytes) % (1 << 32);
        prefetch(page.get(directory_at..).unwrap_or_default(), 128);
    }

    /// Starts fetching the fixed-width values of a row.
    #[inline]
    pub fn prefetch_row(page_schema: &PageSchema, page: &[u8], rows: u64, row: usize) {
        if packed::is_packed(page) {
            if let Ok(view) = PageView::new(page_schema, page, rows) {
                (0..page_schema.slots.len()).for_each(|slot| view.prefetch_packed(slot, row));
            }
            return;
        }
        let (rows, values) =
            (rows.min(PAGE_ROWS_MAX as u64) as usize, page.get(HEADER_BYTES..).unwrap_or_default());
        let (row, row_bytes) = (row.min(rows), page_schema.fixed_row_bytes);
        // Its strings are about as far through their section as it is through the page.
        let variable = values.get(rows * row_bytes..).unwrap_or_default();
        prefetch(&variable[(variable.len() * row / rows.max(1)).saturating_sub(64)..], 192);
        if page_schema.goes_by_row(rows) {
            return prefetch(values.get(row * row_bytes..).unwrap_or_default(), row_bytes + 63);
        }
        for slot in &page_schema.slots {
            if let Position::Fixed { before, width, .. } = slot.position {
                prefetch(values.get(rows * before + row * width..).unwrap_or_default(), 1);
            }
        }
    }

    /// Where a fixed-width value is, in `fixed`.
    #[inline]
    pub(super) fn fixed_at(
        &self,
        page_schema: &PageSchema,
        before: usize,
        width: usize,
        row: usize,
    ) -> usize {
        if self.is_by_row {
            row * page_schema.fixed_row_bytes + before
        } else {
            self.rows * before + row * width
        }
    }

    /// The validity bitmap of the `index`th fixed-width column, if it has nulls here.
    #[inline]
    pub(super) fn fixed_validity(&self, index: usize) -> Option<&'a [u8]> {
        if self.null_mask.is_empty() || !bit(self.null_mask, index) {
            return None;
        }
        let in_byte = (self.null_mask[index / 8] & ((1 << (index % 8)) - 1)).count_ones() as usize;
        let size_bytes = self.rows.div_ceil(8);
        Some(&self.null_bitmaps[(ones(&self.null_mask[..index / 8]) + in_byte) * size_bytes..][..size_bytes])
    }

    /// The bytes of the `index`th of the other columns.
    #[inline]
    pub(super) fn variable_column(&self, index: usize) -> Result<&'a [u8]> {
        let ends = Ends { width: 4, bytes: self.directory };
        self.variable.get(ends.start(index)..ends.start(index + 1)).ok_or_else(malformed)
    }

    /// The value, if the column is eight bytes wide and has no nulls in this page.
    #[inline]
    pub fn word(&self, page_schema: &PageSchema, slot: usize, row: usize) -> Option<u64> {
        let Position::Fixed { index, before, width: 8, .. } = page_schema.slots[slot].position else {
            return None;
        };
        let bytes = self.fixed.get(self.fixed_at(page_schema, before, 8, row)..)?.first_chunk()?;
        (self.null_mask.is_empty() || !bit(self.null_mask, index)).then(|| u64::from_le_bytes(*bytes))
    }

    /// `row` must be in the page.
    #[inline]
    pub fn cell(
        &self,
        page_schema: &PageSchema,
        slot: usize,
        row: usize,
        codebook: &'a Codebook,
    ) -> Result<Cell<'a>> {
        let (number, slot) = (slot, &page_schema.slots[slot]);
        let array = match slot.position {
            _ if self.is_packed() => self.packed_column(number)?,
            Position::Fixed { index, .. }
                if self.fixed_validity(index).is_some_and(|valid| !bit(valid, row)) =>
            {
                return Ok(Cell::Null);
            }
            Position::Fixed { before, width, .. } => {
                return Ok(Cell::Bytes(
                    &self.fixed[self.fixed_at(page_schema, before, width, row)..][..width],
                ));
            }
            Position::Variable { index } => self.variable_column(index)?,
        };
        packed::cell(array, &slot.physical, (self.rows, row), codebook)
    }
}

fn ones(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks::<8>();
    let in_words: u32 = words.iter().map(|word| u64::from_le_bytes(*word).count_ones()).sum();
    (in_words + rest.iter().map(|byte| byte.count_ones()).sum::<u32>()) as usize
}

/// Reads the start of a column or of its child: a flag, and a bitmap if there are nulls.
#[inline]
pub(super) fn read_validity<'a>(reader: &mut Reader<'a>, count: usize) -> Result<Option<&'a [u8]>> {
    match reader.u8()? {
        0 => Ok(None),
        1 => reader.take(count.div_ceil(8)).map(Some),
        _ => Err(malformed()),
    }
}

/// Reads one child of a struct or union.
pub(super) fn read_child<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let size_bytes = reader.u32()?;
    reader.take(size_bytes as usize)
}
