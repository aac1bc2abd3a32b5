//! The LIB argument, and the flags that say how to open it.

use std::path::PathBuf;
use std::time::Duration;

use boundlib::{Access, Backend, Library, Mode, OpenOptions};

use crate::{Error, Result};

#[derive(clap::Args)]
pub(crate) struct LibraryArgs {
    /// The library file
    #[arg(value_name = "LIB")]
    pub(crate) path: PathBuf,
    /// Read the library as this tag has it
    #[arg(long, value_name = "TAG", help_heading = "Library")]
    at: Option<String>,
    /// The I/O back end: auto, uring or threads
    #[arg(long, value_name = "BACKEND", help_heading = "Library", hide_short_help = true)]
    io: Option<Backend>,
    /// Use of the kernel's cache: auto, cached or direct
    #[arg(long, value_name = "MODE", help_heading = "Library", hide_short_help = true)]
    access: Option<Access>,
    /// The most requests in flight
    #[arg(long, value_name = "N", help_heading = "Library", hide_short_help = true)]
    queue_depth: Option<u32>,
    /// The size of the page pool, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Library", hide_short_help = true)]
    cache: Option<u64>,
    /// How long to wait for another writer [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Library", hide_short_help = true)]
    timeout: Option<Duration>,
}

pub(crate) fn size(text: &str) -> Result<u64, String> {
    boundlib::parse_size(text).map_err(|error| error.to_string())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a number of seconds")
}

impl LibraryArgs {
    pub(crate) fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::default();
        (options.io, options.access, options.queue_depth) = (self.io, self.access, self.queue_depth);
        (options.cache_bytes, options.timeout) = (self.cache, self.timeout);
        options.at.clone_from(&self.at);
        options
    }

    pub(crate) fn read(&self) -> Result<Library> {
        Ok(Library::open_with(&self.path, Mode::Read, &self.options())?)
    }

    /// Opens a library that must already exist, for writing.
    pub(crate) fn write(&self) -> Result<Library> {
        self.path.metadata().map_err(Error::at(&self.path))?;
        Ok(Library::open_with(&self.path, Mode::Append, &self.options())?)
    }
}
