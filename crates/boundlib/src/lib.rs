//! Many Arrow tables in one crash-safe file, at device speed.
//!
//! ```
//! use std::sync::Arc;
//!
//! use boundlib::arrow_array::{ArrayRef, Int64Array, RecordBatch};
//! use boundlib::{Library, Mode, Value};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let totals = |values: Vec<i64>| RecordBatch::try_from_iter([("total", Arc::new(Int64Array::from(values)) as ArrayRef)]);
//! let library = Library::open(directory.path().join("sales.blib"), Mode::Append)?;
//! let orders = library.write_batch("orders", &totals(vec![10, -5, 30])?)?;
//!
//! library.transaction(|| {
//!     orders.update(&[1], &totals(vec![0])?)?;
//!     orders.append_batch(&totals(vec![40])?)
//! })?;
//!
//! assert_eq!(orders.row(1)?.get(0)?, Value::Int(0));
//! assert_eq!(orders.take(&[3, 0], None)?, totals(vec![40, 10])?);
//! for batch in orders.scan(Some(&["total"]), ..)? {
//!     assert_eq!(batch?.num_rows(), 4);
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod catalog;
mod codec;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod interrupt;
mod library;
pub mod limits;
mod member;
mod options;
mod predicate;
#[doc(hidden)]
pub mod replica;
mod state;
mod store;
mod sync;
mod table;
mod tree;
mod types;
mod vector;
mod wire;
mod workers;

pub use boundlib_io::{Access, Backend, IoStats, SpillStats, VolumeInfo, VolumeOptions};
pub use codec::{Entry, Form};
pub use error::{BoxError, Damage, Error, Result};
pub use interrupt::set_interrupt_check;
pub use library::TagInfo;
pub use library::{
    BlobReader, CompactOptions, Compaction, Info, Library, MemberInfo, Owner, ReaderHold, Span, Stats, Table,
    WorkOptions,
};
pub use library::{Ending, Observer, OnEnding, set_observer};
pub use library::{Problem, Remnant, Salvage, Transaction, Verification};
pub use member::MemberKind;
pub use member::definition::LayoutKind;
pub use options::{Compression, IfExists, Layout, Mismatch, Mode, OpenOptions, WriteOptions, parse_size};
pub use predicate::{ColumnPath, Comparison, Filter, Literal};
pub use state::Snapshot;
pub use store::{Holder, PoolStats, Stamp, TierStats, Tiers};
pub use table::{
    ColumnStorage, MetadataChange, MetadataEdits, Missing, Row, Scan, TableSnapshot, UpdateCounts, Value,
};
pub use table::{Explanation, MatchScan, Matched, Matches};
pub use table::{IfMissing, IndexInfo, IndexKind, Progress};
pub use types::{UNTYPED_KEY, child_fields};
pub use {arrow_array, arrow_schema};
