//! One job of a filtered scan. Each page is read once: the filter's columns are decoded and tested first, and
//! the rest only for the rows that pass.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::FilterBuilder;

use super::Matched;
use crate::codec::{Decoder, PageView, Part};
use crate::error::Result;
use crate::member::pages;
use crate::predicate::Predicate;
use crate::table::TableSnapshot;
use crate::table::projection::Projection;
use crate::table::scan::POOLED_BYTES_MAX;
use crate::tree::{self, Located};

/// Starting on a run of rows costs about as much as decoding and then dropping this many.
const RUN_COST_ROWS: usize = 24;

/// What every job of a scan shares.
pub(super) struct Reading {
    predicate: Arc<Predicate>,
    tested_columns: Vec<usize>,
    wanted_columns: Vec<usize>,
    tested: Arc<Projection>,
    pub wanted: Arc<Projection>,
    /// Both together.
    pub all: Arc<Projection>,
}

pub(super) struct Job {
    /// The rows that may match, ascending. There is at least one.
    pub ranges: Vec<Range<u64>>,
    pub is_certain: bool,
    /// The pages that hold them, for each part of `Reading::all`.
    pub lists: Vec<Vec<Located>>,
    pub plain_bytes: usize,
}

/// The pages of one group, ready to decode.
struct Loaded<'a> {
    group: usize,
    list: &'a [Located],
    views: Vec<PageView<'a>>,
}

/// The rows that are to be decoded.
struct Survivors {
    ranges: Vec<Range<u64>>,
    /// Which of those to keep, where they lie too scattered to be decoded alone.
    kept: Option<BooleanBuffer>,
}

impl Reading {
    pub fn new(table: TableSnapshot, predicate: Arc<Predicate>, wanted_columns: Vec<usize>) -> Arc<Reading> {
        let tested_columns = predicate.columns();
        let project = |columns: &[usize]| Projection::new(table.clone(), columns.to_vec(), false);
        let (tested, wanted) = (project(&tested_columns), project(&wanted_columns));
        let mut all = [&wanted_columns[..], &tested_columns].concat();
        all.sort_unstable();
        all.dedup();
        Arc::new(Reading { predicate, tested, wanted, all: project(&all), tested_columns, wanted_columns })
    }

    pub fn table(&self) -> &TableSnapshot {
        &self.all.table
    }

    pub fn for_table(&self, table: TableSnapshot) -> Arc<Reading> {
        Reading::new(table, self.predicate.clone(), self.wanted_columns.clone())
    }

    /// The job's matches, which may be none, and the row after its last.
    pub fn run(&self, job: Job) -> Result<(Matched, u64)> {
        let span = job.ranges[0].start..job.ranges[job.ranges.len() - 1].end;
        let matched = self.read(job).map_err(|error| error.in_rows(span.clone()))?;
        Ok((matched, span.end))
    }

    fn read(&self, job: Job) -> Result<Matched> {
        let (is_certain, rows) = (job.is_certain, count(&job.ranges));
        let has = |projection: &Projection, group: usize| projection.parts.iter().any(|part| part.0 == group);
        let lists = self.all.parts.iter().map(|part| part.0).zip(job.lists);
        let (first, mut rest): (Vec<_>, Vec<_>) =
            lists.partition(|(group, _)| !is_certain && has(&self.tested, *group));
        rest.retain(|(group, _)| has(&self.wanted, *group));
        self.load(&first, |first| {
            let mut matched = Matched { batch: self.no_rows(), candidates: job.ranges, passed: None };
            if !is_certain {
                let tested =
                    self.tested.batch(&self.decode(&self.tested, &[first], &matched.candidates)?, rows)?;
                let column = |column| {
                    Ok(tested.column(self.tested_columns.partition_point(|&other| other < column)).clone())
                };
                matched.passed = Some(self.predicate.test(rows, &column)?);
            }
            let count = matched.passed.as_ref().map_or(rows, BooleanBuffer::count_set_bits);
            if count == 0 {
                return Ok(matched);
            }
            let survivors = survivors(&matched, &self.wanted);
            for (_, list) in &mut rest {
                list.retain(|page| !within(&survivors.ranges, page).is_empty());
            }
            let mut arrays =
                self.load(&rest, |rest| self.decode(&self.wanted, &[first, rest], &survivors.ranges))?;
            if let Some(kept) = survivors.kept {
                let filter = FilterBuilder::new(&BooleanArray::from(kept)).optimize().build();
                for array in arrays.iter_mut().flatten() {
                    *array = filter.filter(array)?;
                }
            }
            matched.batch = self.wanted.batch(&arrays, count)?;
            Ok(matched)
        })
    }

    fn no_rows(&self) -> arrow_array::RecordBatch {
        arrow_array::RecordBatch::new_empty(Arc::new(arrow_schema::Schema::empty()))
    }

    /// Reads the pages of some groups as one request list, for `work` to use.
    fn load<T>(
        &self,
        lists: &[(usize, Vec<Located>)],
        work: impl FnOnce(&[Loaded]) -> Result<T>,
    ) -> Result<T> {
        let (pager, groups) = (self.table().pager(), &self.table().state.definition.groups);
        let all: Vec<Located> = lists.iter().flat_map(|(_, list)| list).cloned().collect();
        let (pointers, pooled, fetched);
        let bytes: Vec<Cow<[u8]>> = if self.all.held_bytes(&all) <= POOLED_BYTES_MAX * lists.len() {
            pooled = tree::load_pages(pager, &all)?;
            pooled.iter().map(|page| Cow::Borrowed(&page[..])).collect()
        } else {
            pointers = tree::stored(&all);
            fetched = if pager.is_cached(&pointers) {
                pager.fetch(&pointers, true)
            } else {
                self.all.fetch_cold(&pointers)
            }?;
            pages::from_fetched(&all, &fetched, &mut 0)?
        };
        let mut bytes = bytes.iter();
        let loaded = lists.iter().map(|(group, list)| {
            let views = list.iter().zip(bytes.by_ref()).map(|(page, bytes)| {
                PageView::new(&groups[*group].page_schema, bytes, page.row_count())
                    .map_err(|error| error.in_rows(page.rows.clone()))
            });
            Ok(Loaded { group: *group, list, views: views.collect::<Result<_>>()? })
        });
        work(&loaded.collect::<Result<Vec<_>>>()?)
    }

    /// The rows of `ranges`, for each part of `projection`.
    fn decode(
        &self,
        projection: &Projection,
        loaded: &[&[Loaded]],
        ranges: &[Range<u64>],
    ) -> Result<Vec<Vec<ArrayRef>>> {
        let (state, rows) = (&self.table().state, count(ranges));
        let codebook = state.codebook(self.table().pager())?;
        let mut loaded: Vec<&Loaded> = loaded.iter().copied().flatten().collect();
        loaded.sort_unstable_by_key(|loaded| loaded.group);
        let decode_part = |(group, slots): &(usize, Vec<usize>)| {
            let Loaded { list, views, .. } = loaded[loaded.partition_point(|loaded| loaded.group < *group)];
            let mut parts = Vec::with_capacity(list.len().max(ranges.len()));
            for (page, view) in list.iter().zip(views) {
                let offset =
                    |row: u64| (row.clamp(page.rows.start, page.rows.end) - page.rows.start) as usize;
                parts.extend(
                    within(ranges, page)
                        .iter()
                        .map(|rows| Part::new(*view, offset(rows.start)..offset(rows.end))),
                );
            }
            // Part of a page is part of its bytes.
            let share = rows as f64 / list.iter().map(Located::row_count).sum::<u64>().max(1) as f64;
            let plain_bytes = (pages::plain_bytes(list) as f64 * share) as usize;
            let mut decoder = Decoder::new(
                &state.definition.groups[*group].page_schema,
                codebook,
                slots,
                rows,
                plain_bytes,
            )?;
            decoder.append(&parts).and_then(|()| decoder.finish())
        };
        projection.parts.iter().map(decode_part).collect()
    }
}

fn count(ranges: &[Range<u64>]) -> usize {
    ranges.iter().map(|rows| (rows.end - rows.start) as usize).sum()
}

/// Those of the ascending `ranges` that overlap the page.
fn within<'a>(ranges: &'a [Range<u64>], page: &Located) -> &'a [Range<u64>] {
    let later = &ranges[ranges.partition_point(|rows| rows.end <= page.rows.start)..];
    &later[..later.iter().take_while(|rows| rows.start < page.rows.end).count()]
}

fn survivors(matched: &Matched, wanted: &Projection) -> Survivors {
    match &matched.passed {
        _ if wanted.parts.is_empty() => Survivors { ranges: Vec::new(), kept: None },
        Some(passed)
            if passed.set_slices().nth(passed.len() / RUN_COST_ROWS).is_some()
                && passed.len() > RUN_COST_ROWS =>
        {
            Survivors { ranges: matched.candidates.clone(), kept: Some(passed.clone()) }
        }
        _ => Survivors { ranges: matched.ranges().collect(), kept: None },
    }
}
