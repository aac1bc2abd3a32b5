//! Writing packed pages: whole, or an old one with some of its columns replaced.

use std::ops::Range;

use arrow_array::{Array as _, ArrayRef};

use super::array::{Array, packable_bytes};
use super::codebook::Leaf;
use super::grower::{Books, Grower};
use super::read::Header;
use crate::codec::bits::{end_width, write_ends};
use crate::codec::physical::{PageSchema, Physical};
use crate::codec::source::Source;
use crate::codec::view::{PACKED, PageView};
use crate::error::Result;

/// The first byte, the plain size, and the width of the directory's entries.
const HEADER_BYTES: usize = 6;

pub(crate) fn is_packed(page: &[u8]) -> bool {
    page.first() == Some(&PACKED)
}

/// About the size that a page of a table would have plain, and never less than its own.
pub(crate) fn unpacked_bytes(page: &[u8]) -> usize {
    match *page {
        [PACKED, a, b, c, d, ..] => {
            page.len().max(u32::from_le_bytes([a, b, c, d]).min(i32::MAX as u32) as usize)
        }
        _ => page.len(),
    }
}

/// Makes `out` the page whose columns, which start at `starts` after the first, are `columns`.
fn assemble(plain_bytes: usize, starts: &[usize], columns: &[u8], out: &mut Vec<u8>) {
    let last = starts.last().copied().unwrap_or(0);
    out.clear();
    out.push(PACKED);
    out.extend_from_slice(&(plain_bytes as u32).to_le_bytes());
    out.resize(HEADER_BYTES + starts.len() * end_width(last), 0);
    write_ends(starts.iter().copied(), last, &mut out[HEADER_BYTES - 1..]);
    out.extend_from_slice(columns);
}

fn pack<'a>(
    source: &'a Source,
    physical: &Physical,
    column_id: u64,
    outliers: &[usize],
    grower: &Grower,
) -> Array<'a> {
    Array::new(source, physical, outliers, &mut Books { grower, leaf: Leaf { column_id, position: 0 } })
}

/// Columns in their packed forms, from which pages are cut.
pub(crate) struct PackedEncoder<'a> {
    arrays: Vec<Array<'a>>,
    starts: Vec<usize>,
    columns: Vec<u8>,
}

impl PackedEncoder<'_> {
    /// Runs `work` on the packed `columns`, or on `None` if less than `packable_bytes_min` of them might shrink.
    pub fn with<T>(
        page_schema: &PageSchema,
        (columns, column_ids): (&[&ArrayRef], &[u64]),
        packable_bytes_min: usize,
        grower: &Grower,
        work: impl FnOnce(Option<&mut PackedEncoder>) -> Result<T>,
    ) -> Result<T> {
        let physicals = || page_schema.slots.iter().map(|slot| &slot.physical);
        let sources = columns.iter().zip(physicals()).map(|(column, physical)| Source::new(column, physical));
        let (sources, rows) =
            (sources.collect::<Result<Vec<_>>>()?, columns.first().map_or(0, |column| column.len()));
        let packable =
            sources.iter().zip(physicals()).map(|(source, physical)| packable_bytes(source, physical, rows));
        if packable.sum::<usize>() < packable_bytes_min {
            return work(None);
        }
        let arrays = sources.iter().zip(physicals()).zip(column_ids);
        let arrays =
            arrays.map(|((source, physical), &id)| pack(source, physical, id, &[], grower)).collect();
        work(Some(&mut PackedEncoder { arrays, starts: Vec::new(), columns: Vec::new() }))
    }

    /// Chooses how to store `rows`. `size` and `write` then take those, or fewer that have the same start.
    pub fn plan(&mut self, rows: &Range<usize>) {
        self.arrays.iter_mut().for_each(|array| array.plan(rows));
    }

    /// At least what `write` will take, and never less for more rows.
    pub fn size(&self, rows: &Range<usize>) -> usize {
        let columns_bytes = self.arrays.iter().map(|array| array.size(rows)).sum();
        HEADER_BYTES + self.arrays.len().saturating_sub(1) * end_width(columns_bytes) + columns_bytes
    }

    /// Makes `out` the page of `rows`, which would take `plain_bytes` plain.
    pub fn write(&mut self, rows: &Range<usize>, plain_bytes: usize, out: &mut Vec<u8>) {
        self.starts.clear();
        self.columns.clear();
        for array in &self.arrays {
            self.starts.push(self.columns.len());
            array.write(rows, &mut self.columns);
        }
        assemble(plain_bytes, self.starts.get(1..).unwrap_or_default(), &self.columns, out);
    }
}

/// New values for some columns of packed pages. The other columns are copied without being unpacked.
pub(crate) struct Repacker<'a> {
    page_schema: &'a PageSchema,
    /// Each slot, in ascending order, with its column's id and all its values in the pages.
    columns: &'a [(usize, u64, ArrayRef)],
    arrays: Vec<Array<'a>>,
    grower: &'a Grower,
}

impl Repacker<'_> {
    pub fn with<T>(
        page_schema: &PageSchema,
        columns: &[(usize, u64, ArrayRef)],
        grower: &Grower,
        work: impl FnOnce(&mut Repacker) -> Result<T>,
    ) -> Result<T> {
        let physical = |slot: usize| &page_schema.slots[slot].physical;
        let sources = columns.iter().map(|(slot, _, values)| Source::new(values, physical(*slot)));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let arrays = sources
            .iter()
            .zip(columns)
            .map(|(source, &(slot, id, _))| pack(source, physical(slot), id, &[], grower));
        work(&mut Repacker { page_schema, columns, arrays: arrays.collect(), grower })
    }

    /// The packed `page` with `rows` of the new values, unless that takes more than `size_bytes_max`.
    /// `changed` are the rows of the page whose values are new.
    pub fn repack(
        &mut self,
        page: &[u8],
        rows: Range<usize>,
        changed: &[usize],
        size_bytes_max: usize,
    ) -> Result<Option<Vec<u8>>> {
        let view = PageView::new(self.page_schema, page, rows.len() as u64)?;
        let (mut starts, mut columns, mut next) = (Vec::new(), Vec::with_capacity(size_bytes_max + 64), 0);
        for slot in 0..self.page_schema.slots.len() {
            starts.push(columns.len());
            let old = view.packed_column_exactly(slot)?;
            if self.columns.get(next).is_none_or(|column| column.0 != slot) {
                columns.extend_from_slice(old);
                continue;
            }
            self.arrays[next].plan(&rows);
            let size_bytes = self.arrays[next].size(&rows);
            let spared = match self.page_schema.slots[slot].physical {
                Physical::Fixed { width, .. } if size_bytes > old.len() + width * changed.len() => {
                    self.with_outliers(next, old, &rows, changed)?.filter(|spared| spared.len() < size_bytes)
                }
                _ => None,
            };
            match spared {
                Some(spared) => columns.extend_from_slice(&spared),
                None => self.arrays[next].write(&rows, &mut columns),
            }
            next += 1;
        }
        let mut out = Vec::with_capacity(size_bytes_max);
        assemble(unpacked_bytes(page), &starts[1..], &columns, &mut out);
        Ok(Some(out).filter(|out| out.len() <= size_bytes_max))
    }

    /// A column of numbers whose new values, like its old exceptions, are kept from widening its frame.
    fn with_outliers(
        &self,
        column: usize,
        old: &[u8],
        rows: &Range<usize>,
        changed: &[usize],
    ) -> Result<Option<Vec<u8>>> {
        let (slot, id, values) = &self.columns[column];
        let physical = &self.page_schema.slots[*slot].physical;
        let Physical::Fixed { width, .. } = *physical else { return Ok(None) };
        let mut outliers = Header::exception_rows(old, rows.len(), width)?;
        outliers.extend_from_slice(changed);
        let source = Source::new(&values.slice(rows.start, rows.len()), physical)?;
        let (mut array, mut out) = (pack(&source, physical, *id, &outliers, self.grower), Vec::new());
        array.plan(&(0..rows.len()));
        array.write(&(0..rows.len()), &mut out);
        Ok(Some(out))
    }
}
