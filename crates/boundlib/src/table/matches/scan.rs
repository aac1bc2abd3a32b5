//! A filtered scan: the calling thread finds the pages of the plan's rows, and workers read and test them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, SchemaRef};

use super::read::{Job, Reading};
use crate::error::{Error, Result};
use crate::member::pages;
use crate::predicate::Predicate;
use crate::table::TableSnapshot;
use crate::table::plan::Stretch;
use crate::table::scan::Planner;
use crate::workers::Pipeline;

/// Short stretches share a job until their pages are this large.
const JOB_BYTES_MIN: usize = 2 << 20;

/// The nodes above this many stretches are read as one list.
const STRETCHES_AHEAD: usize = 1024;

/// Some matches, at least one.
pub struct Matched {
    /// The columns that were asked for.
    pub batch: RecordBatch,
    pub(super) candidates: Vec<Range<u64>>,
    /// Which of the candidates these are, unless they are all.
    pub(super) passed: Option<BooleanBuffer>,
}

impl Matched {
    /// Their row numbers in the table, ascending.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let firsts = self
            .candidates
            .iter()
            .scan(0, |first, rows| Some(std::mem::replace(first, *first + (rows.end - rows.start) as usize)));
        self.candidates.iter().zip(firsts).flat_map(|(rows, first)| match &self.passed {
            None => vec![rows.clone()],
            Some(passed) => {
                let passed = passed.slice(first, (rows.end - rows.start) as usize);
                passed
                    .set_slices()
                    .map(|(start, end)| rows.start + start as u64..rows.start + end as u64)
                    .collect()
            }
        })
    }
}

/// The rows that match a filter, in order, in bounded memory. Like a [`Scan`](crate::table::Scan), it keeps its
/// snapshot, can move between threads, and carries on in a forked child.
pub struct MatchScan {
    reading: Arc<Reading>,
    /// What has not been returned yet.
    stretches: VecDeque<Stretch>,
    /// Every row before this has been returned or ruled out.
    position: u64,
    /// How many of the stretches have been planned or begun, and how many have their nodes in the pool.
    begun: usize,
    located: usize,
    planner: Option<(Planner, bool)>,
    /// Each job's matches, and the row after its last.
    pipeline: Pipeline<(Matched, u64)>,
    /// Comes after the batches before it, which are good.
    planning_error: Option<Error>,
}

impl MatchScan {
    pub(super) fn new(
        table: TableSnapshot,
        predicate: Arc<Predicate>,
        columns: Vec<usize>,
        stretches: Vec<Stretch>,
    ) -> Self {
        MatchScan::resumed(Reading::new(table, predicate, columns), stretches.into(), 0)
    }

    fn resumed(reading: Arc<Reading>, mut stretches: VecDeque<Stretch>, position: u64) -> Self {
        stretches.iter_mut().take(1).for_each(|first| first.rows.start = first.rows.start.max(position));
        let (pipeline, planner) = (Pipeline::new(), None);
        MatchScan {
            reading,
            stretches,
            position,
            begun: 0,
            located: 0,
            planner,
            pipeline,
            planning_error: None,
        }
    }

    /// Every row before this one has been returned, or doesn't match.
    pub fn reached(&self) -> u64 {
        self.position
    }

    /// The next matches. After an error there are no more.
    pub fn next_matched(&mut self) -> Result<Option<Matched>> {
        let result = self.advance().map_err(|error| self.reading.table().locate(error));
        if result.is_err() || self.stretches.is_empty() {
            // A finished scan holds no space.
            let reading = self.reading.for_table(self.reading.table().unpinned());
            *self = MatchScan::resumed(reading, VecDeque::new(), self.position);
        }
        result
    }

    fn advance(&mut self) -> Result<Option<Matched>> {
        if !self.stretches.is_empty()
            && let Some(table) = self.reading.table().after_fork()?
        {
            let stretches = std::mem::take(&mut self.stretches);
            *self = MatchScan::resumed(self.reading.for_table(table), stretches, self.position);
        }
        while !self.stretches.is_empty() {
            let Some((matched, end)) = self.next_job()? else {
                return self.planning_error.take().map_or(Ok(None), Err);
            };
            self.position = end;
            while self.stretches.front().is_some_and(|first| first.rows.end <= end) {
                self.stretches.pop_front();
                (self.begun, self.located) = (self.begun.saturating_sub(1), self.located.saturating_sub(1));
            }
            if matched.batch.num_rows() > 0 {
                return Ok(Some(matched));
            }
        }
        Ok(None)
    }

    fn is_planned(&self) -> bool {
        self.begun == self.stretches.len() && self.planner.is_none()
    }

    fn next_job(&mut self) -> Result<Option<(Matched, u64)>> {
        while !self.is_planned() && !self.pipeline.is_full() && self.planning_error.is_none() {
            match self.plan() {
                Ok(job) if self.is_planned() && self.pipeline.is_empty() => {
                    return self.reading.run(job).map(Some);
                }
                Ok(job) => {
                    let reading = self.reading.clone();
                    self.pipeline.submit(job.plain_bytes * 3 / 2, move || reading.run(job));
                }
                Err(error) => self.planning_error = Some(error),
            }
        }
        self.pipeline.next()
    }

    fn plan(&mut self) -> Result<Job> {
        let all = self.reading.all.clone();
        let mut job = Job {
            ranges: Vec::new(),
            is_certain: true,
            lists: vec![Vec::new(); all.parts.len()],
            plain_bytes: 0,
        };
        let (mut rows, rows_max) = (0, all.rows_max().min(crate::codec::PAGE_ROWS_MAX) as u64);
        while job.plain_bytes < JOB_BYTES_MIN && !self.is_planned() {
            let (mut planner, is_certain) = match self.planner.take() {
                Some(begun) => begun,
                None if rows > 0 && rows + self.stretches[self.begun].len() > rows_max => break,
                None => self.begin()?,
            };
            let work = planner.next(&all)?;
            for (list, mut more) in job.lists.iter_mut().zip(work.lists) {
                more.retain(|page| list.last().is_none_or(|last| last.rows != page.rows));
                job.plain_bytes += pages::plain_bytes(&more);
                list.extend(more);
            }
            rows += work.rows.end - work.rows.start;
            job.ranges.push(work.rows);
            job.is_certain &= is_certain;
            if !planner.is_done() {
                self.planner = Some((planner, is_certain));
                break;
            }
        }
        Ok(job)
    }

    fn begin(&mut self) -> Result<(Planner, bool)> {
        let all = &self.reading.all;
        if self.begun == self.located {
            let starts =
                self.stretches.range(self.begun..).take(STRETCHES_AHEAD).map(|stretch| stretch.rows.start);
            let starts: Vec<u64> = starts.collect();
            for (group, _) in all.parts.iter().filter(|_| starts.len() > 1) {
                all.table.state.trees[*group].locate_all(all.table.pager(), &starts)?;
            }
            self.located += starts.len();
        }
        let Stretch { rows, is_certain } = self.stretches[self.begun].clone();
        self.begun += 1;
        Ok((Planner::new(all, rows), is_certain))
    }
}

impl Iterator for MatchScan {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_matched().map(|matched| Some(matched?.batch)).map_err(ArrowError::from).transpose()
    }
}

impl RecordBatchReader for MatchScan {
    fn schema(&self) -> SchemaRef {
        self.reading.wanted.schema.clone()
    }
}
