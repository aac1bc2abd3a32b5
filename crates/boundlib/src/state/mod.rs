//! The library at one commit, and one change to it in the making. Nothing here commits.

mod edit;
pub(crate) mod fork;
mod generations;
mod reach;
mod snapshot;
mod tags;
mod view;

pub(crate) use edit::{Edit, Effects, RECORD_BYTES_MAX, Stamping, check_name};
pub(crate) use reach::Reach;
pub use snapshot::Snapshot;
pub(crate) use snapshot::{Origin, POSITION_UNKNOWN, SnapshotCell, State, as_table};
pub(crate) use tags::{Tag, Tags};
pub(crate) use view::View;
