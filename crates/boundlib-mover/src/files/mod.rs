//! The file system's side of a transfer.
//!
//! Invariants:
//! 1. A name that came from a peer is resolved one step at a time from an open directory, and no step
//!    follows a symbolic link.
//! 2. Data is written under a hidden name, and gets its own only when it is whole, verified and durable.

mod directory;
mod disk;
mod part;
mod scope;
mod shared;
mod sweep;
mod tree;
mod walk;

pub(crate) use directory::{Directory, exists, path_of};
pub(crate) use disk::{Disk, Stamp, has_hole};
pub(crate) use part::{Part, is_part_name};
pub(crate) use scope::{Destination, Scope, Source, source_name};
pub(crate) use shared::SharedStorage;
pub(crate) use sweep::Sweep;
pub(crate) use tree::{Target, Tree};
pub(crate) use walk::{Found, Walk};
