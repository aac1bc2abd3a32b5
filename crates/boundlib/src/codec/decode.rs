//! Gathering rows of plain pages into Arrow arrays: whole pages for a scan, single rows for a take.

mod builder;

use std::ops::Range;

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::output::Output;
use super::shape::{PageShape, Position};
use super::unchecked::prefetch;
use super::view::PageView;
use crate::error::{Error, Result};
use builder::{Builder, Validity};

/// Pages whose columns are copied in one sweep. A column's writes then fill whole cache lines, while the
/// pages' reads stay within the first-level cache.
const SWEEP_PAGES: usize = 16;

/// Copies up to this size are made at a fixed size, which beats a call to `memcpy`.
const SHORT_COPY_BYTES: usize = 64;

/// Some rows of a page.
pub(crate) struct Part<'a> {
    view: PageView<'a>,
    rows: Range<usize>,
}

impl<'a> Part<'a> {
    /// `rows` must be in the page.
    #[inline]
    pub fn new(view: PageView<'a>, rows: Range<usize>) -> Self {
        Part { view, rows }
    }

    pub fn whole(view: PageView<'a>) -> Self {
        Part { rows: 0..view.rows, view }
    }
}

enum Column {
    Fixed { index: usize, before: usize, width: usize, slab_at: usize, validity: Validity },
    Variable { index: usize, builder: Box<Builder> },
}

pub(crate) struct Decoder<'a> {
    shape: &'a PageShape,
    slots: &'a [usize],
    columns: Vec<Column>,
    /// The values of every fixed-width column: one allocation, however many there are.
    slab: Output,
    rows: usize,
    rows_max: usize,
}

impl<'a> Decoder<'a> {
    /// A decoder of `slots` for `rows_max` rows, which take about `plain_bytes` of their pages.
    pub fn new(
        shape: &'a PageShape,
        slots: &'a [usize],
        rows_max: usize,
        plain_bytes: usize,
    ) -> Result<Self> {
        let fixed_bytes = rows_max.saturating_mul(shape.fixed_row_bytes);
        let share_bytes = plain_bytes.saturating_sub(fixed_bytes) / shape.variable_columns.max(1);
        let mut slab_bytes = 0_usize;
        let mut columns = Vec::with_capacity(slots.len());
        for slot in slots.iter().map(|&slot| &shape.slots[slot]) {
            columns.push(match slot.position {
                Position::Fixed { index, before, width } => {
                    let slab_at = slab_bytes;
                    // An odd number of cache lines keeps the columns from contending for the same cache sets.
                    slab_bytes += (((rows_max * width).div_ceil(64) + 1) | 1) * 64;
                    Column::Fixed { index, before, width, slab_at, validity: Validity::default() }
                }
                Position::Variable { index } => Column::Variable {
                    index,
                    builder: Box::new(Builder::new(&slot.shape, rows_max, share_bytes)?),
                },
            });
        }
        let mut slab = Output::with_capacity(slab_bytes)?;
        slab.extend(slab_bytes)?;
        Ok(Decoder { shape, slots, columns, slab, rows: 0, rows_max })
    }

    pub fn append(&mut self, parts: &[Part]) -> Result<()> {
        let mut sweeps = parts.chunks(SWEEP_PAGES).peekable();
        while let Some(sweep) = sweeps.next() {
            let singles = sweeps.peek().into_iter().copied().flatten().filter(|part| part.rows.len() == 1);
            singles.for_each(|part| self.prefetch(part));
            self.sweep(sweep)?;
        }
        Ok(())
    }

    /// Starts fetching one row. Where the columns are so close that it touches most lines, that is all of them.
    fn prefetch(&self, Part { view, rows }: &Part) {
        let fixed_bytes = view.rows * self.shape.fixed_row_bytes;
        if fixed_bytes <= 64 * self.columns.len() {
            prefetch(view.fixed, fixed_bytes);
        } else {
            for column in &self.columns {
                if let Column::Fixed { before, width, .. } = column {
                    prefetch(&view.fixed[view.rows * before + rows.start * width..], 1);
                }
            }
        }
        // Its strings are about as far through their section as it is through the page.
        let variable_at = view.variable.len() * rows.start / view.rows.max(1);
        prefetch(&view.variable[variable_at..], 128);
    }

    fn sweep(&mut self, parts: &[Part]) -> Result<()> {
        let rows: usize = parts.iter().map(|part| part.rows.len()).sum();
        if self.rows + rows > self.rows_max {
            return Err(super::view::malformed());
        }
        let has_nulls = parts.iter().any(|part| !part.view.null_mask.is_empty());
        let slab = self.slab.room();
        for column in &mut self.columns {
            match column {
                Column::Fixed { index, before, width, slab_at, validity } => {
                    let out = &mut slab[*slab_at + self.rows * *width..];
                    match (*width, rows == parts.len()) {
                        (8, true) => copy_single::<8>(parts, *before, out),
                        (4, true) => copy_single::<4>(parts, *before, out),
                        (width, _) => copy_runs(parts, *before, width, out),
                    }
                    // The processor follows only a few streams of writes by itself.
                    let written_bytes = rows * *width;
                    prefetch(
                        &out[written_bytes..],
                        if written_bytes <= 2048 { written_bytes + 64 } else { 0 },
                    );
                    let mut at = self.rows;
                    for part in parts.iter().take_while(|_| has_nulls) {
                        validity.append(at, part.view.fixed_validity(*index), &part.rows);
                        at += part.rows.len();
                    }
                }
                Column::Variable { index, builder } => {
                    for part in parts {
                        builder.append(part.view.variable_column(*index)?, part.view.rows, &part.rows)?;
                    }
                }
            }
        }
        self.rows += rows;
        Ok(())
    }

    /// The arrays, of the slots' storage types.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let slab = self.slab.finish();
        let types = self.slots.iter().map(|&slot| &self.shape.slots[slot].data_type);
        let arrays = self.columns.into_iter().zip(types).map(|(column, data_type)| match column {
            Column::Fixed { width, slab_at, validity, .. } => {
                let values = slab.slice_with_length(slab_at, self.rows * width);
                build(data_type, self.rows, validity.finish(self.rows), vec![values], Vec::new())
            }
            Column::Variable { builder, .. } => builder.finish(data_type),
        });
        arrays.map(|data| data.map(make_array)).collect()
    }
}

#[inline]
fn copy_single<const WIDTH: usize>(parts: &[Part], before: usize, out: &mut [u8]) {
    for (slot, part) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(parts) {
        let at = part.view.rows * before + part.rows.start * WIDTH;
        slot.copy_from_slice(&part.view.fixed[at..at + WIDTH]);
    }
}

/// A short copy may spill into the next run's place, or the padding after the column.
#[inline]
fn copy_runs(parts: &[Part], before: usize, width: usize, out: &mut [u8]) {
    let mut at = 0;
    for part in parts {
        let source = &part.view.fixed[part.view.rows * before + part.rows.start * width..];
        let size_bytes = part.rows.len() * width;
        match source.first_chunk::<SHORT_COPY_BYTES>() {
            Some(short) if size_bytes <= SHORT_COPY_BYTES => {
                out[at..at + SHORT_COPY_BYTES].copy_from_slice(short)
            }
            _ => out[at..at + size_bytes].copy_from_slice(&source[..size_bytes]),
        }
        at += size_bytes;
    }
}

/// Arrow checks every offset and string here, so a page that lies can't lead to unsound reads.
fn build(
    data_type: &DataType,
    length: usize,
    nulls: Option<NullBuffer>,
    buffers: Vec<Buffer>,
    children: Vec<ArrayData>,
) -> Result<ArrayData> {
    let builder =
        ArrayData::builder(data_type.clone()).len(length).nulls(nulls).buffers(buffers).child_data(children);
    builder.align_buffers(true).build().map_err(invalid)
}

fn invalid(cause: arrow_schema::ArrowError) -> Error {
    Error::corrupt(format!("a page holds values that don't fit their type ({cause})"))
}

/// All the columns of one page.
pub(crate) fn decode_page(shape: &PageShape, page: &[u8], rows: u64) -> Result<Vec<ArrayRef>> {
    let (view, slots) = (PageView::new(shape, page, rows)?, shape.all_slots());
    let mut decoder = Decoder::new(shape, &slots, view.rows, page.len())?;
    decoder.append(&[Part::whole(view)])?;
    decoder.finish()
}
