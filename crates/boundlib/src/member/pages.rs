//! Work on one column group's pages that reads, edits and checkpoints share.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::ArrayRef;
use boundlib_io::Extent;

use super::{Group, PageSink};
use crate::codec::{Decoder, Encoder, PageSchema, PageView, Part};
use crate::error::{Error, Result};
use crate::store::{Fetched, Pager};
use crate::tree::{self, Child, Located, Replacement, Tree};

/// Adds the rows of `pages` that lie in `rows` to the decoder.
pub(crate) fn append(
    decoder: &mut Decoder,
    page_schema: &PageSchema,
    list: &[Located],
    pages: &[impl AsRef<[u8]>],
    rows: &Range<u64>,
) -> Result<()> {
    decoder.append(&parts(page_schema, list, pages, rows)?).map_err(|error| in_pages(error, list))
}

fn parts<'a>(
    page_schema: &PageSchema,
    list: &[Located],
    pages: &'a [impl AsRef<[u8]>],
    rows: &Range<u64>,
) -> Result<Vec<Part<'a>>> {
    let mut parts = Vec::with_capacity(list.len());
    for (located, page) in list.iter().zip(pages) {
        let view = PageView::new(page_schema, page.as_ref(), located.row_count())
            .map_err(|error| error.in_rows(located.rows.clone()))?;
        let within =
            |row: u64| (row.clamp(located.rows.start, located.rows.end) - located.rows.start) as usize;
        parts.push(Part::new(view, within(rows.start)..within(rows.end)));
    }
    Ok(parts)
}

pub(crate) fn in_pages(error: Error, list: &[Located]) -> Error {
    match (list.first(), list.last()) {
        (Some(first), Some(last)) => error.in_rows(first.rows.start..last.rows.end),
        _ => error,
    }
}

pub(crate) fn plain_bytes(list: &[Located]) -> usize {
    list.iter().map(|located| located.child.plain_bytes()).sum()
}

/// The plain pages of `list`, whose stored ones are in `fetched` from position `next` on.
pub(crate) fn from_fetched<'a>(
    list: &'a [Located],
    fetched: &'a Fetched,
    next: &mut usize,
) -> Result<Vec<Cow<'a, [u8]>>> {
    let mut pages = Vec::with_capacity(list.len());
    for located in list {
        pages.push(match &located.child {
            Child::FreshPage(page) => Cow::Borrowed(&page[..]),
            _ => {
                *next += 1;
                fetched.plain(*next - 1).map_err(|error| error.in_rows(located.rows.clone()))?
            }
        });
    }
    Ok(pages)
}

/// Every row and column of the pages given.
pub(crate) fn decode(
    page_schema: &PageSchema,
    list: &[Located],
    pages: &[impl AsRef<[u8]>],
) -> Result<Vec<ArrayRef>> {
    // The pages are checked first, since their rows bound the allocation.
    let (parts, slots) = (parts(page_schema, list, pages, &(0..u64::MAX))?, page_schema.all_slots());
    let rows = list.iter().map(|located| located.row_count() as usize).sum();
    let mut decoder = Decoder::new(page_schema, &slots, rows, plain_bytes(list))?;
    decoder.append(&parts).and_then(|()| decoder.finish()).map_err(|error| in_pages(error, list))
}

/// The same, read through the pool.
pub(crate) fn decode_all(pager: &Pager, page_schema: &PageSchema, list: &[Located]) -> Result<Vec<ArrayRef>> {
    decode(page_schema, list, &tree::load_pages(pager, list)?)
}

/// Cuts `rows` rows of the group's own columns into pages.
pub(crate) fn encode<'a>(
    group: &Group,
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
    sink: &mut PageSink,
) -> Result<Vec<u64>> {
    let encoder = Encoder::new(&group.page_schema, columns)?;
    group.paging.cut(&encoder, 0..rows, group.paging.page_bytes_of(&encoder, &(0..rows)), false, sink)
}

pub(crate) fn encode_fresh<'a>(
    group: &Group,
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
) -> Result<Vec<(u64, Child)>> {
    let mut sink = PageSink::Fresh(Vec::new());
    let counts = encode(group, columns, rows, &mut sink)?;
    Ok(counts.into_iter().zip(sink.finish()?).collect())
}

/// Joins the small fresh pages that small commits leave, with each other and with a partly filled page
/// before those at the end, so that a table built row by row is as compact as one written at once.
pub(super) fn repack_fresh(
    pager: &Pager,
    tree: &mut Tree,
    group: &Group,
    freed: &mut Vec<Extent>,
) -> Result<()> {
    let fill = |page: &Located| {
        let size_bytes = page.child.plain_bytes() as f64;
        let row_bytes = size_bytes / page.row_count() as f64;
        (size_bytes + row_bytes) / group.paging.page_bytes_for(row_bytes, 0) as f64
    };
    let mut replacements = Vec::new();
    for run in tree.fresh_pages().chunk_by(|a, b| a.rows.end == b.rows.start) {
        let mut run = run.to_vec();
        let mut rows = run[0].rows.start..run[run.len() - 1].rows.end;
        let is_at_end = rows.end == tree.rows;
        if is_at_end && rows.start > 0 {
            let before = tree.locate(pager, rows.start - 1)?;
            // A damaged page is left as it is, so that it doesn't hold up every later commit.
            if fill(&before) <= 1.0 && before.page(pager).is_ok() {
                rows.start = before.rows.start;
                run.insert(0, before);
            }
        }
        let count = (rows.end - rows.start) as usize;
        let is_loose = is_at_end || run.iter().any(|page| fill(page) < 0.5);
        if run.len() > 1 && is_loose && count <= group.page_schema.rows_max() {
            let columns = decode_all(pager, &group.page_schema, &run)?;
            replacements.push(Replacement { rows, pages: encode_fresh(group, &columns, count)? });
        }
    }
    tree.splice(pager, replacements, freed)
}
