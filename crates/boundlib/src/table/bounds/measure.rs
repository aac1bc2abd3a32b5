//! Finding the bounds of rows: on their way into a table, or from its pages.

use std::sync::Arc;

use arrow_array::ArrayRef;
use boundlib_io::BLOCK_BYTES;

use super::zone::{Encoded, Zone};
use super::{ZONE_ROWS, cover};
use crate::error::{Error, Result};
use crate::member::{Definition, TableState};
use crate::predicate::Summary;
use crate::state::Edit;
use crate::table::TableSnapshot;
use crate::table::conform::Chunk;
use crate::workers::Pipeline;

/// Enough that handing rows to a worker costs little beside measuring them.
const JOB_BYTES: usize = 4 << 20;

/// A small commit doesn't read back a column whose values are larger than this on average.
const LIGHT_VALUE_BYTES_MAX: u64 = 2048;

/// Measures the rows of one append, on the workers. Its zones start at its first row.
pub(in crate::table) struct Measurer {
    definition: Arc<Definition>,
    rows: usize,
    /// Pieces that each lie in one zone.
    pending: Vec<Chunk>,
    pending_bytes: usize,
    /// Made for the first job, which a small append never has.
    pipeline: Option<Pipeline<Vec<Zone>>>,
    open: Zone,
    closed: Vec<Encoded>,
}

impl Measurer {
    pub fn new(definition: Arc<Definition>) -> Measurer {
        let (pending, closed) = Default::default();
        Measurer {
            definition,
            rows: 0,
            pending,
            pending_bytes: 0,
            pipeline: None,
            open: Zone::new(0),
            closed,
        }
    }

    /// `chunk` has every column.
    pub fn push(&mut self, edit: &Edit, chunk: &Chunk) -> Result<()> {
        let mut start = if edit.is_replaying() { chunk.rows } else { 0 };
        while start < chunk.rows {
            let rows = (ZONE_ROWS - self.rows % ZONE_ROWS).min(chunk.rows - start);
            let piece = if rows == chunk.rows { chunk.clone() } else { chunk.slice(start, rows) };
            // A one-row commit is not worth sizing.
            if self.rows > 0 {
                self.pending_bytes += piece.size_bytes() + size_of::<Zone>() * piece.columns.len();
            }
            self.pending.push(piece);
            (self.rows, start) = (self.rows + rows, start + rows);
            if self.pending_bytes >= JOB_BYTES {
                self.submit()?;
            }
        }
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        while self.pipeline.as_ref().is_some_and(Pipeline::is_full) {
            self.collect()?;
        }
        let (definition, pieces) = (self.definition.clone(), std::mem::take(&mut self.pending));
        let pipeline = self.pipeline.get_or_insert_with(Pipeline::new);
        pipeline.submit(std::mem::take(&mut self.pending_bytes), move || Ok(measure(&definition, &pieces)));
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        let pieces = self.pipeline.as_mut().map_or(Ok(None), Pipeline::next)?;
        self.join(pieces.unwrap_or_default());
        Ok(())
    }

    fn join(&mut self, pieces: Vec<Zone>) {
        for piece in pieces {
            self.open.rows += piece.rows;
            for (id, summary) in piece.summaries {
                self.open.summaries.entry(id).or_default().include(summary);
            }
            if self.open.rows == ZONE_ROWS {
                self.closed.push(std::mem::replace(&mut self.open, Zone::new(0)).encode());
            }
        }
    }

    /// For when the rows are in the table's trees.
    pub fn finish(mut self, edit: &mut Edit, name: &str, table: &mut TableState) -> Result<()> {
        // Fewer rows than a zone wait for others, or a run of small appends would make as many small zones.
        if self.rows >= ZONE_ROWS {
            let last = measure(&self.definition, &self.pending);
            while self.pipeline.as_ref().is_some_and(|pipeline| !pipeline.is_empty()) {
                self.collect()?;
            }
            self.join(last);
            self.closed.extend((self.open.rows > 0).then(|| self.open.encode()));
        }
        cover(edit, name, table, &self.closed)
    }
}

fn measure(definition: &Definition, pieces: &[Chunk]) -> Vec<Zone> {
    let zone = |piece: &Chunk| {
        let columns = definition.declaration.column_ids.iter().zip(&piece.columns);
        let summaries = columns.map(|(&id, array)| (id, Summary::of(array)));
        Zone { rows: piece.rows, summaries: summaries.collect() }
    };
    pieces.iter().map(zone).collect()
}

/// All columns but those that hold images and the like, in a group of their own.
pub(super) fn light_columns(table: &TableState) -> Vec<usize> {
    let is_heavy = |group: usize| {
        let size_bytes = table.trees[group].blocks.saturating_mul(BLOCK_BYTES as u64);
        table.definition.groups[group].columns.len() == 1
            && size_bytes / table.rows.max(1) > LIGHT_VALUE_BYTES_MAX
    };
    (0..table.definition.columns.len())
        .filter(|&column| !is_heavy(table.definition.columns[column].group))
        .collect()
}

/// Shows `visit` the arrays of `columns` in pieces, each after its zone's position and its column's id.
/// The zones have these `sizes`
/// and start at row `start`. Returns where they end.
pub(super) fn visit_pieces(
    table: &TableSnapshot,
    columns: &[usize],
    (start, sizes): (u64, &[usize]),
    mut visit: impl FnMut(usize, u64, &ArrayRef) -> Result<()>,
) -> Result<u64> {
    let (ids, end) =
        (&table.state.definition.declaration.column_ids, start + sizes.iter().sum::<usize>() as u64);
    let mut scan = table.scan_stored_rows(columns.to_vec(), start..end);
    let (mut arrays, mut used, mut held) = (Vec::new(), 0, 0);
    for (position, &size) in sizes.iter().enumerate() {
        let mut left = size;
        while left > 0 {
            if used == held {
                let batch = scan.next_batch()?.ok_or_else(|| Error::corrupt("a table ends early"))?;
                (_, arrays, held) = batch.into_parts();
                used = 0;
            }
            let rows = left.min(held - used);
            for (&column, array) in columns.iter().zip(&arrays) {
                visit(position, ids[column], &array.slice(used, rows))?;
            }
            (used, left) = (used + rows, left - rows);
        }
    }
    Ok(end)
}

/// Sets the bounds of `columns` in `zones`, which start at row `start`, and returns where they end.
pub(super) fn fill(table: &TableSnapshot, columns: &[usize], start: u64, zones: &mut [Zone]) -> Result<u64> {
    let (ids, sizes) =
        (&table.state.definition.declaration.column_ids, Vec::from_iter(zones.iter().map(|zone| zone.rows)));
    for zone in zones.iter_mut() {
        zone.summaries.extend(columns.iter().map(|&column| (ids[column], Summary::default())));
    }
    visit_pieces(table, columns, (start, &sizes), |zone, id, array| {
        zones[zone].summaries.entry(id).or_default().include(Summary::of(array));
        Ok(())
    })
}
