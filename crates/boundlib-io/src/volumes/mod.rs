//! Libraries that span several files. `docs/volumes.md` gives the format and the protocol.

pub(crate) mod geometry;
pub(crate) mod label;
pub(crate) mod search;

use std::io;
use std::path::PathBuf;

use serde::Serialize;

use crate::{BLOCK_BYTES, Permissions, invalid_input};

/// The most files that one library can span.
pub const VOLUMES_MAX: usize = 64;
const CAP_BYTES_MIN: u64 = 1 << 20;

/// The files of a library, and how they grow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VolumeOptions {
    /// The volumes after the first, as files or as directories to hold them. A new library is striped
    /// across them. For one that exists, they say where its volumes are now.
    pub paths: Vec<PathBuf>,
    /// For a new library, a size that no volume may pass: one for all, or one for each from the first.
    pub max_bytes: Vec<u64>,
    /// For a new library, space to allocate at once and never give back, over all volumes.
    pub allocate_bytes: u64,
    /// For a new library, who may use its files. By default the process's umask decides.
    pub permissions: Option<Permissions>,
}

/// One file of a library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct VolumeInfo {
    /// Its position, where the library's own file is 0.
    pub index: usize,
    /// Where it was found.
    pub path: String,
    /// Its size now.
    pub size_bytes: u64,
    /// The size that it may not pass, if it has one.
    pub max_bytes: Option<u64>,
    /// Whether the library's next blocks would go here.
    pub growing: bool,
}

impl VolumeOptions {
    /// The cap of each volume, from the first, in blocks.
    pub(crate) fn caps(&self) -> io::Result<Vec<Option<u64>>> {
        let count = self.paths.len() + 1;
        check_count(count)?;
        match self.max_bytes[..] {
            [] => Ok(vec![None; count]),
            [all] => Ok(vec![Some(cap_blocks(all)?); count]),
            ref each if each.len() == count => {
                each.iter().map(|bytes| cap_blocks(*bytes).map(Some)).collect()
            }
            ref each => Err(invalid_input(format!(
                "{} size caps were given for {count} volumes, the library's own file included; give one for all, or one for each",
                each.len()
            ))),
        }
    }
}

pub(crate) fn check_count(count: usize) -> io::Result<()> {
    if count > VOLUMES_MAX {
        let message = format!(
            "{count} volumes are too many; a library has at most {VOLUMES_MAX}, its own file included"
        );
        return Err(invalid_input(message));
    }
    Ok(())
}

pub(crate) fn cap_blocks(bytes: u64) -> io::Result<u64> {
    if bytes < CAP_BYTES_MIN {
        return Err(invalid_input(format!(
            "a size cap of {bytes} bytes is too small for a volume; use 1 MiB or more"
        )));
    }
    Ok(bytes / BLOCK_BYTES as u64)
}

/// A reason not to use a set of volumes.
pub(crate) fn refusal(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
