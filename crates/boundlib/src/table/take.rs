//! Many rows at random: the trees level by level, then all the missing pages as one request list.

mod gather;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::out_of_range;
use super::projection::Projection;
use crate::error::Result;
use crate::interrupt;

use crate::tree::Located;
use crate::workers;
use gather::gather;

/// The pages held at once. A take that needs more reads them in order, in rounds.
const ROUND_BYTES: usize = 192 << 20;

const BATCH_BYTES_MAX: usize = 64 << 20;

/// Finding and loading pages are shared when each core would get this many rows.
const PARALLEL_ROWS_MIN: usize = 1024;

pub(super) fn take(projection: &Arc<Projection>, rows: &[u64]) -> Result<Vec<RecordBatch>> {
    let table = &projection.table;
    let mut order: Vec<(u64, usize)> = rows.iter().copied().zip(0..).collect();
    order.sort_unstable_by_key(|pair| pair.0);
    if let Some(&(row, _)) = order.last().filter(|last| last.0 >= table.len()) {
        return Err(out_of_range(table.name(), row, table.len()));
    }
    let sorted: Vec<u64> = order.iter().map(|pair| pair.0).collect();
    let lists = locate(projection, &sorted)?;
    if lists.iter().map(|list| projection.held_bytes(list)).sum::<usize>() <= ROUND_BYTES {
        return gather(projection, lists, &order, rows);
    }

    let mut batches = Vec::new();
    for round in rounds(projection, &lists, &sorted) {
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

/// Splits sorted rows so that each part's pages fit in a round.
fn rounds(projection: &Projection, lists: &[Vec<Located>], sorted: &[u64]) -> Vec<Range<usize>> {
    let mut starts: Vec<(u64, usize)> = lists
        .iter()
        .flatten()
        .map(|page| (page.rows.start, projection.held_bytes(std::slice::from_ref(page))))
        .collect();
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
