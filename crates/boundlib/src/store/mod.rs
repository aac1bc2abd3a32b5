//! Blocks and what keeps them safe: roots, the log, free space, locks and the page pool.
//!
//! Nothing here knows of tables. docs/commits.md gives the protocol and docs/format.md the bytes.

mod batch;
mod charge;
mod extents;
mod fetch;
pub(crate) mod free_list;
mod history;
pub(crate) mod holder;
mod holds;
mod lease;
pub(crate) mod locks;
pub(crate) mod log;
mod meter;
mod mirror;
mod pager;
mod pointer;
mod policy;
mod readable;
pub(crate) mod root;
mod space;
mod stamp;

pub(crate) use batch::Batch;
pub(crate) use charge::Charge;
pub(crate) use extents::{ExtentSet, push_extent};
pub(crate) use fetch::Fetched;
pub(crate) use history::History;
pub use holder::Holder;
pub(crate) use holds::Tagging;
pub(crate) use lease::{Lease, Stall};
pub use meter::{PoolStats, TierStats, Tiers};
pub(crate) use mirror::Mirrored;
pub(crate) use pager::{Pager, Parsed};
pub(crate) use pointer::{Pointer, blocks_for, checksum};
pub(crate) use policy::{CommitPolicy, Durable, Volatile};
pub(crate) use readable::{Exclusion, Readable};
pub(crate) use space::{Lender, Placement, Retirement, Space};
pub use stamp::Stamp;

use crate::error::{Error, Result};

/// Microseconds since 1970, by this host's clock.
pub(crate) fn now_micros() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}

/// Random bits for ids and salts.
pub(crate) fn random() -> Result<u64> {
    getrandom::u64()
        .map_err(|cause| Error::io("can't get random bytes", std::io::Error::other(cause.to_string())))
}
