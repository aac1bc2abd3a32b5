//! WORK: a temporary library in memory that spills to disk.

use std::path::PathBuf;
use std::sync::Arc;

use boundlib_io::{SpillDevice, SpillOptions};

use super::Library;
use crate::error::{Error, Result};
use crate::options::{OpenOptions, parse_size, setting, work_directories};

/// The pages are in memory already, so the pool is mostly for the trees' nodes.
const CACHE_BYTES: u64 = 16 << 20;

/// Each option left out comes from its environment variable, or else has its default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkOptions {
    /// The most memory for pages (`BOUNDLIB_WORK_MEMORY`): by default half of what is available at each
    /// moment. Zero keeps everything on disk.
    pub memory_bytes: Option<u64>,
    /// Where the rest goes (`BOUNDLIB_WORK_DIR`, with `:` between several): by default the system's
    /// temporary directory.
    pub directories: Vec<PathBuf>,
    /// The page pool, which is 16 MiB by default and not part of the budget, and the spill files' I/O.
    pub open: OpenOptions,
}

impl Library {
    /// A library for a job's intermediate tables, which is gone when it is closed or the process ends.
    /// [`Stats::work`](crate::Stats::work) has its sizes and any warnings.
    ///
    /// ```
    /// use boundlib::{Library, WorkOptions};
    ///
    /// let mut options = WorkOptions::default();
    /// options.memory_bytes = Some(2 << 30);
    /// let work = Library::work(&options)?;
    /// work.write_blob("step", &b"intermediate"[..])?;
    /// assert_eq!(work.stats().work.map(|work| work.spilled_bytes), Some(0));
    /// # Ok::<(), boundlib::Error>(())
    /// ```
    pub fn work(options: &WorkOptions) -> Result<Library> {
        let open = OpenOptions {
            cache_bytes: options.open.cache_bytes.or(Some(CACHE_BYTES)),
            ..options.open.clone()
        };
        let mut directories = options.directories.clone();
        if directories.is_empty() {
            directories = work_directories();
        }
        let memory_bytes = setting(options.memory_bytes, "WORK_MEMORY", parse_size)?;
        let device = SpillDevice::new(&SpillOptions { memory_bytes, directories, io: open.resolve()?.io })
            .map_err(|source| Error::io("can't make a WORK library".to_owned(), source))?;
        Library::temporary(Arc::new(device), "WORK", &open)
    }
}
