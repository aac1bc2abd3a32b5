//! Import, export, and the `boundlib` command.

use std::ffi::OsString;
use std::path::PathBuf;

use boundlib_formats::{ExportOptions, ValueLabels, Watch};
use boundlib_interchange::{Import, export_rows};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::de::DeserializeOwned;

use crate::arrow::{export_batch, export_schema, import_batch};
use crate::errors::{from_file, from_interchange, raise};
use crate::gil::{check_interrupt, released};
use crate::library::Library;
use crate::options::write_options;
use crate::source::Source;

type Notes = Vec<String>;

/// Runs the command line, whose first word is the program's name, and returns its exit status.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| boundlib_cli::run(arguments))
}

/// Tells the usage log that the job is dying of `cause`.
#[pyfunction]
pub fn record_job_failure(cause: &str) {
    boundlib_interchange::record_job_failure(cause);
}

/// Returns the names of the tables, and notes on how the file was read.
#[pyfunction]
pub fn import_file(
    library: &Library,
    path: PathBuf,
    name: Option<String>,
    reading: &str,
    writing: &Bound<'_, PyDict>,
    upsert: bool,
) -> PyResult<(Vec<String>, Notes)> {
    let py = writing.py();
    let mut import = Import::default();
    (import.name, import.reading, import.writing) = (name, from_json(py, reading)?, write_options(writing)?);
    import.upserts = upsert;
    import.reading.watch = Some(Watch::new(|_| check_interrupt()));
    let imported = released(py, || Ok(import.run(&library.inner, &[path])))?
        .map_err(|error| from_interchange(py, error))?;
    Ok((imported.tables.into_iter().map(|table| table.name).collect(), imported.notes))
}

/// Returns notes on how the file was written.
#[pyfunction]
pub fn export_file(
    library: &Library,
    member: &str,
    stream: &Bound<'_, PyAny>,
    path: PathBuf,
    options: &str,
) -> PyResult<Notes> {
    let py = stream.py();
    let (source, options) = (Source::new(stream)?, from_json::<ExportOptions>(py, options)?);
    let report = released(py, || Ok(export_rows(&library.inner, member, source, &path, &options)))?;
    Ok(report.map_err(|error| from_interchange(py, error))?.notes())
}

/// Returns each member's file, and notes on how they were written.
#[pyfunction]
pub fn export_all(
    py: Python<'_>,
    library: &Library,
    path: PathBuf,
    options: &str,
) -> PyResult<(Vec<(String, PathBuf)>, Notes)> {
    let mut options = from_json::<ExportOptions>(py, options)?;
    options.watch = Some(Watch::new(|_| check_interrupt()));
    let exported = released(py, || Ok(boundlib_interchange::export_all(&library.inner, &path, &options)))?
        .map_err(|error| from_interchange(py, error))?;
    Ok((exported.members.into_iter().map(|member| (member.name, member.file)).collect(), exported.notes))
}

/// The batch with the labels of its values in place of their codes.
#[pyfunction]
pub fn with_labels<'py>(batch: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (py, batch) = (batch.py(), import_batch(batch)?);
    let decoded = py
        .detach(|| ValueLabels::new(&batch.schema())?.decode(&batch))
        .map_err(|error| from_file(py, error))?;
    let schema = export_schema(py, &decoded.schema())?;
    export_batch(decoded, &schema)
}

/// A number of bytes as people read it, as the command prints it.
#[pyfunction]
pub fn format_size(size_bytes: u64) -> String {
    bytesize::ByteSize(size_bytes).to_string()
}

/// Keywords arrive as JSON, so that an option added to a format is a keyword at once.
pub fn from_json<T: DeserializeOwned>(py: Python<'_>, json: &str) -> PyResult<T> {
    let options = serde_json::from_str(json).and_then(serde_json::from_value);
    options.map_err(|error| {
        let cause = error.to_string().replace("unknown field", "unknown option");
        raise(
            py,
            "InvalidError",
            format!("{cause}. The options are the flags of `boundlib import` and `export`, with _ for -"),
        )
    })
}
