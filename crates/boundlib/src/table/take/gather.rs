//! Reads the pages that a take has found, through the pool or past it, and gathers its rows from them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use boundlib_io::SharedBytes;

use super::{PARALLEL_ROWS_MIN, readers, shares, split};
use crate::codec::{Decoder, PageSchema, PageView, Part};
use crate::error::Result;
use crate::member::pages;
use crate::store::Pager;
use crate::table::projection::Projection;
use crate::tree::{self, Located};
use crate::workers;

/// Gathering is shared among the cores when each would get this many values, or this many reads.
const PARALLEL_VALUES_MIN: usize = 40_000;
const PARALLEL_READS_MIN: usize = 64;

/// The pages looked for in the pool, to judge how many must be read.
const SAMPLE_PAGES: usize = 8;

/// The pages that must all be in the kernel's cache, for the rest to be taken to be.
const CACHE_PROBES: usize = 4;
/// A take of more pages than this must come twice before the pool keeps them.
const ADMITTED_BYTES_MAX: usize = 8 << 20;

/// Past the pool, pages are read into one buffer of about this size, over and over.
const STEP_BYTES: usize = 2 << 20;
/// The same for pages in the kernel's cache, which are then checked and decoded before they leave the processor's.
const CACHED_STEP_BYTES: usize = 256 << 10;

/// How far ahead a page is asked for from memory.
const PREFETCH_ROWS: usize = 12;

/// One group's pages for some rows.
struct Found {
    list: Vec<Located>,
    /// For each row, in the order asked, its page in `list`.
    page_of: Vec<u32>,
}

/// `order` is `rows` sorted, each with its position.
pub(super) fn gather(
    projection: &Arc<Projection>,
    lists: Vec<Vec<Located>>,
    order: &[(u64, usize)],
    rows: &[u64],
) -> Result<Vec<RecordBatch>> {
    let all = match &lists[..] {
        [list] => Cow::Borrowed(list),
        _ => Cow::Owned(lists.concat()),
    };
    let (pooled, threads) = if goes_past_pool(projection, &all, lists.len() * rows.len()) {
        // Each thread lets its queue run dry between steps, so a long take has two for each core.
        let steps = projection.held_bytes(&all) / STEP_BYTES;
        let threads = readers(projection, all.len() / PARALLEL_READS_MIN);
        (None, if threads > 1 && steps >= 4 * threads { 2 * threads } else { threads })
    } else {
        let values = rows.len() * projection.schema.fields().len();
        (Some(load(projection, &all)?), (values / PARALLEL_VALUES_MIN).clamp(1, workers::cores()))
    };
    let mut row_bytes = vec![0; rows.len()];
    let find = |list: Vec<Located>| {
        let (mut page_of, mut page) = (vec![0; rows.len()], 0);
        for &(row, position) in order {
            while list[page].rows.end <= row {
                page += 1;
            }
            page_of[position] = page as u32;
            row_bytes[position] +=
                (list[page].child.plain_bytes() as f32 / list[page].row_count() as f32) as usize;
        }
        Found { list, page_of }
    };
    let found: Vec<Found> = lists.into_iter().map(find).collect();
    let jobs = split(row_bytes.into_iter(), projection.rows_max().min(rows.len().div_ceil(threads)));
    let (projection, rows) = (projection.clone(), rows.to_vec());
    workers::map(jobs, move |span| decode(&projection, &found, pooled.as_deref(), &rows, span))
}

/// Whether these pages, few of which serve two of the `uses`, are unlikely to be wanted again soon: a long
/// list that not even the kernel has seen, or part of a shuffled pass over a table larger than the pool.
fn goes_past_pool(projection: &Projection, list: &[Located], uses: usize) -> bool {
    let pager = projection.table.pager();
    let is_long = || projection.held_bytes(list) > ADMITTED_BYTES_MAX;
    let is_unseen = || list[list.len() / 2].child.pointer().is_some_and(|pointer| pager.is_unseen(pointer));
    list.len() >= PARALLEL_READS_MIN
        && list.len() * 8 >= uses * 7
        && sample_misses(pager, list) * 2 >= SAMPLE_PAGES
        && if is_long() { is_unseen() } else { pager.may_bypass() }
}

/// Of some of the pages, how many the pool lacks.
fn sample_misses(pager: &Pager, list: &[Located]) -> usize {
    let sample = list.iter().step_by(list.len().div_ceil(SAMPLE_PAGES).max(1));
    sample.filter(|page| page.child.pointer().is_some_and(|pointer| !pager.is_pooled(pointer))).count()
}

/// The kernel's work for each read is enough to fill one core before the device is busy.
fn load(projection: &Arc<Projection>, list: &[Located]) -> Result<Vec<SharedBytes>> {
    let pager = projection.table.pager();
    if list.len() < 2 * PARALLEL_READS_MIN {
        return tree::load_pages(pager, list);
    }
    let is_cold = sample_misses(pager, list) * 2 >= SAMPLE_PAGES;
    let (least, shared) = (if is_cold { PARALLEL_READS_MIN } else { PARALLEL_ROWS_MIN }, projection.clone());
    let loaded = workers::map(shares(projection, list, least), move |share| {
        tree::load_pages(shared.table.pager(), &share)
    })?;
    Ok(loaded.into_iter().flatten().collect())
}

/// The batch of `span` of the rows. `pooled` is every part's pages in turn, unless they are still to be read.
fn decode(
    projection: &Projection,
    found: &[Found],
    mut pooled: Option<&[SharedBytes]>,
    rows: &[u64],
    span: Range<usize>,
) -> Result<RecordBatch> {
    let (rows, mut arrays) = (&rows[span.clone()], Vec::with_capacity(found.len()));
    let codebook = projection.table.state.codebook(projection.table.pager())?;
    for ((group, slots), Found { list, page_of }) in projection.parts.iter().zip(found) {
        let (page_schema, page_of) =
            (&projection.table.state.definition.groups[*group].page_schema, &page_of[span.clone()]);
        let (mut row_bytes, mut page_bytes) = (0.0, 0);
        for located in page_of.iter().map(|&page| &list[page as usize]) {
            row_bytes += located.child.plain_bytes() as f64 / located.row_count() as f64;
            page_bytes += projection.held_bytes(std::slice::from_ref(located));
        }
        let in_list = |error| pages::in_pages(error, list);
        let mut decoder = None;
        // It is made once some pages have been checked, since their entries size its memory.
        let mut append = |parts: &[Part]| {
            let decoder = match &mut decoder {
                Some(decoder) => decoder,
                none => none.insert(Decoder::new(
                    page_schema,
                    codebook,
                    slots,
                    rows.len(),
                    row_bytes.ceil() as usize,
                )?),
            };
            decoder.append(parts).map_err(in_list)
        };
        if let Some(own) = pooled.as_mut().and_then(|pooled| pooled.split_off(..list.len())) {
            append(&parts(page_schema, rows, |at| {
                (&list[page_of[at] as usize], &own[page_of[at] as usize])
            })?)?;
        } else {
            let pager = projection.table.pager();
            let is_cached = |at: usize| {
                page_of
                    .get(at)
                    .is_none_or(|&page| pager.is_cached(&tree::stored(&list[page as usize..][..1])))
            };
            let is_cached = (0..CACHE_PROBES).all(|probe| is_cached(probe * rows.len() / CACHE_PROBES));
            let step_bytes = if is_cached { CACHED_STEP_BYTES } else { STEP_BYTES };
            let step_rows = (rows.len() * step_bytes / page_bytes.max(1)).max(1);
            for (rows, page_of) in rows.chunks(step_rows).zip(page_of.chunks(step_rows)) {
                let step: Vec<Located> = page_of.iter().map(|&page| list[page as usize].clone()).collect();
                let pointers = tree::stored(&step);
                let fetched = pager.fetch_missed(&pointers)?;
                let plain = pages::from_fetched(&step, &fetched, &mut 0)?;
                append(&parts(page_schema, rows, |at| (&step[at], &plain[at]))?)?;
            }
        }
        let decoder = decoder.map_or_else(|| Decoder::new(page_schema, codebook, slots, 0, 0), Ok)?;
        arrays.push(decoder.finish().map_err(in_list)?);
    }
    projection.batch(&arrays, rows.len())
}

/// Each of `rows` in its page, which `page_at` gives by the row's position.
fn parts<'a>(
    page_schema: &PageSchema,
    rows: &[u64],
    page_at: impl Fn(usize) -> (&'a Located, &'a [u8]),
) -> Result<Vec<Part<'a>>> {
    let mut parts = Vec::with_capacity(rows.len());
    for (position, row) in rows.iter().enumerate() {
        if position + PREFETCH_ROWS < rows.len() {
            let (ahead, page) = page_at(position + PREFETCH_ROWS);
            PageView::prefetch_layout(page_schema, page, ahead.row_count());
        }
        let (located, page) = page_at(position);
        let view = PageView::new(page_schema, page, located.row_count())
            .map_err(|error| error.in_rows(located.rows.clone()))?;
        let row = (row - located.rows.start) as usize;
        parts.push(Part::new(view, row..row + 1));
    }
    Ok(parts)
}
