//! The library at one commit, and one change to it in the making. Nothing here commits.

mod edit;
pub(crate) mod fork;
mod generations;
mod reach;
mod renumbered;
mod snapshot;
mod tags;
mod view;

pub(crate) use edit::{Edit, Effects, RECORD_BYTES_MAX, Stamping, check_name};
pub(crate) use reach::Reach;
pub(crate) use renumbered::{NameHash, Renumbered};
pub use snapshot::Snapshot;
pub(crate) use snapshot::{Origin, POSITION_UNKNOWN, SnapshotCell, State, as_table, replaced};
pub(crate) use tags::{Tag, Tags};
pub(crate) use view::View;
