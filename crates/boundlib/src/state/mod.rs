//! The library at one commit, and one change to it in the making. Nothing here commits.

mod edit;
pub(crate) mod fork;
mod snapshot;

pub(crate) use edit::{Edit, Effects, RECORD_BYTES_MAX, check_name};
pub use snapshot::Snapshot;
pub(crate) use snapshot::{Origin, POSITION_UNKNOWN, SnapshotCell, State, as_table};
