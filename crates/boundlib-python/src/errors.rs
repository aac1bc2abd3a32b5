//! The one place where errors become exceptions. The classes are in `boundlib/_errors.py`.

use std::io;

use boundlib::arrow_schema::ArrowError;
use boundlib::{BoxError, Error};
use boundlib_formats::Error as FileError;
use pyo3::prelude::*;

pub fn to_py(py: Python<'_>, error: Error) -> PyErr {
    let message = error.to_string();
    let class = match error {
        Error::Source(source) => return from_boxed(py, source),
        Error::Io { source, .. } => return from_io(py, source, message),
        Error::Format(_) => "FormatError",
        Error::Corrupt(_) => "CorruptError",
        Error::Locked(_) => "LockedError",
        Error::Conflict(_) => "ConflictError",
        Error::Replaced(_) => "ReplacedError",
        Error::Schema(_) => "SchemaError",
        Error::NoMember(_) => "NoMemberError",
        Error::NoTag(_) => "NoTagError",
        Error::NoColumn(_) => "NoColumnError",
        Error::NoKey(_) => "NoKeyError",
        Error::DuplicateKey(_) => "DuplicateKeyError",
        Error::Exists(_) => "ExistsError",
        Error::OutOfRange(_) => "OutOfRangeError",
        Error::ReadOnly(_) => "ReadOnlyError",
        Error::Closed(_) => "ClosedError",
        Error::Poisoned(_) => "PoisonedError",
        Error::SnapshotExpired(_) => "SnapshotExpiredError",
        Error::Limit(_) => "LimitError",
        Error::Invalid(_) => "InvalidError",
        _ => "Error",
    };
    raise(py, class, message)
}

pub fn from_file(py: Python<'_>, error: FileError) -> PyErr {
    let message = error.to_string();
    let class = match error {
        FileError::Stream(source) => return from_boxed(py, source),
        FileError::Io { source, .. } => return from_io(py, source, message),
        FileError::Invalid(_) => "InvalidError",
        FileError::Unsupported(_) => "SchemaError",
        FileError::Limit(_) => "LimitError",
        FileError::Exists(_) => "ExistsError",
        _ => "FormatError",
    };
    raise(py, class, message)
}

pub fn from_interchange(py: Python<'_>, error: boundlib_interchange::Error) -> PyErr {
    match error {
        boundlib_interchange::Error::Library(error) => to_py(py, error),
        boundlib_interchange::Error::File(error) => from_file(py, error),
        boundlib_interchange::Error::Usage(cause) => raise(py, "InvalidError", cause),
    }
}

/// An exception of the named class of `boundlib._errors`.
pub fn raise(py: Python<'_>, class: &str, message: impl Into<String>) -> PyErr {
    made(py.import("boundlib._errors").and_then(|errors| errors.call_method1(class, (message.into(),))))
}

/// Finds the cause inside whatever wrapped it on the way, so that a user's exception stays itself.
pub fn from_boxed(py: Python<'_>, error: BoxError) -> PyErr {
    let error = match error.downcast::<PyErr>() {
        Ok(exception) => return *exception,
        Err(other) => other,
    };
    let error = match error.downcast::<Error>() {
        Ok(core) => return to_py(py, *core),
        Err(other) => other,
    };
    let error = match error.downcast::<FileError>() {
        Ok(file) => return from_file(py, *file),
        Err(other) => other,
    };
    let error = match error.downcast::<ArrowError>() {
        Ok(arrow) => return from_arrow(py, *arrow),
        Err(other) => other,
    };
    let message = error.to_string();
    match error.downcast::<io::Error>() {
        Ok(io) => from_io(py, *io, message),
        Err(_) => raise(py, "Error", message),
    }
}

pub fn from_arrow(py: Python<'_>, error: ArrowError) -> PyErr {
    match error {
        ArrowError::ExternalError(source) => from_boxed(py, source),
        ArrowError::IoError(message, source) => from_io(py, source, message),
        other => raise(py, "SchemaError", other.to_string()),
    }
}

pub fn from_io(py: Python<'_>, error: io::Error, message: String) -> PyErr {
    let (errno, kind) = (boundlib_io::errno(&error), error.kind());
    match error.into_inner() {
        Some(inner) if inner.is::<PyErr>() || inner.is::<Error>() => from_boxed(py, inner),
        _ => made(
            py.import("boundlib._errors")
                .and_then(|errors| errors.call_method1("os_error", (errno, format!("{kind:?}"), message))),
        ),
    }
}

fn made(exception: PyResult<Bound<'_, PyAny>>) -> PyErr {
    exception.map_or_else(|failure| failure, PyErr::from_value)
}
