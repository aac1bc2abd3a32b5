//! Using an index to narrow down the rows that a filter has to read.

use std::ops::Bound;

use arrow_array::ArrayRef;

use super::key::{Key, Part, Parts};
use super::search::{Probe, search};
use super::source::{Few, Source};
use super::{Index, by_key_form};
use crate::error::Result;
use crate::predicate::{Predicate, Wanted};
use crate::table::TableSnapshot;

/// Reading a block alone costs about as much as this many in a scan.
const RANDOM_READ_COST: u64 = 2;

/// So few rows are cheap to fetch whatever the table's size.
pub(in crate::table) const FEW_ROWS: u64 = 32;

/// The rows that an index says may match.
pub(in crate::table) struct Candidates {
    /// Ascending.
    pub rows: Vec<u64>,
    pub index_columns: Vec<String>,
}

/// What a filter asks of an index's first columns: one of some values in each, then perhaps one of some ranges.
#[derive(Default)]
struct Constraints {
    values: Vec<(Parts, usize)>,
    /// Both ends are included, which may let in a few more rows than match.
    ranges: Option<Vec<(Option<Parts>, Option<Parts>)>>,
}

/// The fewest rows that any index offers, if fetching them is cheaper than scanning `scanned_rows`.
pub(in crate::table) fn candidates(
    table: &TableSnapshot,
    predicate: &Predicate,
    scanned_rows: u64,
) -> Result<Option<Candidates>> {
    let (state, mut best) = (&table.state, None::<Candidates>);
    for index in Index::all(state) {
        let index = index?;
        let blocks = state.trees[state.definition.columns[index.columns[0]].group].blocks;
        let scanned_blocks =
            (u128::from(blocks) * u128::from(scanned_rows) / u128::from(state.rows.max(1))) as u64;
        let worth = (scanned_blocks / RANDOM_READ_COST).max(FEW_ROWS).min(scanned_rows) as usize;
        let rows_max = best.as_ref().map_or(worth, |best| best.rows.len().saturating_sub(1));
        if rows_max > 0
            && let Some(constraints) = Constraints::of(table, predicate, &index, worth)?
            && let Some(rows) = by_key_form!(index, state, rows(table, &index, &constraints, rows_max))?
        {
            best = Some(Candidates {
                rows,
                index_columns: index.names(state).into_iter().map(String::from).collect(),
            });
        }
    }
    Ok(best)
}

impl Constraints {
    /// On as many columns as need no more than `probes_max` lookups. `None` if the index is of no use.
    fn of(
        table: &TableSnapshot,
        predicate: &Predicate,
        index: &Index,
        probes_max: usize,
    ) -> Result<Option<Self>> {
        let (mut constraints, mut probes) = (Constraints::default(), 1_usize);
        let end = |bound: &Bound<ArrayRef>| match bound {
            Bound::Included(value) | Bound::Excluded(value) => Parts::new(value).map(Some),
            Bound::Unbounded => Ok(None),
        };
        for &column in &index.columns {
            match predicate.wanted(column, &table.without_rows(column)?)? {
                Some(Wanted::Values(values)) if probes.saturating_mul(values.len()) <= probes_max => {
                    probes *= values.len();
                    constraints.values.push((Parts::new(&values)?, values.len()));
                }
                Some(Wanted::Ranges(ranges)) if probes.saturating_mul(ranges.len()) <= probes_max => {
                    let ranges = ranges.iter().map(|(least, greatest)| Ok((end(least)?, end(greatest)?)));
                    constraints.ranges = Some(ranges.collect::<Result<_>>()?);
                    break;
                }
                _ => break,
            }
        }
        let columns = constraints.values.len() + usize::from(constraints.ranges.is_some());
        Ok(Some(constraints).filter(|_| columns > 0 && index.covers(columns)))
    }

    fn probes<K: Key>(&self, columns: usize) -> Vec<Probe<K>> {
        fn with<'a>(start: &Few<Part<'a>>, next: Option<Part<'a>>) -> Few<Part<'a>> {
            start.iter().copied().chain(next).collect()
        }
        let mut starts = vec![Few::new()];
        for (values, count) in &self.values {
            starts = starts
                .iter()
                .flat_map(|start| (0..*count).map(|row| with(start, Some(values.get(row)))))
                .collect();
        }
        let mut probes = Vec::new();
        for start in &starts {
            for (least, greatest) in self.ranges.as_deref().unwrap_or(&[(None, None)]) {
                let [least, greatest] =
                    [least, greatest].map(|end| with(start, end.as_ref().map(|end| end.get(0))));
                probes.push((K::new(&least, columns), K::last(&greatest, columns)));
            }
        }
        probes.sort_unstable();
        probes
    }
}

fn rows<K: Key>(
    table: &TableSnapshot,
    index: &Index,
    constraints: &Constraints,
    rows_max: usize,
) -> Result<Option<Vec<u64>>> {
    let hits = search(&Source::new(table, index)?, &constraints.probes::<K>(index.columns.len()), rows_max)?;
    Ok(hits.map(|hits| {
        let mut rows: Vec<u64> = hits.into_iter().map(|hit| hit.1).collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }))
}
