//! Parquet and Arrow IPC, through the Arrow project's own readers and writers.

mod dictionaries;
pub(crate) mod ipc;
mod ipc_sizes;
pub(crate) mod parquet;

use crate::error::reading;
use crate::{Error, Format};

fn unknown_codec(name: &str, format: Format, known: &str) -> Error {
    Error::Invalid(format!("{format} files have no compression {name:?}. Give {known}."))
}
