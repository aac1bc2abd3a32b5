//! Updating a page without decoding it, where each new value takes exactly the old one's room.

use arrow_array::ArrayRef;

use super::packed::Codebook;
use super::physical::PageSchema;
use super::source::Source;
use super::view::{Cell, PageView};
use crate::error::Result;

/// Bytes to put at an offset in a page.
pub(crate) type Overwrite<'a> = (usize, &'a [u8]);

/// New values for some of a page's columns.
pub(crate) struct Patcher<'a> {
    page_schema: &'a PageSchema,
    sources: Vec<(usize, Source)>,
}

impl<'a> Patcher<'a> {
    /// `columns` are slots of the page schema, each with values of its type.
    pub fn new<'b>(
        page_schema: &'a PageSchema,
        columns: impl IntoIterator<Item = (usize, &'b ArrayRef)>,
    ) -> Result<Self> {
        let source = |(slot, values): (usize, &ArrayRef)| {
            Ok((slot, Source::new(values, &page_schema.slots[slot].physical)?))
        };
        Ok(Patcher { page_schema, sources: columns.into_iter().map(source).collect::<Result<_>>()? })
    }

    /// What turns `page` into the new one, or `None` if it is packed, or a null, a length or a nested value would change.
    /// `changes` are a row of the page and the row of the values for it.
    pub fn overwrites(
        &self,
        page: &[u8],
        rows: u64,
        changes: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Option<Vec<Overwrite<'_>>>> {
        let view = PageView::new(self.page_schema, page, rows)?;
        if view.is_packed() {
            return Ok(None);
        }
        let mut overwrites = Vec::new();
        for (row, source_row) in changes {
            for (slot, source) in &self.sources {
                match (view.cell(self.page_schema, *slot, row, Codebook::empty())?, source.cell(source_row)) {
                    (Cell::Null, Cell::Null) => {}
                    (Cell::Bool(old), Cell::Bool(new)) if old == new => {}
                    (Cell::Bytes(old), Cell::Bytes(new)) if is_same(old, new) => {}
                    (Cell::Bytes(old), Cell::Bytes(new)) if old.len() == new.len() => {
                        overwrites.push((old.as_ptr().addr() - page.as_ptr().addr(), new));
                    }
                    _ => return Ok(None),
                }
            }
        }
        Ok(Some(overwrites))
    }
}

/// Most values are words, for which a call to `memcmp` would cost more than all the rest.
#[inline]
fn is_same(old: &[u8], new: &[u8]) -> bool {
    match (<[u8; 8]>::try_from(old), <[u8; 8]>::try_from(new)) {
        (Ok(old), Ok(new)) => old == new,
        _ => old == new,
    }
}

/// Writes `page` with its overwrites to `out`, which is as long.
pub(crate) fn apply_overwrites(page: &[u8], overwrites: &[Overwrite], out: &mut [u8]) {
    out.copy_from_slice(page);
    for &(at, bytes) in overwrites {
        out[at..at + bytes.len()].copy_from_slice(bytes);
    }
}
