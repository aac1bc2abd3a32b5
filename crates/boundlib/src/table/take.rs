//! Many rows at random: the trees level by level, then all the missing pages as one request list.

use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_array::RecordBatch;
use boundlib_io::SharedBytes;

use super::out_of_range;
use super::projection::Projection;
use crate::codec::{Decoder, PageView, Part};
use crate::error::Result;
use crate::member::pages;
use crate::store::Pager;
use crate::tree::{self, Located};
use crate::{interrupt, workers};

/// The pages held at once. A take that needs more reads them in order, in rounds.
const ROUND_BYTES: usize = 192 << 20;

const BATCH_BYTES_MAX: usize = 64 << 20;

/// Gathering is shared among the cores when each would get this many values.
const PARALLEL_VALUES_MIN: usize = 40_000;

/// Finding and loading pages are shared when each core would get this many rows, or this many reads.
const PARALLEL_ROWS_MIN: usize = 1024;
const PARALLEL_READS_MIN: usize = 64;

/// The pages looked for in the pool, to judge how many must be read.
const SAMPLE_PAGES: usize = 8;

/// A take of up to this much may go past a pool that it would only churn.
const UNPOOLED_BYTES_MAX: usize = 16 << 20;

/// How far ahead a page is asked for from memory.
const PREFETCH_ROWS: usize = 12;

/// One group's pages for some rows.
struct Found {
    list: Vec<Located>,
    /// For each row, in the order asked, its page in `list`.
    page_of: Vec<u32>,
}

pub(super) fn take(projection: &Arc<Projection>, rows: &[u64]) -> Result<Vec<RecordBatch>> {
    let table = &projection.table;
    let mut order: Vec<(u64, usize)> = rows.iter().copied().zip(0..).collect();
    order.sort_unstable_by_key(|pair| pair.0);
    if let Some(&(row, _)) = order.last().filter(|last| last.0 >= table.len()) {
        return Err(out_of_range(table.name(), row, table.len()));
    }
    let sorted: Vec<u64> = order.iter().map(|pair| pair.0).collect();
    let lists = locate(projection, &sorted)?;
    if lists.iter().map(|list| pages::plain_bytes(list)).sum::<usize>() <= ROUND_BYTES {
        return gather(projection, lists, &order, rows);
    }

    let mut batches = Vec::new();
    for round in rounds(&lists, &sorted) {
        let rows = &sorted[round];
        let within = |list: &Vec<Located>| {
            let first = list.partition_point(|page| page.rows.end <= rows[0]);
            list[first..list.partition_point(|page| page.rows.start <= rows[rows.len() - 1])].to_vec()
        };
        let order: Vec<_> = rows.iter().copied().zip(0..).collect();
        batches.extend(gather(projection, lists.iter().map(within).collect(), &order, rows)?);
        interrupt::check()?;
    }
    if rows.is_sorted() { Ok(batches) } else { reorder(projection, batches, &order) }
}

/// How many threads should read, where there is work for `wanted`.
fn readers(projection: &Projection, wanted: usize) -> usize {
    wanted.clamp(1, if projection.table.pager().is_queued() { workers::cores() } else { 1 })
}

/// `items` in a share for each core, as far as each gets `least` of them.
fn shares<T: Clone>(projection: &Projection, items: &[T], least: usize) -> Vec<(usize, Vec<T>)> {
    let size = items.len().div_ceil(readers(projection, items.len() / least)).max(1);
    items.chunks(size).map(|share| (0, share.to_vec())).collect()
}

/// Each part's pages for the sorted rows.
fn locate(projection: &Arc<Projection>, sorted: &[u64]) -> Result<Vec<Vec<Located>>> {
    let shared = projection.clone();
    let found = workers::map(shares(projection, sorted, PARALLEL_ROWS_MIN), move |rows| {
        let (table, groups) = (&shared.table, shared.parts.iter().map(|(group, _)| *group));
        groups.map(|group| table.state.trees[group].locate_all(table.pager(), &rows)).collect()
    })?;
    let join = |mut lists: Vec<Vec<Located>>, share: Vec<Vec<Located>>| {
        for (list, more) in lists.iter_mut().zip(share) {
            list.pop_if(|last| more.first().is_some_and(|first| first.rows == last.rows));
            list.extend(more);
        }
        lists
    };
    Ok(found.into_iter().reduce(join).unwrap_or_else(|| vec![Vec::new(); projection.parts.len()]))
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

/// Whether these pages would only push others out, as in a shuffled pass over a table larger than the pool.
fn would_churn(pager: &Pager, list: &[Located], parts: usize, rows: usize) -> bool {
    list.len() >= PARALLEL_READS_MIN
        && list.len() * 8 >= parts * rows * 7
        && pages::plain_bytes(list) <= UNPOOLED_BYTES_MAX
        && sample_misses(pager, list) * 4 >= SAMPLE_PAGES * 3
        && pager.may_bypass()
}

/// Gathers `span` of the rows from pages read for it alone.
fn decode_unpooled(
    projection: &Projection,
    found: &[Found],
    rows: &[u64],
    span: Range<usize>,
) -> Result<RecordBatch> {
    let own = |Found { list, page_of }: &Found| Found {
        list: page_of[span.clone()].iter().map(|&page| list[page as usize].clone()).collect(),
        page_of: (0..span.len() as u32).collect(),
    };
    let found: Vec<Found> = found.iter().map(own).collect();
    let list: Vec<Located> = found.iter().flat_map(|found| found.list.iter().cloned()).collect();
    let pointers = tree::stored(&list);
    let fetched = projection.table.pager().fetch_missed(&pointers)?;
    let pages = pages::from_fetched(&list, &fetched, &mut 0)?;
    decode(projection, &found, &pages, &rows[span.clone()], 0..span.len())
}

/// Splits sorted rows so that each part's pages fit in a round.
fn rounds(lists: &[Vec<Located>], sorted: &[u64]) -> Vec<Range<usize>> {
    let mut starts: Vec<(u64, usize)> =
        lists.iter().flatten().map(|page| (page.rows.start, page.child.plain_bytes())).collect();
    starts.sort_unstable();
    let (mut cuts, mut size_bytes) = (vec![0], 0);
    for (row, page_bytes) in starts {
        if size_bytes + page_bytes > ROUND_BYTES {
            cuts.push(sorted.partition_point(|&other| other < row));
            size_bytes = 0;
        }
        size_bytes += page_bytes;
    }
    cuts.push(sorted.len());
    cuts.dedup();
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// Puts rows that were read in ascending order back in the order asked.
fn reorder(
    projection: &Projection,
    batches: Vec<RecordBatch>,
    order: &[(u64, usize)],
) -> Result<Vec<RecordBatch>> {
    let mut places = vec![(0, 0); order.len()];
    let read = batches
        .iter()
        .enumerate()
        .flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)));
    order.iter().zip(read).for_each(|(&(_, position), place)| places[position] = place);
    let row_bytes: Vec<usize> = batches
        .iter()
        .map(|batch| {
            batch.columns().iter().map(|column| super::conform::used_bytes(column)).sum::<usize>()
                / batch.num_rows().max(1)
        })
        .collect();
    let sources: Vec<&RecordBatch> = batches.iter().collect();
    let spans = split(places.iter().map(|place| row_bytes[place.0]), projection.rows_max());
    spans
        .into_iter()
        .map(|(_, span)| {
            interrupt::check()?;
            Ok(arrow_select::interleave::interleave_record_batch(&sources, &places[span])?)
        })
        .collect()
}

/// Cuts rows of the given sizes into batches, each with its size. There is at least one.
fn split(row_bytes: impl Iterator<Item = usize>, rows_max: usize) -> Vec<(usize, Range<usize>)> {
    let mut spans = Vec::new();
    let (mut size_bytes, mut span) = (0, 0..0);
    for bytes in row_bytes {
        if !span.is_empty() && (span.len() >= rows_max || size_bytes + bytes > BATCH_BYTES_MAX) {
            spans.push((std::mem::take(&mut size_bytes), span.clone()));
            span.start = span.end;
        }
        size_bytes += bytes;
        span.end += 1;
    }
    spans.push((size_bytes, span));
    spans
}

/// Reads the pages, and gathers `rows` from them. `order` is those rows sorted, each with its position.
fn gather(
    projection: &Arc<Projection>,
    lists: Vec<Vec<Located>>,
    order: &[(u64, usize)],
    rows: &[u64],
) -> Result<Vec<RecordBatch>> {
    let all = match &lists[..] {
        [list] => Cow::Borrowed(list),
        _ => Cow::Owned(lists.concat()),
    };
    let is_pooled = !would_churn(projection.table.pager(), &all, lists.len(), rows.len());
    let pages = is_pooled.then(|| load(projection, &all)).transpose()?;
    let cores = match is_pooled {
        true => {
            (rows.len() * projection.schema.fields().len() / PARALLEL_VALUES_MIN).clamp(1, workers::cores())
        }
        false => readers(projection, all.len() / PARALLEL_READS_MIN),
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
    let jobs = split(row_bytes.into_iter(), projection.rows_max().min(rows.len().div_ceil(cores)));
    let (projection, rows) = (projection.clone(), rows.to_vec());
    workers::map(jobs, move |span| match &pages {
        Some(pages) => decode(&projection, &found, pages, &rows, span),
        None => decode_unpooled(&projection, &found, &rows, span),
    })
}

fn decode(
    projection: &Projection,
    found: &[Found],
    mut pages: &[impl Deref<Target = [u8]>],
    rows: &[u64],
    span: Range<usize>,
) -> Result<RecordBatch> {
    let mut arrays = Vec::with_capacity(found.len());
    for ((group, slots), Found { list, page_of }) in projection.parts.iter().zip(found) {
        let shape = &projection.table.state.design.groups[*group].shape;
        let own = pages.split_off(..list.len()).unwrap_or_default();
        let mut plain_bytes = 0.0;
        let mut parts = Vec::with_capacity(span.len());
        for position in span.clone() {
            if let Some(&ahead) = page_of.get(position + PREFETCH_ROWS) {
                PageView::prefetch_layout(shape, &own[ahead as usize], list[ahead as usize].row_count());
            }
            let page = page_of[position] as usize;
            let located = &list[page];
            plain_bytes += own[page].len() as f64 / located.row_count() as f64;
            let view = PageView::new(shape, &own[page], located.row_count())
                .map_err(|error| error.in_rows(located.rows.clone()))?;
            let row = (rows[position] - located.rows.start) as usize;
            parts.push(Part::new(view, row..row + 1));
        }
        let mut decoder = Decoder::new(shape, slots, parts.len(), plain_bytes.ceil() as usize)?;
        arrays.push(
            decoder
                .append(&parts)
                .and_then(|()| decoder.finish())
                .map_err(|error| pages::in_pages(error, list))?,
        );
    }
    projection.batch(&arrays, span.len())
}
