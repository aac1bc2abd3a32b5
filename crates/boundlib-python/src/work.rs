//! WORK libraries.

use std::path::PathBuf;

use boundlib::WorkOptions;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::gil::released;
use crate::library::Library;
use crate::options::{open_options, parse_size};

#[pyfunction]
pub fn work(
    memory: Option<Bound<'_, PyAny>>,
    directories: Vec<PathBuf>,
    keywords: &Bound<'_, PyDict>,
) -> PyResult<Library> {
    let mut options = WorkOptions::default();
    options.memory_bytes = memory.as_ref().map(parse_size).transpose()?;
    (options.directories, options.open) = (directories, open_options(keywords)?);
    released(keywords.py(), || boundlib::Library::work(&options)).map(Library::from)
}
