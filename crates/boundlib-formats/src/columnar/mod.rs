//! Parquet and Arrow IPC, through the Arrow project's own readers and writers.

mod dictionaries;
pub(crate) mod ipc;
mod ipc_sizes;
pub(crate) mod parquet;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Format, Result};

/// Runs a step of a reader, which may panic on a damaged file, and words its failure.
fn reading<T>(format: Format, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(step));
    outcome.unwrap_or_else(|_| Err(Error::Malformed("its parts do not agree".into()))).map_err(|error| match error {
        Error::Malformed(_) | Error::Stream(_) => Error::Malformed(format!(
            "not a readable {format} file: {}. It may be damaged or cut short; if it is of another kind, give --format.",
            error.to_string().trim_end_matches('.')
        )),
        other => other,
    })
}

fn unknown_codec(name: &str, format: Format, known: &str) -> Error {
    Error::Invalid(format!("{format} files have no compression {name:?}. Give {known}."))
}
