//! Work on one column group's pages that reads, edits and checkpoints share.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::ArrayRef;

use super::{Cutter, Group, PageSink};
use crate::codec::{Codebook, Decoder, Grower, PageSchema, PageView, Part};
use crate::error::{Error, Result};
use crate::store::{Fetched, Pager};
use crate::tree::{self, Child, Cursor, Located, Tree};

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

/// Every row of some columns of the pages given.
pub(crate) fn decode(
    page_schema: &PageSchema,
    codebook: &Codebook,
    slots: &[usize],
    list: &[Located],
    pages: &[impl AsRef<[u8]>],
) -> Result<Vec<ArrayRef>> {
    // The pages are checked first, since their rows bound the allocation.
    let parts = parts(page_schema, list, pages, &(0..u64::MAX))?;
    let rows = list.iter().map(|located| located.row_count() as usize).sum();
    let mut decoder = Decoder::new(page_schema, codebook, slots, rows, plain_bytes(list))?;
    decoder.append(&parts).and_then(|()| decoder.finish()).map_err(|error| in_pages(error, list))
}

/// Every row and column, read through the pool.
pub(crate) fn decode_all(
    pager: &Pager,
    page_schema: &PageSchema,
    codebook: &Codebook,
    list: &[Located],
) -> Result<Vec<ArrayRef>> {
    decode(page_schema, codebook, &page_schema.all_slots(), list, &tree::load_pages(pager, list)?)
}

/// The whole of a tree of one column, which is not packed.
pub(crate) fn decode_tree(pager: &Pager, group: &Group, tree: &Tree) -> Result<ArrayRef> {
    let mut cursor = Cursor::new(tree, 0..tree.rows);
    let list: Vec<_> = std::iter::from_fn(|| cursor.next(pager).transpose()).collect::<Result<_>>()?;
    Ok(decode_all(pager, &group.page_schema, Codebook::empty(), &list)?.swap_remove(0))
}

/// Cuts `rows` rows of the group's own columns into pages, which are packed only if there is a `grower`.
pub(crate) fn encode<'a>(
    group: &Group,
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
    grower: Option<&Grower>,
    sink: &mut PageSink,
) -> Result<Vec<u64>> {
    let mut cut =
        |slots: Vec<&ArrayRef>| Cutter::with(group, &slots, grower, |cutter| cutter.cut(0..rows, None, sink));
    match group.retired.is_empty() {
        true => cut(Vec::from_iter(columns)),
        false => cut(Vec::from_iter(&group.with_retired(columns.into_iter().cloned(), rows))),
    }
}

pub(crate) fn encode_fresh<'a>(
    group: &Group,
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
) -> Result<Vec<(u64, Child)>> {
    let mut sink = PageSink::Fresh(Vec::new());
    let counts = encode(group, columns, rows, None, &mut sink)?;
    Ok(counts.into_iter().zip(sink.finish()?).collect())
}
