//! How much memory one piece of a file may claim, so that a small file cannot take a large machine.

use crate::{Error, Result};

/// Room for the largest pages and batches that common writers make of data that packs to almost nothing.
const PIECE_BYTES_BASE: u64 = 128 << 20;
/// About the best ratio that Deflate can reach. Data that packs tighter comes in small pieces.
const PIECE_BYTES_PER_FILE_BYTE: u64 = 1000;

/// The limit for one file.
#[derive(Clone, Copy)]
pub(crate) struct PieceLimit {
    bytes_max: u64,
}

impl PieceLimit {
    /// `file_bytes` is the size of the file as it was given, packed or not.
    pub(crate) fn for_file_of(file_bytes: u64) -> Self {
        Self {
            bytes_max: file_bytes.saturating_mul(PIECE_BYTES_PER_FILE_BYTE).saturating_add(PIECE_BYTES_BASE),
        }
    }

    /// How many values of this type fit.
    pub(crate) fn count_of<T>(self) -> usize {
        self.bytes_max as usize / size_of::<T>()
    }

    /// `piece` names what would take `bytes` of memory, such as "a page".
    pub(crate) fn check(self, piece: impl std::fmt::Display, bytes: u64) -> Result<()> {
        if bytes <= self.bytes_max {
            return Ok(());
        }
        Err(Error::Limit(format!(
            "{piece} would take {} MiB of memory, and the limit for a file of this size is {} MiB. If the file is \
             not damaged, write it again in smaller pieces or without compression.",
            bytes >> 20,
            self.bytes_max >> 20
        )))
    }
}
