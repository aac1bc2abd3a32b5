//! Gathering rows of pages into Arrow arrays: whole pages for a scan, single rows for a take.

mod builder;
mod fixed;

use std::ops::Range;

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::output::Output;
use super::packed::{Codebook, Header, Unpacker};
use super::physical::{PageSchema, Physical, Position};
use super::unchecked::prefetch;
use super::view::PageView;
use crate::error::{Error, Result};
use crate::wire::Reader;
use builder::{Builder, Validity};
use fixed::FixedColumn;

/// Pages whose columns are copied in one sweep. A column's writes then fill whole cache lines, while the
/// pages' reads stay within the first-level cache.
const SWEEP_PAGES: usize = 16;

/// A sweep of small pages takes about this many rows, so that each column's writes make a long run.
const SWEEP_ROWS: usize = 256;

/// The size of each column of text is judged from this many rows, in a batch of many times as many. Until then
/// it has at most this much room.
const JUDGED_ROWS: usize = 256;
const JUDGED_BATCH_ROWS_MIN: usize = 16 * JUDGED_ROWS;
const UNJUDGED_BYTES_MAX: usize = 16 << 10;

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
    Fixed { index: usize, validity: Validity },
    Variable { index: usize, builder: Box<Builder> },
}

pub(crate) struct Decoder<'a> {
    page_schema: &'a PageSchema,
    slots: &'a [usize],
    codebook: &'a Codebook,
    columns: Vec<Column>,
    /// The fixed-width ones among them.
    fixed: Vec<FixedColumn>,
    /// The values of every fixed-width column: one allocation, however many there are.
    slab: Output,
    rows: usize,
    rows_max: usize,
    plain_bytes: usize,
}

impl<'a> Decoder<'a> {
    /// A decoder of `slots` for `rows_max` rows, which take about `plain_bytes` of their pages.
    pub fn new(
        page_schema: &'a PageSchema,
        codebook: &'a Codebook,
        slots: &'a [usize],
        rows_max: usize,
        plain_bytes: usize,
    ) -> Result<Self> {
        let fixed_bytes = rows_max.saturating_mul(page_schema.fixed_row_bytes);
        let share_bytes = plain_bytes.saturating_sub(fixed_bytes) / page_schema.variable_columns.max(1);
        let text_bytes =
            if rows_max >= JUDGED_BATCH_ROWS_MIN { share_bytes.min(UNJUDGED_BYTES_MAX) } else { share_bytes };
        let mut slab_bytes = 0_usize;
        let (mut columns, mut fixed) = (Vec::with_capacity(slots.len()), Vec::with_capacity(slots.len()));
        for slot in slots.iter().map(|&slot| &page_schema.slots[slot]) {
            columns.push(match slot.position {
                Position::Fixed { index, before, width } => {
                    fixed.push(FixedColumn { before, width, slab_at: slab_bytes });
                    // An odd number of cache lines keeps the columns from contending for the same cache sets.
                    slab_bytes += (((rows_max * width).div_ceil(64) + 1) | 1) * 64;
                    Column::Fixed { index, validity: Validity::default() }
                }
                Position::Variable { index } => Column::Variable {
                    index,
                    builder: Box::new(Builder::new(&slot.physical, rows_max, share_bytes, text_bytes)?),
                },
            });
        }
        let mut slab = Output::with_capacity(slab_bytes)?;
        slab.extend(slab_bytes)?;
        Ok(Decoder { page_schema, codebook, slots, columns, fixed, slab, rows: 0, rows_max, plain_bytes })
    }

    pub fn append(&mut self, parts: &[Part]) -> Result<()> {
        let sweep_pages = match parts.get(parts.len() / 2).map_or(1, |part| part.rows.len()) {
            0 | 1 => SWEEP_PAGES,
            rows => (SWEEP_ROWS / rows).max(if parts[0].view.is_by_row { 1 } else { SWEEP_PAGES }),
        };
        let mut sweeps = parts.chunks(sweep_pages).peekable();
        while let Some(sweep) = sweeps.next() {
            let singles = sweeps.peek().into_iter().copied().flatten().filter(|part| part.rows.len() == 1);
            singles.for_each(|part| self.prefetch(part));
            sweep
                .chunk_by(|a, b| {
                    (a.view.is_by_row, a.view.is_packed()) == (b.view.is_by_row, b.view.is_packed())
                })
                .try_for_each(|alike| {
                    Unpacker::with(self.codebook, |unpacker| self.sweep(alike, unpacker))
                })?;
        }
        Ok(())
    }

    /// Starts fetching one row.
    fn prefetch(&self, Part { view, rows }: &Part) {
        if view.is_packed() {
            return self.slots.iter().for_each(|&slot| view.prefetch_packed(slot, rows.start));
        }
        let row_bytes = self.page_schema.fixed_row_bytes;
        if view.is_by_row && row_bytes <= 64 * self.fixed.len() {
            prefetch(&view.fixed[rows.start * row_bytes..], row_bytes + 63);
        } else {
            for &FixedColumn { before, width, .. } in &self.fixed {
                prefetch(&view.fixed[view.fixed_at(self.page_schema, before, width, rows.start)..], 1);
            }
        }
        // Its strings are about as far through their section as it is through the page.
        let variable_at = view.variable.len() * rows.start / view.rows.max(1);
        prefetch(&view.variable[variable_at..], 128);
    }

    /// `parts` are of one kind of page.
    fn sweep(&mut self, parts: &[Part], unpacker: &mut Unpacker) -> Result<()> {
        let rows: usize = parts.iter().map(|part| part.rows.len()).sum();
        if self.rows + rows > self.rows_max {
            return Err(super::view::malformed());
        }
        if parts.first().is_some_and(|part| part.view.is_packed()) {
            self.sweep_packed(parts, unpacker)?;
        } else {
            self.sweep_plain(parts, rows, unpacker)?;
        }
        if self.rows < JUDGED_ROWS
            && self.rows + rows >= JUDGED_ROWS
            && self.rows_max >= JUDGED_BATCH_ROWS_MIN
        {
            for column in &mut self.columns {
                if let Column::Variable { builder, .. } = column {
                    builder.expect(self.rows_max as f64 / (self.rows + rows) as f64, self.plain_bytes)?;
                }
            }
        }
        self.rows += rows;
        Ok(())
    }

    fn sweep_packed(&mut self, parts: &[Part], unpacker: &mut Unpacker) -> Result<()> {
        let mut fixed = self.fixed.iter();
        for (column, &slot) in self.columns.iter_mut().zip(self.slots) {
            match (column, &self.page_schema.slots[slot].physical) {
                (Column::Fixed { validity, .. }, &Physical::Fixed { width, number }) => {
                    let slab_at = fixed.next().ok_or_else(super::view::malformed)?.slab_at;
                    let (out, mut at) = (&mut self.slab.room()[slab_at..], self.rows);
                    for Part { view, rows } in parts {
                        let mut reader = Reader::new(view.packed_column(slot)?, "a page");
                        let header = Header::read(&mut reader, view.rows)?;
                        validity.append(at, header.validity, rows);
                        let out = &mut out[at * width..(at + rows.len()) * width];
                        unpacker.numbers((header, &mut reader), (number, width), (view.rows, rows), out)?;
                        at += rows.len();
                    }
                }
                (Column::Variable { builder, .. }, _) => {
                    for Part { view, rows } in parts {
                        builder.append(view.packed_column(slot)?, view.rows, rows, unpacker)?;
                    }
                }
                _ => return Err(super::view::malformed()),
            }
        }
        Ok(())
    }

    fn sweep_plain(&mut self, parts: &[Part], rows: usize, unpacker: &mut Unpacker) -> Result<()> {
        if parts.first().is_some_and(|part| part.view.is_by_row) {
            fixed::from_rows(
                parts,
                self.page_schema.fixed_row_bytes,
                &self.fixed,
                self.slab.room(),
                self.rows,
            );
        } else {
            fixed::from_columns(parts, rows, &self.fixed, self.slab.room(), self.rows);
        }
        let has_nulls = parts.iter().any(|part| !part.view.null_mask.is_empty());
        for column in &mut self.columns {
            match column {
                Column::Fixed { .. } if !has_nulls => {}
                Column::Fixed { index, validity } => {
                    let mut at = self.rows;
                    for part in parts {
                        validity.append(at, part.view.fixed_validity(*index), &part.rows);
                        at += part.rows.len();
                    }
                }
                Column::Variable { index, builder } => {
                    for part in parts {
                        builder.append(
                            part.view.variable_column(*index)?,
                            part.view.rows,
                            &part.rows,
                            unpacker,
                        )?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The arrays, of the slots' storage types.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let slab = self.slab.finish();
        let types = self.slots.iter().map(|&slot| &self.page_schema.slots[slot].data_type);
        let mut fixed = self.fixed.iter();
        let arrays = self.columns.into_iter().zip(types).map(|(column, data_type)| match column {
            Column::Fixed { validity, .. } => {
                let &FixedColumn { width, slab_at, .. } = fixed.next().ok_or_else(super::view::malformed)?;
                let values = slab.slice_with_length(slab_at, self.rows * width);
                build(data_type, self.rows, validity.finish(self.rows), vec![values], Vec::new())
            }
            Column::Variable { builder, .. } => builder.finish(data_type),
        });
        arrays.map(|data| data.map(make_array)).collect()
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

/// All the columns of one plain page.
pub(crate) fn decode_page(page_schema: &PageSchema, page: &[u8], rows: u64) -> Result<Vec<ArrayRef>> {
    let (view, slots) = (PageView::new(page_schema, page, rows)?, page_schema.all_slots());
    let mut decoder = Decoder::new(page_schema, Codebook::empty(), &slots, view.rows, page.len())?;
    decoder.append(&[Part::whole(view)])?;
    decoder.finish()
}
