//! How a device is asked to do its work.

use std::fmt;
use std::io;
use std::str::FromStr;
use std::time::Duration;

/// The most requests that one call keeps in flight.
pub const QUEUE_DEPTH_MAX: u32 = 255;

/// The most that one request moves. Larger ones are no faster, and leave a queue shallow.
pub const REQUEST_BYTES_MAX: usize = 1 << 20;

/// Whether requests can be limited to this size: whole blocks, up to [`REQUEST_BYTES_MAX`].
pub fn is_request_size(size_bytes: usize) -> bool {
    (1..=REQUEST_BYTES_MAX).contains(&size_bytes) && size_bytes.is_multiple_of(crate::BLOCK_BYTES)
}

/// What carries a request list to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring where a trial read works, else threads.
    #[default]
    Auto,
    /// io_uring, or an error where it is denied.
    Uring,
    /// A pool of threads that each make one call at a time.
    Threads,
}

/// Whether transfers go through the kernel's cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Direct for bulk writes, log records and first scans; cached for the rest.
    #[default]
    Auto,
    /// Always through the cache.
    Cached,
    /// Direct wherever the file system allows it.
    Direct,
}

/// How a device does its transfers.
#[derive(Clone, Debug)]
pub struct IoOptions {
    /// What carries its request lists.
    pub backend: Backend,
    /// Whether it goes through the kernel's cache.
    pub access: Access,
    /// Requests that one call keeps in flight, from 1 to 255.
    pub queue_depth: u32,
    /// The most that one request moves: whole blocks, up to 1 MiB.
    pub request_bytes: usize,
    /// How long a single read polls the device before it sleeps. `None` is the default, no polling.
    pub spin: Option<Duration>,
    /// Whether single reads are tried on the calling thread. If not, every read is queued.
    pub fast_path: bool,
    /// The user's word that one host alone writes, without which a file system whose locks stay on each host
    /// can't be written.
    pub single_host: bool,
}

impl Default for IoOptions {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            access: Access::Auto,
            queue_depth: QUEUE_DEPTH_MAX,
            request_bytes: REQUEST_BYTES_MAX,
            spin: None,
            fast_path: true,
            single_host: false,
        }
    }
}

impl IoOptions {
    pub(crate) fn check(&self) -> io::Result<()> {
        let size_bytes = self.request_bytes;
        if !is_request_size(size_bytes) {
            return Err(crate::invalid_input(format!(
                "a request size of {size_bytes} bytes is not possible; use a multiple of 4 KiB, up to 1 MiB"
            )));
        }
        if (1..=QUEUE_DEPTH_MAX).contains(&self.queue_depth) {
            return Ok(());
        }
        Err(crate::invalid_input(format!(
            "queue depth {} is out of range; use 1 to {QUEUE_DEPTH_MAX}",
            self.queue_depth
        )))
    }
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "uring" | "io_uring" => Ok(Self::Uring),
            "threads" => Ok(Self::Threads),
            _ => Err(format!("unknown I/O back end {text:?}; use \"auto\", \"uring\" or \"threads\"")),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Threads => "threads",
        })
    }
}

impl FromStr for Access {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cached" => Ok(Self::Cached),
            "direct" => Ok(Self::Direct),
            _ => Err(format!("unknown access mode {text:?}; use \"auto\", \"cached\" or \"direct\"")),
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Cached => "cached",
            Self::Direct => "direct",
        })
    }
}
