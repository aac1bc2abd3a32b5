//! Keeping a copy of a library, or of some of its members, up to date. This is the mover's way into the
//! store, and not a stable interface.
//!
//! The receiver says what its copy holds ([`holding`]). The sender makes a [`Delta`] from one snapshot: the
//! pages that the copy lacks, and a manifest. The receiver applies that as one transaction ([`apply`]), or
//! turns the delta's own file into the copy ([`adopt`]).
//!
//! 1. A *unit* is what is copied as one: the whole library, or a single member.
//! 2. Each member of a copy records its origin: the source's commit, and the unit's digest as it arrived.
//!    A copy has diverged when its digest is another, so compacting it or opening it to write is harmless.
//! 3. The source's history says whether it descends from the origin, or from a backup made before it.
//! 4. A page born by the origin's checkpoint is taken to be in the copy. That is only a guess: the receiver
//!    finds each such run by its pages' checksums, and checks the digest of the result before it commits.
//! 5. Tags go with the whole library. They are no part of its digest, so a copy may have tags of its own.

mod apply;
mod delta;
mod existing;
mod manifest;
mod rebuild;
#[cfg(test)]
mod tests;
mod unit;

pub use apply::{ReadAt, adopt, apply};
pub use delta::{Delta, Plan, plan};
pub use unit::holding;

/// What the user asked for. Each end holds the other to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// Empty for the whole library.
    pub members: &'a [String],
    /// Replace what is not an earlier copy.
    pub replace: bool,
    /// Send even what is up to date, and reuse nothing.
    pub resend: bool,
    /// Reuse nothing of a unit that is not up to date: the answer to [`Refusal::Lacking`].
    pub sends_whole: bool,
}

/// Why a copy is left as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It is something else than a copy of the source.
    #[error("{0}")]
    Exists(String),
    #[error("{0}")]
    Diverged(String),
    /// It has changed since it said what it holds.
    #[error("the destination changed during the copy")]
    Changed,
    /// It doesn't have all the pages that the sender took it to have.
    #[error("the destination lacks pages that it was taken to have")]
    Lacking,
}

/// Whether a file that starts with these bytes, two blocks of them, is a library.
pub fn is_library(head: &[u8]) -> bool {
    let is_root = |block: &[u8]| {
        block.starts_with(crate::store::root::MAGIC)
            && !matches!(crate::store::root::Root::decode(block, ""), Err(crate::error::Error::Corrupt(_)))
    };
    head.chunks(boundlib_io::BLOCK_BYTES).take(2).any(is_root)
}
