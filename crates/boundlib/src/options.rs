//! How a library is opened and a table written.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use arrow_schema::SchemaRef;
use boundlib_io::{
    Access, Backend, IoOptions, QUEUE_DEPTH_MAX, REQUEST_BYTES_MAX, VolumeOptions, is_request_size,
};

use crate::error::{Error, Result};

const CACHE_BYTES_DEFAULT_MAX: u64 = 256 << 20;

/// What a library is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// `"r"`: read one snapshot.
    Read,
    /// `"a"`: open for writing, or create.
    Append,
    /// `"x"`: create, or fail if the file exists.
    Create,
    /// `"w"`: open or create, and start with no members. The old ones stay in the file until the first commit, or
    /// [`close`](crate::Library::close).
    Overwrite,
}

/// Each option left as `None` comes from its environment variable, or else has its default.
///
/// ```
/// let mut options = boundlib::OpenOptions::default();
/// options.cache_bytes = Some(1 << 30);
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// The page pool's size (`BOUNDLIB_CACHE`): by default an eighth of free memory, up to 256 MiB.
    pub cache_bytes: Option<u64>,
    /// `BOUNDLIB_IO`.
    pub io: Option<Backend>,
    /// `BOUNDLIB_ACCESS`.
    pub access: Option<Access>,
    /// Requests in flight for each request list, from 1 to 255 (`BOUNDLIB_QUEUE_DEPTH`).
    pub queue_depth: Option<u32>,
    /// The most that one request moves (`BOUNDLIB_REQUEST_SIZE`): a multiple of 4 KiB, up to the default of 1 MiB.
    pub request_bytes: Option<u64>,
    /// How long a single read polls before it sleeps (`BOUNDLIB_SPIN`, in seconds).
    pub spin: Option<Duration>,
    /// False sends single reads through the queue too (`BOUNDLIB_FAST_PATH`).
    pub fast_path: Option<bool>,
    /// States that one host alone writes (`BOUNDLIB_SINGLE_HOST=1`), which allows writing on a file system whose
    /// locks other hosts don't see.
    pub single_host: Option<bool>,
    /// How long to wait for another writer (`BOUNDLIB_TIMEOUT`, in seconds): by default as long as it takes.
    pub timeout: Option<Duration>,
    /// Whether the handle moves to the newest commit at each call (`BOUNDLIB_REFRESH=auto`).
    pub auto_refresh: Option<bool>,
    /// Read the library as this tag has it.
    pub at: Option<String>,
    /// The files of a new library and how they grow, or where those of an old one are now.
    pub volumes: VolumeOptions,
}

/// When a handle moves to the newest commit, other than to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refresh {
    Manual,
    /// At each call.
    Auto,
}

/// [`OpenOptions`] with every choice made.
#[derive(Clone)]
pub(crate) struct Settings {
    pub cache_bytes: u64,
    pub io: IoOptions,
    pub volumes: VolumeOptions,
    pub timeout: Option<Duration>,
    pub refresh: Refresh,
    pub at: Option<String>,
}

impl OpenOptions {
    /// What these options and the environment ask of a device. This is for the project's own crates.
    #[doc(hidden)]
    pub fn io_options(&self) -> Result<IoOptions> {
        Ok(self.resolve()?.io)
    }

    pub(crate) fn resolve(&self) -> Result<Settings> {
        let queue_depth = setting(self.queue_depth, "QUEUE_DEPTH", str::parse)?.unwrap_or(QUEUE_DEPTH_MAX);
        if !(1..=QUEUE_DEPTH_MAX).contains(&queue_depth) {
            let message = format!("queue_depth is {queue_depth}; it must be from 1 to {QUEUE_DEPTH_MAX}");
            return Err(Error::Invalid(message));
        }
        let request_bytes = setting(self.request_bytes, "REQUEST_SIZE", parse_size)?
            .map_or(REQUEST_BYTES_MAX, |size| size as usize);
        if !is_request_size(request_bytes) {
            let message =
                format!("request_size is {request_bytes} bytes; it must be a multiple of 4 KiB, up to 1 MiB");
            return Err(Error::Invalid(message));
        }
        Ok(Settings {
            cache_bytes: setting(self.cache_bytes, "CACHE", parse_size)?
                .unwrap_or_else(|| (boundlib_io::free_memory_bytes() / 8).min(CACHE_BYTES_DEFAULT_MAX)),
            io: IoOptions {
                backend: setting(self.io, "IO", str::parse)?.unwrap_or_default(),
                access: setting(self.access, "ACCESS", str::parse)?.unwrap_or_default(),
                queue_depth,
                request_bytes,
                spin: setting(self.spin, "SPIN", parse_seconds)?,
                fast_path: setting(self.fast_path, "FAST_PATH", |text| parse_switch(text, "1", "0"))?
                    .unwrap_or(true),
                single_host: setting(self.single_host, "SINGLE_HOST", |text| parse_switch(text, "1", "0"))?
                    .unwrap_or(false),
            },
            volumes: self.volumes.clone(),
            at: self.at.clone(),
            timeout: setting(self.timeout, "TIMEOUT", parse_seconds)?,
            refresh: match setting(self.auto_refresh, "REFRESH", |text| parse_switch(text, "auto", "manual"))?
            {
                Some(true) => Refresh::Auto,
                _ => Refresh::Manual,
            },
        })
    }
}

pub(crate) fn setting<T, E: fmt::Display>(
    given: Option<T>,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    if given.is_some() {
        return Ok(given);
    }
    let variable = format!("BOUNDLIB_{name}");
    let text = std::env::var(&variable).unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(None);
    }
    parse(text.trim())
        .map(Some)
        .map_err(|cause| Error::Invalid(format!("{variable}={text:?}: {cause}. Correct or unset it.")))
}

/// The directories that `BOUNDLIB_WORK_DIR` lists.
pub(crate) fn work_directories() -> Vec<PathBuf> {
    let listed = std::env::var_os("BOUNDLIB_WORK_DIR").unwrap_or_default();
    std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect()
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds")
}

fn parse_switch(text: &str, on: &str, off: &str) -> Result<bool, String> {
    if text == on || text == off { Ok(text == on) } else { Err(format!("expected {on} or {off}")) }
}

/// Reads a size such as `4096`, `512MB` or `1.5 GiB`. A bare `K`, `M`, `G` or `T` is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let invalid = || Error::Invalid(format!("{text:?} is not a size; write it like 4096, 512MB or 2GiB"));
    let trimmed = text.trim();
    let (number, unit) = trimmed.split_at(trimmed.find(char::is_alphabetic).unwrap_or(trimmed.len()));
    let unit = unit.to_ascii_lowercase();
    let scale = match unit.as_bytes() {
        [] | [b'b'] => 1.0,
        [prefix, suffix @ ..] => {
            let power = b"kmgt".iter().position(|known| known == prefix).ok_or_else(invalid)? as i32 + 1;
            match suffix {
                b"" | b"i" | b"ib" => 1024_f64.powi(power),
                b"b" => 1000_f64.powi(power),
                _ => return Err(invalid()),
            }
        }
    };
    let size = number.trim().parse::<f64>().map_err(|_| invalid())? * scale;
    if (0.0..i64::MAX as f64).contains(&size) { Ok(size.round() as u64) } else { Err(invalid()) }
}

/// How a table's columns are grouped into pages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// One group, so that one row is one read. Columns of large strings or bytes go apart.
    #[default]
    Rows,
    /// A group for each column, so that a scan reads only the columns it names.
    Columns,
    /// These groups, and one more for any columns left out.
    Groups(Vec<Vec<String>>),
}

/// How a table's pages are made smaller. One that wouldn't save room is stored plain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Plain pages.
    None,
    /// Large pages, compressed whole by LZ4.
    Lz4,
    /// Large pages, compressed whole by Zstandard.
    Zstd,
    /// Small pages, from which one value is read without unpacking the others.
    Packed,
    /// `Packed` in a library on disk, and `None` in WORK. No table reports this.
    #[default]
    Auto,
}

impl Compression {
    /// Whether a page must be decompressed whole before any of it is read.
    pub(crate) fn is_whole_page(self) -> bool {
        matches!(self, Compression::Lz4 | Compression::Zstd)
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "none" => Ok(Compression::None),
            "lz4" => Ok(Compression::Lz4),
            "zstd" => Ok(Compression::Zstd),
            "packed" => Ok(Compression::Packed),
            _ => Err(Error::Invalid(format!("{text:?} is not a compression; use packed, none, lz4 or zstd"))),
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Compression::None => "none",
            Compression::Lz4 => "lz4",
            Compression::Zstd => "zstd",
            Compression::Packed => "packed",
            Compression::Auto => "auto",
        })
    }
}

/// What a write does when the name is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfExists {
    /// Puts the new member in its place.
    #[default]
    Replace,
    /// Fails with `Error::Exists`.
    Fail,
    /// Adds the rows to the table, which keeps its schema, layout and compression.
    Append,
}

/// How a table is stored. An append to a table that exists uses only `if_exists` and `keep` and `key`.
///
/// ```
/// use boundlib::{Compression, Layout, WriteOptions};
///
/// let mut options = WriteOptions::default();
/// options.layout = Layout::Columns;
/// options.compression = Compression::Zstd;
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    /// How its columns are grouped into pages.
    pub layout: Layout,
    /// How its pages are made smaller.
    pub compression: Compression,
    /// The size of a page before compression, rounded up to whole blocks. By default it follows the rows.
    pub page_bytes: Option<usize>,
    /// Kept as the schema's `label` metadata.
    pub label: Option<String>,
    /// The columns of the table's key, which no two rows share and none has null. A table that is appended to
    /// gets this key if it has none.
    pub key: Vec<String>,
    /// The table's columns and types, to which the data is cast.
    pub schema: Option<SchemaRef>,
    /// Columns take the metadata that they lack from the first column of their name in these.
    pub metadata_from: Vec<SchemaRef>,
    /// What to do if the name is taken.
    pub if_exists: IfExists,
    /// How many replaced versions the member keeps from now on. By default, as many as it did.
    pub keep: Option<usize>,
    /// What to do with rows that don't fit the columns of the table, or of the stream's first batch.
    pub mismatch: Mismatch,
}

/// What an append does with data that doesn't fit the table's columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// The append fails.
    #[default]
    Refuse,
    /// New columns are added, absent ones are null, and a type that can't hold the values widens, if that loses
    /// nothing.
    Evolve,
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        for (text, size) in
            [("0", 0), ("4096", 4096), ("512MB", 512_000_000), (" 1.5 GiB", 3 << 29), ("8k", 8192)]
        {
            assert_eq!(parse_size(text).unwrap(), size, "{text}");
        }
        for text in ["", "-1", "GiB", "1XB", "1e30", "nan", "2é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
