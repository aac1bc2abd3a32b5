//! `boundlib.copy`.

use std::ffi::OsString;
use std::ops::ControlFlow;

use boundlib_mover::{CopyOptions, Error, ErrorKind, Location, Progress};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{from_io, raise};
use crate::options::{parse_size, parsed, seconds};

/// Returns the report as JSON.
#[pyfunction]
pub fn copy(
    sources: Vec<OsString>,
    destination: OsString,
    keywords: &Bound<'_, PyDict>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let py = keywords.py();
    let locate = |text| Location::parse(text).map_err(|error| to_py(py, &error));
    let sources = sources.iter().map(locate).collect::<PyResult<Vec<_>>>()?;
    let (destination, options) = (locate(&destination)?, copy_options(keywords)?);
    let mut raised = None;
    let observe = |now: Progress| {
        let observed = Python::try_attach(|py| {
            py.check_signals()?;
            progress
                .iter()
                .try_for_each(|progress| progress.call1(py, (now.done_bytes, now.total_bytes)).map(drop))
        });
        raised = observed.and_then(Result::err);
        if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let copied = py.detach(|| boundlib_mover::copy_with_progress(&sources, &destination, &options, observe));
    if let Some(exception) = raised {
        return Err(exception);
    }
    let report = copied.map_err(|error| to_py(py, &error))?;
    serde_json::to_string(&report).map_err(|error| raise(py, "Error", error.to_string()))
}

fn copy_options(keywords: &Bound<'_, PyDict>) -> PyResult<CopyOptions> {
    let mut options = CopyOptions::default();
    for (key, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        let key: &str = key.extract()?;
        let wrong = |_| raise(keywords.py(), "InvalidError", format!("{key} can't be {value:?}"));
        match key {
            "replace" => options.replace = value.is_truthy()?,
            "resend" => options.resend = value.is_truthy()?,
            "members" => options.members = value.extract().map_err(wrong)?,
            "at" => options.at = value.extract().map_err(wrong)?,
            "as_files" => options.as_files = value.is_truthy()?,
            "compression" => options.compression = parsed(&value)?,
            "limit" => options.limit = Some(parse_size(&value)?),
            "streams" => options.streams = value.extract().map_err(wrong)?,
            "unencrypted" => options.unencrypted = value.is_truthy()?,
            "shared" => options.shared = value.extract().map_err(wrong)?,
            "access" => options.access = parsed(&value)?,
            "retries" => options.retries = value.extract().map_err(wrong)?,
            "timeout" => options.timeout = seconds(key, &value)?,
            "config" => options.config = value.extract().map_err(wrong)?,
            "ssh" => options.ssh = value.extract().map_err(wrong)?,
            "remote_command" => options.remote_command = value.extract().map_err(wrong)?,
            _ => return Err(raise(keywords.py(), "InvalidError", format!("there is no option {key:?}"))),
        }
    }
    Ok(options)
}

fn to_py(py: Python<'_>, error: &Error) -> PyErr {
    use std::io;

    // The command's flag is a keyword here.
    let message = error.to_string().replace("--replace", "replace=True");
    let class = match (error.errno(), error.kind()) {
        (Some(errno), _) => return from_io(py, io::Error::from_raw_os_error(errno), message),
        (_, ErrorKind::NotFound) => return from_io(py, io::ErrorKind::NotFound.into(), message),
        (_, ErrorKind::Denied) => return from_io(py, io::ErrorKind::PermissionDenied.into(), message),
        (_, ErrorKind::Usage | ErrorKind::Invalid) => "InvalidError",
        (_, ErrorKind::Exists) => "ExistsError",
        (_, ErrorKind::Diverged) => "DivergedError",
        (_, ErrorKind::Corrupt) => "CorruptError",
        _ => "TransferError",
    };
    raise(py, class, message)
}
