//! Scans: the calling thread plans batches from the trees, and workers read and decode them ahead of it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::projection::Projection;
use crate::codec::{Decoder, PAGE_ROWS_MAX};
use crate::error::{Error, Result};
use crate::member::pages;
use crate::tree::{self, Cursor, Located};
use crate::workers::Pipeline;

const BATCH_BYTES_MIN: usize = 4 << 20;
const BATCH_BYTES_MAX: usize = 48 << 20;

/// Consumers pay for each column of each batch, so wide tables get larger batches.
const BATCH_BYTES_PER_COLUMN: usize = 96 << 10;

/// Cached pages are read, checked and decoded in steps that fit in the processor's cache.
const STEP_BYTES: usize = 320 << 10;

/// Pages that updates have shuffled come in long runs only when many are read at once.
const SHUFFLED_STEP_BYTES: usize = 1 << 20;

/// A scan of no more than this is really a lookup, and uses the pool.
pub(super) const POOLED_BYTES_MAX: usize = 64 << 10;

/// A table's rows, in order, in bounded memory. It keeps the snapshot that it was made from, can move
/// between threads, and carries on in a forked child.
pub struct Scan {
    projection: Arc<Projection>,
    /// The rows not yet returned.
    rows: Range<u64>,
    planner: Option<Planner>,
    pipeline: Pipeline<RecordBatch>,
    /// Comes after the batches before it, which are good.
    planning_error: Option<Error>,
    is_started: bool,
}

/// The pages of each part that hold some rows.
pub(super) struct Work {
    pub rows: Range<u64>,
    pub lists: Vec<Vec<Located>>,
    plain_bytes: usize,
}

pub(super) struct Planner {
    /// The rows not yet planned.
    rows: Range<u64>,
    cursors: Vec<Cursor>,
    /// Each part's last page, which may reach into the next batch.
    last: Vec<Option<Located>>,
}

impl Planner {
    pub fn new(projection: &Projection, rows: Range<u64>) -> Planner {
        let trees = &projection.table.state.trees;
        let cursors =
            projection.parts.iter().map(|(group, _)| Cursor::new(&trees[*group], rows.clone())).collect();
        Planner { rows, cursors, last: vec![None; projection.parts.len()] }
    }

    pub fn is_done(&self) -> bool {
        self.rows.is_empty()
    }

    /// Takes pages from whichever part is furthest behind, until there are enough bytes for a batch.
    pub fn next(&mut self, projection: &Projection) -> Result<Work> {
        let start = self.rows.start;
        let limit = self.rows.end.min(start + projection.rows_max().min(4 * PAGE_ROWS_MAX) as u64);
        let mut lists: Vec<Vec<Located>> = self
            .last
            .iter_mut()
            .map(|last| last.take().filter(|page| page.rows.end > start).into_iter().collect())
            .collect();
        let reach = |list: &[Located]| list.last().map_or(start, |page| page.rows.end);
        let mut behind: BinaryHeap<_> =
            lists.iter().enumerate().map(|(part, list)| Reverse((reach(list), part))).collect();
        let per_column = BATCH_BYTES_PER_COLUMN * projection.schema.fields().len();
        let target_bytes = per_column.max(lists.len() << 18).clamp(BATCH_BYTES_MIN, BATCH_BYTES_MAX);
        // Batches in flight come on top of a temporary library's budget.
        let target_bytes =
            if projection.table.snapshot.pager().is_in_memory() { target_bytes / 2 } else { target_bytes };
        let mut plain_bytes = 0;
        let end = loop {
            let Some(mut furthest_behind) = behind.peek_mut() else { break limit };
            let Reverse((end, part)) = *furthest_behind;
            if end >= limit || (end > start && plain_bytes >= target_bytes) {
                break end.min(limit);
            }
            let page = match self.cursors[part].next(projection.table.pager())? {
                Some(page) if page.row_count() <= PAGE_ROWS_MAX as u64 => page,
                _ => {
                    return Err(Error::corrupt("a tree disagrees with its table").in_rows(end..self.rows.end));
                }
            };
            // One huge value must not share a batch, or offsets could overflow.
            if end > start && page.child.plain_bytes() > BATCH_BYTES_MAX {
                lists[part].push(page);
                break end;
            }
            plain_bytes += page.child.plain_bytes();
            *furthest_behind = Reverse((page.rows.end, part));
            lists[part].push(page);
        };
        for (last, list) in self.last.iter_mut().zip(&mut lists) {
            *last = list.last().cloned();
            list.pop_if(|page| page.rows.start >= end);
        }
        self.rows.start = end;
        Ok(Work {
            rows: start..end,
            plain_bytes: lists.iter().map(|list| pages::plain_bytes(list)).sum(),
            lists,
        })
    }
}

impl Scan {
    pub(super) fn new(projection: Arc<Projection>, rows: Range<u64>) -> Scan {
        Scan {
            projection,
            rows,
            planner: None,
            pipeline: Pipeline::new(),
            planning_error: None,
            is_started: false,
        }
    }

    /// The next batch. After an error there are no more.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows.is_empty() {
            return Ok(None);
        }
        let result = self.advance().map_err(|error| self.projection.table.locate(error));
        match &result {
            Ok(Some(batch)) => self.rows.start += batch.num_rows() as u64,
            _ => self.rows.start = self.rows.end,
        }
        if self.rows.is_empty() {
            // A finished scan holds no space.
            self.pipeline = Pipeline::new();
            self.planner = None;
            self.projection = self.projection.for_table(self.projection.table.unpinned());
        }
        result
    }

    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(table) = self.projection.table.after_fork()? {
            *self = Scan::new(self.projection.for_table(table), self.rows.clone());
        }
        let planner = self.planner.get_or_insert_with(|| Planner::new(&self.projection, self.rows.clone()));
        while !planner.rows.is_empty() && !self.pipeline.is_full() && self.planning_error.is_none() {
            match planner.next(&self.projection) {
                Ok(work) if !self.is_started && planner.rows.is_empty() => {
                    return read(&self.projection, &work).map(Some);
                }
                Ok(work) => {
                    let projection = self.projection.clone();
                    self.pipeline.submit(work.plain_bytes * 3 / 2, move || read(&projection, &work));
                }
                Err(error) => self.planning_error = Some(error),
            }
            self.is_started = true;
        }
        match self.pipeline.next()? {
            None => self.planning_error.take().map_or(Ok(None), Err),
            batch => Ok(batch),
        }
    }
}

fn read(projection: &Projection, work: &Work) -> Result<RecordBatch> {
    let (pager, definition) = (projection.table.pager(), &projection.table.state.definition);
    let rows = (work.rows.end - work.rows.start) as usize;
    let in_work = |error: Error| error.in_rows(work.rows.clone());
    let pointers = work.lists.iter().map(|list| tree::stored(list)).collect::<Vec<_>>().concat();
    let held_bytes: Vec<usize> = work.lists.iter().map(|list| projection.held_bytes(list)).collect();
    let is_pooled = held_bytes.iter().sum::<usize>() <= POOLED_BYTES_MAX * work.lists.len();
    let codebook = projection.table.state.codebook(pager)?;
    // What isn't cached is read all at once, to keep the device's queue deep.
    let all = (!is_pooled && !pager.is_cached(&pointers))
        .then(|| projection.fetch_cold(&pointers))
        .transpose()
        .map_err(in_work)?;
    let mut next = 0;
    let mut arrays: Vec<Vec<ArrayRef>> = Vec::with_capacity(work.lists.len());
    for (((group, slots), list), held_bytes) in projection.parts.iter().zip(&work.lists).zip(held_bytes) {
        let page_schema = &definition.groups[*group].page_schema;
        let plain_bytes = pages::plain_bytes(list);
        // Part of a page is part of its bytes.
        let listed_rows: u64 = list.iter().map(Located::row_count).sum();
        let wanted_bytes = (plain_bytes as f64 * rows as f64 / listed_rows.max(1) as f64) as usize;
        let mut decoder = Decoder::new(page_schema, codebook, slots, rows, wanted_bytes.min(plain_bytes))
            .map_err(in_work)?;
        for step in list.chunks(step_pages(list, held_bytes)) {
            if is_pooled {
                pages::append(&mut decoder, page_schema, step, &tree::load_pages(pager, step)?, &work.rows)?;
            } else if let Some(all) = &all {
                pages::append(
                    &mut decoder,
                    page_schema,
                    step,
                    &pages::from_fetched(step, all, &mut next)?,
                    &work.rows,
                )?;
            } else {
                let pointers = tree::stored(step);
                let fetched = pager.fetch(&pointers, true).map_err(|error| pages::in_pages(error, step))?;
                pages::append(
                    &mut decoder,
                    page_schema,
                    step,
                    &pages::from_fetched(step, &fetched, &mut 0)?,
                    &work.rows,
                )?;
            }
        }
        arrays.push(decoder.finish().map_err(in_work)?);
    }
    projection.batch(&arrays, rows).map_err(in_work)
}

fn step_pages(list: &[Located], held_bytes: usize) -> usize {
    let block = |located: &Located| located.child.pointer().map(|pointer| pointer.block);
    let descents = list.windows(2).filter(|pair| block(&pair[0]) > block(&pair[1])).count();
    let step_bytes = if descents * 8 > list.len() { SHUFFLED_STEP_BYTES } else { STEP_BYTES };
    (list.len() * step_bytes / held_bytes.max(1)).max(1)
}

impl Iterator for Scan {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().map_err(ArrowError::from).transpose()
    }
}

impl RecordBatchReader for Scan {
    fn schema(&self) -> SchemaRef {
        self.projection.schema.clone()
    }
}
