//! Choosing the rows that a filter has to read.

use std::ops::Range;

use super::bounds::{Bounds, summaries_of};
use super::{TableSnapshot, index};
use crate::error::{Error, Result};
use crate::predicate::{Predicate, Verdict};

/// Rows that may match.
#[derive(Clone)]
pub(super) struct Stretch {
    pub rows: Range<u64>,
    /// Whether all of them are known to, so that they need no test.
    pub is_certain: bool,
}

impl Stretch {
    pub fn len(&self) -> u64 {
        self.rows.end - self.rows.start
    }
}

#[derive(Default)]
pub(super) struct Plan {
    /// Ascending, and never empty. Every match is in one.
    pub stretches: Vec<Stretch>,
    /// The columns of the index that chose them, if one did.
    pub index: Option<Vec<String>>,
}

impl Plan {
    /// For the matches among `rows`.
    pub fn new(table: &TableSnapshot, predicate: &Predicate, rows: Range<u64>) -> Result<Plan> {
        let mut plan = Plan::default();
        let verdict = predicate.verdict(&|_| None);
        let mut end = rows.start;
        if verdict == Verdict::Unknown {
            // A lookup of a few rows must not pay for reading every zone's bounds.
            if let Some(plan) = Plan::by_index(table, predicate, &rows, index::FEW_ROWS)? {
                return Ok(plan);
            }
            match plan.add_zones(table, predicate, &rows, &mut end) {
                // The rows are all there without their bounds, and `verify` tells of the damage.
                Ok(()) | Err(Error::Corrupt(_)) => {}
                Err(other) => return Err(other),
            }
        }
        plan.add(end..rows.end, verdict);
        let untested_rows =
            plan.stretches.iter().filter(|stretch| !stretch.is_certain).map(Stretch::len).sum();
        Ok(Plan::by_index(table, predicate, &rows, untested_rows)?.unwrap_or(plan))
    }

    /// The plan that an index gives, if that is cheaper than testing `scanned_rows` rows.
    fn by_index(
        table: &TableSnapshot,
        predicate: &Predicate,
        rows: &Range<u64>,
        scanned_rows: u64,
    ) -> Result<Option<Plan>> {
        let found = match index::candidates(table, predicate, scanned_rows) {
            Ok(Some(found)) => found,
            // As with bounds, damage only costs time.
            Ok(None) | Err(Error::Corrupt(_)) => return Ok(None),
            Err(other) => return Err(other),
        };
        let mut plan = Plan { stretches: Vec::new(), index: Some(found.index_columns) };
        for row in found.rows.into_iter().filter(|row| rows.contains(row)) {
            plan.add(row..row + 1, Verdict::Unknown);
        }
        Ok(Some(plan))
    }

    /// Judges the zones that overlap `rows`, and moves `end` past each.
    fn add_zones(
        &mut self,
        table: &TableSnapshot,
        predicate: &Predicate,
        rows: &Range<u64>,
        end: &mut u64,
    ) -> Result<()> {
        let Some(bounds) = Bounds::of(&table.state)? else { return Ok(()) };
        let (columns, sizes) = (predicate.columns(), bounds.sizes(table.pager())?);
        let ids: Vec<u64> =
            columns.iter().map(|&column| table.state.definition.declaration.column_ids[column]).collect();
        let ends = sizes.iter().scan(0, |end, &rows| {
            *end += u64::from(rows);
            Some(*end)
        });
        let ends: Vec<u64> = ends.collect();
        let first = ends.partition_point(|&end| end <= rows.start);
        let after_last = (ends.partition_point(|&end| end < rows.end) + 1).min(ends.len());
        bounds.read(table.pager(), first as u64..after_last as u64, |number, bytes| {
            let summaries = summaries_of(bytes, &ids)?;
            let verdict =
                predicate.verdict(&|column| summaries[columns.binary_search(&column).ok()?].as_ref());
            let start = std::mem::replace(end, ends[number as usize].min(rows.end));
            self.add(start..*end, verdict);
            Ok(())
        })
    }

    /// `rows` come after all that it has.
    fn add(&mut self, rows: Range<u64>, verdict: Verdict) {
        let is_certain = verdict == Verdict::AllMatch;
        match self.stretches.last_mut() {
            _ if rows.is_empty() || verdict == Verdict::NoneMatch => {}
            Some(last) if last.rows.end == rows.start && last.is_certain == is_certain => {
                last.rows.end = rows.end
            }
            _ => self.stretches.push(Stretch { rows, is_certain }),
        }
    }
}
