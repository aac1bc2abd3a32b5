//! Import, export, and the `boundlib` command.

use std::ffi::OsString;
use std::path::PathBuf;

use boundlib_formats::ExportOptions;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use crate::errors::{from_file, raise};
use crate::gil::released;
use crate::source::Source;

/// Runs the command line, whose first word is the program's name, and returns its exit status.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| boundlib_cli::run(arguments))
}

/// Returns notes on how the file was written.
#[pyfunction]
pub fn export_file(stream: &Bound<'_, PyAny>, path: PathBuf, options: &str) -> PyResult<Vec<String>> {
    let py = stream.py();
    let (source, options) = (Source::new(stream)?, from_json::<ExportOptions>(py, options)?);
    let report = released(py, || Ok(boundlib_formats::export(source, &path, &options)))?;
    Ok(report.map_err(|error| from_file(py, error))?.notes())
}

/// Keywords arrive as JSON, so that an option added to a format is a keyword at once.
fn from_json<T: DeserializeOwned>(py: Python<'_>, json: &str) -> PyResult<T> {
    let options = serde_json::from_str(json).and_then(serde_json::from_value);
    options.map_err(|error| raise(py, "InvalidError", error.to_string().replace("field", "option")))
}
