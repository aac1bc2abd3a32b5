//! Tables: reading, writing and changing them.

pub(crate) mod adopt;
pub(crate) mod alter;
mod apply;
pub(crate) mod bounds;
mod cast;
pub(crate) mod categories;
pub(crate) mod change;
pub(crate) mod check;
mod conform;
mod evolve;
mod extension;
mod find;
pub(crate) mod index;
mod loader;
mod matches;
mod plan;
mod prefetch;
mod projection;
pub(crate) mod record;
pub(crate) mod repack;
pub(crate) mod retype;
mod rewrite;
mod row;
mod scan;
mod snapshot;
mod storage;
mod take;
pub(crate) mod under_nulls;
pub(crate) mod upsert;
mod widen;
pub(crate) mod write;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};

pub use alter::{MetadataChange, MetadataEdits};
pub use find::IfMissing;
pub use index::{IndexInfo, IndexKind, Progress};
pub use matches::{Explanation, MatchScan, Matched, Matches};
pub use row::{Row, Value};
pub use scan::Scan;
pub use snapshot::TableSnapshot;
pub use storage::ColumnStorage;
pub use upsert::{Missing, UpdateCounts};

use crate::error::Error;

fn out_of_range(table: &str, row: u64, rows: u64) -> Error {
    Error::OutOfRange(format!("table {table:?} has {rows} rows, numbered from 0, so there is no row {row}"))
}

/// About the bytes of a batch's own values.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| conform::used_bytes(column)).sum()
}

pub(crate) fn reader_of(batch: &RecordBatch) -> impl RecordBatchReader {
    RecordBatchIterator::new([Ok(batch.clone())], batch.schema())
}
