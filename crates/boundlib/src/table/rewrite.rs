//! Updates and deletes: read the pages touched, change their rows, and put new pages in their place.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, UInt64Array, make_array};
use arrow_data::transform::MutableArrayData;
use arrow_select::take::take;
use boundlib_io::BLOCK_BYTES;

use super::conform::Chunk;
use super::loader::FRESH_BYTES_MAX;
use crate::codec::{Codebook, Decoder, Grower, Overwrite, PageView, Part, Patcher, Repacker, is_packed};
use crate::error::Result;
use crate::member::{Cutter, Group, PageSink, TableState, pages};
use crate::state::Edit;
use crate::store::Pager;
use crate::tree::{self, Located, Replacement};
use crate::workers;

/// A change that touches no more pages than this keeps the new ones in memory, and can be logged.
const FRESH_PAGES_BYTES_MAX: usize = 2 << 20;

/// A delete that frees more than this is not logged: replay would have to walk all that it freed.
const LOGGED_FREED_BLOCKS_MAX: u64 = 4096;

/// With more columns changed than this, and than half of them, a page would seldom still fit its blocks.
const REPACKED_COLUMNS_MIN: usize = 4;

const JOB_BYTES: usize = 4 << 20;

pub(super) struct Update {
    /// Ascending, distinct and in range.
    pub rows: Vec<u64>,
    /// Ascending.
    pub columns: Vec<usize>,
    /// A value of each column for each row.
    pub values: Chunk,
}

impl Update {
    /// The positions of the rows that lie in `page`.
    fn within(&self, page: &Located) -> Range<usize> {
        let position = |bound: u64| self.rows.partition_point(|&row| row < bound);
        position(page.rows.start)..position(page.rows.end)
    }

    /// The new values of `group`'s columns, each with its slot in the group.
    fn values_of(&self, group: &Group) -> impl Iterator<Item = (usize, &ArrayRef)> {
        group.slots().filter_map(|(slot, column)| {
            self.columns.binary_search(&column).ok().map(|position| (slot, &self.values.columns[position]))
        })
    }
}

#[derive(Clone)]
enum Change {
    Update(Arc<Update>),
    /// Ascending, in range, and neither empty nor touching.
    Delete(Arc<[Range<u64>]>),
}

/// Some pages of one group, to be read, changed and written together.
struct Job {
    group: usize,
    list: Vec<Located>,
    /// Where each page belongs, if the new ones are to go there.
    homes: Vec<Option<u64>>,
    sink: PageSink,
}

pub(super) fn update(edit: &mut Edit, table: &mut TableState, update: &Arc<Update>) -> Result<()> {
    let mut groups: Vec<usize> =
        update.columns.iter().map(|&column| table.definition.columns[column].group).collect();
    groups.sort_unstable();
    groups.dedup();
    let touched = groups
        .into_iter()
        .map(|group| Ok((group, table.trees[group].locate_all(edit.pager(), &update.rows)?)));
    let touched = touched.collect::<Result<_>>()?;
    let is_small = update.values.size_bytes() <= FRESH_BYTES_MAX;
    let replacements = rewrite(edit, table, touched, Change::Update(update.clone()), is_small)?;
    table
        .trees
        .iter_mut()
        .zip(replacements)
        .try_for_each(|(tree, replacements)| edit.splice(tree, replacements))
}

pub(super) fn delete(edit: &mut Edit, table: &mut TableState, ranges: &Arc<[Range<u64>]>) -> Result<()> {
    let bounds: Vec<u64> = ranges.iter().flat_map(|range| [range.start, range.end - 1]).collect();
    let is_covered = |page: &Located| {
        let range = &ranges[ranges.partition_point(|range| range.end <= page.rows.start)];
        range.start <= page.rows.start && page.rows.end <= range.end
    };
    let (mut touched, mut dropped) = (Vec::new(), Vec::new());
    for (group, tree) in table.trees.iter().enumerate() {
        let mut partial = tree.locate_all(edit.pager(), &bounds)?;
        partial.retain(|page| !is_covered(page));
        let page_of = |row: u64| {
            partial
                .get(partial.partition_point(|page| page.rows.end <= row))
                .filter(|page| page.rows.contains(&row))
        };
        let whole_pages = ranges.iter().map(|range| {
            page_of(range.start).map_or(range.start, |page| page.rows.end)
                ..page_of(range.end - 1).map_or(range.end, |page| page.rows.start)
        });
        dropped.push(
            whole_pages
                .filter(|rows| !rows.is_empty())
                .map(|rows| Replacement { rows, pages: Vec::new() })
                .collect::<Vec<_>>(),
        );
        touched.push((group, partial));
    }
    let replacements = rewrite(edit, table, touched, Change::Delete(ranges.clone()), true)?;
    let blocks = |table: &TableState| table.trees.iter().map(|tree| tree.blocks).sum::<u64>();
    let blocks_before = blocks(table);
    for ((tree, mut replacements), dropped) in table.trees.iter_mut().zip(replacements).zip(dropped) {
        replacements.extend(dropped);
        replacements.sort_by_key(|replacement| replacement.rows.start);
        edit.splice(tree, replacements)?;
    }
    if blocks_before.saturating_sub(blocks(table)) > LOGGED_FREED_BLOCKS_MAX {
        edit.require_checkpoint();
    }
    table.rows -= ranges.iter().map(|range| range.end - range.start).sum::<u64>();
    Ok(())
}

/// The replacements for each of the table's groups.
fn rewrite(
    edit: &mut Edit,
    table: &mut TableState,
    touched: Vec<(usize, Vec<Located>)>,
    change: Change,
    is_small: bool,
) -> Result<Vec<Vec<Replacement>>> {
    let touched_bytes: usize = touched.iter().map(|(_, list)| pages::plain_bytes(list)).sum();
    let stays_fresh = edit.is_replaying() || (is_small && touched_bytes <= FRESH_PAGES_BYTES_MAX);
    let mut jobs = Vec::new();
    for (group, list) in touched {
        let rows_max = table.definition.groups[group].page_schema.rows_max() as u64;
        let mut pages = list.into_iter().peekable();
        while let Some(first) = pages.next() {
            let (mut size_bytes, mut rows, mut list) =
                (first.child.plain_bytes(), first.row_count(), vec![first]);
            while let Some(page) = pages.next_if(|page| {
                size_bytes + page.child.plain_bytes() <= JOB_BYTES && rows + page.row_count() <= rows_max
            }) {
                size_bytes += page.child.plain_bytes();
                rows += page.row_count();
                list.push(page);
            }
            let (mut sink, mut homes) = (PageSink::Fresh(Vec::new()), vec![None; list.len()]);
            if !stays_fresh {
                let batch = edit.batch(size_bytes + size_bytes / 8)?;
                if batch.fills_holes() {
                    homes = table.trees[group].homes(edit.pager(), &list)?;
                }
                sink = PageSink::Stored(batch);
            }
            jobs.push((3 * size_bytes, Job { group, list, homes, sink }));
        }
    }
    let (pager, groups) = (edit.pager().clone(), table.definition.groups.clone());
    let codebook = table.codebook(&pager)?;
    let grower = Arc::new(if stays_fresh { Grower::frozen(codebook) } else { Grower::new(codebook) });
    let (before, shared) = (table.clone(), grower.clone());
    let work = move |job: Job| {
        let books = (before.codebook(&pager)?, &*shared);
        Ok((job.group, run(&pager, &groups[job.group], books, &change, job)?))
    };
    let results = match stays_fresh {
        true => jobs.into_iter().map(|(_, job)| work(job)).collect::<Result<_>>()?,
        false => workers::map(jobs, work)?,
    };
    if edit.needs_checkpoint() {
        edit.keep_codebook(table, &grower)?;
    }
    let mut replacements: Vec<Vec<Replacement>> = table.trees.iter().map(|_| Vec::new()).collect();
    for (group, found) in results {
        replacements[group].extend(found);
    }
    Ok(replacements)
}

fn run(
    pager: &Pager,
    group: &Group,
    (codebook, grower): (&Codebook, &Grower),
    change: &Change,
    job: Job,
) -> Result<Vec<Replacement>> {
    let (list, pointers) = (&job.list, tree::stored(&job.list));
    let (pooled, fetched);
    let plain: Vec<Cow<[u8]>> = if let PageSink::Fresh(_) = job.sink {
        pooled = tree::load_pages(pager, list)?;
        pooled.iter().map(|page| Cow::Borrowed(&page[..])).collect()
    } else {
        fetched = pager.fetch_replaced(&pointers).map_err(|error| pages::in_pages(error, list))?;
        pages::from_fetched(list, &fetched, &mut 0)?
    };
    let patcher = match change {
        Change::Update(update) => Some((update, Patcher::new(&group.page_schema, update.values_of(group))?)),
        Change::Delete(_) => None,
    };
    let patches = list.iter().zip(&plain).map(|(page, bytes)| {
        let Some((update, patcher)) = &patcher else { return Ok(None) };
        let changes = update.within(page).map(|at| ((update.rows[at] - page.rows.start) as usize, at));
        patcher.overwrites(bytes, page.row_count(), changes).map_err(|error| error.in_rows(page.rows.clone()))
    });
    let patches: Vec<Option<Vec<Overwrite>>> = patches.collect::<Result<_>>()?;

    let repacked = match change {
        Change::Update(update) => repack(group, (codebook, grower), (list, &plain), update)?,
        Change::Delete(_) => vec![None; list.len()],
    };

    // The other pages are decoded, changed and cut again.
    let (rest, rest_plain): (Vec<Located>, Vec<&[u8]>) = (0..list.len())
        .filter(|&index| patches[index].is_none() && repacked[index].is_none())
        .map(|index| (list[index].clone(), &plain[index][..]))
        .unzip();
    let (columns, kept) = changed(group, codebook, &rest, &rest_plain, change)?;
    let (mut sink, mut kept, mut spans) = (job.sink, kept.into_iter(), Vec::new());
    // New values that stay in memory are packed by the next checkpoint, which may add them to the codebook.
    let is_delete = matches!(change, Change::Delete(_));
    let grower = (is_delete || matches!(sink, PageSink::Stored(_))).then_some(grower);
    Cutter::with(group, &Vec::from_iter(&columns), grower, |cutter| {
        let (mut index, mut start) = (0, 0);
        for run in list.chunk_by(|a, b| is_delete && a.rows.end == b.rows.start) {
            sink.aim(job.homes[index]);
            let mut counts = vec![run[0].row_count()];
            if let Some(overwrites) = &patches[index] {
                group.paging.push_patched(
                    &group.page_schema,
                    (&plain[index], counts[0]),
                    overwrites,
                    &mut sink,
                )?;
            } else if let Some(page) = &repacked[index] {
                sink.push_packed(page)?;
            } else {
                let rows = start..start + kept.by_ref().take(run.len()).sum::<usize>();
                start = rows.end;
                counts = cutter.cut(rows, (run.len() == 1).then(|| group.held_bytes(&run[0])), &mut sink)?;
            }
            spans.push((run[0].rows.start..run[run.len() - 1].rows.end, counts));
            index += run.len();
        }
        Ok(())
    })?;
    let mut children = sink.finish()?.into_iter();
    let replacements = spans.into_iter().map(|(rows, counts)| Replacement {
        rows,
        pages: counts.into_iter().zip(children.by_ref()).collect(),
    });
    Ok(replacements.collect())
}

/// Those of the update's columns, each with its slot, in which it changes a value of these pages. Whole rows are
/// often given for the sake of a column or two.
fn changed_columns<'a>(
    group: &Group,
    codebook: &Codebook,
    (list, bytes): (&[Located], &[&[u8]]),
    update: &'a Update,
) -> Result<Vec<(usize, &'a ArrayRef)>> {
    let given: Vec<_> = update.values_of(group).collect();
    if given.len() == 1 {
        return Ok(given);
    }
    let (mut parts, mut positions) = (Vec::new(), Vec::new());
    for (page, bytes) in list.iter().zip(bytes) {
        let view = PageView::new(&group.page_schema, bytes, page.row_count())?;
        for at in update.within(page) {
            let row = (update.rows[at] - page.rows.start) as usize;
            parts.push(Part::new(view, row..row + 1));
            positions.push(at as u64);
        }
    }
    let (slots, positions): (Vec<usize>, _) =
        (given.iter().map(|pair| pair.0).collect(), UInt64Array::from(positions));
    let mut decoder = Decoder::new(&group.page_schema, codebook, &slots, parts.len(), 0)?;
    let old = decoder
        .append(&parts)
        .and_then(|()| decoder.finish())
        .map_err(|error| pages::in_pages(error, list))?;
    // Arrow compares flat values by their bits, so a zero of the other sign is a change.
    let is_same = |old: &ArrayRef, values: &ArrayRef| {
        !values.data_type().is_nested()
            && take(values, &positions, None).is_ok_and(|new| new.to_data() == old.to_data())
    };
    Ok(given
        .into_iter()
        .zip(&old)
        .filter(|((_, values), old)| !is_same(old, values))
        .map(|pair| pair.0)
        .collect())
}

/// For each packed page that still fits its blocks afterwards, the page with just the updated columns packed anew.
fn repack(
    group: &Group,
    (codebook, grower): (&Codebook, &Grower),
    (list, bytes): (&[Located], &[Cow<[u8]>]),
    update: &Update,
) -> Result<Vec<Option<Vec<u8>>>> {
    let mut repacked = vec![None; list.len()];
    let packed: Vec<usize> = (0..list.len()).filter(|&index| is_packed(&bytes[index])).collect();
    if packed.is_empty() {
        return Ok(repacked);
    }
    let (list, bytes): (Vec<Located>, Vec<&[u8]>) =
        packed.iter().map(|&index| (list[index].clone(), &bytes[index][..])).unzip();
    let changed = changed_columns(group, codebook, (&list, &bytes), update)?;
    let slots: Vec<usize> = changed.iter().map(|&(slot, _)| slot).collect();
    if list.len() > 1 && slots.len() > REPACKED_COLUMNS_MIN.max(group.columns.len() / 2) {
        return Ok(repacked);
    }
    let (old, pieces) =
        (pages::decode(&group.page_schema, codebook, &slots, &list, &bytes)?, updated_pieces(&list, update));
    let columns = changed
        .into_iter()
        .zip(&old)
        .map(|((slot, values), old)| Ok((slot, group.column_ids[slot], assemble(&[old, values], &pieces)?)));
    Repacker::with(&group.page_schema, &columns.collect::<Result<Vec<_>>>()?, grower, |repacker| {
        let mut start = 0;
        for ((page, bytes), index) in list.iter().zip(bytes).zip(packed) {
            let changed: Vec<usize> =
                update.within(page).map(|at| (update.rows[at] - page.rows.start) as usize).collect();
            let rows = start..start + page.row_count() as usize;
            start = rows.end;
            repacked[index] =
                repacker.repack(bytes, rows, &changed, bytes.len().next_multiple_of(BLOCK_BYTES))?;
        }
        Ok(repacked)
    })
}

/// The pages' rows after the change, and how many of them come from each page.
fn changed(
    group: &Group,
    codebook: &Codebook,
    list: &[Located],
    plain: &[&[u8]],
    change: &Change,
) -> Result<(Vec<ArrayRef>, Vec<usize>)> {
    if list.is_empty() {
        return Ok(Default::default());
    }
    let mut columns =
        pages::decode(&group.page_schema, codebook, &group.page_schema.all_slots(), list, plain)?;
    let kept = match change {
        Change::Update(update) => {
            let pieces = updated_pieces(list, update);
            for (slot, values) in update.values_of(group) {
                columns[slot] = assemble(&[&columns[slot], values], &pieces)?;
            }
            list.iter().map(|page| page.row_count() as usize).collect()
        }
        Change::Delete(ranges) => apply_delete(&mut columns, list, ranges)?,
    };
    Ok((columns, kept))
}

/// The given ranges of the given sources, one after another.
fn assemble(sources: &[&ArrayRef], pieces: &[(usize, Range<usize>)]) -> Result<ArrayRef> {
    let sources: Vec<_> = sources.iter().map(|source| source.to_data()).collect();
    let rows = pieces.iter().map(|(_, rows)| rows.len()).sum();
    let mut out = MutableArrayData::try_new(sources.iter().collect(), false, rows)?;
    for (source, rows) in pieces.iter().filter(|(_, rows)| !rows.is_empty()) {
        out.try_extend(*source, rows.start, rows.end)?;
    }
    Ok(make_array(out.freeze()))
}

/// The rows of the pages after the update, as ranges of their old rows and of the update's values.
fn updated_pieces(list: &[Located], update: &Update) -> Vec<(usize, Range<usize>)> {
    let (old, new) = (0, 1);
    let mut pieces: Vec<(usize, Range<usize>)> = Vec::new();
    let (mut page_at, mut done) = (0, 0);
    for page in list {
        for next in update.within(page) {
            let at = page_at + (update.rows[next] - page.rows.start) as usize;
            match pieces.last_mut() {
                Some((_, last)) if at == done && last.end == next => last.end += 1,
                _ => pieces.extend([(old, done..at), (new, next..next + 1)]),
            }
            done = at + 1;
        }
        page_at += page.row_count() as usize;
    }
    pieces.push((old, done..page_at));
    pieces
}

/// Returns the rows that each page keeps.
fn apply_delete(columns: &mut [ArrayRef], list: &[Located], ranges: &[Range<u64>]) -> Result<Vec<usize>> {
    let (mut pieces, mut kept, mut page_at) = (Vec::new(), Vec::new(), 0);
    for page in list {
        let at = |row: u64| page_at + (row.clamp(page.rows.start, page.rows.end) - page.rows.start) as usize;
        let first = ranges.partition_point(|range| range.end <= page.rows.start);
        let (mut from, pieces_before) = (page_at, pieces.len());
        for range in ranges[first..].iter().take_while(|range| range.start < page.rows.end) {
            pieces.push((0, from..at(range.start)));
            from = at(range.end);
        }
        page_at = at(page.rows.end);
        pieces.push((0, from..page_at));
        kept.push(pieces[pieces_before..].iter().map(|(_, rows)| rows.len()).sum());
    }
    for array in columns {
        *array = assemble(&[array], &pieces)?;
    }
    Ok(kept)
}
